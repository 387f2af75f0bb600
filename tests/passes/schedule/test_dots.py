"""The routes of products, and how their weights are stored."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import aotxla
from aotxla.stages import verifying
from aotxla.targets.processors import host_target
from tests.plans import (
    assert_agrees,
    compiled,
    constant_bytes,
    kernels,
    nodes,
    normal,
    optimised,
    planned,
    rng,
)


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


def bytes_near_saturation(rows, depth):
    """Small numbers, with a few quads on each side of what 16 bits hold. The last rows are all extremes."""
    a = rng.integers(-20, 20, (rows, depth), np.int8)
    quads = [
        (64, 64, 0, 0),
        (64, 65, 0, 0),
        (32, 32, 32, 33),
        (-128, 0, 0, 0),
        (-128, 0, -1, 0),
        (127, -128, 2, -1),
    ]
    quads += [(127,) * 4, (-128,) * 4, (127, 127, -128, -128)]
    for number, row in enumerate(a):
        for group in rng.choice(depth // 8, 2, replace=False):
            row[8 * group + number % 2 :: 2][:4] = quads[(number + group) % len(quads)]
    a[rows - rows // 4 :] = rng.choice([-128, 127], (rows // 4, depth))
    return a


@pytest.mark.parametrize("target", ["native", pytest.param("x86-64", marks=pytest.mark.slow)])
def test_products_of_bytes_never_saturate(target):
    if target != "native" and host_target().architecture != "x86_64":
        pytest.skip("this processor cannot run it")
    signed = rng.choice(np.int8([-128, 127, 127, 127, 5]), (128, 200))
    signed[:, 0], signed[:, -1] = 127, -128
    pairs = [
        (bytes_near_saturation(rows, 128), w)
        for rows, w in [(37, signed), (1, signed), (6, signed.view("u1"))]
    ]

    def fn(*rows):
        return [jnp.matmul(a, w, preferred_element_type="i4") for a, (_, w) in zip(rows, pairs)]

    rows = [a for a, _ in pairs]
    assert all(x["hinted"] for x in nodes(optimised(fn, *rows), "matmul"))
    with verifying():
        results = aotxla.compile(fn, *rows, target=target)(*rows)
    for got, (a, w) in zip(results, pairs):
        np.testing.assert_array_equal(got, a.astype("i4") @ w.astype("i4"))


def test_attention_transposes_only_its_keys():
    def attend(q, k, v):
        return jnp.einsum("hqk,khd->qhd", jnp.tanh(jnp.einsum("qhd,khd->hqk", q, k)), v)

    arguments = normal(3, 100, 2, 32) / 4
    assert sorted(x.dims[-1] for x in nodes(optimised(attend, *arguments), "matmul")) == [32, 100]
    assert_agrees(attend, *arguments)


@pytest.mark.parametrize("threads", [1, 2])
def test_many_rows_go_in_bands(threads):
    a, b = normal(331, 1000), normal(1000, 130)
    [product] = (x.schedule for x in kernels(planned(jnp.matmul, a, b)) if x.hero)
    assert 1 < product.band < product.tiles
    np.testing.assert_allclose(aotxla.compile(jnp.matmul, a, b, threads=threads)(a, b), a @ b, atol=1e-3)
