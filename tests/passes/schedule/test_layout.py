"""The layout pass: which dimension of each stored array is the minor one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.plans import assert_agrees, checked, kernels, nodes, normal, optimised


def test_a_network_is_channels_last_between_its_convolutions():
    first, second = normal(16, 4, 3, 3), normal(24, 16, 3, 3)

    def fn(x):
        x = jax.nn.relu(lax.conv(x, first, (1, 1), "VALID"))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return lax.conv(x, second, (1, 1), "VALID").sum((2, 3))

    plan = checked(fn, normal(1, 4, 40, 40))
    stored = [x.dims for step in kernels(plan) for x in step.outputs if x.size > 24]
    assert stored and {dims[-1] for dims in stored} <= {16, 24}


def leapfrog(axis):
    def fn(x, v):
        def step(_, state):
            x, v = state
            gap = jnp.expand_dims(x, 1 - axis) - jnp.expand_dims(x, 2 - axis)
            pull = gap / ((gap**2).sum(2 * axis, keepdims=True) + 0.1)
            v = v + 1e-3 * pull.sum(2 - axis)
            return x + v, v

        return lax.fori_loop(0, 20, step, (x, v))

    return fn


@pytest.mark.parametrize(("axis", "dims"), [(1, (100, 3)), (0, (3, 100))])
def test_a_loop_carries_positions_with_the_long_axis_last(axis, dims):
    x, v = normal(*dims), np.zeros(dims, np.float32)
    assert_agrees(leapfrog(axis), x, v)
    [loop] = nodes(optimised(leapfrog(axis), x, v), "loop")
    assert [x.dims for x in loop.operands if x.rank] == [(3, 100)] * 2


def test_a_single_pass_over_short_rows_gets_no_transposes():
    assert not nodes(optimised(lambda x, y: jnp.tanh(x) * y, *normal(2, 1000, 3)), "transpose")


@pytest.mark.parametrize(
    "op",
    [
        lambda x: jnp.pad(x, ((2, 1), (0, 1)))[1:-2, 1:],
        lambda x: jnp.concatenate([x[:, 2:], x[:, :2] / 2], 1),
        lambda x: x[jnp.argsort(x[:, 0])],
        lambda x: lax.dynamic_update_slice(x, x[:7] / 2, (x[0, 0].astype(int), 0)),
        lambda x: lax.cond(x[0, 0] > 0, lambda: x / 2, lambda: x[::-1]),
        lambda x: lax.optimization_barrier(x / 2),
        lambda x: x - jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    ],
)
def test_ops_keep_their_values_in_a_moved_loop(op):
    def fn(x):
        def step(_, x):
            gap = x[:, None] - x[None]
            return op(x + 1e-3 * (gap / ((gap**2).sum(2, keepdims=True) + 0.1)).sum(1))

        return lax.fori_loop(0, 10, step, x)

    x = normal(64, 3)
    assert_agrees(fn, x)
    assert any(carry.dims == (3, 64) for loop in nodes(optimised(fn, x), "loop") for carry in loop.operands)


def test_a_short_softmax_has_no_scalar_code_between_its_kernels():
    plan = checked(jax.nn.softmax, normal(8, 10))
    assert {step.node.opcode for step in plan.steps if step.kind == "unrolled"} <= {"after-all", "broadcast"}
