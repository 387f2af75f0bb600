"""The algebra of single elements: each distinct term is made once, and what is known of it is followed.

A term is a number. That of an f32 or an f64 is negative if the term is negated, so a change of sign costs
nothing, and hides no common term.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.evaluator import evaluate_elementwise
from aotxla.hlo.internal import Term
from aotxla.hlo.types import F32, F64, PRED, ElementType

SIGNED_TYPES = (F32, F64)


class Liberties(NamedTuple):
    """What the options allow beyond the identities that hold for every bit."""

    is_inexact: bool = False
    is_finite: bool = False  # as well as inexact


class Start(NamedTuple):
    """An integer term that moves a load by so many steps, once it is clamped to [0, limit]."""

    term: int
    limit: int
    step: int


class Terms:
    def __init__(self, liberties: Liberties) -> None:
        self.liberties = liberties
        self.rows: list[Term] = [Term("nothing", PRED)]  # since 0 could not be negated
        self.varies = [False]  # from lane to lane
        self.known: dict[int, Any] = {}  # the values of the constants
        self.has_dropped_product = False
        self._numbers: dict[Term, int] = {}
        self._zeros = {self.constant(0, type) for type in SIGNED_TYPES}
        self._ones = {self.constant(1, type) for type in SIGNED_TYPES}

    def _term(self, row: Term, varies: bool = False) -> int:
        number = self._numbers.setdefault(row, len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
            self.varies.append(varies or any(self.varies[abs(x)] for x in row.operands))
        return number

    def constant(self, value: Any, type: ElementType) -> int:
        scalar = np.asarray(value, type.dtype)[()]
        if type in SIGNED_TYPES and np.signbit(scalar):
            return -self.constant(-scalar, type)
        number = self._term(Term.constant(scalar, type))
        self.known[number] = scalar
        return number

    def load(
        self, type: ElementType, operand: int, offset: int, stride: int, starts: Sequence[Start] = ()
    ) -> int:
        detail = operand, offset, stride, *((start.limit, start.step) for start in starts)
        return self._term(Term("load", type, tuple(start.term for start in starts), detail), stride != 0)

    def with_operands(self, x: int, operands: Sequence[int]) -> int:
        row = self.rows[x]
        if row.opcode in ("constant", "load"):
            return self._term(row._replace(operands=tuple(operands)), self.varies[x])
        return self.apply(row.opcode, row.type, operands, row.detail)

    def value(self, x: int) -> Any:
        return self.known[x] if x > 0 else -self.known[-x]

    def apply(
        self, opcode: str, type: ElementType, xs: Sequence[int], detail: tuple[Hashable, ...] = ()
    ) -> int:
        """An elementwise op."""
        if type in SIGNED_TYPES and (result := self._arithmetic(opcode, type, xs)):
            return result
        if opcode == "select" and (xs[0] in self.known or xs[1] == xs[2]):
            return xs[1] if self.known.get(xs[0]) else xs[2]
        if opcode in ("maximum", "minimum") and type.kind != "complex":
            for x, other in (xs, xs[::-1]):
                if abs(x) in self.known and self.value(x) == build.identity(opcode, type):
                    return other
        if type is PRED and opcode in ("and", "or"):
            for x, other in (xs, xs[::-1]):
                if x in self.known:
                    return other if bool(self.known[x]) == (opcode == "and") else x
        return self._plain(opcode, type, tuple(xs), detail)

    def compare(self, direction: str, x: int, n: int) -> int:
        """Of an integer with a count."""
        type = self.rows[x].type
        if n > type.limits.max:
            return self.constant(direction in ("LE", "LT", "NE"), PRED)
        return self.apply(
            "compare", PRED, (x, self.constant(n, type)), (("direction", direction), ("type", None))
        )

    def _plain(
        self, opcode: str, type: ElementType, xs: tuple[int, ...], detail: tuple[Any, ...] = ()
    ) -> int:
        if all(abs(x) in self.known for x in xs):
            values = [self.value(x) for x in xs]
            return self.constant(evaluate_elementwise(opcode, values, type, dict(detail)), type)
        return self._term(Term(opcode, type, xs, detail))

    def _arithmetic(self, opcode: str, type: ElementType, xs: Sequence[int]) -> int | None:
        match opcode:
            case "multiply":
                return self.multiply(type, *xs)
            case "add":
                return self.add(type, *xs)
            case "subtract":
                return self.add(type, xs[0], -xs[1])
            case "negate":
                return -xs[0]
            case "fma":
                return self.fma(type, *xs)
            case "divide":
                return self.divide(type, *xs)
        return None

    def add(self, type: ElementType, a: int, b: int) -> int:
        is_inexact, is_finite = self.liberties
        for x, other in ((a, b), (b, a)):
            if -x in self._zeros or (is_inexact and x in self._zeros):
                return other
        if is_finite and a == -b:
            return self.constant(0, type)
        a, b = (a, b) if abs(a) < abs(b) else (b, a)
        if is_inexact and a < 0:  # -a + b and -(a - b) differ only in the sign of zero
            return -self._plain("add", type, (-a, -b))
        return self._plain("add", type, (a, b))

    def multiply(self, type: ElementType, a: int, b: int) -> int:
        sign, a, b = _sign(a, b), abs(a), abs(b)
        a, b = (b, a) if (a in self.known, a) > (b in self.known, b) else (a, b)
        if a in self._ones or b in self._ones:
            return sign * (b if a in self._ones else a)
        if self.liberties.is_finite and (a in self._zeros or b in self._zeros):
            self.has_dropped_product |= a not in self.known
            return a if a in self._zeros else b
        inner = self.rows[a]
        if (
            self.liberties.is_inexact
            and inner.opcode == "multiply"
            and {b, inner.operands[1]} <= self.known.keys()
        ):
            both = self.multiply(type, inner.operands[1], b)
            if self._is_normal(both):
                return sign * self.multiply(type, inner.operands[0], both)
        return sign * self._plain("multiply", type, (a, b))

    def fma(self, type: ElementType, a: int, b: int, c: int) -> int:
        """Where rounding is free to change, products are fused only once all their readers are known."""
        if self.liberties.is_inexact or abs(a) in self._ones or abs(b) in self._ones:
            return self.add(type, self.multiply(type, a, b), c)
        return self.fused(type, a, b, c)

    def fused(self, type: ElementType, a: int, b: int, c: int) -> int:
        return self._plain("fma", type, (_sign(a, b) * min(abs(a), abs(b)), max(abs(a), abs(b)), c))

    def dot(self, type: ElementType, xs: Sequence[int], ys: Sequence[int]) -> int:
        total = self.constant(0, type)
        ignored = self._zeros if self.liberties.is_finite else ()
        for x, y in zip(xs, ys):
            if abs(x) in ignored or abs(y) in ignored:
                self.has_dropped_product |= abs(x) not in self.known or abs(y) not in self.known
            else:
                total = self.fma(type, x, y, total)
        return total

    def accumulate(self, type: ElementType, total: int, x: int) -> int:
        """A step of a sum. The total takes the place of the -0 in a product that has been left open."""
        row = self.rows[abs(x)]
        if x > 0 and row.opcode == "fma" and self.is_nothing(row.operands[2]):
            return self.fma(type, row.operands[0], row.operands[1], total)
        return self.apply("add", type, (total, x))

    def divide(self, type: ElementType, a: int, b: int) -> int:
        sign, a, b = _sign(a, b), abs(a), abs(b)
        if b in self._ones or (self.liberties.is_finite and a in self._zeros):
            return sign * a
        is_shared = b in self.known or (self.varies[a] and not self.varies[b])
        if self.liberties.is_inexact and is_shared and a not in self.known:
            reciprocal = self.divide(type, self.constant(1, type), b)
            if b not in self.known or self._is_normal(reciprocal):
                return sign * self.multiply(type, a, reciprocal)
        return sign * self._plain("divide", type, (a, b))

    def is_nothing(self, x: int) -> bool:
        """Whether it is -0, which leaves any sum as it is."""
        return -x in self._zeros

    def _is_normal(self, x: int) -> bool:
        value = self.known[abs(x)]
        return bool(np.finfo(value.dtype).tiny <= value < np.inf)


def _sign(a: int, b: int) -> int:
    return 1 if (a < 0) == (b < 0) else -1
