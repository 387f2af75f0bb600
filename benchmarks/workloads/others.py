"""Other shapes, types and ops, which keep the tuning honest beyond the headline kernels."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from benchmarks.workloads.common import F64, Workload, group, normal, rng


def _product(a, b, result_type=None) -> Workload:
    return Workload(lambda _, a, b: jnp.matmul(a, b, preferred_element_type=result_type), (a, b))


@group("other")
def gemm_skinny() -> Workload:
    return _product(normal(4096, 512), normal(512, 5))


@group("other")
def gemm_deep() -> Workload:
    return _product(normal(256, 16384), normal(16384, 256))


@group("other")
def matrix_vector() -> Workload:
    return _product(normal(2048, 2048), normal(2048))


@group("other")
def gemm_batched() -> Workload:
    return _product(normal(512, 16, 16), normal(512, 16, 16))


@group("other")
def gemm_complex() -> Workload:
    a, b = (normal(384, 384) + 1j * normal(384, 384) for _ in range(2))
    return Workload(lambda _, a, b: jnp.abs(a @ b), (a, b))


@group("other")
def gemm_f16() -> Workload:
    return _product(*normal(2, 512, 512, dtype=np.float16), np.float32)


@group("other")
def gemm_bf16() -> Workload:
    return _product(*normal(2, 512, 512, dtype=ml_dtypes.bfloat16), np.float32)


@group("other")
def gemm_int8() -> Workload:
    return _product(*rng.integers(-128, 128, (2, 512, 512), np.int8), np.int32)


def _with_weights(x, weights, result_type) -> Workload:
    return Workload(lambda w, x: jnp.matmul(x, w, preferred_element_type=result_type), (x,), weights)


@group("other")
def weights_bf16() -> Workload:
    return _with_weights(*normal(2, 1024, 1024, dtype=ml_dtypes.bfloat16), np.float32)


@group("other")
def weights_int8() -> Workload:
    """Activations that fill their range evenly, which is the slowest case."""
    return _with_weights(*rng.integers(-128, 128, (2, 1024, 1024), np.int8), np.int32)


@group("other")
def conv_nchw() -> Workload:
    def fn(kernels, x):
        for kernel in kernels:
            x = jax.nn.relu(lax.conv(x, kernel, (1, 1), "SAME"))
        return x

    return Workload(fn, (normal(2, 32, 40, 40),), list(normal(3, 32, 32, 3, 3, scale=0.1)))


@group("other")
def conv_gradients() -> Workload:
    def energy(x, kernel):
        numbers = ("NHWC", "HWIO", "NHWC")
        return (lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=numbers) ** 2).sum()

    return Workload(
        lambda _, *args: jax.grad(energy, (0, 1))(*args), (normal(8, 32, 32, 32), normal(3, 3, 32, 64))
    )


@group("other")
def pairwise_sum(points=4000) -> Workload:
    return Workload(lambda _, x: jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).sum(), (normal(points, 3),))


@group("other")
def periodic_stencil() -> Workload:
    def step(_, u):
        return 0.2 * (u + sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)))

    return Workload(lambda _, u: lax.fori_loop(0, 50, step, u), (normal(256, 256),))


@group("other")
def solve_512() -> Workload:
    a, b = normal(512, 512, dtype=F64) + 30 * np.eye(512), normal(512, dtype=F64)
    return Workload(lambda _, a, b: jnp.linalg.solve(a, b), (a, b))


@group("other")
def cholesky_512() -> Workload:
    a = normal(512, 512, dtype=F64)
    return Workload(lambda _, a: jnp.linalg.cholesky(a), (a @ a.T + 512 * np.eye(512),))


@group("other")
def python_call() -> Workload:
    return Workload(lambda _, a, b: a + b, (normal(4), normal(4)))
