"""Tiles that end in partial sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aotxla
from tests.plans import checked, compiled, kernels, nodes, normal, optimised, rng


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


@pytest.mark.parametrize("update", ["add", "set"])
@pytest.mark.parametrize(
    ("table", "window", "is_batched"),
    [((203, 70), (70,), False), ((23, 7, 200), (7, 200), False), ((37, 900), (), True)],
)
def test_threads_own_stretches_of_a_large_scatter(update, table, window, is_batched):
    """Many windows fall on one place, in order, and some outside."""

    def fn(table, x, places):
        return getattr(table.at[places], update)(x, mode="drop")

    batch, rows = (table[:1], table[1]) if is_batched else ((), table[0])
    count = 3500 if is_batched else 3 * rows + 20
    places = rng.integers(-rows - 2, rows + 2, (*batch, count), np.int32)
    fn, args = jax.vmap(fn) if is_batched else fn, (normal(*table), normal(*batch, count, *window), places)
    assert any(
        step.schedule.owned == 0 for step in kernels(checked(fn, *args)) if step.node.opcode == "scatter"
    )
    assert_same_on_any_threads(fn, *args)


def test_threads_share_the_elements_of_a_lone_window():
    args = normal(4, 100_000), normal(100_000), np.int32(2)
    *_, scatter = kernels(checked(lambda table, x, row: table.at[row].max(x), *args))
    assert scatter.schedule.owned is None and any(share.is_forked for share in scatter.shares)


def test_a_scatter_whose_order_matters_stays_whole():
    args = normal(100), normal(40_000), rng.integers(0, 100, 40_000, np.int32)
    assert not nodes(optimised(lambda table, x, places: table.at[places].set(x), *args), "tiled")
