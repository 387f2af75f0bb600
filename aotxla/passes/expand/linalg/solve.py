"""LU, Cholesky and triangular solves. Each takes one of three routes.

Tiny matrices are unrolled into elementwise HLO, and middling ones are one call to a routine. Large ones are
halved until they are middling, which leaves most of the work to matrix products.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32
from aotxla.passes.expand.linalg import unrolled
from aotxla.passes.expand.linalg.matrices import (
    INFO,
    adjoint,
    counting,
    run,
    split,
    transposed,
    triangle,
    zeros,
)
from aotxla.targets import cost


class _Panel(NamedTuple):
    factors: Node
    pivots: Node  # from 1
    order: Node  # the row of the input that each row of the factors comes from
    info: Node


def lu(a: Node) -> tuple[Node, Node, Node]:
    """L and U in one matrix, the pivots, and the position of the first zero pivot."""
    m, n = a.dims[-2:]
    if _is_tiny(a, work=m * n * max(m, n)):
        return unrolled.lu(a)
    panel = _lu(a, _block_size(a))
    return panel.factors, panel.pivots, panel.info


def cholesky(a: Node, lower: bool) -> tuple[Node, Node]:
    """The factor, with the other triangle as it was, and the order of the first bad minor."""
    if not lower:
        factor, info = cholesky(transposed(a), lower=True)
        return transposed(factor), info
    if _is_tiny(a, work=a.dims[-1] ** 3 // 2):
        return unrolled.cholesky(a)
    block = _block_size(a)
    factor, info = _cholesky(a, block)
    return (factor if a.dims[-1] <= block else build.select(triangle(a.dims, "GE"), factor, a)), info


def triangular(a: Node, b: Node, *, left: bool, lower: bool, unit: bool, transpose: str) -> Node:
    """x such that op(a) x = b, or x op(a) = b. `transpose` names op: "N", "T", or "C" for the adjoint."""
    if transpose != "N":
        a, lower = (adjoint(a) if transpose == "C" else transposed(a)), not lower
    if not left:
        return transposed(triangular(a, transposed(b), left=True, lower=lower, unit=unit, transpose="T"))
    n, sides = b.dims[-2:]
    if sides <= cost.REGISTER_ELEMENTS and _is_tiny(b, work=n * n * (sides + 1) // 2):
        return unrolled.substitute(a, b, lower, unit)
    return _substitute(a, b, lower, unit, _block_size(a))


def permutation(pivots: Node, n: int) -> Node:
    """The order of n rows after the swaps that the pivots, from 0, record."""
    batch, swaps = pivots.dims[:-1], pivots.dims[-1]
    return run("lu.permute", batch, reads=[pivots], writes=[counting(batch, n)], work=n, swaps=swaps, n=n)[0]


def _is_tiny(a: Node, work: int) -> bool:
    """`work` is about how many statements one matrix would unroll into."""
    limit = cost.UNROLLED_SOLVE_WORK if math.prod(a.dims[:-2]) == 1 else cost.UNROLLED_BATCH_SOLVE_WORK
    return a.type.kind == "float" and a.size > 0 and work <= limit


def _block_size(a: Node) -> int:
    n = min(a.dims[-2:])
    return (
        n if n <= cost.LARGEST_UNBLOCKED or a.size == 0 else max(cost.FACTOR_BLOCK, -(-n // cost.MOST_BLOCKS))
    )


def _half(n: int, block: int) -> int:
    """About half of n, in whole blocks."""
    return -(-n // block) // 2 * block


def _lu(a: Node, block: int) -> _Panel:
    batch, (m, n) = a.dims[:-2], a.dims[-2:]
    steps = min(m, n)
    if steps <= block:
        writes: list[Node | Shape] = [transposed(a), Shape(S32, (steps,)), counting(batch, m), INFO]
        columns, *rest = run("lu.getrf", batch, writes=writes, work=m * n * steps, type=a.type, m=m, n=n)
        return _Panel(transposed(columns), *rest)

    def permuted(x: Node, order: Node) -> Node:
        return build.take_along(x, order, len(batch))

    half = _half(steps, block)
    left, right = split(a, -1, half)
    first = _lu(left, block)
    l11, l21 = split(first.factors, -2, half)
    upper_order, lower_order = split(first.order, -1, half)
    u12 = _substitute(l11, permuted(right, upper_order), lower=True, unit=True, block=block)
    second = _lu(build.subtract(permuted(right, lower_order), build.matmul(l21, u12)), block)
    return _Panel(
        _assemble(l11, u12, permuted(l21, second.order), second.factors),
        build.concatenate([first.pivots, build.add(second.pivots, half)], -1),
        build.concatenate([upper_order, permuted(lower_order, second.order)], -1),
        _first_failure(first.info, second.info, half),
    )


def _cholesky(a: Node, block: int) -> tuple[Node, Node]:
    """The factor in the lower triangle. If it takes several blocks, the upper one is unspecified."""
    batch, n = a.dims[:-2], a.dims[-1]
    if n <= block:
        writes: list[Node | Shape] = [transposed(a), INFO]
        scratch = [Shape(a.type, (n,))]
        columns, info = run(
            "cholesky.potrf", batch, writes=writes, scratch=scratch, work=n**3, type=a.type, n=n
        )
        return transposed(columns), info
    half = _half(n, block)
    a11, a12, a21, a22 = _quarters(a, half)
    l11, first_info = _cholesky(a11, block)
    u12 = _substitute(l11, adjoint(a21), lower=True, unit=False, block=block)
    l21 = adjoint(u12)
    l22, second_info = _cholesky(build.subtract(a22, build.matmul(l21, u12)), block)
    return _assemble(l11, zeros(a12.shape), l21, l22), _first_failure(first_info, second_info, half)


def _substitute(a: Node, b: Node, lower: bool, unit: bool, block: int) -> Node:
    batch, (n, sides) = b.dims[:-2], b.dims[-2:]
    if n <= block or sides < cost.NARROW_SIDES:
        by_columns = sides == 1 or (sides < cost.NARROW_SIDES and n >= cost.NARROW_SIDES * sides)
        [x] = run(
            "triangular.trsv" if by_columns else "triangular.trsm",
            batch,
            reads=[a],
            writes=[transposed(b) if by_columns else b],
            work=n * n * sides,
            type=a.type,
            n=n,
            sides=sides,
            lower=lower,
            unit=unit,
        )
        return transposed(x) if by_columns else x
    half = _half(n, block)
    a11, a12, a21, a22 = _quarters(a, half)
    b1, b2 = split(b, -2, half)
    if lower:
        x1 = _substitute(a11, b1, lower, unit, block)
        x2 = _substitute(a22, build.subtract(b2, build.matmul(a21, x1)), lower, unit, block)
    else:
        x2 = _substitute(a22, b2, lower, unit, block)
        x1 = _substitute(a11, build.subtract(b1, build.matmul(a12, x2)), lower, unit, block)
    return build.concatenate([x1, x2], -2)


def _quarters(a: Node, at: int) -> tuple[Node, Node, Node, Node]:
    upper, lower = split(a, -2, at)
    return (*split(upper, -1, at), *split(lower, -1, at))


def _assemble(a11: Node, a12: Node, a21: Node, a22: Node) -> Node:
    return build.concatenate([build.concatenate([a11, a12], -1), build.concatenate([a21, a22], -1)], -2)


def _first_failure(first: Node, second: Node, offset: int) -> Node:
    later = build.select(build.compare("EQ", second, 0), 0, build.add(second, offset))
    return build.select(build.compare("EQ", first, 0), later, first)
