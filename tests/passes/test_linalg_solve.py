"""LU, Cholesky, triangular and sparse solves on each of their routes, and the edges of every target."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from linalg_cases import DTYPES, Calls, adjoint, config, hard_matrices, normal, size

import aotxla
from aotxla.targets import cost

LU_SIZES = [(1, 1), (3, 3), (4, 2), (2, 4), (19, 19), (6, 11)]
CHOLESKY_SIZES = [1, 3, 18]
TRIANGULAR_OPTIONS = list(itertools.product("LR", "LU", "NTC", "UN"))
TRIANGULAR_SIZES = [(3, 2), (9, 5), (19, 1), (18, 2), (5, 17)]  # unknowns and right-hand sides


def declare_lu(calls, m, n):
    a = hard_matrices(calls.dtype, m, n)
    calls.lapack(("lu", m, n), "getrf", [a], f"T[{m},{n}] s32[{min(m, n)}] s32[]")


def check_lu(calls, m, n):
    for a, packed, pivots, info in calls["lu", m, n]:
        rows = list(range(m))
        for i, pivot in enumerate(pivots - 1):
            rows[i], rows[pivot] = rows[pivot], rows[i]
        lower, upper = np.tril(packed, -1)[:, :n] + np.eye(m, n), np.triu(packed)
        k = min(m, n)
        assert size(lower) <= 1.5  # complex pivots are chosen by |re| + |im|
        calls.assert_close(lower[:, :k] @ upper[:k], a[rows], size(upper))
        assert info == next((i + 1 for i in range(k) if packed[i, i] == 0), 0)
    a, packed, pivots, _ = calls["lu", m, n][0]
    want, want_pivots = scipy.linalg.lu_factor(a)
    assert list(pivots - 1) == list(want_pivots)
    calls.assert_close(packed, want, size(want))


def declare_cholesky(calls, n, uplo):
    """Four good matrices, one whose last minor is negative, one whose first is zero, and one with a NaN."""
    root = normal(calls.dtype, 7, n, 2 * n)
    root[1] *= np.geomspace(1, 1e-8, n)[:, None]
    a = root @ adjoint(root)
    a[2] *= np.finfo(calls.dtype).max ** 0.75
    a[3] *= np.finfo(calls.dtype).tiny ** 0.75
    a[4, -1, -1], a[5, 0, 0], a[6, 0, 0] = -1, 0, np.nan
    a = np.where(np.tri(n, dtype=bool), a, 77)
    calls.lapack(
        ("cholesky", n, uplo), "potrf", [a if uplo == "L" else adjoint(a)], f"T[{n},{n}] s32[]", uplo=uplo
    )


def check_cholesky(calls, n, uplo):
    items = calls["cholesky", n, uplo]
    assert [info for *_, info in items] == [0, 0, 0, 0, n, 1, 1]
    for a, factor, _ in items[:4]:
        a, factor = (a, factor) if uplo == "L" else (adjoint(a), adjoint(factor))
        assert np.array_equal(np.triu(factor, 1), np.triu(a, 1))
        rows = np.sqrt(np.diag(a).real)[:, None]
        calls.assert_close(np.tril(factor) / rows, np.linalg.cholesky(a) / rows)


def declare_triangular(calls, n, sides, options):
    side, uplo, transpose, diagonal = options
    a = normal(calls.dtype, 2, n, n) / n + 2 * np.eye(n, dtype=calls.dtype)
    unread = ~np.tri(n, k=-1 if diagonal == "U" else 0, dtype=bool)
    a[:, unread if uplo == "L" else unread.T] = np.nan
    dims = (n, sides) if side == "L" else (sides, n)
    operands, result = [a, normal(calls.dtype, 2, *dims)], f"T[{dims[0]},{dims[1]}]"
    attributes = {"side": side, "uplo": uplo, "trans_x": transpose, "diag": diagonal}
    calls.lapack((n, sides, options), "trsm", operands, result, **attributes)


def check_triangular(calls, n, sides, options):
    side, _, transpose, diagonal = options
    for a, b, x in calls[n, sides, options]:
        a = np.nan_to_num(a) + (diagonal == "U") * np.eye(n)
        a = {"N": a, "T": a.T, "C": adjoint(a)}[transpose]
        calls.assert_close(a @ x if side == "L" else x @ a, b, size(b))


@pytest.fixture(scope="module", params=DTYPES)
def calls(request):
    calls = Calls(request.param)
    for m, n in LU_SIZES:
        declare_lu(calls, m, n)
    for n, uplo in itertools.product(CHOLESKY_SIZES, "LU"):
        declare_cholesky(calls, n, uplo)
    for sizes, options in triangular_cases(calls):
        declare_triangular(calls, *sizes, options)

    below, on, above = normal(calls.dtype, 3, 4, 6)
    on[1] = 0  # every step needs a swap
    on[3, 2] = below[3, 3] = above[3, 1] = 0  # column 2 is empty
    operands = [below, on, above, normal(calls.dtype, 4, 6, 2)]
    calls.lapack("tridiagonal", "gtsv", operands, "T[6] T[6] T[6] T[6,2] s32[]")
    calls.custom("perturbed", "tridiagonal_solve_perturbed_ffi", operands, "T[6,2]")

    matrix = scipy.sparse.csr_array(normal(calls.dtype, 5, 4) * (normal(float, 5, 4) > 0))
    operands = [matrix.data, matrix.indptr, matrix.indices, normal(calls.dtype, 4, 3)]
    calls.custom("csr", "cpu_csr_sparse_dense_ffi", operands, "T[5,3]")
    return calls.run()


def triangular_cases(calls):
    """Each type takes half of the options, at sizes that differ from type to type."""
    shift = list(DTYPES).index(calls.type)
    sizes = itertools.islice(itertools.cycle(TRIANGULAR_SIZES), shift, None)
    return zip(sizes, TRIANGULAR_OPTIONS[shift % 2 :: 2])


def test_lu(calls):
    for m, n in LU_SIZES:
        check_lu(calls, m, n)


def test_cholesky(calls):
    for n, uplo in itertools.product(CHOLESKY_SIZES, "LU"):
        check_cholesky(calls, n, uplo)


def test_triangular_solves(calls):
    for sizes, options in triangular_cases(calls):
        check_triangular(calls, *sizes, options)


def test_tridiagonal_solves(calls):
    assert [item[-1] for item in calls["tridiagonal"]] == [0, 0, 0, 3]
    for below, on, above, b, x in [*calls["perturbed"], *((*s[:4], s[-2]) for s in calls["tridiagonal"][:3])]:
        a = np.diag(below[1:], -1) + np.diag(on) + np.diag(above[:-1], 1)
        assert np.isfinite(x).all()
        calls.assert_close(a @ x, b, size(a) * size(x))


def test_sparse_product(calls):
    values, starts, indices, dense = calls.operands["csr"]
    want = scipy.sparse.csr_array((values, indices, starts), shape=(5, 4)) @ dense
    calls.assert_close(calls.results["csr"], want, size(want))


@pytest.mark.parametrize("type", ["f32", "c128"])
def test_blocked_routes(type, monkeypatch):
    """Small blocks reach every path of the recursion with matrices that are quick to check."""
    monkeypatch.setattr(cost, "LARGEST_UNBLOCKED", 8)
    monkeypatch.setattr(cost, "FACTOR_BLOCK", 5)
    calls = Calls(type)
    m, n, uplo, options = (27, 21, "L", "LUNN") if type == "f32" else (12, 17, "U", "RUCU")
    declare_lu(calls, m, n)
    declare_cholesky(calls, n, uplo)
    declare_triangular(calls, n, 9, options)
    calls.run()
    check_lu(calls, m, n)
    check_cholesky(calls, n, uplo)
    check_triangular(calls, n, 9, options)


def test_single_matrices_from_jax():
    """The largest sizes that are unrolled, and one that is blocked, as JAX calls them."""
    jax = pytest.importorskip("jax")

    def function(a, positive, b):
        small = jax.numpy.linalg.solve(a[:6, :6], b[:6]), jax.numpy.linalg.cholesky(positive[:8, :8])
        return *small, jax.numpy.linalg.solve(a, b)

    a, b = normal(np.float32, 131, 131), normal(np.float32, 131)
    positive = a @ a.T
    x, factor, large_x = aotxla.compile(function, a, positive, b)(a, positive, b)
    calls = Calls("f32")
    calls.assert_close(a[:6, :6] @ x, b[:6], size(a) * size(x))
    calls.assert_close(factor @ factor.T, positive[:8, :8], size(positive))
    calls.assert_close(a @ large_x, b, size(large_x))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_both_substitutions_after_a_cholesky(dtype):
    """One reads the factor by rows, and the other by columns. The sizes leave different odd unknowns."""
    jax = pytest.importorskip("jax")
    linalg, sizes = jax.scipy.linalg, (16, 23, 30, 45)

    def function(a, b):
        factors = [(linalg.cholesky(a[:n, :n], lower), lower) for n in sizes for lower in (False, True)]
        return [linalg.cho_solve(factor, b[: len(factor[0])]) for factor in factors]

    root, b = normal(dtype, 45, 90), normal(dtype, 45)
    a = root @ adjoint(root) / 90
    for x in aotxla.compile(function, a, b)(a, b):
        np.testing.assert_allclose(a[: len(x), : len(x)] @ x, b[: len(x)], atol=2e-5 * size(x))


def test_opcodes_and_tensorflow_targets():
    calls = Calls("f32")
    root = normal(np.float32, 3, 5, 9)
    a, b = root @ adjoint(root), normal(np.float32, 3, 5, 2)
    a[1, 3, 3] = -1
    with_nan = a.copy()
    with_nan[2, 1, 2] = np.nan
    calls.op("cholesky", "cholesky", [with_nan], "T[5,5]", "lower=false")
    calls.op("half", "cholesky", [a.astype(np.float16)], "f16[5,5]", "lower=true")
    calls.op(
        "solve", "triangular-solve", [a, b], "T[5,2]", "left_side=true, lower=true, transpose_a=TRANSPOSE"
    )
    calls.custom("qr", "Qr", [b], "T[5,2] T[2]")
    calls.custom("q", "ProductOfElementaryHouseholderReflectors", [b, b[:, 0].copy()], "T[5,2]")
    calls.custom("eigh", "Eigh", [np.triu(a)], "T[5,5] T[5]", '"0,1,15,0.000001"')
    calls.custom("order", "cu_lu_pivots_to_permutation", [np.array([[2, 2], [-1, 9]], np.int32)], "s32[3]")
    wrapping = [np.array([2**31 - 1, 3, 5], np.int32), np.array([0, 2, 99]), np.array([0, 1, 7])]
    calls.custom("csr", "cpu_csr_sparse_dense_ffi", [*wrapping, np.array([2, 1], np.int32)], "s32[2]")
    calls.run()

    want = np.linalg.cholesky(a[0])
    calls.assert_close(calls.results["cholesky"][0], want.T, size(want))
    np.testing.assert_allclose(calls.results["half"][0], want, atol=4e-3 * size(want))
    assert np.isnan(calls.results["cholesky"][1:]).all() and np.isnan(calls.results["half"][1]).all()
    calls.assert_close(np.triu(a) @ calls.results["solve"], b, size(a))
    calls.assert_close(calls.results["qr"][0][0], scipy.linalg.qr(b[0], mode="raw")[0][0], size(b))
    calls.assert_close(calls.results["q"][0], scipy.linalg.lapack.sorgqr(b[0], b[0, 0])[0], size(b) ** 3)
    calls.assert_close(calls.results["eigh"][1], np.linalg.eigvalsh(a), size(a))
    assert calls.results["order"].tolist() == [[2, 0, 1], [0, 1, 2]]
    assert calls.results["csr"].tolist() == [1, 0]


def test_empty_and_single_element_matrices():
    calls = Calls("f64")
    for batch, n in [(0, 3), (2, 0), (2, 1)]:
        a, matrix, rest = np.full((batch, n, n), 4.0), f"T[{n},{n}]", max(n - 1, 0)
        for name, results, attributes in [
            ("getrf", f"{matrix} s32[{n}] s32[]", {}),
            ("potrf", f"{matrix} s32[]", {"uplo": "L"}),
            ("gehrd", f"{matrix} T[{rest}] s32[]", {"low": 1, "high": n}),
            ("sytrd", f"{matrix} T[{n}] T[{rest}] T[{rest}] s32[]", {"uplo": "U"}),
            ("syevd", f"{matrix} T[{n}] s32[]", {"mode": "V", "uplo": "L"}),
            ("gesdd", f"{matrix} T[{n}] {matrix} {matrix} s32[]", {"mode": "A"}),
            ("gees", f"{matrix} {matrix} T[{n}] T[{n}] s32[] s32[]", {"mode": "N", "sort": "N"}),
            (
                "geev",
                f"T[{n}] T[{n}] C[{n},{n}] C[{n},{n}] s32[]",
                {"compute_left": "N", "compute_right": "V"},
            ),
        ]:
            calls.lapack((name, n), name, [a], results, **attributes)
    calls.lapack("q", "orgqr", [np.ones((1, 3, 2)), np.ones((1, 0))], "T[3,2]")
    calls.lapack("svd", "gesdd", [np.ones((1, 0, 2))], "T[0,2] T[0] T[0,0] T[2,2] s32[]", mode="A")
    results = calls.run().results

    assert np.array_equal(results.pop("q")[0], np.eye(3, 2))
    assert np.array_equal(results.pop("svd")[3][0], np.eye(2))
    assert not any(info.any() for *_, info in results.values())
    assert [x.flat[0] for x in results["potrf", 1]] == [2, 0]
    assert [x.flat[0] for x in results["syevd", 1]] == [1, 4, 0]
    assert [x.flat[0] for x in results["gesdd", 1][1:]] == [4, 1, 1, 0]
    assert [x.flat[0] for x in results["geev", 1]] == [4, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("target", "shapes", "results", "attributes", "message"),
    [
        ("spotrf", [(1, 3, 3)], "T[9,9] s32[]", {"uplo": "L"}, r"operands give \(f32\[1,3,3\], s32\[1\]\)"),
        ("spotrf", [(1, 3, 4)], "T[3,4] s32[]", {"uplo": "L"}, r"operand 0 is f32\[1,3,4\], but must be"),
        ("spotrf", [(1, 3, 3)], "T[3,3] s32[]", {"uplo": "X"}, r"must set uplo to 76 \(L\) or 85 \(U\)"),
        ("dgetrf", [(1, 3, 3)], "T[3,3] s32[3] s32[]", {}, "operand 0 is f32, but must be f64"),
        ("sgetrf", [(3,)], "T[3] s32[3] s32[]", {}, r"must be f32\[m,n\]"),
        ("sorgqr", [(1, 3, 3)], "T[3,3]", {}, "has 1 operands, but takes 2"),
        ("sorgqr", [(1, 3, 2), (1, 3)], "T[3,2]", {}, "rows >= columns >= reflectors"),
        ("sorgqr", [(1, 3, 2), (2, 2)], "T[3,2]", {}, r"operand 1 is f32\[2,2\], but must be f32\[1,2\]"),
        ("sgehrd", [(1, 3, 3)], "T[3,3] T[2] s32[]", {"low": 1, "high": 4}, "high <= 3"),
        ("sgesdd", [(1, 3, 3)], "T[3,3]", {"mode": "N"}, "an array as result 2"),
    ],
)
def test_malformed_calls_are_refused(target, shapes, results, attributes, message):
    calls = Calls("f32")
    operands = [np.ones(shape, np.float32) for shape in shapes]
    calls.custom("bad", f"lapack_{target}_ffi", operands, results, config(**attributes))
    with pytest.raises(aotxla.Error, match=f"(?s)%r0 is not a valid call to lapack_{target}_ffi.*{message}"):
        aotxla.compile(calls.text())
