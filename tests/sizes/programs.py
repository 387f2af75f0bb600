"""JAX programs with the symbolic sizes b and n: each a function, then the shapes of its f32 arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _weights(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def attention(x):
    b, n, _ = x.shape
    q, k, v = ((x @ _weights(32, 32 + i)[:, :32]).reshape(b, n, 2, 16) for i in range(3))
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k)), v)
    return jax.nn.standardize(x + mixed.reshape(x.shape))


def convolve(x, w, stride=1, padding="SAME"):
    return lax.conv_general_dilated(x, w, (stride,), padding, dimension_numbers=("NWC", "WIO", "NWC"))


def images(x):
    for stride, kernel in (1, _weights(3, 3, 16, 32) / 8), (2, _weights(3, 3, 32, 64) / 8):
        numbers = ("NHWC", "HWIO", "NHWC")
        x = jax.nn.relu(lax.conv_general_dilated(x, kernel, [stride] * 2, "SAME", dimension_numbers=numbers))
    return x.mean((1, 2))


def recurrent(x):
    def step(h, v):
        return (h := jnp.tanh(h @ _weights(8, 8) + v)), h

    return lax.scan(step, x[:, 0], x.swapaxes(0, 1))


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME")


def tokens(x):
    return (jnp.abs(x) * 7).astype(jnp.int32)


def gradient(function, argnums=0):
    def loss(*args):
        return sum(jnp.sin(y).sum() for y in jax.tree.leaves(function(*args)))

    return jax.grad(loss, argnums)


def _halve_until_small(x):
    return lax.while_loop(lambda y: jnp.abs(y).max() > 0.3, lambda y: y / 2, x)


PROGRAMS = {
    "elementwise": (lambda x, y: (jnp.tanh(x) * y + x.shape[1], x), "b, n", "n"),
    "reductions": (
        lambda x: (x.sum(), x.mean(0), x.max(1), x.argmin(1), x.var(2), (x > 0).all(1)),
        "b, n, 9",
    ),
    "softmax": (jax.nn.softmax, "b, n"),
    "layers": (lambda x: jax.nn.relu(x @ _weights(24, 40)) @ _weights(40, 19), "n, 24"),
    "attention": (attention, "b, n, 32"),
    "attention gradient": (gradient(attention), "b, n, 32"),
    "open depth": (lambda x, y: (jnp.einsum("bnk,bnj->kj", x, y), x[0] @ x[0].T), "b, n, 12", "b, n, 20"),
    "convolutions": (lambda x, w: convolve(convolve(x, w), w, 2), "b, n, 8", "3, 8, 8"),
    "images": (images, "b, n, n, 16"),
    "convolution gradient": (gradient(convolve, (0, 1)), "b, n, 8", "3, 8, 8"),
    "strided gradient": (gradient(lambda x, w: convolve(x, w, 2), (0, 1)), "b, 2*n, 8", "3, 8, 8"),
    "pooling": (lambda x: (pool(x), gradient(pool)(x)), "b, n, 4"),
    "embedding": (lambda x, t: t[tokens(x)] + jnp.asarray(_weights(64, 16))[: x.shape[1]], "b, n", "30, 16"),
    "embedding gradient": (gradient(lambda x, t: t[tokens(x)], 1), "b, n", "30, 16"),
    "lookups": (
        lambda x: (jnp.take(x, tokens(x[0]), 1, mode="clip"), x[:, -1], x[:, ::-1], x[:, ::2]),
        "b, n",
    ),
    "slice gradients": (gradient(lambda x: (x[:, 1:] * x[:, :-1], x[:, ::2])), "b, n + 1"),
    "updates": (
        lambda x, y: (x.at[:, 0].set(1), lax.dynamic_update_slice(y, x, (0, tokens(x[0, 0])))),
        "b, n",
        "b, 70",
    ),
    "scan": (recurrent, "b, n, 8"),
    "scan gradient": (gradient(recurrent), "b, n, 8"),
    "running": (
        lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True), gradient(jnp.cumsum)(x)),
        "b, n",
    ),
    "reshapes": (
        lambda x: (x.reshape(-1, 6) @ _weights(6, 8), x.reshape(-1), x.reshape(x.shape[::-1])),
        "b, n, 6",
    ),
    "joins": (
        lambda x: (jnp.concatenate([x, 2 * x, x[:, :1]], 1), jnp.pad(x, ((1, 0), (2, 64 - x.shape[1])))),
        "b, n",
    ),
    "repeats": (lambda x: (jnp.tile(x, (2, 1)), jnp.repeat(x, 2, 1), jnp.roll(x, 1, 1), jnp.tril(x)), "b, n"),
    "control": (lambda x: lax.cond(x.sum() > 0, _halve_until_small, jnp.negative, x), "b, n"),
    "sorting": (lambda x: (jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 1)), "b, n"),
    "random": (lambda x: x + jax.random.normal(jax.random.key(1), x.shape), "b, n"),
    "batched algebra": (lambda x: (jnp.linalg.inv(x + 9 * jnp.eye(10)), jnp.fft.rfft(x)), "n, 10, 10"),
    "points": (lambda x: jnp.cross(x, x[:, ::-1]) / jnp.linalg.norm(x, axis=1, keepdims=True), "n, 3"),
    "empty": (lambda x: (jnp.diff(x), jnp.diff(x).sum(1)), "b, n"),
}
