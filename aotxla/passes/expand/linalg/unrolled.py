"""LU, Cholesky and substitution on tiny real matrices, as branch-free arithmetic on their entries.

An entry is an array over the batch. So one matrix stays in registers, and many are vectorised across it.
Dissolving runs the same Cholesky and substitution on larger matrices, with terms for entries.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.types import S32

Entry = TypeVar("Entry")


class Arithmetic(Protocol[Entry]):
    def multiply(self, a: Entry, x: Entry) -> Entry: ...
    def subtract_product(self, total: Entry, a: Entry, x: Entry) -> Entry: ...
    def reciprocal(self, x: Entry) -> Entry: ...
    def sqrt(self, x: Entry) -> Entry: ...


class _OnArrays:
    """`x` may be a whole row, where `a` is an entry."""

    def multiply(self, a: Node, x: Node) -> Node:
        return build.multiply(a if a.dims == x.dims else build.broadcast(a, x.dims, range(a.rank)), x)

    def subtract_product(self, total: Node, a: Node, x: Node) -> Node:
        return build.subtract(total, self.multiply(a, x))

    def reciprocal(self, x: Node) -> Node:
        return build.divide(1, x)

    def sqrt(self, x: Node) -> Node:
        return build.elementwise("sqrt", x)


def lu(a: Node) -> tuple[Node, Node, Node]:
    batch, (m, n) = a.dims[:-2], a.dims[-2:]
    rows = _entries(a)
    pivots, singular = [], []
    for k in range(min(m, n)):
        pivot, size = build.full(batch, k + 1, S32), build.elementwise("abs", rows[k][k])
        for i in range(k + 1, m):
            candidate = build.elementwise("abs", rows[i][k])
            better = build.compare("GT", candidate, size)
            pivot, size = (
                build.select(better, build.constant(i + 1, S32), pivot),
                build.select(better, candidate, size),
            )
        displaced = rows[k]
        for i in range(k + 1, m):
            chosen = build.compare("EQ", pivot, i + 1)
            rows[k] = [build.select(chosen, x, y) for x, y in zip(rows[i], rows[k])]
            rows[i] = [build.select(chosen, x, y) for x, y in zip(displaced, rows[i])]
        pivots.append(pivot)
        singular.append(build.compare("EQ", size, 0))

        divisor = build.select(singular[k], 1, rows[k][k])
        for row in rows[k + 1 :]:
            row[k] = build.divide(row[k], divisor)
            for j in range(k + 1, n):
                row[j] = build.subtract(row[j], build.multiply(row[k], rows[k][j]))
    return _matrix(rows), build.stack(pivots, -1), _first(singular)


def cholesky(a: Node) -> tuple[Node, Node]:
    """The factor in the lower triangle."""
    rows = _entries(a)
    pivots = factorise(rows, _OnArrays())
    return _matrix(rows), _first([build.not_(build.compare("GT", pivot, 0)) for pivot in pivots])


def factorise(rows: Sequence[list[Entry]], f: Arithmetic[Entry]) -> list[Entry]:
    """In place. Returns the squares of the diagonal, which are positive unless it has failed."""
    pivots = []
    for j, pivot_row in enumerate(rows):
        for row in rows[j:]:
            for k in range(j):
                row[j] = f.subtract_product(row[j], row[k], pivot_row[k])
        pivots.append(pivot_row[j])
        pivot_row[j] = f.sqrt(pivot_row[j])
        reciprocal = f.reciprocal(pivot_row[j])
        for row in rows[j + 1 :]:
            row[j] = f.multiply(row[j], reciprocal)
    return pivots


def substitute(a: Node, b: Node, lower: bool, unit: bool) -> Node:
    """Row by row, so that the right-hand sides can go in the lanes."""
    rows = [build.slice_along(b, -2, i, i + 1) for i in range(b.dims[-2])]
    return build.concatenate(solved(_entries(a), rows, lower, unit, _OnArrays()), -2)


def solved(
    a: Sequence[Sequence[Entry]], b: Sequence[Entry], lower: bool, unit: bool, f: Arithmetic[Entry]
) -> list[Entry]:
    x, order = list(b), list(range(len(b)) if lower else reversed(range(len(b))))
    for count, i in enumerate(order):
        for k in order[:count]:
            x[i] = f.subtract_product(x[i], a[i][k], x[k])
        if not unit:
            x[i] = f.multiply(f.reciprocal(a[i][i]), x[i])
    return x


def _entries(a: Node) -> list[list[Node]]:
    batch, (m, n) = a.dims[:-2], a.dims[-2:]

    def entry(i: int, j: int) -> Node:
        bounds = [*((0, size, 1) for size in batch), (i, i + 1, 1), (j, j + 1, 1)]
        return build.reshape(build.slice_of(a, bounds), batch)

    return [[entry(i, j) for j in range(n)] for i in range(m)]


def _matrix(rows: list[list[Node]]) -> Node:
    """No reshape comes between the concatenations, so a later slice is simplified to the entry itself."""
    dims = (*rows[0][0].dims, 1, 1)
    return build.concatenate(
        [build.concatenate([build.reshape(x, dims) for x in row], -1) for row in rows], -2
    )


def _first(conditions: list[Node]) -> Node:
    """The position, from 1, of the first condition that holds, or 0."""
    position = build.full(conditions[0].dims, 0, S32)
    for k in reversed(range(len(conditions))):
        position = build.select(conditions[k], k + 1, position)
    return position
