"""HLO that is traced again has the values and the derivatives of the function that it came from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from aotxla.hlo.parser import parse
from aotxla.sparsity.retrace import retrace

X = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4)).astype("f4")
AT = np.array([2, 0, 2])


def arithmetic(x):
    unary = [jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jax.nn.sigmoid]
    unary += [jnp.sqrt, lax.rsqrt, jnp.round, jnp.floor, jnp.negative, lax.erf, jnp.abs]
    binary = [jnp.subtract, jnp.divide, jnp.arctan2, jnp.power, jnp.maximum, jnp.minimum, lax.rem]
    return jnp.stack([*(f(x) for f in unary), *(f(x, x[::-1] + 0.03) for f in binary)])


def movement(x):
    start = jnp.argmax(x[0]) - 2
    parts = [x.T[::2], jnp.pad(x, 1), x[AT], x.at[AT].add(x), x.at[AT[:2], 1].set(x[0, :2]), jnp.triu(x)]
    parts += [lax.dynamic_slice(x, (start, 1), (2, 2)), lax.dynamic_update_slice(x, x[:1], (start, 0))]
    return jnp.concatenate([part.ravel() for part in (*parts, jnp.take_along_axis(x, AT[:, None], 1))])


def sums(x):
    parts = [x @ x.T, x.sum(0), x.max(1), x.prod(), jnp.cumsum(x, 1), jnp.convolve(x[0], x[1])]
    return jnp.concatenate([part.ravel() for part in (*parts, jnp.linalg.solve(x[:, :3], x[:, 3]))])


def control(x):
    y = lax.fori_loop(0, 3, lambda i, y: jnp.sin(y) * x[i], x[0])
    return lax.switch(jnp.argmin(y), [jnp.exp, jnp.cos, jnp.square], lax.cond(y[0] > 0, jnp.tanh, jnp.abs, y))


def retraced(f):
    function = retrace(parse(jax.jit(f).lower(X).as_text("hlo"), "<test>")).function
    return lambda x: function(x)[0]


@pytest.mark.slow
@pytest.mark.parametrize("f", [arithmetic, movement, sums, control])
def test_values_and_derivatives(f):
    ours, expected = (jax.jit(lambda x, g=g: jax.jvp(g, (x,), (1 - x,)))(X) for g in (retraced(f), f))
    np.testing.assert_allclose(ours, expected, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("f", [lambda x: jnp.linalg.eigvalsh(x @ x.T), lambda x: x.view("i4").view("f4")])
def test_what_has_no_derivative_in_hlo_is_refused(f):
    with pytest.raises(aotxla.Error, match="cannot be differentiated once it is HLO"):
        jax.eval_shape(jax.jacfwd(retraced(f)), X)
