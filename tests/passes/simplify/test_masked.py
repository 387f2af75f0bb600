"""Under finite math, a product skips the rows that a mask makes zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plans import nodes, normal, optimised

import aotxla


def weighted(j, weights, slack):
    return (j.T * weights * (slack < 0)) @ j


def chosen(j, weights, slack):
    return j.T @ jnp.where((slack < 0)[:, None], j * weights[:, None], 0)


@pytest.mark.parametrize("fn", [weighted, chosen])
def test_the_rows_that_count_are_gathered_in_a_loop(fn):
    j, weights, slack = normal(45, 17), normal(45), normal(45)
    assert nodes(optimised(fn, j, weights, slack, fast_math=True, no_nans=True, no_infinities=True), "loop")
    assert not nodes(optimised(fn, j, weights, slack), "loop")
    compiled = aotxla.compile(fn, j, weights, slack, finite_math=True)
    for shift in (-9, 0, 1, 9):  # from all of the rows to none
        args = j, weights, slack + shift
        np.testing.assert_allclose(compiled(*args), jax.jit(fn)(*args), atol=1e-4)
