"""Open axes so long that they are cut into tiles or chunks, of which a call needs only some."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from aotxla import frontends
from aotxla.hlo import sizes
from aotxla.passes.pipeline import optimise
from aotxla.stages import verifying
from tests.plans import OPTIONS, nodes, normal


def sums(x):
    return x.sum(), (x * x).sum(0), x[:, 0].max(), x[:, 1].argmin()


def square_roots(x):
    def newton(square):
        return lax.while_loop(lambda y: abs(y * y - square) > 1e-3, lambda y: (y + square / y) / 2, square)

    return jax.vmap(newton)((x * x).sum(1) + 1)


def rollouts(x):
    def step(state, _):
        return state + 0.1 * jnp.sin(state[::-1]), state[0]

    return jax.vmap(lambda state: lax.scan(step, state, length=9))(x)


def forces(x):
    return jax.grad(lambda x: lax.rsqrt(((x[:, None] - x[None]) ** 2).sum(-1) + 1).mean())(x)


def segments(x):
    return jax.ops.segment_sum(x, (x[:, 0] > 0) + 2 * (x[:, 1] > 0), 4)


BOUNDS = {sums: 20_011, square_roots: 9001, rollouts: 2003, forces: 601, segments: 20_011}
EXAMPLE = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)


def optimised(function):
    model = frontends.load_model(function, frontends.Examples((EXAMPLE,)), None, {"n": (1, BOUNDS[function])})
    return optimise(model.module, OPTIONS)


@pytest.mark.parametrize(
    "function", [x if x is segments else pytest.param(x, marks=pytest.mark.slow) for x in BOUNDS]
)
def test_a_call_agrees_with_xla_wherever_its_axis_ends(function):
    bound = BOUNDS[function]
    with verifying():
        f = aotxla.compile(function, EXAMPLE, dims={"n": (1, bound)}, threads=2, cflags="-O0")
    for n in bound, min(4096, bound - 1), bound // 3, 1:
        x = normal(n, 3)
        for got, want in zip(*map(jax.tree.leaves, (f(x), jax.jit(function)(x))), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * abs(want).max(), strict=True)


@pytest.mark.parametrize("function", [square_roots, rollouts, forces, segments])
def test_a_small_call_runs_one_tile(function):
    [tiled] = (x for x in optimised(function).nodes if x.opcode == "tiled")
    rows = tiled.shape.elements[0].real_dims[tiled["grid"].result_dims[0]]
    assert sizes.evaluate(rows, lambda n: 1) == 1 < tiled["grid"].extent // tiled["grid"].rows


def test_a_long_sum_has_no_mask():
    assert not [x for x in nodes(optimised(sums), "select") if x.size > 1000]
