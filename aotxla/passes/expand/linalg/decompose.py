"""Decompositions by unitary transformations. Their routines take matrices transposed: column-major."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import ElementType, complex_of
from aotxla.passes.expand.linalg.matrices import (
    INFO,
    adjoint,
    conjugate,
    counting,
    flipped,
    identity,
    run,
    transposed,
)

_BAD_MATRIX = -4  # geev's info for input that is not finite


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
    writes: list[Node | Shape] = [transposed(a), _vector(a.type, min(m, n))]
    columns, tau = run(
        "qr.geqrf", a.dims[:-2], writes=writes, work=2 * m * n * min(m, n), type=a.type, m=m, n=n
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
    batch, (m, n), count = reflectors.dims[:-2], reflectors.dims[-2:], tau.dims[-1]
    [columns] = run(
        "qr.orgqr",
        batch,
        reads=[transposed(reflectors), tau],
        writes=[identity((*batch, n, m), tau.type)],
        work=2 * m * n * count,
        type=tau.type,
        m=m,
        n=n,
        count=count,
    )
    return transposed(columns)


def multiply_by_q(reflectors: Node, tau: Node, c: Node, *, left: bool, inverse: bool) -> Node:
    if not left:
        return adjoint(multiply_by_q(reflectors, tau, adjoint(c), left=True, inverse=not inverse))
    (m, n), count = c.dims[-2:], tau.dims[-1]
    [columns] = run(
        "qr.ormqr",
        c.dims[:-2],
        reads=[transposed(reflectors), tau],
        writes=[transposed(c)],
        work=4 * m * n * count,
        type=c.type,
        m=m,
        n=n,
        count=count,
        adjoint=inverse,
    )
    return transposed(columns)


def tridiagonal(a: Node, lower: bool) -> list[Node]:
    """The reflectors, the diagonal, the elements beside it, and the reflectors' scales."""
    if not lower:
        reflectors, *vectors = tridiagonal(flipped(a), lower=True)
        return [flipped(reflectors), *(build.reverse(x, [x.rank - 1]) for x in vectors)]
    n = a.dims[-1]
    columns, d, e, tau = run(
        "symmetric.sytrd",
        a.dims[:-2],
        writes=[transposed(a), _vector(a.type.real, n), _vector(a.type.real, n), _vector(a.type, n)],
        scratch=[_vector(a.type, n)],
        work=2 * n**3,
        type=a.type,
        n=n,
    )
    return [transposed(columns), d, _all_but_last(e), _all_but_last(tau)]


def eigh(a: Node, *, lower: bool, vectors: bool) -> tuple[Node, Node, Node]:
    """The eigenvectors (or else a), the eigenvalues and info."""
    n = a.dims[-1]
    columns = transposed(a) if lower else conjugate(a)
    _, values, info, *z = run(
        "symmetric.syev",
        a.dims[:-2],
        writes=[columns, _vector(a.type.real, n), INFO, *([identity(a.dims, a.type)] if vectors else [])],
        scratch=[_vector(a.type.real, n), _vector(a.type, n), _vector(a.type, n)],
        work=(9 * n if vectors else 2 * n) * n * n + 200 * n * n,
        type=a.type,
        n=n,
        vectors=vectors,
    )
    return (transposed(z[0]) if vectors else a), values, info


def svd(a: Node, *, vectors: bool, full: bool) -> tuple[Node, Node, list[Node]]:
    """The singular values, info, and U and V^H if they are wanted."""
    batch, (m, n) = a.dims[:-2], a.dims[-2:]
    if m < n:
        values, info, factors = svd(adjoint(a), vectors=vectors, full=full)
        return values, info, [adjoint(x) for x in reversed(factors)]
    columns = m if full else n
    starts = [identity((*batch, columns, m), a.type), identity((*batch, n, n), a.type)] if vectors else []
    _, values, info, *factors = run(
        "svd.gesvd",
        batch,
        writes=[transposed(a), _vector(a.type.real, n), INFO, *starts],
        scratch=[_vector(a.type.real, n), *(_vector(a.type, size) for size in (n, n, n * n, m))],
        work=(20 if vectors else 4) * m * n * n + 400 * n * n,
        type=a.type,
        m=m,
        n=n,
        columns=columns if vectors else 0,
    )
    return values, info, [transposed(factors[0]), conjugate(factors[1])] if vectors else []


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
    batch, n = a.dims[:-2], a.dims[-1]
    scales, z = build.full((*batch, n), 1, a.type.real), identity(a.dims, a.type)
    optional = [x for x, wanted in ((scales, balance), (z, vectors)) if wanted]
    t, values, info, _, *optional = run(
        "schur.gees",
        batch,
        writes=[transposed(a), _vector(complex_of(a.type), n), INFO, counting(batch, n), *optional],
        scratch=[_vector(a.type, n)] * 2,
        work=25 * n**3 + 400 * n * n,
        type=a.type,
        n=n,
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


def _vector(type: ElementType, n: int) -> Shape:
    return Shape(type, (n,))


def _all_but_last(x: Node) -> Node:
    return build.slice_along(x, -1, 0, max(x.dims[-1] - 1, 0))
