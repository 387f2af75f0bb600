"""equinox, flax, diffrax and optimistix programs, compiled as their users write them."""

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest

import aotxla

X = np.array([0.5, -1.0, 2.0], np.float32)
KEY = jax.random.key(0)


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), ours, theirs)


def decay(rate):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    controller = diffrax.PIDController(rtol=1e-5, atol=1e-7)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, 1, 0.1, 1.0, rate, stepsize_controller=controller
    ).ys[0]


def test_a_solve_that_runs_out_of_steps_raises_and_the_next_works():
    f = aotxla.compile(decay, 1.0)
    with pytest.raises(aotxla.Error, match="maximum number of solver steps was reached"):
        f(1e6)
    assert_close(f(2.0), np.exp(-2))


@pytest.mark.slow
def test_the_gradient_of_a_solve():
    assert_close(aotxla.compile(jax.value_and_grad(decay), 1.0)(2.0), (np.exp(-2), -np.exp(-2)))


def test_root_find():
    def cube_root(x):
        return optimistix.root_find(
            lambda y, x: y**3 - x, optimistix.Newton(1e-6, 1e-6), jnp.ones(3), x
        ).value

    assert_close(aotxla.compile(cube_root, X)(X + 2), np.cbrt(X + 2))


def test_error_if_under_vmap_and_filter_jit():
    @eqx.filter_jit
    def root(x, repeats):
        checked = jax.vmap(lambda x: eqx.error_if(x, x < 0, 'negative "input" */ 100%'))(x)
        return jnp.tile(jnp.sqrt(checked), repeats)

    f = aotxla.compile(root, X, 2)
    assert_close(f(X * X, 2), np.tile(abs(X), 2))
    with pytest.raises(aotxla.Error, match=r'negative "input" \*/ 100%'):
        f(X, 2)


@pytest.mark.slow
def test_equinox_modules_are_sources_arguments_and_results():
    mlp = eqx.nn.MLP(3, 2, 8, 1, key=KEY)
    assert_close(aotxla.compile(mlp, X)(X), mlp(X))

    def apply(layers, x):
        return layers(x), layers

    layers = eqx.nn.Sequential([mlp, eqx.nn.Dropout(inference=True)])
    f = aotxla.compile(apply, layers, X)
    other = jax.tree.map(lambda leaf: leaf * 2 if eqx.is_array(leaf) else leaf, layers)
    y, returned = f(other, X)
    assert_close(y, other(X))
    assert_close(f(returned, X)[0], y)
    with pytest.raises(aotxla.Error, match="inference is static"):
        f(eqx.nn.inference_mode(layers, False), X)


def test_linen_modules():
    dense = nn.Dense(2)
    variables = dense.init(KEY, X)
    expected = dense.apply(variables, X)
    assert_close(aotxla.compile(dense, variables, X)(variables, X), expected)
    assert_close(aotxla.compile(dense.bind(variables), X)(X), expected)
