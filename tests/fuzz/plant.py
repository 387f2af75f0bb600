"""Shows that the fuzzer can fail: plants ten faults in the compiler, one at a time, and waits for each.

The plan's verifier is off meanwhile, and an exception does not count: only C that misbehaves does.
"""

import argparse
import pkgutil
import shlex
import sys
from typing import NamedTuple
from unittest import mock

from .cases import Case, faults

_BATCH = 25


class Plant(NamedTuple):
    area: str
    mistake: str
    function: str
    faulty: object  # takes the real function, then its arguments


def _forget_offsets(settle, uses, node):
    is_read = settle(uses, node)
    for step, _ in uses.places.get(node, ()):
        if node in step.reads:
            step.reads[node] = True
    return is_read


class _EarlySpan:
    """It ends before its statement has started, whatever it is told."""

    def __init__(self, real, begin):
        self.begin = begin

    end = property(lambda self: self.begin - 1, lambda self, end: None)


PLANTS = [
    Plant(
        "simplification",
        "a permutation is taken for its own inverse",
        "aotxla.hlo.build:inverse",
        lambda real, permutation: tuple(permutation),
    ),
    Plant(
        "simplification",
        "an unrolled loop loses its last trip",
        "aotxla.passes.simplify.control:trip_count",
        lambda real, loop: real(loop) and real(loop) - 1,
    ),
    Plant(
        "fusion",
        "a fusion overwrites an operand that it reads at other offsets",
        "aotxla.plan.uses:Uses.settle",
        _forget_offsets,
    ),
    Plant(
        "fusion",
        "a row's last vector adds again what the one before has added",
        "aotxla.plan.schedule.partitions:stretch",
        lambda real, start, limit, pace, *rest: real(start, limit, pace._replace(may_repeat=True), *rest),
    ),
    Plant(
        "index algebra",
        "a quotient drops its dividend's constant",
        "aotxla.hlo.index:_quotient",
        lambda real, dividend, divisor: real(
            dividend - (dividend.constant == dividend.low) * dividend.low, divisor
        ),
    ),
    Plant(
        "index algebra",
        "a start index is clamped one too low",
        "aotxla.emitters.elemental:Elemental.start",
        lambda real, elemental, node, limit, *rest: real(elemental, node, max(0, limit - 1), *rest),
    ),
    Plant(
        "buffer reuse",
        "a buffer is given away as its last reader starts",
        "aotxla.loops.workspace:_Span",
        _EarlySpan,
    ),
    Plant(
        "buffer reuse",
        "a spare array is taken while a carry still holds it",
        "aotxla.emitters.tuple:first_free",
        lambda real, b, choices, taken, name: choices[0],
    ),
    Plant(
        "partitioning",
        "threads are given one item too few",
        "aotxla.plan.schedule.partitions:share",
        lambda real, *arguments: (share := real(*arguments))._replace(items=share.items - share.is_forked),
    ),
    Plant(
        "partitioning",
        "every tile of columns is written where the first is",
        "aotxla.emitters.control:Window",
        lambda real, buffer, base, **shapes: real(buffer, 0, **shapes),
    ),
]


def planted(plant):
    real = pkgutil.resolve_name(plant.function)

    def faulty(*arguments, **keywords):
        return plant.faulty(real, *arguments, **keywords)

    return mock.patch(plant.function.replace(":", "."), faulty)


def first_catch(plant, count, compiler):
    """The first seed whose program goes wrong with the fault, and is right without it."""
    for first in range(0, count, _BATCH):
        cases = [Case.generate(seed) for seed in range(first, first + _BATCH)]
        with planted(plant), mock.patch("aotxla.plan.planner.verify"):
            found = faults(cases, compiler)
        for case, fault in zip(cases, found):
            if (
                fault
                and fault.startswith(("a wrong result", "the run"))
                and faults([case], compiler) == [None]
            ):
                return case.seed
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.plant", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the most programs for each fault")
    parser.add_argument("--cc", type=shlex.split, default="cc -O0", help="the C compiler, with its flags")
    options = parser.parse_args()
    caught = 0
    for plant in PLANTS:
        seed = first_catch(plant, options.count, options.cc)
        caught += seed is not None
        outcome = "MISSED" if seed is None else f"seed {seed}"
        print(f"{outcome:9} {plant.area}: {plant.mistake}", flush=True)
    print(f"{caught} of {len(PLANTS)} caught")
    return caught < len(PLANTS) - 1


if __name__ == "__main__":
    sys.exit(main())
