"""Eigenvalues and singular values of a batch of tiny real matrices, with the batch in the vectors' lanes."""

from __future__ import annotations

import math

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32
from aotxla.passes.expand.linalg.matrices import run, transposed, triangle

_LARGEST = 4  # beyond this, sweeps are too many and too long
_SIDE_BY_SIDE = 16  # several vectors of matrices, which hide the latency of each other's square roots


def suits(a: Node) -> bool:
    m, n = a.dims[-2:]
    return a.type.kind == "float" and 2 <= m == n <= _LARGEST and math.prod(a.dims[:-2]) >= _SIDE_BY_SIDE


def eigh(a: Node, lower: bool) -> tuple[Node, Node, Node]:
    """The eigenvectors, the eigenvalues and info."""
    symmetric = build.select(triangle(a.dims, "GE" if lower else "LE"), a, transposed(a))
    values, info, v = _solve(symmetric, singular=False)
    return v, values, info


def svd(a: Node) -> tuple[Node, Node, list[Node]]:
    """The singular values, info, and U and V^T."""
    values, info, v, u = _solve(a, singular=True)
    return values, info, [u, transposed(v)]


def _solve(a: Node, singular: bool) -> list[Node]:
    batch, n, count = a.dims[:-2], a.dims[-1], _SIDE_BY_SIDE
    items = math.prod(batch)
    groups = -(-items // count)
    rows = build.reshape(a, (items, n, n))
    if spare := groups * count - items:
        rows = build.concatenate([rows, build.full((spare, n, n), 0, a.type)], 0)
    results = run(
        "jacobi.jacobi",
        (groups,),
        reads=[build.transpose(build.reshape(rows, (groups, count, n, n)), (0, 2, 3, 1))],
        writes=[
            Shape(a.type, (n, count)),
            Shape(S32, (count,)),
            *[Shape(a.type, (n, n, count))] * (1 + singular),
        ],
        work=40 * n**3 * count,
        type=a.type,
        n=n,
        count=count,
        singular=singular,
    )

    def by_items(x: Node) -> Node:
        item = x.dims[1:-1]
        x = build.reshape(build.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))), (groups * count, *item))
        return build.reshape(build.slice_along(x, 0, 0, items), (*batch, *item))

    return list(map(by_items, results))
