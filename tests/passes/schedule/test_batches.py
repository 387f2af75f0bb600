"""A batched loop runs tile by tile, unless its rows or its number of trips depend on one another."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from tests.plans import assert_agrees, built, nodes, normal, optimised


def tiled_loops(fn, *args):
    return [loop for tiled in nodes(optimised(fn, *args), "tiled") for loop in nodes(tiled["body"], "loop")]


def orbit(x, steps=40):
    return lax.scan(lambda x, _: (jnp.sin(x[::-1]) + x / 2,) * 2, x, length=steps)[1]


@pytest.mark.parametrize("batch", [512, 333])
def test_a_batched_scan_forks_once(batch):
    fn, x = jax.vmap(orbit), normal(batch, 3)
    assert_agrees(fn, x)
    assert len(tiled_loops(fn, x)) == 1 and len(built(fn, x).kernels) == 1
    one, many = (aotxla.compile(fn, x, threads=threads)(x) for threads in (1, 3))
    np.testing.assert_array_equal(one, many)


def test_a_batched_gradient_saves_the_states_of_one_tile_only():
    fn, x = jax.vmap(jax.grad(lambda x: orbit(x / 9 + 2).sum())), normal(4096, 3)
    assert len(tiled_loops(fn, x)) == 2
    compute = built(fn, x)
    assert compute.shared_bytes + compute.worker_bytes < 40 * x.nbytes / 2
    assert_agrees(fn, x)


def collatz(n):
    def step(state):
        n, count, history = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), count + 1, history.at[count].set(n)

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0, jnp.zeros(30, n.dtype)))[1:]


def test_each_tile_of_a_while_waits_for_its_own_rows_and_updates_their_history_in_place():
    n = np.arange(1, 2001, dtype=np.int32)
    assert_agrees(jax.vmap(collatz), n)
    [loop] = tiled_loops(jax.vmap(collatz), n)
    assert not [x for x in nodes(loop["body"], "select") if 30 in x.dims]


@pytest.mark.parametrize(
    "result", [lambda left, x, trips: x, lambda left, x, trips: (left, trips)], ids=["unmasked", "trips"]
)
def test_a_while_whose_result_counts_the_trips_of_all_is_not_tiled(result):
    def fn(left, x):
        def step(state):
            left, x, trips = state
            return jnp.where(left > 0, left - jnp.exp(-left) - 1, left), jnp.sin(x), trips + 1

        return result(*lax.while_loop(lambda state: (state[0] > 0).any(), step, (left, x, 0)))

    args = np.linspace(0, 9, 2000, dtype="f4"), normal(2000)
    assert not tiled_loops(fn, *args)
    assert_agrees(fn, *args)


def test_rows_that_mix_are_not_tiled():
    assert not tiled_loops(orbit, normal(4000))
