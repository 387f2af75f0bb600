"""Images, signals and dynamic programming."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("science", n=199)
def image_registration_grad(n=200) -> Workload:
    """Gradient of an image mismatch for a coarse displacement field: image.resize, then map_coordinates."""

    def mismatch(coarse, moving, fixed):
        where = jnp.indices((n, n), F64) + jax.image.resize(coarse, (2, n, n), "cubic")
        return (
            (jax.scipy.ndimage.map_coordinates(moving, list(where), order=1, mode="nearest") - fixed) ** 2
        ).sum()

    args = (normal(2, 12, 12, dtype=F64), normal(n, n, dtype=F64), normal(n, n, dtype=F64))
    return Workload(lambda _, *a: jax.grad(mismatch)(*a), args)


@group("science", n=157)
def deconvolve_image(n=160, size=11, steps=3) -> Workload:
    """Richardson-Lucy steps with a direct 2D convolution of one channel."""

    def fn(_, seen, psf):
        def blur(x, k):
            return jax.scipy.signal.convolve(x, k, "same", "direct")

        return lax.fori_loop(0, steps, lambda _, x: x * blur(seen / blur(x, psf), psf[::-1, ::-1]), seen)

    return Workload(fn, (1 + rng.random((n, n), F32), rng.random((size, size), F32)))


@group("science", channels=7, samples=11_003, taps=103)
def filter_and_welch(channels=8, samples=10_000, taps=101) -> Workload:
    """FIR filtering by jnp.convolve, then Welch's power spectrum with segments of 250."""

    def fn(_, x, fir):
        return jax.scipy.signal.welch(jax.vmap(lambda row: jnp.convolve(row, fir, "same"))(x), nperseg=250)[1]

    return Workload(fn, (normal(channels, samples, dtype=F64), normal(taps, dtype=F64)))


@group("science", channels=67, samples=2003, trials=7)
def shift_and_stack(channels=64, samples=2000, trials=8) -> Workload:
    """Dedispersion: each channel is rolled by a delay that is data, and the channels are summed."""

    def fn(_, x, delays):
        return lax.map(lambda d: jax.vmap(jnp.roll)(x, d).sum(0), delays)

    return Workload(fn, (normal(channels, samples), rng.integers(0, 200, (trials, channels), np.int32)))


@group("science", wealth=149)
def value_iteration(wealth=150, incomes=7, steps=10) -> Workload:
    """Bellman steps of a savings problem: a max over a three-axis array, and the argmax policy."""

    def fn(_, grid, income, move):
        spend = 1.02 * grid[:, None, None] + income[:, None] - grid
        reward = jnp.where(spend > 0, jnp.log(jnp.maximum(spend, 1e-9)), -1e9)

        def choices(v):
            return reward + 0.95 * (move @ v.T)

        v = lax.fori_loop(0, steps, lambda _, v: choices(v).max(-1), jnp.zeros((wealth, incomes)))
        return v, choices(v).argmax(-1)

    return Workload(
        fn, (np.linspace(0, 10, wealth), rng.uniform(0.5, 2, incomes), rng.dirichlet([1] * incomes, incomes))
    )
