"""Tiles that end in partial sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aotxla
from tests.plans import compiled, nodes, normal, optimised, rng


def assert_same_on_any_threads(fn, *args):
    one, many = (aotxla.compile(fn, *args, threads=threads).call_flat(*args) for threads in (1, 3))
    for a, b in zip(one, many, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.slow
@pytest.mark.parametrize("count", [640, 641])
def test_forces_between_all_pairs_store_no_pairs(count):
    fn = jax.value_and_grad(lambda x: jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).sum())
    compute = compiled(fn, x := normal(count, 3))
    assert compute.shared_bytes + compute.worker_bytes < 4 * count**2
    assert_same_on_any_threads(fn, x)


@pytest.mark.parametrize("count", [40_000, 40_009])
@pytest.mark.parametrize("update", ["add", "max"])
def test_threads_share_a_scatter_of_many_terms(update, count):
    def fn(table, x, places):
        return getattr(table.at[places], update)(jnp.tanh(x))

    args = normal(100), normal(count), rng.integers(-120, 120, count, np.int32)
    assert compiled(fn, *args).forks
    [tiled] = nodes(optimised(fn, *args), "tiled")
    assert nodes(tiled["body"], "scatter") and nodes(tiled["body"], "tanh")
    assert_same_on_any_threads(fn, *args)


def test_a_scatter_whose_order_matters_stays_whole():
    args = normal(100), normal(40_000), rng.integers(0, 100, 40_000, np.int32)
    assert not nodes(optimised(lambda table, x, places: table.at[places].set(x), *args), "tiled")
