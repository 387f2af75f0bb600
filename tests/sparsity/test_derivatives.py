"""Patterns against those that dense derivatives show at random points, and the values against JAX's."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import STRICT, run_main
from jax import lax

import aotxla
from aotxla.calls.sparse import Pattern
from aotxla.sparsity import colouring

N = 8
BAND = np.eye(N, dtype="f4") + np.eye(N, k=2, dtype="f4")


def rotated(x):
    c, s = jnp.cos(x[0]), jnp.sin(x[0])
    return jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) @ x[1:4]


def settled(x):
    """Reverse mode cannot pass this loop, although the full row would want it."""
    y = lax.while_loop(lambda y: y[0] ** 2 < 99, lambda y: y.at[0].add(y[0] + y[1] ** 2), x)
    return jnp.sum(y**3, keepdims=True)


@jax.custom_vjp
def reverse_only(x):
    return x[1:] * x[:-1]


reverse_only.defvjp(
    lambda x: (x[1:] * x[:-1], x), lambda x, g: (jnp.pad(g * x[1:], (0, 1)) + jnp.pad(g * x[:-1], (1, 0)),)
)


@jax.custom_jvp
def with_own_rule(x):
    return jnp.zeros_like(x)


with_own_rule.defjvp(lambda x, t: (with_own_rule(*x), t[0][::-1]))

FUNCTIONS = {
    "stencil": lambda x: jnp.roll(x, 1) * x - jnp.pad(x, (0, 1))[1:],
    "constant matrix": lambda x: BAND @ jnp.tanh(x),
    "structural zeros": rotated,
    "arrow": lambda x: jnp.append(x * x[0], x @ x),
    "scan": lambda x: lax.scan(lambda c, u: (c[::-1].at[0].mul(u), c), x[:2], x[2:])[1].ravel(),
    "cumulative": lambda x: jnp.append(jnp.cumsum(x**2), lax.cumsum(x, reverse=True)),
    "indices": lambda x: (
        x.at[np.array([1, 1, 5])].add(x[np.array([7, 2, 0])] ** 2).at[np.array([3, 6])].set(1)
    ),
    "unknown index": lambda x: x[3:].at[jnp.argmax(x[:3]) * 2].add(x[0]).reshape(5, 1)[::2, 0],
    "branches": lambda x: lax.cond(x[7] > 0, lambda: x[1:3], lambda: jnp.where(x[:2] > 0, x[4:6], 0)),
    "masks": lambda x: jnp.triu(jnp.outer(x[:3], x[5:])).sum(0) + lax.stop_gradient(x[3]) + jnp.floor(x[4]),
    "convolution": lambda x: jnp.convolve(x, np.array([1, 0, 2], "f4"), "same"),
    "batched solve": lambda x: jnp.linalg.solve(x.reshape(2, 2, 2) + 9 * jnp.eye(2), jnp.ones(2)).ravel(),
    "sort": lambda x: jnp.sort(x.reshape(4, 2)).ravel(),
    "while": settled,
    "custom_vjp": reverse_only,
    "custom_jvp": with_own_rule,
    "constant": lambda x: jnp.ones(3),
}
POINTS = np.random.default_rng(0).standard_normal((40, N)).astype("f4")


def check(sparse, dense):
    ours, expected = jax.jit(jax.vmap(lambda x: (sparse(x), dense(x))))(POINTS)
    np.testing.assert_allclose(ours.toarray(), expected, rtol=2e-4, atol=1e-5)
    stated = np.zeros(ours.shape, bool)
    stated[ours.row_indices, ours.column_indices] = True
    np.testing.assert_array_equal(stated, np.any(expected != 0, axis=0))


def cases(names, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", cases(FUNCTIONS, "structural zeros", "arrow", "scan", "indices", "while"))
def test_a_jacobian_has_its_true_pattern(name):
    f = FUNCTIONS[name]
    check(aotxla.sparse_jacobian(f), (jax.jacrev if name == "custom_vjp" else jax.jacfwd)(f))


@pytest.mark.parametrize("name", cases(["stencil", "scan", "indices", "custom_vjp", "while"], "stencil"))
def test_a_hessian_has_its_true_pattern(name):
    def cost(x):
        return jnp.sum(FUNCTIONS[name](x) ** (1 if name == "while" else 3))

    check(aotxla.sparse_hessian(cost), jax.jacfwd((jax.jacfwd if name == "while" else jax.grad)(cost)))


def pattern(mask):
    return Pattern.of(mask.shape, *np.nonzero(mask))


def test_few_products_give_a_large_matrix():
    offsets = np.subtract.outer(np.arange(200), np.arange(200))
    arrow = offsets == 0
    arrow[7], arrow[:, 7] = True, True
    assert colouring.plan(pattern(abs(offsets) <= 1)).counts == (3, 0)
    assert colouring.plan(pattern(np.ones((2, 200), bool))).counts == (0, 2)
    assert colouring.plan(pattern(arrow)).counts == (2, 1)
    assert colouring.symmetric_plan(pattern(arrow)).counts == (2, 0)


@pytest.mark.parametrize("seed", range(20))
def test_every_plan_recovers_the_matrix(seed):
    random = np.random.default_rng(seed)
    matrix = random.integers(1, 99, (30, 30)) * (random.random((30, 30)) < random.random((30, 1)) ** 9)
    for values, planner in [(matrix[:20], colouring.plan), (matrix + matrix.T, colouring.symmetric_plan)]:
        plan = planner(pattern(values))
        columns, rows = (colours == np.arange(n)[:, None] for colours, n in zip(plan, plan.counts))
        products = np.append(columns @ values.T, rows @ values)
        np.testing.assert_array_equal(products[plan.places], values[pattern(values).pairs])


def test_the_pattern_reaches_c_and_python(tmp_path):
    def cost(x, weights):
        return jnp.sum(weights * x["a"][1:] * x["a"][:-1]) + x["b"] ** 3

    def derivatives(x, weights):
        return {"hessian": aotxla.sparse_hessian(cost, triangle="upper")(x, weights)}

    x, weights = {"a": np.ones(3, "f4"), "b": np.float32(2)}, np.array([5, 7], "f4")
    assert derivatives(x, 0 * weights)["hessian"].values.size == 3
    library = aotxla.build(derivatives, x, weights, output=tmp_path, name="model", with_examples=True)
    matrix = pickle.loads(pickle.dumps(aotxla.load(library)))(x, weights)["hessian"]
    assert isinstance(matrix, aotxla.SparseMatrix) and list(matrix.column_starts) == [0, 0, 1, 2, 3]
    assert matrix.toarray().tolist() == [[0, 5, 0, 0], [0, 0, 7, 0], [0, 0, 0, 0], [0, 0, 0, 12]]
    main = """#include <stdio.h>
        #include "model.h"
        static unsigned char workspace[MODEL_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
        int main(void) {
          model_results out;
          if (model_call(NULL, workspace, &model_example_arguments, &out)) return 1;
          for (int j = 0; j < MODEL_HESSIAN_COLUMNS; j++)
            for (int k = model_hessian_column_starts[j]; k < model_hessian_column_starts[j + 1]; k++)
              printf("%d,%d=%g ", model_hessian_row_indices[k], j, out.hessian.values[k]);
          return MODEL_HESSIAN_NONZEROS != 3;
        }"""
    assert run_main(main, tmp_path, *STRICT, "libmodel.a") == "0,1=5 1,2=7 3,3=12 "


@pytest.mark.parametrize(
    "derivative, message",
    [
        (lambda: aotxla.sparse_jacobian(jnp.sin, 1)(1.0), "argnums=1 must name"),
        (lambda: aotxla.sparse_jacobian(jnp.sin)(1), "must be real floats"),
        (lambda: aotxla.sparse_jacobian(lambda x: 1j * x)(1.0), "returns complex64"),
        (lambda: aotxla.sparse_hessian(jnp.sin)(jnp.ones(2)), "sin returns 2"),
        (lambda: aotxla.sparse_hessian(jnp.sin, triangle="left"), "triangle must be"),
    ],
)
def test_refusals(derivative, message):
    with pytest.raises(aotxla.Error, match=message):
        derivative()
