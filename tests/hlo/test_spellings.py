"""Attributes that the parser turns into other instructions."""

import itertools
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import aotxla


def test_the_weak_order_has_one_zero_and_nan_last():
    values = np.float32([-np.inf, -1, -0.0, 0, np.inf, np.nan, -np.nan])
    ranks = np.array([0, 1, 2, 2, 3, 4, 4])
    directions = ["EQ", "NE", "LT", "LE", "GT", "GE"]
    lines = "".join(f"{d} = compare(a, b), direction={d}, order=WEAK\n" for d in directions)
    lines += f"all = tuple({', '.join(directions)})"
    f = aotxla.compile(f"ENTRY e {{ a = f32[49] parameter(0) b = f32[49] parameter(1) {lines} }}")
    left, right = np.transpose(list(itertools.product(range(7), repeat=2)))
    expected = [getattr(operator, d.lower())(ranks[left], ranks[right]) for d in directions]
    assert_array_equal(f(values[left], values[right]), expected)


@pytest.mark.parametrize(
    ("algorithm", "rounding"),
    [("bf16_bf16_f32", bfloat16), ("f16_f16_f32", np.float16), ("bf16_bf16_f32_x3", np.float32)],
)
def test_a_dot_algorithm_rounds_the_operands(algorithm, rounding):
    f = aotxla.compile(f"""ENTRY e {{
      a = f32[40,3] parameter(0)
      y = dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}, algorithm=dot_{algorithm}
    }}""")
    a = np.random.default_rng(0).uniform(1, 2, (40, 3)).astype(np.float32)
    rounded = a.astype(rounding).astype(np.float64)
    assert_allclose(f(a), rounded @ rounded.T, rtol=1e-6)


def test_collectives_of_several_operands_and_with_a_root():
    f = aotxla.compile("""ENTRY e {
      x = f32[2] parameter(0) k = s32[1] parameter(1)
      kept = (f32[2], s32[1]) collective-permute(x, k), source_target_pairs={{0,0}}
      lost = (f32[2], s32[1]) collective-permute(x, k), source_target_pairs={}
      fixed = f32[2] collective-broadcast(x), replica_groups={{0}}, has_dynamic_root=false
      chosen = f32[2] collective-broadcast(x, s32[1] constant({0})), has_dynamic_root=true
      all = tuple(kept, lost, fixed, chosen)
    }""")
    assert [y.tolist() for y in f.call_flat([1, 2], [3])] == [[1, 2], [3], [0, 0], [0], [1, 2], [1, 2]]
