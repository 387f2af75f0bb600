"""Index algebra: integers that depend on loop variables, in one canonical form with a known range.

An index is an `int` or a `Sum` of multiples of variables and quotients. A remainder is written
`x - c * (x // c)`, so taking a flat index apart and putting it together again cancels term by term.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from aotxla.hlo.shapes import row_major_strides

_serial_numbers = itertools.count()


class Variable:
    """An integer from `low` to `high`, both included."""

    __slots__ = ("high", "low", "order")

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high
        self.order: tuple[int, ...] = (next(_serial_numbers),)

    @property
    def index(self) -> Index:
        return self.low if self.low == self.high else Sum(((self, 1),), 0)


class Quotient(NamedTuple):
    """`dividend // divisor`. The dividend is never negative, so C's division gives the same."""

    dividend: Sum
    divisor: int

    @property
    def low(self) -> int:
        return self.dividend.low // self.divisor

    @property
    def high(self) -> int:
        return self.dividend.high // self.divisor

    @property
    def order(self) -> tuple[int, ...]:
        terms = (n for atom, factor in self.dividend.terms for n in (*atom.order, factor))
        return (*terms, self.dividend.constant, -self.divisor)


Atom = Variable | Quotient


class Sum:
    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, terms: tuple[tuple[Atom, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        low = high = constant
        for atom, factor in terms:
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low: int = low
        self.high: int = high
        self._hash = 0  # until it is asked for

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.terms, self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index) -> Index:
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other) if other else self
        return _combination(((self, 1), (other, 1)), 0)

    def __mul__(self, by: int) -> Index:
        if by in (0, 1):
            return self if by else 0
        return Sum(tuple([(atom, factor * by) for atom, factor in self.terms]), self.constant * by)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Index) -> Index:
        return self + -other if isinstance(other, int) else _combination(((self, 1), (other, -1)), 0)

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        if self.low // divisor == self.high // divisor:
            return self.low // divisor
        # The nearest multiples find r in (c * r + q) // c, where r is itself written x - k * q.
        nearest = {atom: (f + divisor // 2) // divisor for atom, f in self.terms}
        exact = {atom: f // divisor for atom, f in self.terms if f % divisor == 0}
        for factors in (nearest, exact) if any(type(atom) is Quotient for atom in nearest) else (exact,):
            whole = _sum(factors, 0)
            rest = _combination(((self, 1), (whole, -divisor)), 0)
            least, most = (end // divisor for end in bounds(rest))
            if least == most:
                return whole + least
        assert isinstance(rest, Sum)
        return whole + least + _quotient(Sum(rest.terms, rest.constant - least * divisor), divisor)

    def __mod__(self, divisor: int) -> Index:
        return self - self // divisor * divisor


Index = int | Sum


def _sum(factors: Mapping[Atom, int], constant: int) -> Index:
    terms = [term for term in factors.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: term[0].order)
    return Sum(tuple(terms), constant) if terms else constant


def _quotient(dividend: Sum, divisor: int) -> Index:
    # (x // a + y) // b == (x + a * y) // (a * b)
    for atom, factor in dividend.terms:
        if isinstance(atom, Quotient) and factor == 1:
            rest = dividend - Sum(((atom, 1),), 0)
            return (atom.dividend + rest * atom.divisor) // (atom.divisor * divisor)
    # (g * x + y) // (g * b) == x // b, where 0 <= y < g
    for common in sorted({math.gcd(factor, divisor) for _, factor in dividend.terms} - {1}, reverse=True):
        coarse = dividend // common
        if isinstance(coarse, int) or not set(dict(coarse.terms)) - set(dict(dividend.terms)):
            return coarse // (divisor // common)
    return Sum(((Quotient(dividend, divisor), 1),), 0)


def bounds(index: Index) -> tuple[int, int]:
    return (index, index) if isinstance(index, int) else (index.low, index.high)


def variables(index: Index) -> Iterator[Variable]:
    for atom, _ in () if isinstance(index, int) else index.terms:
        if isinstance(atom, Variable):
            yield atom
        else:
            yield from variables(atom.dividend)


def quotients(index: Index) -> Iterator[Quotient]:
    for atom, _ in () if isinstance(index, int) else index.terms:
        if isinstance(atom, Quotient):
            yield atom
            yield from quotients(atom.dividend)


def stride(index: Index, variable: Variable) -> int | None:
    """How much `index` grows when `variable` grows by one, or None if that varies."""
    result = 0
    for atom, factor in () if isinstance(index, int) else index.terms:
        if atom is variable:
            result = factor
        elif isinstance(atom, Quotient) and variable in variables(atom.dividend):
            return None
    return result


def substitute(index: Index, values: Mapping[Variable, Index]) -> Index:
    if isinstance(index, int):
        return index

    def value(atom: Atom) -> Index:
        if isinstance(atom, Variable):
            return values.get(atom, atom.index)
        return substitute(atom.dividend, values) // atom.divisor

    return _combination([(value(atom), factor) for atom, factor in index.terms], index.constant)


def _combination(multiples: Iterable[tuple[Index, int]], constant: int) -> Index:
    factors: dict[Atom, int] = {}
    for value, factor in multiples:
        if isinstance(value, int):
            constant += value * factor
        else:
            constant += value.constant * factor
            for atom, times in value.terms:
                factors[atom] = factors.get(atom, 0) + times * factor
    return _sum(factors, constant)


def flatten(position: Sequence[Index], dims: Sequence[int]) -> Index:
    """The row-major offset of a position."""
    return _combination(zip(position, row_major_strides(dims[: len(position)])), 0)


def unflatten(offset: Index, dims: Sequence[int]) -> tuple[Index, ...]:
    """The position of a row-major offset that lies inside the array."""
    return _unflatten(offset, tuple(dims))


@lru_cache(maxsize=256)  # the ops of a fusion are all asked for the same element
def _unflatten(offset: Index, dims: tuple[int, ...]) -> tuple[Index, ...]:
    position: list[Index] = []
    above: Index = 0
    below = math.prod(dims)
    for size in dims:
        below //= size
        coordinate = offset // below if size > 1 else above
        position.append(_combination(((coordinate, 1), (above, -size)), 0))
        above = coordinate
    return tuple(position)
