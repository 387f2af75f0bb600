"""Compiles a sample of a suite in child processes, and lists each case that does not agree with XLA."""

import argparse
import collections
import itertools
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from . import functions, harnesses
from .cases import judge

SUITES = {"harnesses": harnesses, "functions": functions}
BATCH = 24
BATCHES_PER_PROCESS = 20  # XLA keeps memory for each program that it compiles


def sample(cases, seed, count, only):
    """One case of each group in turn, so that a small count still meets many."""
    groups = collections.defaultdict(list)
    for number, case in enumerate(cases):
        if any(text in case.name for text in only):
            groups[case.group].append(number)
    shuffler, groups = random.Random(seed), list(groups.values())
    for numbers in [*groups, groups]:
        shuffler.shuffle(numbers)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*groups))
    return [number for number in in_turn if number is not None][:count]


def judge_numbers(suite, numbers, seed):
    return list(zip(numbers, judge([SUITES[suite].cases()[number] for number in numbers], seed)))


def judge_in_children(suite, numbers, seed):
    """Yields each number with its verdict. The death of a child is a verdict too."""
    waiting = collections.deque(numbers[start : start + BATCH] for start in range(0, len(numbers), BATCH))
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            for _ in range(min(len(waiting), BATCHES_PER_PROCESS)):
                batch = waiting.popleft()
                try:
                    yield from child.submit(judge_numbers, suite, batch, seed).result()
                except BrokenProcessPool:
                    if len(batch) == 1:
                        yield batch[0], ("crashed", "the process died")
                    else:
                        waiting.extendleft([batch[::2], batch[1::2]])
                    break


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.against_jax", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample and the data")
    parser.add_argument("--count", type=int, help="how many cases; the default is all")
    parser.add_argument("--only", nargs="+", default=[""], help="only cases whose name has one of these")
    options = parser.parse_args()
    cases = SUITES[options.suite].cases()
    numbers = sample(cases, options.seed, options.count, options.only)
    counts = collections.Counter()
    for number, (verdict, reason) in judge_in_children(options.suite, numbers, options.seed):
        counts[verdict] += 1
        if verdict != "agree":
            print(f"{verdict}: {cases[number].name}: {reason}", flush=True)
    print(", ".join(f"{counts[v]} {v}" for v in ("agree", "wrong", "refused", "crashed", "skipped")))
    return not 0 < counts["agree"] == counts.total() - counts["skipped"]
