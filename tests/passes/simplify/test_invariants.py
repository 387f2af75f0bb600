"""What leaves a loop, and what must not."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import aotxla
from tests.plans import assert_agrees, nodes, normal, optimised


def test_invariant_work_leaves_the_loop():
    def fn(w, x):
        return lax.fori_loop(0, 30, lambda _, x: x / 2 + jnp.exp(w), x)

    assert_agrees(fn, *normal(2, 100))
    entry = optimised(fn, *normal(2, 100))
    [loop] = nodes(entry, "loop")
    assert nodes(entry, "exponential") and not nodes(loop["body"], "exponential")


def test_a_loop_that_may_not_end_stays_inside_one_that_makes_no_trips():
    def fn(n, x):
        def collatz():
            return lax.while_loop(lambda v: v != 1, lambda v: jnp.where(v % 2, 3 * v + 1, v // 2), x)

        return lax.fori_loop(0, n, lambda _, total: total + collatz(), 0)

    zero = np.int32(0)
    [outer] = (node for node in optimised(fn, zero, zero).nodes if node.opcode == "loop")
    assert nodes(outer["body"], "loop")  # or the call below would hang
    assert aotxla.compile(fn, zero, zero)(zero, zero) == 0
