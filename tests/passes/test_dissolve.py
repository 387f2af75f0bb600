"""Small arrays become straight-line code, which has only the arithmetic that their elements need."""

import math
import re
from collections import Counter
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from plans import built, nodes, normal, optimised

import aotxla
from aotxla.emitters.straight import emit_straight
from aotxla.hlo import build
from aotxla.hlo.evaluator import evaluate
from aotxla.hlo.graph import Computation
from aotxla.hlo.literal import Literal
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32
from aotxla.passes.dissolve import dissolve
from aotxla.passes.dissolve.terms import Liberties, Terms
from aotxla.targets import cost
from aotxla.targets.processors import AVX2, PLAIN

FINITE = {"fast_math": True, "no_nans": True, "no_infinities": True}
TWIST = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)


def tip(angles):
    turn, place = jnp.eye(3, dtype=np.float32), jnp.zeros(3, np.float32)
    for angle in angles:
        c, s = jnp.cos(angle), jnp.sin(angle)
        turn = turn @ TWIST @ jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
        place += turn @ np.array([0.5, 0, 0.25], np.float32)
    return place


def spin(w):
    for _ in range(3):
        w += 0.125 * jnp.cross(w, w * np.array([1, 2, 3], np.float32))[::-1]
    return jnp.concatenate([w, (w @ w)[None]])


def accelerations(x):
    """Its tangents pass through reshapes that merge them with the columns of a matrix."""
    mass = 9 * jnp.eye(9, dtype=np.float32) + jnp.outer(x, x) * np.tri(9, dtype=np.float32)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(mass + mass.T), x)


def indexed(x):
    x = x.at[np.array([4, 1, 4, 40])].add(x[np.array([0, 2, 3, 1])] ** 2).at[np.array([0, 5])].set(x[2:4])
    x = lax.dynamic_update_slice(lax.pad(x, np.float32(2), [(1, -1, 1)]), -x[:2], [3])
    return jnp.where(x > 0.5, x / 3, x[:4].max())


def shuffled(x, order, table):
    """Its indices are data, and some are out of bounds."""
    picked = x.at[order].get(mode="clip") + table.at[7 * order].get(mode="clip")[:, 1]
    x = x.at[order].add(picked, mode="drop").at[order[0]].set(picked[1], mode="drop")
    return lax.cummax(x, reverse=True) + jnp.cumsum(x), x.argmax()


def listings(fn, *args, **options):
    return [
        node["listing"] for node in nodes(optimised(fn, *args, **{"target": AVX2, **options}), "straight")
    ]


def assert_close(got, want):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def everywhere():
    return mock.patch.multiple(cost, DISSOLVING_MARGIN=100, LEAST_DISSOLVING_GAIN=-(10**6))


def test_a_chain_of_rotations_costs_only_its_nonzeros():
    entry = optimised(tip, normal(7), target=AVX2, **FINITE)
    [listing] = [node["listing"] for node in nodes(entry, "straight")]
    counts = Counter(term.opcode for term in listing.terms)
    assert not nodes(entry, "matmul", "reduce")
    # Each joint turns two columns, and adds two of them to the place.
    assert counts["multiply"] + counts["fma"] <= 7 * (12 + 6)
    assert [limit - start for start, limit in listing.bundles] == [7, 7]


@pytest.mark.parametrize(("fn", "size"), [(jax.jacfwd(tip), 7), (jax.jacfwd(accelerations), 9)])
def test_tangents_go_in_the_lanes(fn, size):
    x = normal(size, dtype=np.float32) / 2
    [listing] = listings(fn, x, **FINITE)
    assert listing.lanes > 1 and 0 < listing.shared < len(listing.terms)
    assert_close(aotxla.compile(fn, x, finite_math=True)(x), jax.jit(fn)(x))


def test_every_batch_of_a_program_goes_in_the_lanes():
    batches = [normal(rows, 3) for rows in (16, 24, 32, 40, 48, 56)]
    found = listings(lambda *ws: [jax.vmap(spin)(w) for w in ws], *batches)
    assert sorted(listing.lanes for listing in found) == [len(w) for w in batches]


def test_a_processor_without_vectors_gets_single_elements():
    [listing] = listings(jax.jacfwd(tip), normal(7), target=PLAIN, **FINITE)
    assert (listing.lanes, listing.bundles) == (1, ())


def test_without_vectors_a_sum_takes_one_step_for_each_product():
    def drift(x):
        for _ in range(4):
            x += jnp.cross(x, x[::-1] + 1)
        return x

    x = normal(3, dtype=np.float32) / 4
    with everywhere():
        [listing] = listings(drift, x, target=PLAIN, **FINITE)
        assert_close(aotxla.compile(drift, x, target="plain", finite_math=True)(x), drift(x))
    counts = Counter(term.opcode for term in listing.terms)
    assert (counts["fma"], counts["multiply"], counts["add"]) == (4 * 6, 0, 4 * 3)


def test_a_batch_goes_in_the_lanes_and_no_bit_changes():
    fn, w = jax.vmap(jax.jacfwd(spin)), normal(37, 3)
    w[3, 1], w[5, 0] = np.nan, np.inf
    with everywhere():
        assert [listing.lanes for listing in listings(fn, w)] == [37]
        dissolved = aotxla.compile(fn, w)(w)
    with mock.patch.object(cost, "DISSOLVING_ROUNDS", 0):
        assert not listings(fn, w)
        np.testing.assert_array_equal(dissolved, aotxla.compile(fn, w)(w))


@pytest.mark.parametrize("options", [{}, {"fast_math": True}, FINITE])
@pytest.mark.parametrize("dims", [(6,), (5, 6), (50, 6)])
def test_constant_indices_are_followed(dims, options):
    fn, x = jnp.vectorize(indexed, signature="(n)->(m)"), normal(*dims)
    with everywhere():
        entry = optimised(fn, x, **options)
    assert nodes(entry, "straight") and not nodes(entry, "gather", "scatter", "pad")
    assert_close(evaluate(entry, x)[1:], jax.jit(fn)(x))


@pytest.mark.parametrize("rows", [None, 37])
def test_indices_that_are_data_are_selected_or_loaded(rows):
    batch = () if rows is None else (rows,)
    fn = shuffled if rows is None else jax.vmap(shuffled, (0, 0, None))
    order = np.random.default_rng(0).integers(-1, 8, (*batch, 3), np.int32)
    args = normal(*batch, 5), order, normal(40, 2)
    with everywhere():
        entry, compiled = optimised(fn, *args, target=AVX2), aotxla.compile(fn, *args)
    assert not nodes(entry, "gather", "scatter", "cumulative", "reduce")
    assert_close(evaluate(entry, *args)[1:], jax.jit(fn)(*args))
    assert_close(compiled(*args), jax.jit(fn)(*args))


def test_a_listing_has_no_more_parameters_than_any_c_compiler_takes():
    def fn(*state):
        def step(_, xs):
            return [jnp.roll(a, 1) * math.prod(xs) for a in xs]

        return lax.fori_loop(0, 20, step, list(state))

    args = [np.sign(normal(3)) for _ in range(36)]
    with everywhere():
        units = built(fn, *args).units.values()
        assert_close(aotxla.compile(fn, *args)(*args), fn(*args))
    signatures = re.findall(r"void model_straight\w+\((.*?)\)", "".join(units), re.DOTALL)
    assert signatures and max(x.count(",") for x in signatures) < 127


def test_six_gathered_columns_of_doubles_are_stored_as_rows():
    """With AVX-512, GCC 12 crashed on the shuffles."""

    def fn(row):
        turned = jnp.stack([row[(i + 1) % 6] for i in range(6)])
        return turned, jnp.sin(row[:6].sum()) * row[:6] + jnp.cos(row[0])

    x = normal(64, 28, dtype=np.float64)
    with jax.enable_x64(), everywhere():
        assert_close(aotxla.compile(jax.vmap(fn), x)(x), jax.vmap(fn)(x))


def test_a_product_whose_reshape_mixes_the_lanes_is_read_as_it_is():
    def fn(a, b, c):
        x = (a * b).reshape(64, 3) + c
        for _ in range(6):
            x = jnp.stack([x[:, j - 2] * x[:, j - 1] - x[:, j] for j in range(3)], 1) * 0.3
        return x

    args = normal(3, 64), normal(3, 64), normal(64, 3)
    with everywhere():
        entry = optimised(fn, *args, target=AVX2)
    assert nodes(entry, "straight")
    assert_close(evaluate(entry, *args)[1:], jax.jit(fn)(*args))


def test_a_batch_of_small_systems_goes_in_the_lanes():
    fn = jax.vmap(jnp.linalg.solve)
    assert [listing.lanes for listing in listings(fn, normal(37, 3, 3), normal(37, 3, 1))] == [37]


@pytest.mark.parametrize("dims", [(9,), (11, 9)])
def test_a_long_listing_goes_on_in_other_functions(dims):
    fn, x = jnp.vectorize(accelerations, signature="(n)->(n)"), normal(*dims, dtype=np.float32) / 2
    with everywhere(), mock.patch.object(cost, "LISTING_PART", 50):
        entry, compiled = optimised(fn, x, target=AVX2), aotxla.compile(fn, x)
    assert not nodes(entry, "routine") and any(x["listing"].cuts for x in nodes(entry, "straight"))
    assert_close(compiled(x), jax.jit(fn)(x))


def test_a_carry_of_a_few_vectors_is_updated_where_it_lies():
    def step(x, y):
        return (x[1] / (y + x[0] * x[0]), jnp.sqrt(x[0] * x[0] + y)), x[0]

    def fn(x, ys):
        return lax.scan(step, (x, -x), ys)

    args = normal(14), 1 + normal(20, 14) ** 2
    assert [listing.lanes for listing in listings(fn, *args)] == [14]
    assert_close(aotxla.compile(fn, *args)(*args), jax.jit(fn)(*args))


def test_the_lanes_end_at_an_open_size():
    fn = jax.vmap(spin)
    example = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    with mock.patch("aotxla.emitters.function.emit_straight", wraps=emit_straight) as emitter:
        compiled = aotxla.compile(fn, example, dims={"rows": (1, 100)})
    assert [call.args[1].schedule.axes[0].end is not None for call in emitter.call_args_list] == [True]
    for rows in (1, 9, 100):
        w = normal(rows, 3, dtype=np.float32)
        assert_close(compiled(w), jax.jit(fn)(w))


@pytest.mark.parametrize("is_finite", [False, True])
def test_the_zeros_of_one_small_matrix_are_dropped_only_on_request(is_finite):
    def turn(angle, v):
        c, s = jnp.cos(angle), jnp.sin(angle)
        return jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) @ v

    args = np.float32(0), np.array([1, 2, np.nan], np.float32)
    turned = aotxla.compile(turn, *args, finite_math=is_finite)(*args)
    np.testing.assert_array_equal(turned[:2], [1, 2] if is_finite else [np.nan] * 2)


@pytest.mark.parametrize("share", [0.2, 0.9])
@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_a_masked_product_scales_each_side_on_its_own(scale, share):
    def fn(rows, scales, active):
        return (rows * (scales * active)[:, None]).T @ (rows * scales[:, None])

    args = normal(64, 32) / np.float32(scale), np.full(64, scale, np.float32), np.arange(64) % 10 < 10 * share
    assert nodes(optimised(fn, *args, **FINITE), "switch")
    assert_close(aotxla.compile(fn, *args, finite_math=True)(*args), jax.jit(fn)(*args))


def test_large_dense_products_keep_their_loops():
    assert not listings(lambda a, b: jnp.tanh(a @ b) @ b, normal(24, 24), normal(24, 24), **FINITE)


def test_weights_that_can_be_replaced_are_read_and_not_followed():
    x = build.parameter(0, Shape(F32, (3, 3)))
    weight = build.constant_of(Literal(TWIST, is_weight=True))
    entry = Computation("main", (x,), build.tuple_of([build.matmul(build.matmul(x, weight), x)]))
    with everywhere():
        [op] = nodes(dissolve(entry, PLAIN, Liberties(True, True)), "straight")
    assert set(op.operands) == {x, weight}


SPECIAL = np.array([0.0, -0.0, 1, -1, 0.1, -3, np.inf, -np.inf, np.nan], np.float32)
OPS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}


@pytest.mark.parametrize("liberties", [Liberties(), Liberties(True), Liberties(True, True)])
def test_the_algebra_keeps_what_its_liberties_say(liberties):
    random, terms = np.random.default_rng(0), Terms(liberties)
    columns = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    pool = [(terms.load(F32, n, 0, n), x) for n, x in enumerate(columns)]
    pool += [(terms.constant(x, F32), np.full(81, x)) for x in SPECIAL[:6]]

    def value(x):
        row = terms.rows[abs(x)]
        if row.opcode in OPS:
            magnitude = OPS[row.opcode](*map(value, row.operands))
        else:
            magnitude = columns[row.detail[0]] if row.opcode == "load" else np.full(81, row.value)
        return -magnitude if x < 0 else magnitude

    with np.errstate(all="ignore"):
        for _ in range(2000):
            opcode = random.choice(list(OPS))
            (a, x), (b, y) = (pool[n] for n in random.integers(len(pool), size=2))
            term, want = terms.apply(opcode, F32, (a, b)), OPS[opcode](x, y)
            got = value(term)
            if not liberties.is_inexact:
                np.testing.assert_array_equal(got, want)
                assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()
            kept = np.isfinite([x, y, want]).all(0) | (not liberties.is_finite)
            if opcode == "divide":
                kept &= y != 0  # the sign of that zero is free
            np.testing.assert_allclose(got[kept], want[kept], rtol=1e-6)
            if len(pool) < 40:
                pool.append((term, got))
