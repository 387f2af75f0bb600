"""LU, Cholesky and substitution on tiny real matrices, as branch-free arithmetic on their entries.

An entry is an array over the batch. So one matrix stays in registers, and many are vectorised across it.
"""

from __future__ import annotations

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.types import S32
from aotxla.passes.expand.linalg.matrices import transposed
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost

INEXACT_RULES = Rules()


@INEXACT_RULES("routine")
def unroll_small_routine(node: Node) -> Node | None:
    """It rounds otherwise, but the zeros in a system, and in its derivatives, can then be followed."""
    macro, given = node["routine"].macro.removeprefix("linalg/"), dict(node["routine"].arguments)
    if macro not in ("cholesky.potrf", "triangular.trsm", "triangular.trsv"):
        return None
    a, b = node.operands[0], node.operands[-1]
    if a.type.kind != "float" or given["n"] > cost.UNROLLED_INEXACT_ORDER:
        return None
    if macro == "cholesky.potrf":
        factor, info = cholesky(transposed(a))
        return build.tuple_of([transposed(factor), info])
    if macro == "triangular.trsm":
        return build.tuple_of([substitute(a, b, given["lower"], given["unit"])])
    return build.tuple_of([transposed(substitute(a, transposed(b), given["lower"], given["unit"]))])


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
    failed = []
    for j, pivot_row in enumerate(rows):
        for row in rows[j:]:
            for k in range(j):
                row[j] = build.subtract(row[j], build.multiply(row[k], pivot_row[k]))
        failed.append(build.compare("LE", pivot_row[j], 0))
        pivot_row[j] = build.elementwise("sqrt", pivot_row[j])
        reciprocal = build.divide(1, pivot_row[j])
        for row in rows[j + 1 :]:
            row[j] = build.multiply(row[j], reciprocal)
    return _matrix(rows), _first(failed)


def substitute(a: Node, b: Node, lower: bool, unit: bool) -> Node:
    """Row by row, so that the right-hand sides can go in the lanes."""
    coefficients, rows = _entries(a), [build.slice_along(b, -2, i, i + 1) for i in range(b.dims[-2])]

    def times(coefficient: Node, row: Node) -> Node:
        return build.multiply(build.broadcast(coefficient, row.dims, range(coefficient.rank)), row)

    order = list(range(len(rows)) if lower else reversed(range(len(rows))))
    for solved, i in enumerate(order):
        for k in order[:solved]:
            rows[i] = build.subtract(rows[i], times(coefficients[i][k], rows[k]))
        if not unit:
            rows[i] = times(build.divide(1, coefficients[i][i]), rows[i])
    return build.concatenate(rows, -2)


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
