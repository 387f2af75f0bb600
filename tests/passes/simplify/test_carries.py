"""Loops carry only what they must, and do not fill what they will overwrite."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tests.plans import assert_agrees, checked, nodes, normal, optimised


def test_a_carry_that_nothing_reads_is_dropped():
    def fn(x):
        step = lambda _, s: (s[0] + s[1], s[1] / 2, jnp.exp(s[2] + s[0]))  # noqa: E731
        return lax.fori_loop(0, 20, step, (x, x, x))[0]

    assert_agrees(fn, x := normal(50))
    assert not nodes(optimised(fn, x), "exponential")


def test_an_invariant_is_not_stacked_for_the_backward_pass():
    def fn(w, x):
        return lax.scan(lambda x, _: (x * w**2 + 1, None), x, length=30)[0].sum()

    assert_agrees(jax.grad(fn), *(args := normal(2, 50) / 3))
    forward, _ = nodes(optimised(jax.grad(fn), *args), "loop")
    assert [x.dims for x in forward.operands if x.rank == 2] == [(30, 50)]


@pytest.mark.parametrize(("first", "rows", "is_filled"), [(0, 20, False), (0, 21, True), (1, 20, True)])
@pytest.mark.parametrize("place", [lambda i: i, lambda i: 19 - i])
def test_a_stack_is_filled_only_if_a_row_could_be_left(first, rows, is_filled, place):
    def fn(x):
        def step(i, state):
            x, stack = state
            return x / 2, lax.dynamic_update_index_in_dim(stack, x, place(i), 0, allow_negative_indices=False)

        return lax.fori_loop(first, 20, step, (x, jnp.ones((rows, 50), x.dtype)))[1]

    [loop] = (step for step in checked(fn, normal(50)).steps if step.node.opcode == "loop")
    assert any(x.rank == 2 for x in loop.seeds) == is_filled
