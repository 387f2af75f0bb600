"""Fields on regular grids."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("science", n=47)
def heat_3d(n=48, steps=10) -> Workload:
    """Explicit heat equation on a cube, with the interior updated by .at[].set."""

    def step(_, u):
        c = u[1:-1, 1:-1, 1:-1]
        lap = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        lap += u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * c
        return u.at[1:-1, 1:-1, 1:-1].set(c + 0.1 * lap)

    return Workload(lambda _, u: lax.fori_loop(0, steps, step, u), (normal(n, n, n, dtype=F64),))


@group("science", n=97, steps=59)
def wave_inversion_grad(n=96, steps=60) -> Workload:
    """Gradient of a seismic misfit for the wave speed, through a scan with a point source and receivers."""

    def misfit(speed, wavelet, seen):
        def step(carry, source):
            old, u = carry
            p = jnp.pad(u, 1)
            new = 2 * u - old + speed**2 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u)
            new = new.at[4, n // 2].add(source)
            return (u, new), new[2, ::4]

        zero = jnp.zeros((n, n), F32)
        return ((lax.scan(step, (zero, zero), wavelet)[1] - seen) ** 2).sum()

    args = (0.5 + normal(n, n, scale=0.02), normal(steps), normal(steps, -(-n // 4)))
    return Workload(lambda _, *a: jax.grad(misfit)(*a), args)


@group("science", n=125)
def spectral_vorticity(n=128, steps=5) -> Workload:
    """Pseudo-spectral 2D Navier-Stokes with rfft2."""
    kx, ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)[None]
    k2 = kx**2 + ky**2
    inverse, keep = 1 / np.where(k2 == 0, 1, k2), k2 < (n / 3) ** 2

    def step(w, _):
        psi = w * inverse
        u, v, wx, wy = (jnp.fft.irfft2(1j * f, (n, n)) for f in (ky * psi, -kx * psi, kx * w, ky * w))
        return (w - 1e-3 * keep * jnp.fft.rfft2(u * wx + v * wy)) / (1 + 1e-5 * k2), None

    def fn(_, w):
        return jnp.fft.irfft2(lax.scan(step, jnp.fft.rfft2(w), None, length=steps)[0], (n, n))

    return Workload(fn, (normal(n, n, dtype=F64),))


@group("science", n=127)
def conjugate_gradient(n=128, iterations=40) -> Workload:
    """jax.scipy's CG on a matrix-free diffusion operator with variable coefficients."""

    def fn(_, kappa, b):
        def operator(u):
            p = jnp.pad(u, 1)
            fx, fy = kappa[:, 1:] * jnp.diff(p[:, 1:-1], axis=0), kappa[1:] * jnp.diff(p[1:-1], axis=1)
            return 0.1 * u - jnp.diff(fx, axis=0) - jnp.diff(fy, axis=1)

        return jax.scipy.sparse.linalg.cg(operator, b, tol=1e-14, maxiter=iterations)[0]

    return Workload(fn, (rng.uniform(1, 2, (n + 1, n + 1)), normal(n, n, dtype=F64)))


@group("science", n=191)
def gray_scott_convolve(n=192, steps=10) -> Workload:
    """Reaction-diffusion whose Laplacian is jax.scipy.signal.convolve2d on one channel."""
    stencil = np.array([[0.05, 0.2, 0.05], [0.2, -1, 0.2], [0.05, 0.2, 0.05]], F32)

    def laplacian(x):
        return jax.scipy.signal.convolve2d(jnp.pad(x, 1, mode="wrap"), stencil, mode="valid")

    def step(_, state):
        u, v = state
        return u + laplacian(u) - u * v * v + 0.055 * (1 - u), v + 0.5 * laplacian(v) + u * v * v - 0.117 * v

    args = (rng.random((n, n), F32), rng.random((n, n), F32) / 4)
    return Workload(lambda _, u, v: lax.fori_loop(0, steps, step, (u, v)), args)


@group("science", n=199)
def adi_tridiagonal(n=200) -> Workload:
    """An alternating-direction implicit step: a Thomas solve by lax.scan, vmapped over rows, then columns."""

    def thomas(kappa, rhs):
        def forward(carry, row):
            k, d = row
            pivot = 1 + 2 * k + k * carry[0]
            out = (-k / pivot, (d + k * carry[1]) / pivot)
            return out, out

        def backward(x, row):
            x = row[1] - row[0] * x
            return x, x

        return lax.scan(backward, 0.0, lax.scan(forward, (0.0, 0.0), (kappa, rhs))[1], reverse=True)[1]

    def fn(_, kappa, u):
        return jax.vmap(thomas, 1, 1)(kappa, jax.vmap(thomas)(kappa, u))

    return Workload(fn, (rng.uniform(1, 2, (n, n)), normal(n, n, dtype=F64)))


@group("science", n=131)
def ising_checkerboard(n=128, sweeps=4) -> Workload:
    """Metropolis sweeps of the 2D Ising model on int8 spins."""
    colour = np.add.outer(np.arange(n), np.arange(n)) % 2

    def fn(_, key_data, spins):
        def half_sweep(i, s):
            field = sum(jnp.roll(s, shift, axis) for shift in (1, -1) for axis in (0, 1))
            draw = jax.random.uniform(jax.random.fold_in(jax.random.wrap_key_data(key_data), i), s.shape, F32)
            return jnp.where((draw < jnp.exp(-0.88 * (s * field).astype(F32))) & (colour == i % 2), -s, s)

        return lax.fori_loop(0, 2 * sweeps, half_sweep, spins)

    return Workload(fn, (np.array([1, 2], np.uint32), rng.choice(np.array([-1, 1], np.int8), (n, n))))
