"""The custom calls and opcodes of linear algebra, each in terms of the algorithms of this package."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import BF16, C64, C128, F16, F32, F64, S32, S64, ElementType
from aotxla.passes.expand.linalg import decompose, solve, sparse
from aotxla.passes.expand.linalg.contract import Call
from aotxla.passes.expand.linalg.matrices import parts, triangle, zeros
from aotxla.passes.rewrite import Rules

Expansion = Callable[[Call], Sequence[Node]]


class Target(NamedTuple):
    expand: Expansion
    types: tuple[ElementType, ...]


RULES = Rules()
TARGETS: dict[str, Target] = {}

_LAPACK_PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}
_FIELDS = tuple(_LAPACK_PREFIXES)
_MOST_SPARSE_UNKNOWNS = 1 << 14  # their workspace is a gibibyte of f32


def handles(target: str) -> bool:
    return target in TARGETS


@RULES("custom-call")
def expand_call(node: Node) -> Node | None:
    target = TARGETS.get(node["custom_call_target"])
    if target is None:
        return None
    call = Call(node, target.types)
    return call.results(target.expand(call))


@RULES("cholesky")
def expand_cholesky(node: Node) -> Node:
    """Unlike potrf, the opcode zeroes the other triangle, and gives NaN throughout on failure."""
    factor, info = solve.cholesky(_widened(node.operands[0]), node["lower"])
    factor = build.select(triangle(node.dims, "GE" if node["lower"] else "LE"), factor, 0)
    last_row = build.slice_along(factor, -2, max(node.dims[-1] - 1, 0), node.dims[-1])
    # A NaN anywhere reaches the last element, and leaves info 0.
    is_nan = build.fold("or", build.compare("NE", last_row, last_row), (info.rank, info.rank + 1))
    failed = build.broadcast(build.or_(build.compare("NE", info, 0), is_nan), node.dims, range(info.rank))
    return build.convert(build.select(failed, math.nan, factor), node.type)


@RULES("triangular-solve")
def expand_triangular_solve(node: Node) -> Node:
    a, b = map(_widened, node.operands)
    transpose = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[node["transpose_a"]]
    x = solve.triangular(
        a, b, left=node["left_side"], lower=node["lower"], unit=node["unit_diagonal"], transpose=transpose
    )
    return build.convert(x, node.type)


def _widened(x: Node) -> Node:
    return build.convert(x, x.type.compute)


def _succeeded(a: Node) -> Node:
    """The info of a routine that cannot fail."""
    return zeros(Shape(S32, a.dims[:-2]))


def _target(*names: str, types: tuple[ElementType, ...]) -> Callable[[Expansion], Expansion]:
    def register(expand: Expansion) -> Expansion:
        TARGETS.update(dict.fromkeys(names, Target(expand, types)))
        return expand

    return register


def _lapack(real_name: str, complex_name: str = "") -> Callable[[Expansion], Expansion]:
    def register(expand: Expansion) -> Expansion:
        for type, prefix in _LAPACK_PREFIXES.items():
            name = complex_name if complex_name and type.kind == "complex" else real_name
            TARGETS[f"lapack_{prefix}{name}_ffi"] = Target(expand, (type,))
        return expand

    return register


# Solves


@_lapack("getrf")
def getrf(call: Call) -> Sequence[Node]:
    return solve.lu(*call.operands("mn"))


@_target(*(f"{platform}_lu_pivots_to_permutation" for platform in ("cu", "hip", "oneapi")), types=(S32,))
def pivots_to_permutation(call: Call) -> Sequence[Node]:
    [pivots] = call.operands("k")
    n = call.declared(0).dims[-1:]
    call.require(n >= pivots.dims[-1:], "its result must be at least as long as its pivots")
    return [solve.permutation(pivots, *n)]


@_lapack("potrf")
def potrf(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    return solve.cholesky(a, lower=call.letter("uplo", "LU") == "L")


@_lapack("trsm")
def trsm(call: Call) -> Sequence[Node]:
    left = call.letter("side", "LR") == "L"
    a, b = call.operands("nn", "nr" if left else "rn")
    lower, unit = call.letter("uplo", "LU") == "L", call.letter("diag", "UN") == "U"
    return [
        solve.triangular(a, b, left=left, lower=lower, unit=unit, transpose=call.letter("trans_x", "NTC"))
    ]


@_lapack("gtsv")
def gtsv(call: Call) -> Sequence[Node]:
    return sparse.solve_tridiagonal(*call.operands("n", "n", "n", "nr"), perturb=False)


@_target("tridiagonal_solve_perturbed_ffi", types=_FIELDS)
def perturbed_gtsv(call: Call) -> Sequence[Node]:
    *_, x, _ = sparse.solve_tridiagonal(*call.operands("n", "n", "n", "nr"), perturb=True)
    return [x]


@_target("cpu_csr_sparse_dense_ffi", types=(*_FIELDS, S32, S64))
def csr_product(call: Call) -> Sequence[Node]:
    index = S64 if any(x.type is S64 for x in call.node.operands[1:3]) else S32
    dense = "n" if call.node.operands[-1].rank == 1 else "nr"
    operands = call.operands("z", "m", "z", dense, types=(call.type, index, index, call.type), batched=False)
    call.require(operands[1].size > 0, "operand 1 must have the start of each row, then the end of the last")
    return [sparse.csr_product(*operands)]


@_target("aotxla.spsolve", types=_FIELDS)
def spsolve(call: Call) -> Sequence[Node]:
    index = S64 if any(x.type is S64 for x in call.node.operands[1:3]) else S32
    operands = call.operands("z", "z", "m", "n", types=(call.type, index, index, call.type), batched=False)
    n = operands[3].size
    call.require(
        operands[2].size == n + 1, f"operand 2 must have {n + 1} elements: each row's start, and the end"
    )
    call.require(
        n <= _MOST_SPARSE_UNKNOWNS,
        f"it has {n:,} unknowns, and spsolve takes {_MOST_SPARSE_UNKNOWNS:,}: use jax.scipy.sparse.linalg's "
        "cg or gmres, or bind this target to a sparse solver in C",
    )
    return [sparse.csr_solve(*operands)]


# QR. TensorFlow's targets take narrow floats too.


@_lapack("geqrf")
@_target("Qr", types=(*_FIELDS, F16, BF16))
def geqrf(call: Call) -> Sequence[Node]:
    [a] = call.operands("mn")
    return [build.convert(x, a.type) for x in decompose.qr(_widened(a))]


@_lapack("geqp3")
def geqp3(call: Call) -> Sequence[Node]:
    return decompose.pivoted_qr(*call.operands("mn", "n", types=(call.type, S32)))


@_lapack("orgqr", "ungqr")
@_target("ProductOfElementaryHouseholderReflectors", types=(*_FIELDS, F16, BF16))
def orgqr(call: Call) -> Sequence[Node]:
    a, tau = call.operands("mn", "k")
    call.require(
        a.dims[-2] >= a.dims[-1] >= tau.dims[-1],
        f"it needs rows >= columns >= reflectors, but has {a.shape} and {tau.shape}",
    )
    return [build.convert(decompose.form_q(_widened(a), _widened(tau)), a.type)]


@_lapack("ormqr", "unmqr")
def ormqr(call: Call) -> Sequence[Node]:
    left = call.flag("left")
    a, tau, c = call.operands("mn", "k", "mr" if left else "rm")
    call.require(tau.dims[-1] <= min(a.dims[-2:]), f"{a.shape} cannot hold {tau.dims[-1]} reflectors")
    return [decompose.multiply_by_q(a, tau, c, left=left, inverse=call.flag("transpose"))]


# Eigenvalues and singular values


@_lapack("sytrd", "hetrd")
def sytrd(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    return [*decompose.tridiagonal(a, lower=call.letter("uplo", "LU") == "L"), _succeeded(a)]


@_lapack("syevd", "heevd")
def syevd(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    return decompose.eigh(a, lower=call.letter("uplo", "LU") == "L", vectors=call.letter("mode", "VN") == "V")


@_target("Eigh", types=(*_FIELDS, F16, BF16))
def tensorflow_eigh(call: Call) -> Sequence[Node]:
    """Its config also says whether to sort and how long to iterate. Sorted, converged values suit any."""
    [a] = call.operands("nn")
    lower = call.config.partition(",")[0].strip()
    call.require(
        lower in ("0", "1"), "its backend_config must start with 1 (the lower triangle) or 0 (the upper)"
    )
    vectors, values, _ = decompose.eigh(_widened(a), lower=lower == "1", vectors=True)
    return [build.convert(vectors, a.type), build.convert(values, a.type.real)]


@_lapack("gesdd")
@_lapack("gesvd")
def gesvd(call: Call) -> Sequence[Node]:
    [a] = call.operands("mn")
    mode = call.letter("mode", "ASN")
    values, info, factors = decompose.svd(a, vectors=mode != "N", full=mode == "A")
    return [a, values, *(factors or [zeros(call.declared(2)), zeros(call.declared(3))]), info]


@_lapack("gehrd")
def gehrd(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    n, low, high = a.dims[-1], call.integer("low"), call.integer("high")
    call.require(
        1 <= low <= max(high, 1) and high <= n, f"it needs 1 <= low <= high <= {n}, not {low} and {high}"
    )
    return [*decompose.hessenberg(a, low - 1, high), _succeeded(a)]


@_lapack("gees")
def gees(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    call.letter("sort", "N")
    form = decompose.schur(a, balance=False, vectors=call.letter("mode", "VN") == "V")
    selected = zeros(form.info.shape)
    return [form.t, form.z, *_eigenvalues(form), selected, form.info]


@_lapack("geev")
def geev(call: Call) -> Sequence[Node]:
    [a] = call.operands("nn")
    left, right = (call.letter(f"compute_{side}", "VN") == "V" for side in ("left", "right"))
    form = decompose.schur(a, balance=True, vectors=left or right)
    unwanted = zeros(Shape(form.values.type, a.dims))
    return [
        *_eigenvalues(form),
        decompose.left_eigenvectors(form) if left else unwanted,
        decompose.right_eigenvectors(form) if right else unwanted,
        form.info,
    ]


def _eigenvalues(form: decompose.Schur) -> Sequence[Node]:
    """Those of a real matrix come as their real and imaginary parts."""
    return [form.values] if form.t.type.kind == "complex" else parts(form.values)
