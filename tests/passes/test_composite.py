"""Ops that expand into simpler ones, against their definitions in NumPy or JAX."""

import jax
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aotxla

ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }"


def normal(*dims):
    return np.random.default_rng(dims).normal(size=dims).astype(np.float32)


def test_batch_norm():
    f = aotxla.compile("""ENTRY e {
        x = f32[4,3,5] parameter(0) scale = f32[3] parameter(1) offset = f32[3] parameter(2)
        dy = f32[4,3,5] parameter(3)
        t = (f32[4,3,5], f32[3], f32[3]) batch-norm-training(x, scale, offset), epsilon=0.25, feature_index=1
        mean = get-tuple-element(t), index=1
        variance = get-tuple-element(t), index=2
        i = f32[4,3,5] batch-norm-inference(x, scale, offset, mean, variance), epsilon=0.25, feature_index=1
        g = (f32[4,3,5], f32[3], f32[3]) batch-norm-grad(x, scale, mean, variance, dy),
            epsilon=0.25, feature_index=1
        all = tuple(t, i, g) }""")

    def batch_norm(x, scale, offset):
        centred = x - x.mean((0, 2), keepdims=True)
        return centred / (x.var((0, 2), keepdims=True) + 0.25) ** 0.5 * scale[:, None] + offset[:, None]

    x, dy = normal(2, 4, 3, 5)
    scale, offset = normal(2, 3)
    y, pull_back = jax.vjp(batch_norm, x, scale, offset)
    expected = [y, x.mean((0, 2)), x.var((0, 2)), y, *pull_back(dy)]
    for got, want in zip(f.call_flat(x, scale, offset, dy), expected, strict=True):
        assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [
        ((2, 2), (2, 2), ((0, 0), (0, 0))),
        ((3, 3), (2, 1), ((1, 1), (2, 0))),
        ((1, 2), (3, 4), ((2, 3), (-1, 1))),  # gaps between the windows, and some that hold only padding
        ((6, 5), (2, 3), ((1, 2), (0, 3))),
    ],
)
def test_select_and_scatter(size, stride, padding):
    rng = np.random.default_rng(0)
    x = rng.integers(-4, 0, (9, 11)).astype(np.float32)
    counts = [(n + sum(edges) - w) // s + 1 for n, w, s, edges in zip(x.shape, size, stride, padding)]
    source = rng.integers(1, 9, counts).astype(np.float32)
    expected = np.full_like(x, 0.5)
    for at in np.ndindex(*counts):
        corner = np.multiply(at, stride) - [low for low, _ in padding]
        window = [tuple(corner + offset) for offset in np.ndindex(*size)]
        if inside := [(i, j) for i, j in window if 0 <= i < 9 and 0 <= j < 11]:
            expected[max(inside, key=x.__getitem__)] += source[at]

    edges = "x".join(f"{low}_{high}" for low, high in padding)
    f = aotxla.compile(f"""{ADD}
        ge {{ a = f32[] parameter(0) b = f32[] parameter(1) c = compare(a, b), direction=GE }}
        ENTRY e {{
          x = f32[9,11] parameter(0) source = f32{counts} parameter(1)
          y = f32[9,11] select-and-scatter(x, source, f32[] constant(0.5)), select=ge, scatter=add,
              window={{size={size[0]}x{size[1]} stride={stride[0]}x{stride[1]} pad={edges}}} }}""")
    assert_array_equal(f(x, source), expected)


def test_ragged_and_scaled_dots():
    f = aotxla.compile("""ENTRY e {
        a = f32[7,4] parameter(0) b = f32[3,4,2] parameter(1) c = f32[7,2] parameter(2)
        sizes = s32[3] parameter(3) scale = f32[7,2] parameter(4)
        rows = f32[7,2] ragged-dot(a, b, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
            lhs_ragged_dims={0}, rhs_group_dims={0}
        sums = f32[3,4,2] ragged-dot(a, c, sizes), lhs_contracting_dims={0}, rhs_contracting_dims={0},
            lhs_ragged_dims={0}
        scaled = f32[7,3,2] scaled-dot(a, b, scale, f32[] constant(1)),
            lhs_contracting_dims={1}, rhs_contracting_dims={1}
        all = tuple(rows, sums, scaled) }""")
    a, b, (c, scale) = normal(7, 4), normal(3, 4, 2), normal(2, 7, 2)
    rows, sums, scaled = f(a, b, c, np.int32([2, 0, 4]), scale)
    assert_allclose(rows, np.vstack([a[:2] @ b[0], a[2:6] @ b[2], np.zeros((1, 2))]), atol=1e-5)
    assert_allclose(sums, [a[:2].T @ c[:2], np.zeros((4, 2)), a[2:6].T @ c[2:6]], atol=1e-5)
    assert_allclose(scaled, np.einsum("mk,gkn->mgn", a * scale.repeat(2, 1), b), atol=1e-5)


def test_scan():
    f = aotxla.compile("""
        step { x = f32[2] parameter(0) sum = f32[2] parameter(1) new = add(x, sum) r = tuple(sum, new) }
        ENTRY e {
          x = f32[2,5] parameter(0) init = f32[2] parameter(1)
          a = (f32[2,5], f32[2]) scan(x, init), dimensions={1}, num_carries=1, to_apply=step
          b = (f32[2,5], f32[2]) scan(x, init), dimensions={1}, num_carries=1, is_reverse=true, to_apply=step
          all = tuple(a, b) }""")
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    (before, total), (after, same_total) = f(x, np.ones(2, np.float32))
    assert_array_equal(before, 1 + x.cumsum(1) - x)
    assert_array_equal(after, 1 + x.sum(1, keepdims=True) - x.cumsum(1))
    assert total.tolist() == same_total.tolist() == [11, 36]


def test_shuffle_rotates_left():
    f = aotxla.compile("""ENTRY e {
        x = f32[3,5] parameter(0)
        y = f32[3,5] shuffle(x), dimensions={1,0}, mode=rotate, shifts={7,-1} }""")
    x = normal(3, 5)
    assert_array_equal(f(x), np.roll(x, (1, -7), (0, 1)))


def test_bitcasts_between_widths():
    f = aotxla.compile("""ENTRY e {
        x = f32[3,2] parameter(0)
        bytes = s8[3,2,4] bitcast-convert(x)  nibbles = u4[3,2,8] bitcast-convert(x)
        wide = f64[3] bitcast-convert(x)      complex = c64[3] bitcast-convert(x)
        halves = u16[3,4] bitcast-convert(complex)  same = s64[3] bitcast-convert(complex)
        joined = f32[3,2] bitcast-convert(nibbles)  signed = f32[3,2] bitcast-convert(bytes)
        all = tuple(nibbles, bytes, wide, complex, halves, same, joined, signed) }""")
    x = normal(3, 2)
    nibbles, *others = f(x)
    expected = x.view(np.uint32)[..., None] >> np.arange(0, 32, 4) & 15
    assert_array_equal(nibbles, expected.astype(ml_dtypes.uint4))
    assert [y.tobytes() for y in others] == [x.tobytes()] * 7


def test_collectives_on_one_device():
    f = aotxla.compile(f"""{ADD} ENTRY e {{
        x = f32[3] parameter(0)
        a = f32[3] all-reduce(x), replica_groups={{{{0}}}}, to_apply=add
        b = f32[3] all-gather(a), dimensions={{0}}
        c = f32[3] collective-permute(b), source_target_pairs={{{{0,0}}}}
        d = f32[3] collective-permute(b), source_target_pairs={{}}
        all = tuple(c, d, u32[] replica-id(), u32[] partition-id()) }}""")
    assert [y.tolist() for y in f(np.float32([1, 2, 3]))] == [[1, 2, 3], [0, 0, 0], 0, 0]


@pytest.mark.parametrize(
    ("instruction", "cause"),
    [
        ("f32[3] all-reduce(x), replica_groups={{0,1}}, to_apply=add", "several devices"),
        ("f32[3] collective-permute(x), source_target_pairs={{0,1},{1,0}}", "several devices"),
        ("token[] outfeed(x, token[] after-all())", "outfeed exchanges data"),
    ],
)
def test_other_devices_are_refused(instruction, cause):
    with pytest.raises(aotxla.Error, match=cause):
        aotxla.compile(f"{ADD} ENTRY e {{ x = f32[3] parameter(0) y = {instruction} }}")
