"""A value is the same for all its uses, whatever the C compiler is allowed to fuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plans import normal

import aotxla


def uses_of_a_product(a, b):
    p = a * b
    masked = jax.nn.softmax(jnp.where(a > 0, a, -1e30) * (1 / 0.7))
    return p, p.max(-1, keepdims=True) - p, p + a, masked


@pytest.mark.parametrize("contraction", ["fast", "off"])
@pytest.mark.parametrize("dims", [(3,), (8, 10), (5, 301)])
def test_a_product_with_several_uses_is_rounded_for_each(dims, contraction):
    a, b = normal(*dims), normal(*dims)
    a[0] = -1  # a row that is masked whole
    p, gap, total, masked = aotxla.compile(uses_of_a_product, a, b, cflags=[f"-ffp-contract={contraction}"])(
        a, b
    )
    np.testing.assert_array_equal(p, a * b)
    np.testing.assert_array_equal(gap, p.max(-1, keepdims=True) - p)
    np.testing.assert_array_equal(total, p + a)
    np.testing.assert_allclose(masked.sum(-1), 1, rtol=1e-5)


def test_what_is_fused_does_not_depend_on_the_flags():
    def fn(a, b):
        return a * b + a, jnp.sum(a * a, -1), jnp.exp(a) * b - jnp.tanh(b), a.T @ b

    a, b = normal(50, 70), normal(50, 70)
    fast, off = (aotxla.compile(fn, a, b, cflags=[f"-ffp-contract={x}"])(a, b) for x in ("fast", "off"))
    for one, other in zip(fast, off, strict=True):
        np.testing.assert_array_equal(one, other)
