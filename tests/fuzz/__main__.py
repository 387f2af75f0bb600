"""Compares random programs, compiled to C, with the evaluator. Prints each kind of fault once, shrunk."""

import argparse
import gc
import sys
from functools import partial
from pathlib import Path

from .cases import Case, compiler_command, evaluated, faults, on_xla
from .shrink import kind, shrink

_BATCH = 25


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--cc", type=compiler_command, default="vectors", help=compiler_command.__doc__)
    parser.add_argument("--xla", action="store_true", help="compare with XLA, not with the evaluator")
    parser.add_argument("--save", type=Path, help="a folder for the shrunken cases")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # the compiler makes many small objects, and few are garbage

    judge = partial(faults, compiler=options.cc, reference=on_xla if options.xla else evaluated)
    failed, shown = 0, set()
    end = options.first + options.count
    for first in range(options.first, end, _BATCH):
        cases = [Case.generate(seed) for seed in range(first, min(first + _BATCH, end))]
        for case, fault in zip(cases, judge(cases)):
            if not fault:
                continue
            failed += 1
            print(f"seed {case.seed}: {fault}", flush=True)
            if kind(fault) not in shown or fault.startswith("a wrong result"):
                shown.add(kind(fault))
                case, fault = shrink(case, fault, judge)
                if options.save:
                    (options.save / f"{case.seed}.hlo").write_text(f"{case}\n/* {fault} */\n")
                else:
                    print(f"{case}\n{fault}", flush=True)
        if (done := first + len(cases) - options.first) % 250 == 0 or done == options.count:
            print(f"{done - failed} of {done} programs agree", flush=True)
    return failed > 0


sys.exit(main())
