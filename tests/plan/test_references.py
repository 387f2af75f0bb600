"""Selects, conditionals and loops move pointers, and an array is copied only if two values must differ."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import aotxla
from aotxla.emitters.function import lower
from aotxla.hlo.parser import parse
from aotxla.loops import ir
from aotxla.loops.prune import prune
from aotxla.passes.pipeline import optimise
from aotxla.plan.planner import plan_entry
from aotxla.plan.verify import PlanError, verify
from aotxla.targets import cost
from benchmarks.carries import STEPS, looped
from tests.plans import OPTIONS, assert_agrees, built, checked, kernels, nodes, normal, optimised, planned

TRIPS = np.int32(11)


def loop_of(plan):
    [step] = (step for step in plan.steps if step.node.opcode == "loop")
    return step


def passes_over_arrays(plan):
    """In the trips of the plan's loop, apart from the copies that only happen if an array is shared."""
    root = lower(plan, OPTIONS.target)
    prune(root)
    [loop] = (x for x in root.statements if isinstance(x, ir.While))
    inside = list(ir.walk(loop.body))
    guards = (x for x in inside if isinstance(x, ir.If) and x.condition.op == "differ")
    guarded = {statement for guard in guards for statement in ir.walk(guard.then)}
    return [x for x in inside if isinstance(x, ir.Kernel | ir.Call) and x not in guarded]


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_that_passes_arrays_round_touches_none(name):
    assert not passes_over_arrays(checked(looped(STEPS[name]), TRIPS, *normal(3, 100)))


@pytest.mark.parametrize("name", STEPS)
def test_such_a_loop_runs_once_and_not_for_each_tile(name):
    run, array = looped(STEPS[name]), jax.ShapeDtypeStruct((1_000_000,), np.float32)
    for entry in (
        optimised(run, TRIPS, array, array, array),
        optimised(lambda *arrays: run(100_000, *arrays), array, array, array),
    ):
        assert not nodes(entry, "tiled")


def test_a_select_on_tuples_moves_pointers():
    text = """ENTRY e { p = pred[] parameter(0)  a = f32[50] parameter(1)  b = f32[50] parameter(2)
      chosen = select(p, tuple(a, b), tuple(b, a))
      x = get-tuple-element(chosen), index=0  y = get-tuple-element(chosen), index=1
      ROOT r = subtract(x, y) }"""
    plan = plan_entry(optimise(parse(text), OPTIONS), ())
    assert [step.kind for step in plan.steps if step.kind != "unrolled"] == [
        "reference",
        "reference",
        "fusion",
    ]
    f, (a, b) = aotxla.compile(text), normal(2, 50)
    assert_array_equal([f(np.True_, a, b), f(np.False_, a, b)], [a - b, b - a])


def test_a_select_whose_arm_fuses_stays_fused():
    plan = checked(lambda p, x: jnp.where(p, x + 1, x), np.True_, normal(100))
    assert [step.kind for step in kernels(plan)] == ["fusion"]


def test_a_stencil_alternates_among_arrays_and_starts_from_its_arguments():
    def wave(trips, u, before):
        def step(_, state):
            u, before = state
            return (jnp.roll(u, 1) + jnp.roll(u, -1)) / 2 - jnp.roll(before, 2) / 4, u

        return lax.fori_loop(0, trips, step, (u, before))

    plan = checked(wave, TRIPS, *normal(2, 300))
    [pool] = loop_of(plan).pools
    assert (len(pool.carries), len(pool.arrays), loop_of(plan).seeds) == (2, 3, {})
    assert len(passes_over_arrays(plan)) == 1


def test_an_elementwise_step_overwrites_the_array_that_it_drops():
    def leapfrog(trips, u, before):
        return lax.fori_loop(0, trips, lambda _, state: (state[0] - state[1], state[0]), (u, before))

    [pool] = loop_of(checked(leapfrog, TRIPS, *normal(2, 2000))).pools
    assert not pool.spares


def test_the_result_is_one_of_the_two_arrays_that_take_turns():
    def smooth(trips, u):
        return lax.fori_loop(0, trips, lambda _, u: (u.T + u) / 3, u)

    u = normal(32, 32)
    assert built(smooth, TRIPS, u).shared_bytes == u.nbytes
    f = aotxla.compile(smooth, TRIPS, u)
    for trips in np.arange(4, dtype=np.int32):
        np.testing.assert_allclose(f(trips, u), smooth(trips, u), rtol=1e-5)


def update_shared(p, a, b):
    return jnp.where(p, -a[::-1].cumsum(), b).at[3].set(7), jnp.where(p, a, b).at[4].set(8), a


@pytest.mark.parametrize("p", [np.True_, np.False_])
def test_an_update_through_a_reference_leaves_arguments_and_live_values_alone(p):
    a, b = normal(2, 100)
    before = a.copy(), b.copy()
    assert_agrees(update_shared, p, a, b)
    assert_array_equal((a, b), before)


def test_the_verifier_rejects_a_claim_that_forgets_a_rival():
    body = loop_of(planned(looped(STEPS["select and update"]), TRIPS, *normal(3, 100))).callees[1]
    [home] = {home for home in body.homes.values() if home.claim}
    ending = type(body.steps[0])("special", body.computation.root, [], 0)
    ending.reads = dict.fromkeys(body.references, False)
    del ending.reads[next(step for step in body.steps if step.seeds).node.operands[0]]
    body.steps.append(ending)
    verify(body)
    home.claim = home.claim._replace(rivals=())
    with pytest.raises(PlanError, match="is not there"):
        verify(body)


def test_nested_loops_that_share_arrays_are_planned_in_linear_time():
    def nest(depth, n, a, b):
        def step(i, state):
            a, b = nest(depth - 1, n, *state) if depth else state
            return jnp.where(i > 0, a, b).at[i].add(1), a

        return lax.fori_loop(0, n, step, (a, b))

    assert planned(lambda *args: nest(24, *args), TRIPS, *normal(2, 20)).references


def random_program(choose, count, depth):
    """A function from a scalar and some arrays to as many arrays, which it mostly passes on."""
    table = np.arange(24, dtype=np.int32) ** 2
    kinds = ["select"] * 3 + ["update"] * 2 + ["add", "reverse", "table", "barrier"]
    program = []
    for size in range(count, count + choose.randrange(6)):
        kind = choose.choice(kinds + ["loop", "loop", "switch", "switch"] * (depth > 0))
        inner = [random_program(choose, 3, depth - 1) for _ in range({"loop": 1, "switch": 3}.get(kind, 0))]
        program.append((kind, choose.choices(range(99), k=4), choose.randrange(2, 5), inner, size))
    picks = choose.choices(range(99), k=count)

    def run(k, *arrays):
        values = list(arrays)
        for kind, numbers, m, inner, salt in program:
            a, b, c, outer = (values[-1 - n % len(values) // (1 + n % 2)] for n in numbers)
            if kind == "select":
                values.append(jnp.where((k + salt) % m == 0, a, b))
            elif kind == "update":
                values.append(lax.dynamic_update_slice(a, b[m : m + 2] + k + 1, [(k + salt) % 20]))
            elif kind == "barrier":
                values += lax.optimization_barrier((a, b))
            elif kind == "loop":
                body = inner[0]
                step = lambda i, s, body=body, outer=outer: body(k + i, *s, outer)[: len(s)]  # noqa: E731
                values += lax.fori_loop(0, (k + salt) % 4, step, (a, b))
            elif kind == "switch":
                values += lax.switch((k + salt) % 3, inner, k + 1, a, b, c)
            else:
                values.append({"add": a + b, "reverse": a[::-1] - b, "table": jnp.asarray(table)}[kind])
        return tuple(values[-1 - n % len(values) // (1 + n % 2)] for n in picks)

    return run


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_that_pass_arrays_on(seed, monkeypatch):
    choose = random.Random(seed)
    monkeypatch.setattr(cost, "REUSED_BYTES", choose.choice([0, 4096]))
    monkeypatch.setattr(cost, "FUNCTION_STATEMENTS", choose.choice([12, 1200]))
    first, second = (random_program(choose, 3, 2) for _ in range(2))
    arrays = np.arange(72, dtype=np.int32).reshape(3, 24)

    def fn(k, *arrays):
        return second(k, *lax.fori_loop(0, k, lambda i, state: first(i, *state), arrays))

    donated = (1, 2) if seed % 2 else ()
    ours, theirs = aotxla.compile(jax.jit(fn, donate_argnums=donated), TRIPS, *arrays), jax.jit(fn)
    for k in np.arange(9, dtype=np.int32):
        assert_array_equal(ours(k, *arrays), theirs(k, *arrays))
    assert_array_equal(arrays.ravel(), np.arange(72))
