"""Programs with dynamic sizes give what NumPy gives on arrays cut to those sizes. The padding is NaN."""

import numpy as np
import pytest

import aotxla

PRELUDE = """
add { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }
less { a = f32[] parameter(0) b = f32[] parameter(1) c = compare(a, b), direction=GT }
more { s = (f32[3,<=6], s32[]) parameter(0) i = get-tuple-element(s), index=1
       c = compare(i, s32[] constant(0)), direction=GT }
cut { s = (f32[3,<=6], s32[]) parameter(0) x = get-tuple-element(s), index=0
      i = get-tuple-element(s), index=1
      n = s32[] get-dimension-size(x), dimensions={1}
      y = f32[3,<=6] set-dimension-size(x, subtract(n, s32[] constant(1))), dimensions={1}
      r = tuple(y, subtract(i, s32[] constant(1))) }
negated { x = f32[3,<=6] parameter(0) y = negate(x) }
ones { x = f32[3,<=6] parameter(0) y = f32[3,6] broadcast(f32[] constant(1)) }
"""

# Each makes y, of rank 2, from x = f32[3,<=6] of size n.
PROGRAMS = {
    "y = f32[3,<=6] multiply(x, x)": lambda x: x * x,
    "y = f32[<=6,3] transpose(x), dimensions={1,0}": lambda x: x.T,
    "y = f32[3,<=6] reverse(x), dimensions={0,1}": lambda x: x[::-1, ::-1],
    "y = f32[2,<=3] slice(x), slice={[1:3], [1:6:2]}": lambda x: x[1:, 1::2],
    "y = f32[3,<=9] pad(x, zero), padding=0_0x1_2": lambda x: np.pad(x, [(0, 0), (1, 2)]),
    "y = f32[3,<=12] concatenate(x, negate(x)), dimensions={1}": lambda x: np.hstack([x, -x]),
    "y = f32[1,<=18] reshape(x)": lambda x: x.reshape(1, -1),
    "y = f32[<=6,3] dynamic-reshape(x, n, s32[] constant(3))": lambda x: x.reshape(-1, 3),
    "y = f32[3,3] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}": lambda x: x @ x.T,
    "y = f32[<=6,<=6] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}": lambda x: x.T @ x,
    "y = f32[3,<=6] sort(x), dimensions={1}, to_apply=less": lambda x: -np.sort(-x),
    "t = (f32[3,2], s32[3,2]) topk(x), k=2  y = get-tuple-element(t), index=0": lambda x: -np.sort(-x)[:, :2],
    "y = f32[3,<=6] reduce-window(x, zero), window={size=1x6 pad=0_0x0_5}, to_apply=add": (
        lambda x: x[:, ::-1].cumsum(1)[:, ::-1]
    ),
    """r = f32[<=6] reduce(x, zero), dimensions={0}, to_apply=add
       y = f32[2,<=6] broadcast(r), dimensions={1}""": (lambda x: np.stack([x.sum(0)] * 2)),
    """y = f32[2,<=6] gather(x, s32[2] constant({2, 0})), offset_dims={1}, collapsed_slice_dims={0},
       start_index_map={0}, index_vector_dim=1, slice_sizes={1,6}""": lambda x: x[[2, 0]],
    """y = f32[3,2] scatter(f32[3,2] broadcast(zero), s32[6] constant({0, 1, 0, 1, 0, 1}), x), to_apply=add,
       update_window_dims={0}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1},
       index_vector_dim=1""": (lambda x: np.stack([x[:, ::2].sum(1), x[:, 1::2].sum(1)], 1)),
    """c = f32[3,<=6,1] convolution(f32[3,<=6,1] reshape(x), f32[2,1,1] constant({{{1}}, {{2}}})),
       window={size=2 pad=0_1}, dim_labels=b0f_0io->b0f  y = f32[3,<=6] reshape(c)""": (
        lambda x: x + 2 * np.pad(x, [(0, 0), (0, 1)])[:, 1:]
    ),
    """w = while(tuple(full, subtract(s32[] constant(6), n))), condition=more, body=cut
       y = get-tuple-element(w), index=0""": lambda x: x,
    """big = compare(n, s32[] constant(2)), direction=GT
       y = f32[3,<=6] conditional(big, x, x), true_computation=negated, false_computation=ones""": (
        lambda x: -x if x.shape[1] > 2 else np.ones((3, 6))
    ),
}


def observed(program, name):
    """A computation that returns the sizes of y, and a sum that depends on the place of each element."""
    return f"""{name} {{
        full = f32[3,6] parameter(0)  n = s32[] parameter(1)  zero = f32[] constant(0)
        x = f32[3,<=6] set-dimension-size(full, n), dimensions={{1}}
        {program}
        rows = s32[] get-dimension-size(y), dimensions={{0}}
        columns = s32[] get-dimension-size(y), dimensions={{1}}
        sums = reduce-window(y, zero), window={{size=18x18 pad=17_0x17_0}}, to_apply=add
        total = reduce(sums, zero), dimensions={{0,1}}, to_apply=add
        all = tuple(rows, columns, total) }}"""


def test_sizes_and_values():
    names = [f"program{i}" for i in range(len(PROGRAMS))]
    calls = "\n".join(f"{name} = call(x, n), to_apply={name}" for name in names)
    entry = f"""ENTRY e {{
        x = f32[3,6] parameter(0)  n = s32[] parameter(1)
        {calls}
        all = tuple({", ".join(names)}) }}"""
    f = aotxla.compile("\n".join([PRELUDE, *map(observed, PROGRAMS, names), entry]))
    for n in (0, 1, 4, 6):
        x = np.random.default_rng(n).integers(-9, 9, (3, 6)).astype(np.float32)
        x[:, n:] = np.nan
        for (program, reference), got in zip(PROGRAMS.items(), f(x, np.int32(n))):
            y = reference(x[:, :n])
            assert got == (*y.shape, y.cumsum(0).cumsum(1).sum()), f"{program} at size {n}"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("z = f32[<=2] parameter(2)", r"argument f32\[<=2\] has a dynamic size"),
        ("z = negate(y)", "dimension 1 of the result"),
        ("z = f32[2,2] cholesky(y)", "cholesky cannot take an operand of dynamic size"),
    ],
)
def test_refusals(program, cause):
    with pytest.raises(aotxla.Error, match=cause):
        aotxla.compile(f"""ENTRY e {{
            x = f32[2,2] parameter(0)  n = s32[] parameter(1)
            y = f32[2,<=2] set-dimension-size(x, n), dimensions={{1}}
            {program} }}""")
