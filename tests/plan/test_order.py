"""Steps run in an order that keeps few bytes live, and nothing crosses a barrier."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import aotxla
from tests.plans import assert_agrees, built, checked, kernels, nodes, normal, optimised, planned


def gradient(wrap):
    """Of 16 dense layers, in blocks of four."""

    def block(x, weights):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    def loss(weights, x):
        for start in range(0, 16, 4):
            x = wrap(block)(x, weights[start : start + 4])
        return x.sum()

    return jax.grad(loss)


@pytest.mark.parametrize(("wrap", "activations"), [(lambda f: f, 17), (jax.checkpoint, 9)])
def test_a_gradient_keeps_only_the_activations_that_it_must(wrap, activations):
    weights, x = list(normal(16, 32, 32) / 6), normal(4096, 32)
    assert built(gradient(wrap), weights, x).shared_bytes // x.nbytes <= activations


def test_a_checkpointed_gradient_is_right():
    assert_agrees(gradient(jax.checkpoint), normal(16, 8, 8) / 3, normal(20, 8))


@pytest.mark.parametrize("size", [3, 50])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_barrier_rounds_a_product(size, dtype):
    a, b = normal(2, size, dtype=dtype)
    f = aotxla.compile(lambda a, b, rounded: lax.optimization_barrier(a * b) - rounded, a, b, a)
    assert_array_equal(f(a, b, a * b), 0)


def test_code_is_neither_merged_nor_fused_across_a_barrier():
    def fn(x):
        return jnp.exp(x) + lax.optimization_barrier(jnp.exp(lax.optimization_barrier(x)))

    plan = checked(fn, normal(100))
    assert len(nodes(plan.computation, "exponential")) == 2
    assert [step.kind for step in plan.steps if step.outputs[0].rank] == ["reference", "fusion"] * 2


def test_work_behind_a_barrier_stays_in_its_loop():
    def fn(w, x):
        return lax.fori_loop(0, 30, lambda _, x: x / 2 + jnp.exp(lax.optimization_barrier(w)), x)

    [loop] = nodes(optimised(fn, *normal(2, 100)), "loop")
    assert nodes(loop["body"], "exponential")


def test_a_barrier_costs_no_copy_and_no_kernel():
    table = normal(30, 40)

    def fn(x, stacked):
        a, b, c, d = lax.optimization_barrier((x.T, stacked[1], jnp.ones((30, 40)), table))
        return lax.optimization_barrier(a * b + c * d)

    args = normal(40, 30), normal(3, 30, 40)
    assert_agrees(fn, *args)
    compute = built(fn, *args)
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_an_array_is_updated_in_place_after_a_barrier():
    def fn(cache):
        def step(i, cache):
            row = lax.optimization_barrier(cache[i])
            return lax.optimization_barrier(cache).at[i + 1].set(jnp.tanh(row))

        return lax.fori_loop(0, 49, step, cache)

    assert_agrees(fn, normal(50, 40))
    assert built(fn, normal(50, 40)).shared_bytes < 1024


def test_what_follows_a_barrier_waits_for_all_its_operands():
    def fn(x, y):
        early, late = lax.optimization_barrier((x, jnp.sin(y)))
        return jnp.cos(early), late

    assert [step.node.opcode for step in kernels(planned(fn, *normal(2, 500)))] == [
        "sine",
        "barrier",
        "cosine",
    ]
