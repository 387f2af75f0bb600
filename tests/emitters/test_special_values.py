"""NaN, infinities, signed zeros and huge angles survive rewrites and vector loops."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import aotxla
from tests.plans import assert_agrees, normal


def test_rewrites_keep_special_values():
    x = np.float32([-np.inf, -4, -0.0, 0, 0.3, 2, 7.5, 2**30, np.inf, np.nan] * 2)

    def fn(x):
        return [*(x**power for power in (0.5, 1.5, -0.5, -2.0, 3.0)), lax.rem(x, 2.0), x * 0, x / 3]

    with np.errstate(all="ignore"):
        want = [
            *(np.power(x, np.full_like(x, p)) for p in (0.5, 1.5, -0.5, -2, 3)),
            np.fmod(x, 2),
            x * 0,
            x / 3,
        ]
    for got, expected in zip(aotxla.compile(fn, x)(x), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=3e-7)
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_extremes_heed_nan_of_either_sign_and_the_sign_of_zero():
    x = np.full((4, 40), -0.0, np.float32)
    x[0, 7], x[1, 30], x[2, 39] = np.nan, -np.nan, 0
    largest, least = aotxla.compile(lambda x: (x.max(1), x.min(1)), x)(x)
    assert np.isnan([largest[:2], least[:2]]).all()
    assert np.signbit([largest[2:], least[2:]]).tolist() == [[False, True], [True, True]]


def test_a_huge_angle_in_a_vector_loop_is_right():
    x = normal(1000)
    x[613] = 1e30
    np.testing.assert_allclose(aotxla.compile(jnp.sin, x)(x), np.sin(x.astype(float)), atol=3e-7)


def test_a_huge_angle_that_leaves_the_vector_loop_is_right():
    def fn(x, i, y):
        return jnp.sin(x).at[jnp.full(64, i)].get(mode="promise_in_bounds") + y

    assert_agrees(fn, np.full(200, 1e20, "f4"), np.int32(3), np.zeros(64, "f4"))
