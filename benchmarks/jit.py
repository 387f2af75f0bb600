"""Times `aotxla.jit` beside `jax.jit`, and prints a Markdown table for each group.

small     the small workloads inside `jax.jit`. XLA gets the faster of weights as arguments and as constants.
gradient  of the sum of squares of their results, by the weights and every other float. The sum is outside
          `aotxla.jit`, so the forward and backward passes are two calls.
program   the README's first example and those of examples/jit, whole, with that one word changed
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np

import aotxla
from benchmarks.timing import Call, check_agreement, race
from benchmarks.workloads import GROUPS, Workload

jax.config.update("jax_cpu_enable_async_dispatch", False)  # spares both sides a thread hop for each call

_REPOSITORY = Path(__file__).resolve().parents[1]

Contest = tuple[Call, list[Call]]  # ours, and XLA's ways
Contests = Iterator[tuple[str, Callable[[], Contest | None]]]


def _awaited(function: Callable[..., Any], *args: Any) -> Call:
    if isinstance(function(*args), jax.Array):
        return lambda: function(*args).block_until_ready()
    return lambda: jax.block_until_ready(function(*args))


def _workload(work: Workload) -> Contest:
    args, weights = jax.device_put((work.args, work.weights))
    ours = _awaited(jax.jit(aotxla.jit(partial(work.fn, work.weights))), *args)
    theirs = [_awaited(jax.jit(partial(work.fn, work.weights)), *args)]
    if jax.tree.leaves(weights):
        theirs.append(_awaited(jax.jit(work.fn), weights, *args))
    check_agreement(ours(), theirs[0]())
    return ours, theirs


def _gradient(work: Workload) -> Contest | None:
    def has_floats(tree: Any) -> bool:
        return any(np.issubdtype(leaf.dtype, np.floating) for leaf in jax.tree.leaves(tree))

    args = jax.device_put((work.weights, *work.args))
    if not has_floats(jax.eval_shape(work.fn, *args)):
        return None

    def gradient(f: Callable[..., Any]) -> Call:
        def loss(*args: Any) -> Any:
            return sum((y**2).sum() for y in jax.tree.leaves(f(*args)))

        return _awaited(jax.jit(jax.grad(loss, [n for n, arg in enumerate(args) if has_floats(arg)])), *args)

    ours, theirs = gradient(aotxla.jit(work.fn)), gradient(work.fn)
    check_agreement(ours(), theirs())
    return ours, [theirs]


def _program(source: str, expression: str) -> Contest:
    """The expression is timed, once the source has run. tests/in_jax compares the results."""

    def with_jit(word: str) -> Call:
        exec(source.replace("aotxla.jit", word), names := {"__name__": "example", "print": lambda *_: None})
        return _awaited(eval(f"lambda: {expression}", names))

    return with_jit("aotxla.jit"), [with_jit("jax.jit")]


def _contests(group: str) -> Contests:
    if group == "program":
        readme = re.findall(r"(?s)```python\n(.*?)```", (_REPOSITORY / "README.md").read_text("utf-8"))[0]
        yield "readme", partial(_program, readme, re.findall(r"print\((.*)\)", readme)[-1])
        for script in sorted(_REPOSITORY.glob("examples/jit/*.py")):
            yield script.stem, partial(_program, script.read_text("utf-8"), "main()")
    else:
        for name, builder in GROUPS["small"].items():
            yield name, partial(_gradient if group == "gradient" else _workload, builder())


def main() -> None:
    groups = ("small", "gradient", "program")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="the default is all")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="the rows to time")
    options = parser.parse_args()
    if unknown := set(options.groups).difference(groups):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    for group in options.groups or groups:
        print(
            f"\n| {group} | aotxla.jit, µs | XLA {jax.__version__}, µs | Ratio |\n| --- | --: | --: | --: |"
        )
        ratios = []
        with jax.enable_x64(group != "program"):
            for name, prepare in _contests(group):
                if (not options.only or name in options.only) and (contest := prepare()):
                    ours, theirs, ratio = race(*contest)
                    print(f"| {name} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {ratio:.2f} |", flush=True)
                    ratios.append(ratio)
        if ratios:
            print(f"| Geometric mean | | | **{geometric_mean(ratios):.2f}** |")


if __name__ == "__main__":
    main()
