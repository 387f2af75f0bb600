"""Derivatives and training."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("science", atoms=41)
def cluster_hessian(atoms=40) -> Workload:
    """jax.hessian of a Morse cluster's energy."""
    i, j = np.triu_indices(atoms, 1)

    def energy(x):
        return ((1 - jnp.exp(1 - jnp.linalg.norm(x[i] - x[j], axis=1))) ** 2).sum()

    return Workload(lambda _, x: jax.hessian(energy)(x), (normal(atoms, 3, dtype=F64),))


@group("science", batch=17, steps=49, inputs=7, width=61)
def lstm_grad(batch=16, steps=50, inputs=8, width=64) -> Workload:
    """Backpropagation through time for an LSTM forecaster."""

    def loss(params, xs, ys):
        def step(carry, x):
            i, f, g, o = jnp.split(jnp.concatenate([x, carry[0]], 1) @ params[0] + params[1], 4, 1)
            c = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return ((lax.scan(step, (jnp.zeros((batch, width), F32),) * 2, xs)[1] @ params[2] - ys) ** 2).mean()

    params = (normal(inputs + width, 4 * width, scale=0.1), normal(4 * width, scale=0.1), normal(width))
    return Workload(
        lambda _, *a: jax.grad(loss)(*a), (params, normal(steps, batch, inputs), normal(steps, batch))
    )


@group("science", batch=7, tokens=53, width=63, heads=3, vocabulary=101)
def transformer_grad(batch=8, tokens=48, width=64, heads=4, vocabulary=100) -> Workload:
    """Gradient of a one-block causal transformer, with its embedding and cross-entropy."""

    def loss(p, ids):
        x = p["embed"][ids[:, :-1]]
        q, k, v = jnp.einsum("btd,cdhe->cbthe", jax.nn.standardize(x), p["qkv"])
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ p["out"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ p["up"]) @ p["down"]
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ p["embed"].T), ids[:, 1:, None], -1).mean()

    shapes = {"embed": (vocabulary, width), "qkv": (3, width, heads, width // heads), "out": (width, width)}
    shapes |= {"up": (width, 4 * width), "down": (4 * width, width)}
    params = {name: normal(*shape, scale=0.1) for name, shape in shapes.items()}
    ids = rng.integers(0, vocabulary, (batch, tokens + 1), np.int32)
    return Workload(lambda _, *a: jax.grad(loss)(*a), (params, ids))


@group("science", batch=3, n=35, width=17, modes=7)
def fourier_operator_grad(batch=4, n=32, width=16, modes=8) -> Workload:
    """Gradient of a Fourier neural operator layer: rfft2 over the middle axes and a complex einsum."""

    def loss(params, x, y):
        low = jnp.fft.rfft2(x, axes=(1, 2))[:, :modes, :modes]
        mixed = jnp.einsum("bxyi,xyio->bxyo", low, lax.complex(params[0], params[1]))
        return ((jax.nn.gelu(jnp.fft.irfft2(mixed, (n, n), (1, 2)) + x @ params[2]) - y) ** 2).mean()

    params = (*normal(2, modes, modes, width, width, scale=0.2), normal(width, width, scale=0.2))
    return Workload(lambda _, *a: jax.grad(loss, (0, 1))(*a), (params, *normal(2, batch, n, n, width)))
