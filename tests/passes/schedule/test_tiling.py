"""Kernels that share their loops."""

import jax
import jax.numpy as jnp
import pytest

from tests.plans import built, compiled, normal


@pytest.mark.parametrize("length", [192, 211])
def test_attention_keeps_its_scores_in_a_tile(length):
    def fn(q, k, v):
        return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) / 4) @ v

    compute = compiled(fn, *normal(3, 4, length, 16))
    assert compute.shared_bytes + compute.worker_bytes < 4 * length**2


def test_a_sum_over_all_pairs_stores_no_pairs():
    compute = built(lambda x: jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).sum(), normal(4000, 3))
    assert compute.shared_bytes + 2 * compute.worker_bytes < 2 << 20


def test_sibling_reductions_share_a_pass():
    assert len(compiled(lambda x: (x.sum(0), (x * x).sum(0)), normal(300, 70)).kernels) == 1
