"""What compiled code is compared with."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.hlo.evaluator import Unevaluable, evaluate
from aotxla.hlo.graph import Computation, Module
from aotxla.tools import compare, xla
from aotxla.tools.excerpts import excerpt


class Reference(NamedTuple):
    title: str
    run: Callable[[Module, Sequence[Array]], list[Array]]  # on an excerpt


def _evaluate(module: Module, arguments: Sequence[Array]) -> list[Array]:
    return list(evaluate(module.entry, *arguments))


REFERENCES = {"evaluator": Reference("the evaluator", _evaluate), "xla": Reference("XLA", xla.run)}


def expected_results(
    entry: Computation, arguments: Sequence[Array], against: str | None
) -> tuple[Reference, list[Array]]:
    """Without a choice, XLA takes over what the evaluator cannot run, such as JAX's LAPACK calls."""
    module = excerpt(entry, [entry.root])
    reference = REFERENCES[against or "evaluator"]
    try:
        return reference, reference.run(module, arguments)
    except Unevaluable as error:
        if against or not xla.is_installed():
            raise Error(f"{error}\n  compare with XLA, which needs JAX: --against xla") from None
    return expected_results(entry, arguments, "xla")


def warn_of_nans(program: Program, expected: list[Array], origin: str) -> None:
    for name, array in zip(program.result_names, expected):
        if array.size and np.isnan(compare.as_reals(array)).all():
            print(
                f"warning: {name} is all NaN on {origin}, which tests little; try --inputs", file=sys.stderr
            )
