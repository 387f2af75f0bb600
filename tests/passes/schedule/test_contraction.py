"""A product is fused into a sum exactly when nothing else reads it."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from plans import checked, nodes, normal, optimised

import aotxla

ABCD = tuple(normal(4, 6, 40))


def counts(entry):
    return len(nodes(entry, "fma")), len(nodes(entry, "multiply"))


@pytest.mark.parametrize(
    ("fn", "products_left"),
    [
        (lambda a, b, c, d: a * b + c, 0),
        (lambda a, b, c, d: c + a * b, 0),
        (lambda a, b, c, d: a * b - c, 0),
        (lambda a, b, c, d: c - a * b, 0),
        (lambda a, b, c, d: a * b - c * d, 1),
        (lambda a, b, c, d: -(a * b) - c, 0),
        (lambda a, b, c, d: c - -(a * a), 0),
        (lambda a, b, c, d: c.reshape(40, 6) - (-(a * b).T.ravel()).reshape(40, 6), 0),
        (lambda a, b, c, d: lax.fori_loop(0, 20, lambda _, x: x * 0.5 + c, a), 0),
        (lambda a, b, c, d: lax.cond(a[0, 0] > b[0, 0], lambda: a, lambda: a * b + c), 0),
        (lambda a, b, c, d: lax.reduce(a / 9, np.float32(0), lambda x, y: x + y + x * y, (0,)), 1),
    ],
)
def test_a_product_that_only_a_sum_reads_is_fused(fn, products_left):
    assert counts(checked(fn, *ABCD).computation) == (1, products_left)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, c, d: (a * b + c, a * b),
        lambda a, b, c, d: a * b - b * a,
        lambda a, b, c, d: a[0] * b[0] + c,
        lambda a, b, c, d: lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x + a * b), c),
        lambda a, b, c, d: (a * b).astype("f2").astype("f4") + c,
        lambda a, b, c, d: a.astype("f2") * b.astype("f2") + c.astype("f2"),
    ],
)
def test_any_other_product_is_rounded(fn):
    assert not nodes(optimised(fn, *ABCD), "fma")


def test_fusing_keeps_the_sign_of_zero():
    a, b, c = (x.ravel() for x in np.meshgrid(*[np.float32([-1, -0.0, 0, 1])] * 3))
    for fn in (lambda a, b, c: c - a * b, lambda a, b, c: a * b - c, lambda a, b, c: -(a * b) - c):
        assert aotxla.compile(fn, a, b, c)(a, b, c).tobytes() == fn(a, b, c).tobytes()
