"""Cholesky and substitution on terms, so that a system's zeros are followed, or a batch of them has lanes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo import dimensions
from aotxla.hlo.dimensions import Axis, Role
from aotxla.hlo.graph import Node
from aotxla.hlo.types import PRED, S32, ElementType
from aotxla.passes.dissolve.terms import SIGNED_TYPES, Terms
from aotxla.passes.expand.linalg import unrolled

_CHOLESKY, _BY_ROWS, _BY_COLUMNS = "linalg/cholesky.potrf", "linalg/triangular.trsm", "linalg/triangular.trsv"


def is_system(op: Node) -> bool:
    is_known = op.opcode == "routine" and op["routine"].macro in (_CHOLESKY, _BY_ROWS, _BY_COLUMNS)
    return is_known and op.operands[0].type in SIGNED_TYPES


def axes(op: Node) -> list[Axis]:
    """Besides its batch, that of the right-hand sides."""
    d, macro = op.operands[0].rank - 1, op["routine"].macro
    d -= macro == _BY_COLUMNS
    return dimensions.axes(op) + [Axis(Role.PARALLEL, (d,), (None, d))] * (macro != _CHOLESKY)


def products(op: Node) -> int:
    """About how many it takes, for its whole batch."""
    n = op.operands[0].dims[-1]
    return op.operands[-1].size * (n + 3) // (6 if op["routine"].macro == _CHOLESKY else 2)


@dataclass
class _OnTerms:
    terms: Terms
    type: ElementType

    def multiply(self, a: int, x: int) -> int:
        return self.terms.multiply(self.type, a, x)

    def subtract_product(self, total: int, a: int, x: int) -> int:
        return self.terms.fma(self.type, -a, x, total)

    def reciprocal(self, x: int) -> int:
        return self.terms.divide(self.type, self.terms.constant(1, self.type), x)

    def sqrt(self, x: int) -> int:
        return self.terms.apply("sqrt", self.type, [x])


def run(op: Node, terms: Terms, xs: Sequence[NDArray[np.int64]]) -> Sequence[Any]:
    """The elements of each result."""
    f, macro, given = _OnTerms(terms, op.operands[0].type), op["routine"].macro, dict(op["routine"].arguments)
    a, b = (x.reshape(-1, *x.shape[-2:]) for x in (xs[0], xs[-1]))
    if macro == _CHOLESKY:
        factors = a.swapaxes(1, 2).tolist()
        failures = [_first_failure(f, unrolled.factorise(rows, f)) for rows in factors]
        return np.swapaxes(factors, 1, 2), failures
    a = a.swapaxes(1, 2) if given.get("transposed") else a
    systems = zip(a.tolist(), (b if macro == _BY_COLUMNS else b.swapaxes(1, 2)).tolist())
    x = [[unrolled.solved(a, b, given["lower"], given["unit"], f) for b in sides] for a, sides in systems]
    return [x if macro == _BY_COLUMNS else np.swapaxes(x, 1, 2)]


def _first_failure(f: _OnTerms, pivots: Sequence[int]) -> int:
    terms, test = f.terms, (("direction", "GT"), ("type", None))
    position = terms.constant(0, S32)
    for number, pivot in reversed(list(enumerate(pivots, 1))):
        is_positive = terms.apply("compare", PRED, (pivot, terms.constant(0, f.type)), test)
        position = terms.apply("select", S32, (is_positive, position, terms.constant(number, S32)))
    return position
