"""Size algebra: integers that depend on the sizes that a call is given, in one canonical form.

An extent is an `int` or a `Size`: a polynomial in symbols, in floors of quotients by constants, and in the
positive parts of other sizes. Every symbol has bounds, so comparisons can often be decided at compile time.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

_MOST_TRIED = 1 << 22  # where bounds do not decide a comparison, this many choices of sizes may be tried


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> Extent:
        return _of_atom(self)


@dataclass(frozen=True)
class Floor:
    inner: Size
    divisor: int

    def __str__(self) -> str:
        return f"floordiv({self.inner}, {self.divisor})"

    @property
    def low(self) -> int:
        return self.inner.low // self.divisor

    @property
    def high(self) -> int:
        return self.inner.high // self.divisor


@dataclass(frozen=True)
class Positive:
    inner: Size

    def __str__(self) -> str:
        return f"max({self.inner}, 0)"

    @property
    def low(self) -> int:
        return max(self.inner.low, 0)

    @property
    def high(self) -> int:
        return max(self.inner.high, 0)


Atom = Symbol | Floor | Positive
Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    terms: tuple[tuple[Product, int], ...]  # each with its factor; the empty product is last

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        """As JAX writes it."""
        words = []
        for atoms, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            parts = [abs(factor)] * (abs(factor) != 1 or not atoms) + [*map(str, atoms)]
            words += ["-" if factor < 0 else "+", "*".join(map(str, parts))]
        return " ".join(words).removeprefix("+ ")

    @cached_property
    def _range(self) -> tuple[int, int]:
        low = high = 0
        for atoms, factor in self.terms:
            ends = [factor]
            for atom in atoms:
                ends = [end * other for end in (min(ends), max(ends)) for other in (atom.low, atom.high)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @property
    def low(self) -> int:
        return self._range[0]

    @property
    def high(self) -> int:
        return self._range[1]

    def __add__(self, other: Extent) -> Extent:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Extent) -> Extent:
        return _sum((tuple(sorted(a + b, key=str)), m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Extent) -> Extent:
        return self + other * -1

    def __rsub__(self, other: int) -> Extent:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Extent:
        whole = _sum((atoms, n // divisor) for atoms, n in self.terms if n % divisor == 0 or not atoms)
        rest = self - whole * divisor
        if isinstance(rest, int):
            return whole
        if (common := math.gcd(divisor, *(n for atoms, n in rest.terms if atoms))) > 1:
            return whole + rest // common // (divisor // common) if common < divisor else whole
        match rest.terms:  # (x // a + c) // b == (x + a * c) // (a * b)
            case [((Floor(inner, first) as atom,), 1)] | [((Floor(inner, first) as atom,), 1), ((), _)]:
                return whole + (inner + (rest - _of_atom(atom)) * first) // (first * divisor)
        return whole + _of_atom(Floor(rest, divisor))


Extent = int | Size
Extents = tuple[Size | None, ...]  # of an array's dimensions; None is all of one


def _terms(x: Extent) -> tuple[tuple[Product, int], ...]:
    return (((), x),) if isinstance(x, int) else x.terms


def _sum(terms: Iterable[tuple[Product, int]]) -> Extent:
    factors: dict[Product, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    kept.sort(key=lambda term: (-len(term[0]), [*map(str, term[0])]))
    return Size(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def _of_atom(atom: Atom) -> Extent:
    return atom.low if atom.low == atom.high else Size((((atom,), 1),))


def bounds(x: Extent) -> tuple[int, int]:
    """They hold, but may not be reached."""
    return (x, x) if isinstance(x, int) else (x.low, x.high)


def symbols(*extents: Extent | None) -> list[Symbol]:
    """In alphabetical order."""
    atoms = {atom for x in extents if isinstance(x, Size) for product, _ in x.terms for atom in product}
    found = {y for x in atoms for y in ([x] if isinstance(x, Symbol) else symbols(x.inner))}
    return sorted(found, key=lambda symbol: (symbol.name.lower(), symbol.name))


def evaluate(x: Extent, value: Callable[[Symbol], Any]) -> Any:
    """On integers, or on arrays of them."""

    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return value(atom)
        inner = evaluate(atom.inner, value)
        return inner // atom.divisor if isinstance(atom, Floor) else inner * (inner > 0)

    return sum(math.prod(map(of_atom, atoms), start=factor) for atoms, factor in _terms(x))


@lru_cache(1 << 14)
def least(x: Extent) -> int:
    """The least value, unless there are too many choices of sizes to try. Then it may be lower."""
    if isinstance(x, int):
        return x
    free = symbols(x)
    if math.prod(s.high - s.low + 1 for s in free) > _MOST_TRIED or max(-x.low, x.high) >= 1 << 62:
        return max(x.low, bounds(_unrounded(x))[0])
    grid = dict(zip(free, np.ix_(*(np.arange(s.low, s.high + 1) for s in free))))
    return int(evaluate(x, grid.__getitem__).min())


def greatest(x: Extent) -> int:
    return -least(x * -1)


def _unrounded(x: Extent) -> Extent:
    """No greater than x, and with fewer floors, so that more of it cancels."""
    for term in _terms(x):
        match term:
            case ((Floor(inner, divisor),), factor) if factor % divisor == 0:
                rounded = inner - (divisor - 1) * (factor > 0)
                rest = x - Size((term,)) + rounded * (factor // divisor)
                return _unrounded(rest)
    return x


def is_at_most(a: Extent, b: Extent) -> bool:
    """Whether that is known to hold for all sizes."""
    gap = b - a
    if isinstance(gap, int) or gap.low >= 0 or bounds(_unrounded(gap))[0] >= 0:
        return not isinstance(gap, int) or gap >= 0
    fails = any(evaluate(gap, operator.attrgetter(end)) < 0 for end in ("low", "high"))
    return not fails and least(gap) >= 0


def is_same(a: Extent, b: Extent) -> bool:
    return is_at_most(a, b) and is_at_most(b, a)


def maximum(a: Extent, b: Extent) -> Extent:
    if is_at_most(b, a) or is_at_most(a, b):
        return a if is_at_most(b, a) else b
    gap = a - b
    assert isinstance(gap, Size)
    return b + _of_atom(Positive(gap)) if gap.terms[0][1] > 0 else maximum(b, a)


def minimum(a: Extent, b: Extent) -> Extent:
    return a + b - maximum(a, b)


def shortest(extents: Iterable[Extent]) -> Extent:
    """Of the extents of one dimension in several arrays. One that is a number is the whole dimension."""
    every = list(extents)
    return reduce(minimum, [x for x in every if isinstance(x, Size)] or every)


def clamp(x: Extent, low: Extent, high: Extent) -> Extent:
    return minimum(maximum(x, low), high)


def is_positive(x: Extent) -> Extent:
    """1 or 0. Of a remainder it is a difference of floors, in which JAX's rounding down cancels."""
    most = -bounds(_unrounded(x * -1))[0]
    return ceil_divide(x, most + 1) if 1 < most < bounds(x)[1] and is_at_most(0, x) else clamp(x, 0, 1)


def ceil_divide(x: Extent, divisor: int) -> Extent:
    return (x + divisor - 1) // divisor


def product(extents: Iterable[Extent]) -> Extent:
    return reduce(operator.mul, extents, 1)


def parse(text: str, known: Mapping[str, Extent]) -> list[Extent]:
    """A shape as JAX writes it, as "2*n, 4". Raises ValueError for other text, or a division by a size."""

    def read(node: ast.expr) -> Extent:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name in known:
                return known[name]
            case ast.UnaryOp(ast.USub(), x):
                return read(x) * -1
            case ast.BinOp(a, ast.Add() | ast.Sub() as op, b):
                return read(a) + read(b) * (1 if isinstance(op, ast.Add) else -1)
            case ast.BinOp(a, ast.Mult(), b):
                return read(a) * read(b)
            case ast.BinOp(a, ast.Pow(), ast.Constant(int(power))) if power < 64:
                return product([read(a)] * power)
            case ast.Call(ast.Name("max" | "min" as name), [a, b]):
                return (maximum if name == "max" else minimum)(read(a), read(b))
            case ast.Call(ast.Name("floordiv" | "mod" as name), [a, b]):
                if isinstance(divisor := read(b), int) and divisor > 0:
                    quotient = read(a) // divisor
                    return quotient if name == "floordiv" else read(a) - quotient * divisor
        raise ValueError(text)

    try:
        shape = ast.parse(f"[{text.replace('^', '**')}]", mode="eval").body
    except SyntaxError:
        raise ValueError(text) from None
    return [read(size) for size in (shape.elts if isinstance(shape, ast.List) else [shape])]


def to_json(x: Extent) -> Any:
    """An integer, a name, or a list of an operator and its operands."""

    def joined(sign: str, parts: list[Any]) -> Any:
        return [sign, *parts] if len(parts) > 1 else parts[0]

    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return atom.name
        inner = to_json(atom.inner)
        return ["//", inner, atom.divisor] if isinstance(atom, Floor) else ["max", inner, 0]

    terms = [joined("*", [n] * (n != 1 or not atoms) + [*map(of_atom, atoms)]) for atoms, n in _terms(x)]
    return joined("+", terms)
