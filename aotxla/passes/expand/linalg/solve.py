"""LU, Cholesky and triangular solves. Each takes one of three routes.

Tiny matrices are unrolled into elementwise HLO, and a routine takes middling ones column by column.
Large ones go to a blocked routine, whose work is mostly matrix products that threads share.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32
from aotxla.passes.expand.linalg import unrolled
from aotxla.passes.expand.linalg.matrices import INFO, adjoint, block_size, counting, run, transposed
from aotxla.targets import cost

_SHARED_BYTES = 1 << 20
_CHOLESKY_PANEL = 4  # the columns that the routine takes at once


def lu(a: Node) -> tuple[Node, Node, Node]:
    """L and U in one matrix, the pivots, and the position of the first zero pivot."""
    batch, (m, n) = a.dims[:-2], a.dims[-2:]
    if _is_tiny(a, work=m * n * max(m, n)):
        return unrolled.lu(a)
    steps = min(m, n)
    call = partial(run, batch=batch, work=m * n * steps, type=a.type, m=m, n=n)
    results = [Shape(S32, (steps,)), INFO]
    if steps <= cost.LARGEST_UNBLOCKED:
        columns, pivots, info = call("lu.getrf", writes=[transposed(a), *results])
        return transposed(columns), pivots, info
    block = block_size(steps)
    panel = Shape(a.type, (block, m))
    factors, pivots, info = call(
        "lu.blocked_getrf",
        writes=[a, *results],
        scratch=[panel],
        forks=True,
        block=block,
        shares=_may_share(a),
    )
    return factors, pivots, info


def cholesky(a: Node, lower: bool) -> tuple[Node, Node]:
    """The factor, with the other triangle as it was, and the order of the first bad minor."""
    if not lower:
        factor, info = cholesky(transposed(a), lower=True)
        return transposed(factor), info
    n = a.dims[-1]
    if _is_tiny(a, work=n**3 // 2):
        return unrolled.cholesky(a)
    writes: list[Node | Shape] = [transposed(a), INFO]
    call = partial(run, batch=a.dims[:-2], writes=writes, work=n**3, type=a.type, n=n, width=_CHOLESKY_PANEL)
    if n <= cost.LARGEST_UNBLOCKED:
        columns, info = call("cholesky.potrf", scratch=[Shape(a.type, (_CHOLESKY_PANEL, n))])
    else:
        block = block_size(n)
        scratch = [Shape(a.type, (block, rows)) for rows in (n, block)]
        columns, info = call(
            "cholesky.blocked_potrf", scratch=scratch, forks=True, block=block, shares=_may_share(a)
        )
    return transposed(columns), info


def triangular(a: Node, b: Node, *, left: bool, lower: bool, unit: bool, transpose: str) -> Node:
    """x such that op(a) x = b, or x op(a) = b. `transpose` names op: "N", "T", or "C" for the adjoint."""
    if transpose != "N":
        a, lower = (adjoint(a) if transpose == "C" else transposed(a)), not lower
    if not left:
        return transposed(triangular(a, transposed(b), left=True, lower=lower, unit=unit, transpose="T"))
    n, sides = b.dims[-2:]
    if sides <= cost.REGISTER_ELEMENTS and _is_tiny(b, work=n * n * (sides + 1) // 2):
        return unrolled.substitute(a, b, lower, unit)
    return _substitute(a, b, lower, unit)


def permutation(pivots: Node, n: int) -> Node:
    """The order of n rows after the swaps that the pivots, from 0, record."""
    batch, swaps = pivots.dims[:-1], pivots.dims[-1]
    return run("lu.permute", batch, reads=[pivots], writes=[counting(batch, n)], work=n, swaps=swaps, n=n)[0]


def _may_share(a: Node) -> bool:
    """Each panel hands the matrix between cores, which only a large one repays if they share no cache."""
    return a.dims[-2] * a.dims[-1] * a.type.bytes >= _SHARED_BYTES


def _is_tiny(a: Node, work: int) -> bool:
    """`work` is about how many statements one matrix would unroll into."""
    limit = cost.UNROLLED_SOLVE_WORK if math.prod(a.dims[:-2]) == 1 else cost.UNROLLED_BATCH_SOLVE_WORK
    return a.type.kind == "float" and a.size > 0 and work <= limit


def _substitute(a: Node, b: Node, lower: bool, unit: bool) -> Node:
    n, sides = b.dims[-2:]
    by_columns = sides == 1 or (sides < cost.NARROW_SIDES and n >= cost.NARROW_SIDES * sides)
    is_blocked = n > cost.LARGEST_UNBLOCKED and not by_columns
    orientation: dict[str, Any] = {"transposed": False} if by_columns else {}
    [x] = run(
        "triangular." + ("trsv" if by_columns else "blocked_trsm" if is_blocked else "trsm"),
        b.dims[:-2],
        reads=[a],
        writes=[transposed(b) if by_columns else b],
        work=n * n * sides,
        forks=is_blocked,
        type=a.type,
        n=n,
        sides=sides,
        lower=lower,
        unit=unit,
        **orientation,
    )
    return transposed(x) if by_columns else x
