"""What the tests of `aotxla.jit` share."""

import re

import jax
import numpy as np

import aotxla

_PLUMBING = {"constant", "custom_call"}


def assert_close(got, want, tolerance=2e-5):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        assert isinstance(a, jax.Array)
        assert jax.typeof(a) == jax.typeof(b)
        if jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        if jax.dtypes.issubdtype(a.dtype, np.inexact):
            np.testing.assert_allclose(*(np.asarray(x, complex) for x in (a, b)), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(a, b)


def agrees(use, *args, tolerance=2e-5):
    """`use(jit)` is a function that was made with that `jit`. Returns the text of ours."""
    ours = jax.jit(use(aotxla.jit))
    assert_close(ours(*args), jax.jit(use(jax.jit))(*args), tolerance)
    text = ours.lower(*args).as_text()
    assert calls(text)
    return text


def calls(text):
    return text.count("custom_call @aotxla.jit")


def left_to_xla(text):
    return set(re.findall(r"stablehlo\.(\w+)", text)) - _PLUMBING
