"""Matrices that are stored without their zeros."""

from __future__ import annotations

import math

from aotxla.hlo import build, types
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.passes.expand.linalg.matrices import INFO, run


def solve_tridiagonal(below: Node, on: Node, above: Node, b: Node, *, perturb: bool) -> list[Node]:
    """The three diagonals of U, the solution and info. With `perturb`, tiny pivots are raised."""
    n, sides = b.dims[-2:]
    return run(
        "sparse.gtsv",
        b.dims[:-2],
        writes=[below, on, above, b, INFO],
        work=n * (20 + 8 * sides),
        type=b.type,
        n=n,
        sides=sides,
        perturb=perturb,
    )


def csr_product(values: Node, starts: Node, indices: Node, dense: Node) -> Node:
    # Integers wrap, which C promises only of unsigned ones.
    type = types.unsigned(dense.type.bits) if dense.type.is_integer else dense.type
    rows, columns = starts.size - 1, math.prod(dense.dims[1:])
    [product] = run(
        "sparse.csr_product",
        (),
        reads=[build.bitcast_convert(values, type), starts, indices, build.bitcast_convert(dense, type)],
        writes=[build.full((rows, *dense.dims[1:]), 0, type)],
        work=2 * values.size * columns,
        type=type,
        index=indices.type,
        rows=rows,
        stored=values.size,
        depth=dense.dims[0],
        columns=columns,
    )
    return build.bitcast_convert(product, dense.type)


def csr_solve(values: Node, indices: Node, starts: Node, b: Node) -> Node:
    """The band is not known until the run, so there is room for a dense matrix."""
    n = b.size
    if values.size == 0:
        return build.full(b.dims, math.nan, b.type)
    [x] = run(
        "sparse.csr_solve",
        (),
        reads=[values, indices, starts],
        writes=[b],
        scratch=[Shape(b.type, (n, n))],
        work=2 * values.size * n,
        type=b.type,
        index=indices.type,
        n=n,
        stored=values.size,
    )
    return x
