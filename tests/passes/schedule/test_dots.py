"""The routes of products, and how their weights are stored."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import aotxla
from aotxla.targets.processors import host_target
from tests.plans import assert_agrees, compiled, constant_bytes, normal, rng


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize(
    ("stored", "result"), [(ml_dtypes.bfloat16, "f4"), (np.float16, "f4"), (np.int8, "i4"), (np.uint8, "i4")]
)
def test_narrow_weights_stay_narrow(stored, result, rows):
    x, w = (rng.integers(-128, 128, dims).astype(stored) for dims in [(rows, 131), (131, 83)])
    compute = compiled(lambda x: jnp.matmul(x, w, preferred_element_type=result), x)
    assert 0 < constant_bytes(compute) <= 2 * (w.size + 83)


@pytest.mark.parametrize("target", ["avx2", "sse2", "plain"])
def test_products_of_every_route_on_other_targets(target):
    if target != "plain" and host_target().name not in ("avx512", "avx2"):
        pytest.skip("this processor cannot run it")
    shapes = [(1, 200, 1), (5, 130, 40), (33, 17, 21), (40, 129, 3), (1, 64, 70)]
    pairs = [(normal(m, k), normal(k, n)) for m, k, n in shapes]
    pairs.append(tuple(rng.integers(-(2**15), 2**15, dims, np.int16) for dims in [(19, 9), (9, 23)]))

    def fn(pairs):
        return [jnp.matmul(a, b, preferred_element_type="i4" if a.dtype == "i2" else "f4") for a, b in pairs]

    for got, want in zip(aotxla.compile(fn, pairs, target=target)(pairs), fn(pairs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


def test_a_product_of_one_pair():
    a, b = rng.integers(-128, 128, (2, 40, 2), np.int8)
    assert_agrees(lambda a, b: jnp.dot(a, b.T, preferred_element_type="i4"), a, b)


def test_every_f16_weight_is_widened_exactly():
    weights = np.zeros((2, 1 << 16), np.float16)
    weights[0] = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = np.float16([[1, 0]])
    got = aotxla.compile(lambda x: jnp.matmul(x, weights, preferred_element_type="f4"), x)(x)
    np.testing.assert_array_equal(got[0], weights[0].astype("f4"))
