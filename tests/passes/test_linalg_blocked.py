"""The blocked and threaded routines, on matrices that are large enough to take them."""

import platform

import numpy as np
import pytest
import scipy.linalg
from c_programs import STRICT
from linalg_cases import Calls, adjoint, hard_matrices, normal, not_finite, size, widened

import aotxla

slow = pytest.mark.slow


def hard_to_divide(dtype, m, n):
    """Banded matrices that reach divide and conquer as they are, with close or repeated values."""
    eps, k = float(np.finfo(dtype).eps), np.arange(n)
    noise = widened(normal(dtype, 4, n)).real
    glued = np.where(k % 7 == 6, eps**0.5, 1)
    bands = [
        (abs(k - n // 2), np.ones(n)),  # Wilkinson's
        (abs(k % 7 - 3), glued),
        (np.ones(n), glued),
        (np.full(n, 2), -np.ones(n)),
        (np.zeros(n), np.sqrt((k + 1) * (n - 1 - k))),  # Clement's
        (np.ones(n), 30 * eps * noise[0]),
        (noise[0] * (k % 3 > 0), noise[1] * (k % 5 > 0)),
        (eps ** abs(noise[0]), eps ** abs(noise[1])),
        (eps ** (3 * abs(noise[2])), eps ** (3 * abs(noise[3]))),
        (np.geomspace(1, eps**3, n), np.geomspace(1, eps**3, n)),
    ]
    return np.stack([np.eye(m, n) * d + np.eye(m, n, 1) * np.roll(e, 1) for d, e in bands]).astype(dtype)


def difficult(dtype, m, n):
    return np.concatenate([hard_matrices(dtype, m, n), hard_to_divide(dtype, m, n)])


@pytest.mark.parametrize(
    ("type", "n"),
    [("f64", 71), *(pytest.param(*x, marks=slow) for x in [("f32", 150), ("c64", 53), ("c128", 101)])],
)
def test_eigenvalues(type, n):
    calls = Calls(type)
    a = np.concatenate([not_finite(calls.dtype, n).mT, difficult(calls.dtype, n, n)])
    calls.lapack("eigh", "syevd", [a], f"T[{n},{n}] R[{n}] s32[]", mode="V", uplo="U")
    items = calls.run()["eigh"]
    assert all(info == 0 and np.isnan(w).all() for _, _, w, info in items[:3])
    for a, v, w, info in items[3:]:
        hermitian = np.triu(a, 1) + adjoint(np.triu(a, 1)) + np.diag(np.diag(a).real)
        assert info == 0 and np.all(np.diff(w) >= 0)
        calls.assert_unitary(v)
        calls.assert_close(v * w @ adjoint(v), hermitian, size(w) / 8)


@pytest.mark.parametrize(
    ("type", "m", "n", "mode"),
    [
        ("f32", 131, 53, "A"),
        pytest.param("f64", 140, 131, "S", marks=slow),
        pytest.param("c64", 50, 41, "A", marks=slow),
        pytest.param("c128", 100, 37, "S", marks=slow),
    ],
)
def test_singular_values(type, m, n, mode):
    calls = Calls(type)
    a = difficult(calls.dtype, m, n)
    a[1:3, -1, 0] = np.nan, np.inf
    results = f"T[{m},{n}] R[{n}] T[{m},{m if mode == 'A' else n}] T[{n},{n}] s32[]"
    calls.lapack("svd", "gesdd", [a], results, mode=mode)
    first, nan, inf, *rest = calls.run()["svd"]
    assert nan[-1] == inf[-1] == -4
    for a, _, s, u, vt, info in [first, *rest]:
        assert info == 0 and np.all(np.diff(s) <= 0) and s[-1] >= 0
        calls.assert_unitary(u)
        calls.assert_unitary(vt)
        calls.assert_close(u[:, :n] * s @ vt, a, s[0] / 8)


@pytest.mark.parametrize(("type", "m", "n"), [("c64", 61, 37), pytest.param("f64", 50, 77, marks=slow)])
def test_qr(type, m, n):
    calls, k = Calls(type), min(m, n)
    a = hard_matrices(calls.dtype, m, n)
    (packed, tau), _ = scipy.linalg.qr(a[0], mode="raw")
    reflectors = [packed[None, :, :k], tau[None]]
    calls.lapack("qr", "geqrf", [a], f"T[{m},{n}] T[{k}]")
    calls.lapack("q", "orgqr", reflectors, f"T[{m},{k}]")
    calls.lapack("r", "ormqr", [*reflectors, a[:1]], f"T[{m},{n}]", left=True, transpose=True)
    calls.run()

    form_q = scipy.linalg.lapack.zungqr if calls.is_complex else scipy.linalg.lapack.dorgqr
    for a, got, scales in calls["qr"]:
        q = form_q(got[:, :k], scales)[0]
        calls.assert_unitary(q)
        calls.assert_close(q @ np.triu(got[:k]), a, size(a))
    calls.assert_close(calls["qr"][0][1], packed, size(packed))
    calls.assert_close(calls["q"][0][-1], form_q(packed[:, :k], tau)[0])
    calls.assert_close(calls["r"][0][-1], np.triu(packed), size(packed))


def every_routine(type, n):
    calls = Calls(type)
    a, matrix = normal(calls.dtype, 1, n, n), f"T[{n},{n}]"
    positive = a @ adjoint(a) + n * np.eye(n, dtype=calls.dtype)
    calls.lapack("eigh", "syevd", [positive], f"{matrix} R[{n}] s32[]", mode="V", uplo="L")
    calls.lapack("svd", "gesdd", [a], f"{matrix} R[{n}] {matrix} {matrix} s32[]", mode="A")
    calls.lapack("qr", "geqrf", [a], f"{matrix} T[{n}]")
    calls.lapack("lu", "getrf", [a], f"{matrix} s32[{n}] s32[]")
    calls.lapack("cholesky", "potrf", [positive], f"{matrix} s32[]", uplo="L")
    calls.lapack("solve", "trsm", [positive, a], matrix, side="L", uplo="U", trans_x="N", diag="N")
    return calls


def check_every_routine(calls):
    [(positive, v, w, _)], [(a, _, s, u, vt, _)] = calls["eigh"], calls["svd"]
    calls.assert_close(v * w @ adjoint(v), positive, size(positive))
    calls.assert_close(u * s @ vt, a, size(a))
    calls.assert_close(calls["qr"][0][1], scipy.linalg.qr(a, mode="raw")[0][0], len(a))
    _, factors, pivots, _ = calls["lu"][0]
    x = scipy.linalg.lu_solve((factors, pivots - 1), a[0])
    calls.assert_close(a @ x, a[0], size(factors) * size(x))
    calls.assert_close(np.tril(calls["cholesky"][0][1]), np.linalg.cholesky(positive), len(a) ** 0.5)
    calls.assert_close(np.triu(positive) @ calls["solve"][0][-1], a, size(a))


@pytest.mark.parametrize(("type", "n"), [("f64", 367), pytest.param("c64", 517, marks=slow)])
def test_every_number_of_threads_gives_the_same_bits(type, n):
    calls = every_routine(type, n).run(threads=1)
    check_every_routine(calls)
    for threads in (2, 5):
        shared = aotxla.compile(calls.text(), threads=threads)(*calls.arguments)
        np.testing.assert_equal(shared, tuple(calls.results.values()))


@slow
@pytest.mark.parametrize(
    ("type", "target", "flags"),
    [("c128", "native", ["-DAOTXLA_PLAIN_C"]), ("f32", "plain", []), ("f64", "sse2", [])],
)
def test_strict_c_and_other_targets(type, target, flags):
    if target == "sse2" and platform.machine() != "x86_64":
        pytest.skip("needs an x86 processor")
    check_every_routine(every_routine(type, 67).run(target=target, cflags=[*STRICT, *flags]))
