"""Equal fusions are lowered once, and those that only look equal are not."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from aotxla.emitters import function

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, 24, 40), np.float32)
W = rng.standard_normal((4, 40, 40), np.float32) / 8


def lowerings(monkeypatch, f, *arguments):
    """How many fusions are lowered for a function, whose results must be right."""
    steps, emit = [], function.emit_fusion
    monkeypatch.setattr(
        function, "emit_fusion", lambda e, step, *rest: steps.append(step) or emit(e, step, *rest)
    )
    results = aotxla.compile(f, *arguments, cflags="-O0")(*arguments)
    for got, wanted in zip(results, f(*map(jnp.asarray, arguments)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
    return len(steps)


def test_more_layers_lower_no_more_fusions(monkeypatch):
    def network(depth):
        def apply(x):
            for w in W[:depth]:
                x = jnp.tanh(x @ w + w[0])
                x -= x.mean(1, keepdims=True)
            return [x]

        return lowerings(monkeypatch, apply, X)

    assert network(4) == network(3)


def totals(*arrays):
    return [lax.optimization_barrier(x.sum(1)) for x in arrays]


LOOKALIKES = {
    "a scalar constant": lambda x, y: totals(x * 2, y * 3),
    "an element of a constant": lambda x, y: totals(
        *(a * lax.dynamic_slice(w, (1, 1), (1, 1)) for a, w in zip((x, y), W))
    ),
    "an attribute": lambda x, y: totals(x[:, :30], y[:, 10:]),
    "one operand twice": lambda x, y: totals(x * x[::-1], x * y[::-1]),
    "a computed scalar": lambda x, y: totals(x * jnp.exp(x[0, 0]), y * jnp.exp(y[0, 0])),
}


@pytest.mark.parametrize("difference", LOOKALIKES)
def test_fusions_that_differ_in_one_thing_give_their_own_results(difference, monkeypatch):
    assert lowerings(monkeypatch, LOOKALIKES[difference], X, Y) >= 2
