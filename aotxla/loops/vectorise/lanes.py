"""How indices differ from lane to lane of one vector loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aotxla.hlo import index, types
from aotxla.hlo.index import Atom, Index, Quotient, Sum, Variable
from aotxla.hlo.types import S32, S64, ElementType
from aotxla.loops import ir
from aotxla.loops.vectorise.spans import Spans, Varying


class Pattern(NamedTuple):
    """An index that is `base + offsets[n]` in lane n. The base has no constant term."""

    base: Index
    offsets: tuple[int, ...]

    @property
    def step(self) -> int | None:
        steps = {after - before for before, after in zip(self.offsets, self.offsets[1:])}
        return steps.pop() if len(steps) == 1 else None


class Clamp(NamedTuple):
    """A term of an index."""

    variable: Variable
    factor: int
    source: Sum | Varying


class Lanes:
    def __init__(self, spans: Spans, lane: Variable) -> None:
        self.b, self.spans, self.lane, self.count = spans.b, spans, lane, spans.count
        self.known: dict[Variable, Sequence[Index]] = {lane: range(self.count)}  # its value in each lane
        self.clamped: dict[
            Variable, Sum | Varying
        ] = {}  # the others that vary, with what each is clamped from

    def varies(self, at: Index) -> bool:
        return any(x in self.known or x in self.clamped for x in index.variables(at))

    def bind(self, variable: Variable, source: Sum | Varying, is_exact: bool) -> None:
        each = None if isinstance(source, Varying) else self.in_each_lane(source)
        inside = [x if is_exact else _clamped(x, variable.low, variable.high) for x in each or ()]
        if each and None not in inside:
            self.known[variable] = [x for x in inside if x is not None]
        else:
            self.clamped[variable] = source

    def in_each_lane(self, at: Index) -> list[Index] | None:
        variables = set(index.variables(at))
        if not variables.isdisjoint(self.clamped):
            return None
        varying = [x for x in variables if x in self.known]
        return [index.substitute(at, {x: self.known[x][n] for x in varying}) for n in range(self.count)]

    def pattern(self, at: Index) -> Pattern | None:
        step = index.stride(at, self.lane)
        if step is not None and not self.varies(first := at - self.lane.index * step):
            start = _constant(first)
            return Pattern(first - start, tuple(start + n * step for n in range(self.count)))
        each = self.in_each_lane(at) or ()
        bases = {x - _constant(x) for x in each}
        return Pattern(bases.pop(), tuple(map(_constant, each))) if len(bases) == 1 else None

    def split(self, at: Index) -> tuple[Index, Index]:
        """The terms that are the same in all lanes, and the others."""
        terms = () if isinstance(at, int) else at.terms
        varying = sum((Sum((term,), 0) for term in terms if self.varies(Sum((term,), 0))), 0)
        return at - varying, varying

    def lone_clamp(self, at: Index) -> Clamp | None:
        """The only term that varies, if that is a clamped variable."""
        match self.split(at)[1]:
            case Sum(terms=[(Variable() as variable, factor)]) if variable in self.clamped:
                return Clamp(variable, factor, self.clamped[variable])
        return None

    # Indices as vectors

    def vector(self, at: Index, type: ElementType | None = None) -> Varying:
        """In a type that holds it, or else in the one given, where it may wrap."""
        spans, type = self.spans, type or holding(*index.bounds(at))
        if pattern := self.pattern(at):
            total, rest = spans.pack(spans.constants(pattern.offsets, type)), pattern.base
        else:
            rest, varying = self.split(at)
            assert isinstance(varying, Sum)
            total, *others = (self._term(atom, factor, type) for atom, factor in varying.terms)
            for other in others:
                total = spans.define(type, "add", total, other)
        return total if rest == 0 else spans.define(type, "add", total, self.b.integer(rest, type))

    def _term(self, atom: Atom, factor: int, type: ElementType) -> Varying:
        value = self.spans.convert(self._atom(atom), type)
        return value if factor == 1 else self._with("multiply", value, factor)

    def _atom(self, atom: Atom) -> Varying:
        if isinstance(atom, Quotient):
            type = types.unsigned(holding(0, atom.dividend.high).bits)
            return self._with("divide", self.vector(atom.dividend, type), atom.divisor)
        if atom in self.clamped:
            return self._clamp(self.clamped[atom], atom.low, atom.high)
        if self.pattern(atom.index):
            return self.vector(atom.index)
        return self.spans.pack([self.b.integer(x, holding(atom.low, atom.high)) for x in self.known[atom]])

    def _clamp(self, source: Sum | Varying, low: int, high: int) -> Varying:
        if isinstance(source, Varying):
            value, least, most = source, source.type.limits.min, source.type.limits.max
        else:
            value, least, most = self.vector(source), source.low, source.high
        value = self._with("maximum", value, low) if least < low else value
        return self._with("minimum", value, high) if most > high else value

    def _with(self, opcode: str, x: Varying, number: int) -> Varying:
        return self.spans.define(x.type, opcode, x, self.b.integer(number, x.type))

    def test(self, op: str, at: Index, type: ElementType) -> Varying:
        """The mask, with lanes of that type, of "is_nonnegative" or "is_zero"."""
        b, spans, pattern = self.b, self.spans, self.pattern(at)
        direction = "GE" if op == "is_nonnegative" else "EQ"
        if pattern is None:
            left = self.vector(at)
            right = b.constant(0, left.type)
        elif pattern.base == 0:
            holds = [n >= 0 if direction == "GE" else n == 0 for n in pattern.offsets]
            return spans.pack(spans.constants([-int(x) for x in holds], type))
        else:
            # Only a base near the offsets tells the lanes apart, so a narrow type is enough for it.
            least, reach = min(pattern.offsets), max(pattern.offsets) - min(pattern.offsets) + 1
            compared = type if reach <= type.limits.max else holding(-1, reach)
            left = spans.pack(spans.constants([n - least for n in pattern.offsets], compared))
            right = b.integer(b.clamp(-least - pattern.base, -1, reach), compared)
        return spans.convert(
            spans.define(left.type, "compare", left, right, detail=ir.comparing(direction)), type
        )


def _constant(at: Index) -> int:
    return at if isinstance(at, int) else at.constant


def _clamped(at: Index, low: int, high: int) -> Index | None:
    """None unless the index's bounds decide."""
    least, most = index.bounds(at)
    return low if most <= low else high if least >= high else at if low <= least and most <= high else None


def holding(low: int, high: int) -> ElementType:
    return S32 if low >= -(1 << 31) and high < 1 << 31 else S64
