"""flax's nnx modules, which hold state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import aotxla


class Registered:
    def __contains__(self, type):
        return jax.tree_util.default_registry.is_node(type)


# flax 0.12.12 imports this private name, which JAX 0.12.2 no longer has.
vars(jax._src.tree_util).setdefault("_registry", Registered())
from flax import nnx  # noqa: E402

X = np.array([0.5, -1.0, 2.0], np.float32)


class Total(nnx.Module):
    def __init__(self):
        self.sum = nnx.Variable(jnp.zeros(3))

    def __call__(self, x):
        self.sum[...] += x
        return 2 * self.sum[...]


def test_nnx_modules_never_lose_state_silently():
    linear = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    assert_allclose(aotxla.compile(linear, X)(X), linear(X), atol=1e-6)

    def call(module, x):
        return nnx.jit(lambda module, x: module(x))(module, x)

    assert_allclose(aotxla.compile(call, linear, X)(linear, X), linear(X), atol=1e-6)

    for source in [(Total(), X), (Total().__call__, X), (call, Total(), X), (nnx.jit(call), Total(), X)]:
        with pytest.raises(aotxla.Error, match=r"nnx\.split"):
            aotxla.compile(*source)
    with pytest.raises(aotxla.Error, match="Pass the function itself"):
        aotxla.compile(nnx.jit(call).lower(Total(), X))

    f = aotxla.compile(lambda module, x: (module(x), module), Total(), X)
    _, total = f(Total(), X)
    assert_allclose(f(total, X)[0], 4 * X)
