"""What the schedule of a step says, for programs whose generated C gives XLA's answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from plans import checked, kernels, normal, planned

import aotxla


def nest(fn, *args):
    [step] = kernels(checked(fn, *args))
    return step.schedule


def stretches(schedule):
    [box] = schedule.boxes
    return [(x.start, x.limit, x.width, x.tail) for x in box.stretches]


def test_axes_that_are_walked_as_one_merge():
    schedule = nest(lambda x, y: x * y, normal(3, 5, 32), normal(3, 5, 32))
    assert [axis.extent for axis in schedule.axes] == [480]
    assert stretches(schedule) == [(0, 480, 16, "none")]


@pytest.mark.parametrize(
    ("fn", "tail"),
    [(lambda x: x + 1, "overlaps"), (jnp.tanh, "slides"), (jnp.sum, "remainder"), (jnp.max, "overlaps")],
)
def test_a_tail_repeats_elements_only_where_that_is_harmless(fn, tail):
    assert stretches(nest(fn, normal(301))) == [(0, 301, 16, tail)]


def test_the_edges_of_a_pad_have_stretches_of_their_own():
    schedule = nest(lambda x: jnp.pad(x, (3, 5)) * 2, normal(320))
    assert stretches(schedule) == [(3, 323, 16, "none"), (323, 328, 5, "none"), (0, 3, 3, "none")]


def test_lanes_follow_the_types_that_the_work_is_on():
    x = np.arange(512, dtype=np.uint8)
    assert nest(lambda x: jnp.tanh(x.astype(np.float32)), x).lanes == 16
    assert nest(lambda x: ((x ^ (x >> 1)) * x + (x << 2)).astype(np.float32), x).lanes == 64


def test_only_work_that_pays_is_shared_among_threads():
    [small], [large] = (nest(jnp.tanh, normal(size)).boxes for size in (1000, 100_000))
    assert not small.share.is_forked
    assert large.share.is_forked
    assert large.share.items == 100_000 // 16


def test_nothing_forks_inside_a_tile():
    [tiled, *inner] = kernels(planned(jax.nn.softmax, normal(64, 100_000)))
    assert tiled.schedule.is_forked
    assert inner
    assert not any(box.share.is_forked for step in inner for box in step.schedule.boxes)


def test_a_transpose_runs_in_square_blocks():
    schedule = nest(lambda x: x.T + 1, normal(50, 70))
    assert schedule.axes[-1].block is schedule.axes[0]


@pytest.mark.parametrize("order", [lambda a, b: a * b, lambda a, b: b * a])
def test_windows_are_found_through_any_operand(order):
    def fn(x, w):
        return lax.reduce_window(order(x, w), 0.0, lax.add, (1, 12), (1, 1), "VALID")

    assert not any(step.hero for step in kernels(checked(fn, normal(4, 100), normal(4, 100))))


@pytest.mark.parametrize("depth", [2049, 40_000, 300_007])
def test_a_long_product_is_summed_in_chunks(depth):
    a, b = np.full((13, depth), 0.1, np.float32), np.ones((depth, 20), np.float32)
    [*_, step] = kernels(planned(jnp.matmul, a, b))
    assert step.schedule.whole.summing
    np.testing.assert_allclose(aotxla.compile(jnp.matmul, a, b)(a, b), np.float64(a[0, 0]) * depth, rtol=2e-5)


def test_chunks_of_packed_weights_and_of_windows_agree():
    weights = normal(5000, 200)
    checked(lambda x: jnp.tanh(x @ weights / 100), normal(30, 5000))
    checked(lambda x, w: lax.conv(x, w, (1, 1), "VALID"), normal(1, 300, 7, 7), normal(20, 300, 3, 3))


def test_a_long_chain_runs_several_vectors_side_by_side():
    [short], [long] = (
        kernels(checked(fn, normal(1024))) for fn in (jnp.exp, lambda x: jnp.exp(jnp.tanh(jnp.sin(x))))
    )
    assert (short.schedule.lanes, long.schedule.lanes) == (16, 64)


@pytest.mark.parametrize("columns", [5, 6, 12])
def test_short_rows_share_their_lanes(columns):
    schedule = nest(lambda x, v: jnp.tanh(x[:, ::-1] + v), normal(1001, columns), normal(columns))
    assert schedule.folded.extent == columns and schedule.lanes * columns % 16 == 0


def test_axes_stay_apart_where_merging_them_would_take_a_division():
    x, y = normal(2, 1, 40, 97)
    assert nest(lambda x, y: (jnp.concatenate([x, y]) + 1)[0] * y[0], x, y).vector.extent == 97


def test_a_light_kernel_forks_only_among_others_that_do():
    def among_sums(x):
        return jnp.exp(x), *(jnp.sum(jnp.sin(x[: 4000 + n])) for n in range(3))

    for fn, forks in ((jnp.exp, True), (among_sums, False)):
        shares = [share for step in kernels(checked(fn, normal(15_000))) for share in step.shares]
        assert any(share.is_forked for share in shares) == forks


@pytest.mark.parametrize("count", [5000, 5001])
def test_a_scatter_takes_costly_updates_from_a_vector_loop_and_in_two_streams(count):
    places = np.sort(np.random.default_rng(0).integers(-3, 4003, count))
    plan = checked(lambda x, i: jax.ops.segment_sum(jnp.tanh(x), i, 4000), normal(count), places)
    updates, scatter = kernels(plan)
    assert updates.schedule.lanes >= 16
    assert (scatter.schedule.streams, scatter.schedule.window) == (2, None)


def test_a_scatter_that_overwrites_keeps_its_order():
    places = np.random.default_rng(0).integers(0, 50, 5000)
    *_, scatter = kernels(checked(lambda x, i, y: y.at[i].set(x), normal(5000), places, normal(50)))
    assert scatter.schedule.streams == 1


def test_a_pad_that_windows_slide_over_is_stored():
    plan = checked(lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 51), (1, 1), "SAME"), normal(3, 400))
    assert [step.node.opcode for step in kernels(plan)] == ["pad", "reduce"]


def test_rows_that_meet_no_edge_have_code_of_their_own():
    def laplacian(u):
        p = jnp.pad(u, 1)
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u

    [box] = nest(laplacian, normal(101, 99)).boxes
    assert list(box.interior.values()) == [range(1, 100)]


@pytest.mark.parametrize(
    ("rows", "columns", "tail"), [(1, 31, "overlaps"), (9, 31, "slides"), (1, 63, "slides")]
)
def test_two_vectors_that_every_row_reads_have_no_loop_round_them(rows, columns, tail):
    def cubic(x, y):
        return ((((((x * y + 1) * x + 2) * y + 3) * x + 4) * y + 5) * x + 6) * y + x[:, :1]

    [step] = kernels(checked(cubic, normal(9, columns), normal(rows, columns)))
    assert step.schedule.boxes[0].stretches[0].tail == tail
