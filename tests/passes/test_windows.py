"""Convolutions, pools and cumulative ops."""

import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.plans import assert_agrees, compiled, normal


def test_pooling_pads_a_float_that_has_no_infinity():
    def fn(x):
        return lax.reduce_window(x, np.array(-448, x.dtype), lax.max, (3,), (1,), "SAME").astype("f4")

    assert_agrees(fn, np.arange(40).astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, "SAME"), (1, 2, "VALID"), (5, 3, "VALID")])
def test_a_transposed_convolution_stores_no_holes(size, stride, padding):
    def fn(x, kernel):
        return lax.conv_transpose(x, kernel, (stride, stride), padding)

    compute = compiled(fn, x := normal(1, 21, 20, 32), normal(size, size, 32, 4))
    assert max((temporary.bytes for temporary in compute.temporaries), default=0) < 2 * x.nbytes


def test_a_backward_cumulative_op_takes_linear_work():
    compute = compiled(lambda x: lax.cumlogsumexp(x, reverse=True), normal(2000))
    assert sum(kernel.work for kernel in compute.kernels) < 2000**2
