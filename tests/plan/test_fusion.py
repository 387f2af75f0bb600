"""What is computed where it is read, and what is written straight into its place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from tests.plans import compiled, normal


def test_a_chain_of_elementwise_ops_and_views_is_one_kernel():
    compute = compiled(
        lambda x, y: jnp.tanh(jnp.pad(x.T[1:], 1) * y[::-1]) + 1, normal(40, 50), normal(51, 42)
    )
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_small_arrays_are_locals():
    def fn(a, x):
        return lax.scan(lambda x, _: (jnp.linalg.solve(a, x), None), x, length=20)[0]

    compute = compiled(fn, normal(3, 3) + 3 * np.eye(3, dtype="f4"), normal(3))
    assert (compute.kernels, compute.shared_bytes, compute.forks) == ((), 0, False)


def test_bias_activation_and_residual_are_the_epilogue_of_a_product():
    w, bias = normal(70, 70), normal(70)
    compute = compiled(lambda x: x + jax.nn.relu(x @ w + bias), normal(45, 70))
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_batch_norm_is_the_epilogue_of_a_convolution_with_no_buffer_of_windows():
    kernel, mean, variance = normal(3, 3, 8, 24), normal(24), normal(24) ** 2 + 1

    def fn(x):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return jax.nn.relu((y - mean) * lax.rsqrt(variance))

    compute = compiled(fn, normal(1, 19, 21, 8))
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


@pytest.mark.parametrize(
    "view",
    [
        lambda x, k: x.reshape([(6, 35), (10, 21), (14, 15)][k % 3]).T.reshape(14, 15),
        lambda x, k: lax.pad(x, np.float32(k), [(1, -1, 0), (0, 0, 0)]),
    ],
)
def test_a_long_chain_of_index_ops_compiles(view):
    def fn(x):
        for k in range(60):
            x = view(x, k)
        return x.sum(1)

    x = normal(14, 15)  # XLA takes minutes over the first chain, so the reference runs op by op
    np.testing.assert_allclose(aotxla.compile(fn, x)(x), fn(x), atol=1e-4)


def test_products_are_written_into_their_concatenation():
    u, v = normal(50, 40), normal(50, 23)
    compute = compiled(
        lambda x: jnp.concatenate([jnp.tanh(x @ u), x, x @ v, x.sum(1, keepdims=True)], 1), normal(31, 50)
    )
    assert compute.shared_bytes == 0


def test_a_convolution_is_written_into_the_padding_of_the_next():
    first, second, numbers = normal(1, 1, 8, 64), normal(3, 3, 64, 64), ("NHWC", "HWIO", "NHWC")

    def fn(x):
        for kernel in (first, second):
            x = jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers))
        return x

    assert compiled(fn, normal(1, 10, 10, 8)).shared_bytes == 12 * 12 * 64 * 4


def test_a_whole_reduction_stores_none_of_its_terms():
    assert compiled(lambda a, b: jnp.abs(a - b).max(), *normal(2, 512, 512)).shared_bytes < 1024


def test_a_sum_that_is_read_by_rows_and_by_columns_is_stored_first():
    def symmetric(a, b):
        return (a + b) + (a + b).T

    args = normal(40, 40), normal(40, 40)
    assert len(compiled(symmetric, *args).kernels) == 2
    assert len(compiled(lambda a, b: (a + b).T * a, *args).kernels) == 1
