"""Which values share memory."""

import jax.numpy as jnp
import pytest
from jax import lax

from aotxla.hlo.parser import parse
from aotxla.passes.pipeline import optimise
from aotxla.plan.planner import plan_entry
from aotxla.plan.verify import PlanError, verify
from tests.plans import OPTIONS, compiled, constant_bytes, normal


def test_stacked_outputs_and_a_cache_are_updated_in_place():
    def fn(xs):
        def step(cache, item):
            cache = cache.at[item[0]].set(item[1])
            return cache, cache.sum(0)

        return lax.scan(step, jnp.zeros((200, 40)), (jnp.arange(200), xs))

    assert compiled(fn, normal(200, 40)).shared_bytes < 1024


def test_equal_layers_share_their_kernels_and_their_workspace():
    weights = normal(6, 512, 512) / 20

    def fn(x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    compute = compiled(fn, x := normal(24, 512))
    assert len({kernel.name for kernel in compute.kernels}) == 1
    assert compute.shared_bytes == 2 * x.nbytes
    assert constant_bytes(compute) == weights.nbytes


def test_the_verifier_rejects_a_home_that_is_still_in_use():
    module = parse("""ENTRY e { x = f32[40,40] parameter(0)
      a = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      b = dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      c = dot(b, a), lhs_contracting_dims={1}, rhs_contracting_dims={0} }""")
    plan = plan_entry(optimise(module, OPTIONS), ())
    verify(plan)
    [a], [b] = (step.outputs for step in plan.steps[1:3])
    plan.homes[b] = plan.homes[a]
    with pytest.raises(PlanError, match="overwrites"):
        verify(plan)
