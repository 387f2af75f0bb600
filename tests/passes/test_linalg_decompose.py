"""QR, eigenvalues and singular values: their stability on hard input, and LAPACK's conventions."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from c_programs import STRICT
from linalg_cases import (
    DTYPES,
    Calls,
    adjoint,
    hard_matrices,
    normal,
    not_finite,
    product_of_reflectors,
    size,
)

SIZES = {"f32": (21, 18), "f64": (11, 9), "c64": (7, 4), "c128": (10, 9)}  # some longer than a vector
FINITE, NOT_FINITE = slice(-3), slice(-3, None)  # of a mixed batch
SIDES = list(itertools.product([True, False], repeat=2))


def declare(calls, m, n):
    dtype = calls.dtype
    tall, square = hard_matrices(dtype, m, n), hard_matrices(dtype, n, n)
    wide = hard_matrices(dtype, n, m)
    mixed = np.concatenate([square, not_finite(dtype, n)])
    matrix = f"T[{n},{n}]"

    calls.lapack("qr tall", "geqrf", [tall], f"T[{m},{n}] T[{n}]")
    calls.lapack("qr wide", "geqrf", [wide], f"T[{n},{m}] T[{n}]")
    fixed = np.zeros((len(tall), n), np.int32)
    fixed[1, -1] = 1
    calls.lapack("pivoted", "geqp3", [tall, fixed], f"T[{m},{n}] s32[{n}] T[{n}]")
    v, tau = normal(dtype, 2, m, n) / m, normal(dtype, 2, n - 1) / n
    calls.lapack("q", "orgqr", [v, tau], f"T[{m},{n}]")
    for left, transpose in SIDES:
        c, result = (normal(dtype, 2, m, 3), f"T[{m},3]") if left else (normal(dtype, 2, 3, m), f"T[3,{m}]")
        calls.lapack((left, transpose), "ormqr", [v, tau, c], result, left=left, transpose=transpose)

    for uplo in "LU":
        results = f"{matrix} R[{n}] R[{n - 1}] T[{n - 1}] s32[]"
        calls.lapack(f"tridiagonal {uplo}", "sytrd", [square], results, uplo=uplo)
    calls.lapack("eigh", "syevd", [mixed], f"{matrix} R[{n}] s32[]", mode="V", uplo="L")
    calls.lapack("eigh upper", "syevd", [square], f"{matrix} R[{n}] s32[]", mode="V", uplo="U")
    calls.lapack("eigh values", "syevd", [square], f"{matrix} R[{n}] s32[]", mode="N", uplo="L")

    full, thin = (
        f"T[{m},{n}] R[{n}] T[{m},{m}] {matrix} s32[]",
        f"T[{n},{m}] R[{n}] {matrix} T[{n},{m}] s32[]",
    )
    calls.lapack("svd full", "gesdd", [tall], full, mode="A")
    calls.lapack("svd thin", "gesvd", [wide], thin, mode="S")
    calls.lapack("svd values", "gesdd", [mixed], f"{matrix} R[{n}] {matrix} {matrix} s32[]", mode="N")

    values = f"T[{n}]" if calls.is_complex else f"T[{n}] T[{n}]"
    calls.lapack("hessenberg", "gehrd", [square], f"{matrix} T[{n - 1}] s32[]", low=1, high=n)
    grading = np.geomspace(1, np.finfo(dtype).eps ** 2, n)
    unbalanced = (square[:1] * grading / grading[:, None]).astype(dtype)
    eig = f"{values} C[{n},{n}] C[{n},{n}] s32[]"
    calls.lapack("schur", "gees", [mixed], f"{matrix} {matrix} {values} s32[] s32[]", mode="V", sort="N")
    calls.lapack("eig", "geev", [mixed], eig, compute_left="V", compute_right="V")
    calls.lapack("eig values", "geev", [unbalanced], eig, compute_left="N", compute_right="N")
    return calls


@pytest.fixture(scope="module", params=DTYPES)
def calls(request):
    return declare(Calls(request.param), *SIZES[request.param]).run()


def hermitian(a, uplo):
    strict = np.tril(a, -1) if uplo == "L" else np.triu(a, 1)
    return strict + adjoint(strict) + np.diag(np.diag(a).real)


def test_qr(calls):
    for key in ("qr tall", "qr wide"):
        for a, packed, tau in calls[key]:
            q = product_of_reflectors(packed, tau)
            calls.assert_unitary(q)
            calls.assert_close(q @ np.triu(packed), a, size(a))
        a, packed, tau = calls[key][0]
        (want, want_tau), _ = scipy.linalg.qr(a, mode="raw")
        calls.assert_close(packed, want, size(want))
        calls.assert_close(tau, want_tau)


def test_pivoted_qr(calls):
    for a, fixed, packed, order, tau in calls["pivoted"]:
        assert sorted(order) == list(range(1, len(order) + 1))
        calls.assert_close(product_of_reflectors(packed, tau) @ np.triu(packed), a[:, order - 1], size(a))
        assert list(order[: fixed.sum()] - 1) == list(np.flatnonzero(fixed))
        diagonal = abs(np.diag(packed))[fixed.sum() :]
        assert np.all(diagonal[1:] <= 1.01 * diagonal[:-1] + np.finfo(calls.dtype).tiny)
    a, _, _, order, _ = calls["pivoted"][0]
    assert list(order - 1) == list(scipy.linalg.qr(a, pivoting=True)[2])


def test_products_of_reflectors(calls):
    for v, tau, q in calls["q"]:
        calls.assert_close(q, product_of_reflectors(v, tau)[:, : v.shape[1]])
    for left, transpose in SIDES:
        for v, tau, c, product in calls[left, transpose]:
            q = adjoint(product_of_reflectors(v, tau)) if transpose else product_of_reflectors(v, tau)
            calls.assert_close(product, q @ c if left else c @ q, size(c))


def test_tridiagonal_form(calls):
    for a, packed, d, e, tau, info in calls["tridiagonal L"]:
        q = product_of_reflectors(packed, tau, skip=1)
        t = np.diag(d) + np.diag(e, 1) + np.diag(e, -1)
        calls.assert_close(q @ t @ adjoint(q), hermitian(a, "L"), size(a))
        assert info == 0
    for uplo in "LU":
        a, *got, _ = calls[f"tridiagonal {uplo}"][0]
        reference = scipy.linalg.lapack.zhetrd if calls.is_complex else scipy.linalg.lapack.dsytrd
        for x, want in zip(got, reference(a, lower=uplo == "L")):
            calls.assert_close(x, want, len(a) * size(a))


def test_symmetric_eigenvalues(calls):
    for uplo, items in [("L", calls["eigh"][FINITE]), ("U", calls["eigh upper"])]:
        for a, v, w, info in items:
            assert info == 0 and np.all(np.diff(w) >= 0)
            calls.assert_unitary(v)
            calls.assert_close(v * w @ adjoint(v), hermitian(a, uplo), size(w))
    for a, _, w, _ in calls["eigh values"]:
        calls.assert_close(w, np.linalg.eigvalsh(a), size(w))


def test_singular_values(calls):
    for a, _, s, u, vt, info in calls["svd full"] + calls["svd thin"]:
        assert info == 0 and np.all(np.diff(s) <= 0) and s[-1] >= 0
        calls.assert_unitary(u)
        calls.assert_unitary(adjoint(vt))
        calls.assert_close(u[:, : len(s)] * s @ vt[: len(s)], a, s[0])
    for a, _, s, *_ in calls["svd values"][FINITE]:
        calls.assert_close(s, scipy.linalg.svdvals(a), s[0])


def test_singular_values_where_the_last_block_gives_a_useless_shift():
    """Its smaller singular value, squared, lies half way between those of the whole."""
    x = 100 * np.finfo(np.float32).eps
    a = np.array([[[-x, 0, 1, x], [-x, 0, 0, 0], [-x, 1 + x, x, x], [-x, 0, 0, 0]]], np.float32)
    calls = Calls("f32")
    calls.lapack("svd", "gesdd", [a], "T[4,4] R[4] T[4,4] T[4,4] s32[]", mode="A")
    [(a, _, s, _, _, info)] = calls.run()["svd"]
    assert info == 0
    calls.assert_close(s, scipy.linalg.svdvals(a))


def test_hessenberg_form(calls):
    for a, packed, tau, info in calls["hessenberg"]:
        q = product_of_reflectors(packed, tau, skip=1)
        calls.assert_close(q @ np.triu(packed, -1) @ adjoint(q), a, size(a))
        assert info == 0
    a, packed, *_ = calls["hessenberg"][0]
    calls.assert_close(np.triu(packed, -1), scipy.linalg.hessenberg(a), len(a) * size(a))


def joined(parts):
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def test_schur_form(calls):
    for a, t, z, *parts, selected, info in calls["schur"][FINITE]:
        assert info == 0 and selected == 0
        calls.assert_unitary(z)
        calls.assert_close(z @ t @ adjoint(z), a, max(size(a), size(t)))
        assert not np.tril(t, -1 if calls.is_complex else -2).any()
        want = np.diag(t).astype(complex)
        blocks = np.flatnonzero(np.diag(t, -1))
        assert np.all(np.diff(blocks) > 1)
        for k in blocks:
            assert t[k, k] == t[k + 1, k + 1] and np.sign(t[k, k + 1]) != np.sign(t[k + 1, k])
            want[k : k + 2] += np.sqrt(abs(t[k, k + 1])) * np.sqrt(abs(t[k + 1, k])) * np.array([1j, -1j])
        calls.assert_close(joined(parts), want, size(t))


def test_general_eigenvectors(calls):
    for a, *parts, left, right, info in calls["eig"][FINITE]:
        w = joined(parts)
        assert info == 0
        # As in LAPACK, errors are small in the balanced matrix, and undoing the balance magnifies them.
        _, (scales, _) = scipy.linalg.matrix_balance(a, separate=True)
        for matrix, v, values in [(a, right, w), (adjoint(a), left, w.conj())]:
            calls.assert_close(np.linalg.norm(v, axis=0), np.ones(len(a)))
            calls.assert_close(matrix @ v, v * values, len(a) * size(a) * (scales.max() / scales.min()))
            calls.assert_close(np.where(v.imag == 0, abs(v), 0).max(axis=0), abs(v).max(axis=0))
            if not calls.is_complex:
                pairs = np.flatnonzero(w.imag > 0)
                assert np.array_equal(v[:, pairs + 1], v[:, pairs].conj())
                assert not v[:, w.imag == 0].imag.any()


def test_balancing_recovers_the_eigenvalues_of_a_graded_similarity(calls):
    [(_, *parts, _, _, info)] = calls["eig values"]
    want = np.linalg.eigvals(calls["eig"][0][0])
    distances = abs(joined(parts)[:, None] - want)
    calls.assert_close(distances.min(axis=0), np.zeros(len(want)), 4 * size(want))
    assert info == 0


def test_input_that_is_not_finite(calls):
    assert all(info == 0 and np.isnan(w).all() for _, _, w, info in calls["eigh"][NOT_FINITE])
    assert all(item[-1] == -4 for item in calls["svd values"][NOT_FINITE] + calls["eig"][NOT_FINITE])
    assert all(item[-1] > 0 for item in calls["schur"][NOT_FINITE])


@pytest.mark.parametrize(("type", "n"), [("f32", 3), ("f64", 4), ("f64", 2)])
def test_batches_of_tiny_matrices(type, n):
    """The batch is in the lanes, so a matrix must give the same bits beside any neighbours."""
    calls, matrix = Calls(type), f"T[{n},{n}]"
    patterns = np.round(normal(calls.dtype, 200, n, n)) + normal(calls.dtype, 200, 1, 1) ** 9 * 1e-6
    a = np.concatenate([hard_matrices(calls.dtype, n, n), patterns, not_finite(calls.dtype, n)])
    for key, batch in [("", a), (" shifted", np.roll(a, 5, axis=0))]:
        calls.lapack("eigh" + key, "syevd", [batch], f"{matrix} R[{n}] s32[]", mode="V", uplo="L")
        calls.lapack("svd" + key, "gesdd", [batch], f"{matrix} R[{n}] {matrix} {matrix} s32[]", mode="A")
    calls.run(cflags=STRICT)
    for a, v, w, info in calls["eigh"][FINITE]:
        assert info == 0 and np.all(np.diff(w) >= 0)
        calls.assert_unitary(v)
        calls.assert_close(v * w @ v.T, hermitian(a, "L"), size(w))
    for a, _, s, u, vt, info in calls["svd"][FINITE]:
        assert info == 0 and np.all(np.diff(s) <= 0) and s[-1] >= 0
        calls.assert_unitary(u)
        calls.assert_unitary(vt)
        calls.assert_close(u * s @ vt, a, s[0])
    assert all(info == 0 and np.isnan(w).all() for _, _, w, info in calls["eigh"][NOT_FINITE])
    assert all(item[-1] == -4 for item in calls["svd"][NOT_FINITE])
    for key in ("eigh", "svd"):
        for x, shifted in zip(calls.results[key], calls.results[key + " shifted"], strict=True):
            np.testing.assert_array_equal(np.roll(x, 5, axis=0), shifted)
