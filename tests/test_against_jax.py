"""A few of JAX's library functions against XLA. `python -m tests.against_jax functions` tries them all."""

import itertools

import numpy as np
import pytest
from against_jax import functions
from against_jax.cases import Case, judge

SLICE = ["special.digamma", "special.gammainc", "stats.t.logpdf", "stats.binom.pmf", "random.poisson"]


@pytest.mark.slow
def test_a_slice_agrees():
    by_name = {case.name: case for case in functions.cases()}
    cases = [
        by_name[f"{name} {dtype}"] for name, dtype in zip(SLICE, itertools.cycle(["float32", "float64"]))
    ]
    assert judge(cases, seed=0) == [("agree", "")] * len(cases)


def test_a_difference_is_noticed():
    factors = itertools.count(2)  # XLA and aotxla each trace the function, and get different ones
    case = Case("scale", "scale", lambda x: x * next(factors), lambda rng: [np.float32(1)])
    assert judge([case], seed=0) == [("wrong", "1 of 1 differ, first 3.0 for 2.0")]
