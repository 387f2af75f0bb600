"""Decompositions by unitary transformations. Their routines take matrices transposed: column-major."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F64, S32, ElementType, complex_of
from aotxla.passes.expand.linalg import jacobi
from aotxla.passes.expand.linalg.matrices import (
    INFO,
    adjoint,
    block_size,
    conjugate,
    counting,
    flipped,
    identity,
    padded,
    run,
    transposed,
)
from aotxla.targets import cost

_BAD_MATRIX = -4  # geev's info for input that is not finite
_MOST_PARTS = 16  # of a sum in team.c.j2
_SPARE_COLUMNS = 4  # that a pass of reduction.c.j2 may run into


class Schur(NamedTuple):
    """a = diag(scales) z t z^H diag(scales)^-1. What was not asked for is the identity."""

    t: Node
    z: Node
    scales: Node
    values: Node  # complex
    info: Node


def qr(a: Node) -> tuple[Node, Node]:
    """R with Q's reflectors below it, and their scales."""
    m, n = a.dims[-2:]
    count = min(m, n)
    block = _block(count, n)
    columns, tau = run(
        "qr.geqrf",
        a.dims[:-2],
        writes=[transposed(a), _vector(a.type, count)],
        scratch=_block_scratch(a.type, block, count, n, stride=m),
        work=2 * m * n * count,
        forks=True,
        type=a.type,
        m=m,
        n=n,
        block=block,
    )
    return transposed(columns), tau


def pivoted_qr(a: Node, fixed: Node) -> tuple[Node, Node, Node]:
    """`qr`, with the order of the columns, from 1, between its results."""
    batch, (m, n) = a.dims[:-2], a.dims[-2:]
    columns, order, tau = run(
        "qr.geqp3",
        batch,
        reads=[fixed],
        writes=[transposed(a), build.add(counting(batch, n), 1), _vector(a.type, min(m, n))],
        scratch=[_vector(a.type.real, n)] * 2,
        work=2 * m * n * min(m, n),
        type=a.type,
        m=m,
        n=n,
    )
    return transposed(columns), order, tau


def form_q(reflectors: Node, tau: Node) -> Node:
    return _reflect(reflectors, tau, identity(reflectors.dims, tau.type), "form")


def multiply_by_q(reflectors: Node, tau: Node, c: Node, *, left: bool, inverse: bool) -> Node:
    if not left:
        return adjoint(multiply_by_q(reflectors, tau, adjoint(c), left=True, inverse=not inverse))
    return _reflect(reflectors, tau, c, "adjoint" if inverse else "Q")


def _reflect(reflectors: Node, tau: Node, c: Node, op: str) -> Node:
    (m, n), count = c.dims[-2:], tau.dims[-1]
    block = _block(count, n)
    [columns] = run(
        "qr.ormqr",
        c.dims[:-2],
        reads=[transposed(reflectors), tau],
        writes=[transposed(c)],
        scratch=_block_scratch(c.type, block, count, n, stride=m),
        work=(2 if op == "form" else 4) * m * n * count,
        forks=True,
        type=c.type,
        m=m,
        n=n,
        count=count,
        op=op,
        block=block,
    )
    return transposed(columns)


def tridiagonal(a: Node, lower: bool) -> list[Node]:
    """The reflectors, the diagonal, the elements beside it, and the reflectors' scales."""
    if not lower:
        reflectors, *vectors = tridiagonal(flipped(a), lower=True)
        return [flipped(reflectors), *(build.reverse(x, [x.rank - 1]) for x in vectors)]
    n = a.dims[-1]
    stride = padded(a.type, n)
    columns, d, e, tau = run(
        "symmetric.sytrd",
        a.dims[:-2],
        writes=[transposed(a), _vector(a.type.real, n), _vector(a.type.real, n), _vector(a.type, n)],
        scratch=_tridiagonal_scratch(a.type, n, stride),
        work=2 * n**3,
        forks=True,
        type=a.type,
        n=n,
        stride=stride,
    )
    return [transposed(columns), d, _all_but_last(e), _all_but_last(tau)]


def eigh(a: Node, *, lower: bool, vectors: bool) -> tuple[Node, Node, Node]:
    """The eigenvectors (or else a), the eigenvalues and info."""
    if jacobi.suits(a):
        v, values, info = jacobi.eigh(a, lower)
        return (v if vectors else a), values, info
    type, n = a.type, a.dims[-1]
    stride, leaf, block = padded(type, n), _leaf(n, cost.EIGEN_LEAF), _block(n, n if vectors else 0)
    values, info, *z = run(
        "symmetric.syev",
        a.dims[:-2],
        reads=[transposed(a) if lower else conjugate(a)],
        writes=[_vector(type.real, n), INFO, *([Shape(type, (n, n))] if vectors else [])],
        scratch=[
            *_tridiagonal_scratch(type, n, stride),
            *(_vector(x, n) for x in (type.real, type.real, type)),
            *_division_scratch(type.real, n, stride, leaf, sides=int(vectors)),
            *_block_scratch(type, block, n, n),
        ],
        work=(5 * n if vectors else 2 * n) * n * n + 200 * n * n,
        forks=True,
        type=type,
        n=n,
        stride=stride,
        vectors=vectors,
        leaf=leaf,
        block=block,
    )
    return (transposed(z[0]) if vectors else a), values, info


def svd(a: Node, *, vectors: bool, full: bool) -> tuple[Node, Node, list[Node]]:
    """The singular values, info, and U and V^H if they are wanted."""
    type, batch, (m, n) = a.type, a.dims[:-2], a.dims[-2:]
    if m < n:
        values, info, factors = svd(adjoint(a), vectors=vectors, full=full)
        return values, info, [adjoint(x) for x in reversed(factors)]
    if jacobi.suits(a):
        values, info, factors = jacobi.svd(a)
        return values, info, factors if vectors else []
    columns = (m if full else n) if vectors else 0
    is_tall = m >= cost.TALL_RATIO * n and bool(_block(n, n))
    leaf, block = _leaf(n, cost.SINGULAR_LEAF), _block(n, n if is_tall else columns)
    long, short = padded(type, m), padded(type, n + _SPARE_COLUMNS)
    scratch = [
        Shape(type, (n + _SPARE_COLUMNS, long)),
        Shape(type, (n, short)),
        _vector(type, short),
        Shape(type, (1 + _MOST_PARTS, long)),
        *(_vector(x, n) for x in (type.real, type.real, type, type)),
    ]
    if is_tall:
        scratch += [Shape(type, (n + _SPARE_COLUMNS, short)), _vector(type, n)]
        scratch += _block_scratch(type, block, n, n, stride=long)[:2]
    scratch += _division_scratch(type.real, n, short, leaf, sides=2 * vectors)
    scratch += _block_scratch(type, block, n, max(n, columns))
    shapes = [Shape(type, (columns, m)), Shape(type, (n, n))] if vectors else []
    values, info, *factors = run(
        "svd.gesvd",
        batch,
        reads=[transposed(a)],
        writes=[_vector(type.real, n), INFO, *shapes],
        scratch=scratch,
        work=4 * m * n * (n + 2 * columns) + 400 * n * n,
        forks=True,
        type=type,
        m=m,
        n=n,
        long=long,
        short=short,
        columns=columns,
        is_tall=is_tall,
        leaf=leaf,
        block=block,
    )
    if not vectors:
        return values, info, []
    u = transposed(factors[0]) if n else identity((*batch, m, columns), type)
    return values, info, [u, conjugate(factors[1])]


def hessenberg(a: Node, start: int, limit: int) -> tuple[Node, Node]:
    """Reduces the block from start to limit. Returns the form with its reflectors, and their scales."""
    n = a.dims[-1]
    columns, tau = run(
        "schur.gehrd",
        a.dims[:-2],
        writes=[transposed(a), _vector(a.type, n)],
        scratch=[_vector(a.type, n)],
        work=4 * n**3,
        type=a.type,
        n=n,
        start=start,
        limit=limit,
    )
    return transposed(columns), _all_but_last(tau)


def schur(a: Node, *, balance: bool, vectors: bool) -> Schur:
    """Balancing is for eigenproblems. If one wants no vectors, only the diagonal blocks of t are found."""
    batch, n, stride = a.dims[:-2], a.dims[-1], padded(a.type, a.dims[-1])
    scales, z = build.full((*batch, n), 1, a.type.real), identity(a.dims, a.type)
    optional = [x for x, wanted in ((scales, balance), (z, vectors)) if wanted]
    t, values, info, _, *optional = run(
        "schur.gees",
        batch,
        writes=[transposed(a), _vector(complex_of(a.type), n), INFO, counting(batch, n), *optional],
        scratch=[_vector(a.type, n), _vector(a.type, n), Shape(a.type, (n, stride))],
        work=25 * n**3 + 400 * n * n,
        type=a.type,
        n=n,
        stride=stride,
        balance=balance,
        whole=vectors or not balance,
        vectors=vectors,
        invalid=_BAD_MATRIX if balance else n,
    )
    return Schur(
        transposed(t),
        transposed(optional[-1]) if vectors else z,
        optional[0] if balance else scales,
        values,
        info,
    )


def right_eigenvectors(form: Schur) -> Node:
    n, type = form.t.dims[-1], complex_of(form.t.type)
    _, columns = run(
        "schur.eigenvectors",
        form.t.dims[:-2],
        reads=[form.scales],
        writes=[build.convert(transposed(x), type) for x in (form.t, form.z)],
        scratch=[_vector(type, n)],
        work=6 * n**3,
        type=type,
        n=n,
        real=form.t.type is not type,
    )
    return transposed(columns)


def left_eigenvectors(form: Schur) -> Node:
    """They are the right ones of the adjoint, whose Schur form is upper triangular in reverse order."""
    columns = [form.z.rank - 1]
    mirrored = form._replace(
        t=flipped(adjoint(form.t)), z=build.reverse(form.z, columns), scales=build.divide(1, form.scales)
    )
    return build.reverse(right_eigenvectors(mirrored), columns)


def _block(count: int, columns: int) -> int:
    """How many of `count` reflectors are combined to multiply that many columns, or 0 if none are."""
    return block_size(count) if min(count, columns) > cost.LARGEST_UNBLOCKED else 0


def _leaf(n: int, leaf: int) -> int:
    return leaf if n > 3 * leaf // 2 else 0


def _block_scratch(type: ElementType, block: int, count: int, columns: int, stride: int = 0) -> list[Shape]:
    """For blocks.c.j2: V, if a stride is given for it, then T and the work."""
    v = [Shape(type, (count, stride))] if stride else []
    return [*v, Shape(type, (count, block)), Shape(type, (columns, 2 * block))] if block else []


def _tridiagonal_scratch(type: ElementType, n: int, stride: int) -> list[Shape]:
    return [Shape(type, (rows, stride)) for rows in (stride, n, 1 + _MOST_PARTS)]


def _division_scratch(type: ElementType, n: int, stride: int, leaf: int, sides: int) -> list[Shape]:
    """For divide.c.j2: the vectors of each side and their order, and then what merges need."""
    matrix = Shape(type, (n, stride))
    merging = [*[matrix] * (sides + 1), Shape(F64, (8, n)), Shape(S32, (4, n))] if leaf and sides else []
    return [*[matrix] * sides, _vector(S32, n), *merging]


def _vector(type: ElementType, n: int) -> Shape:
    return Shape(type, (n,))


def _all_but_last(x: Node) -> Node:
    return build.slice_along(x, -1, 0, max(x.dims[-1] - 1, 0))
