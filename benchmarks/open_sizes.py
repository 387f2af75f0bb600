"""The time of a call to one build with open sizes, over that of a build for exactly its size.

Both are timed through NAME_run_table, so that Python's checks of a call do not count.
"""

import argparse
import timeit
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import aotxla


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)


def layers(x):
    return jax.nn.relu(jax.nn.relu(x @ random(256, 512)) @ random(512, 512)) @ random(512, 10)


def encoder(x):
    q, k, v = ((x @ random(256, 256 + n)[:, :256]).reshape(*x.shape[:2], 8, 32) for n in range(3))
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k)), v)
    x = jax.nn.standardize(x + mixed.reshape(x.shape))
    return jax.nn.standardize(x + jax.nn.relu(x @ random(256, 1024)) @ random(1024, 256))


def convolutions(x):
    for stride, kernel in (1, random(3, 3, 16, 32)), (2, random(3, 3, 32, 64)):
        x = jax.nn.relu(
            lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        )
    return x.mean((1, 2))


def recurrent(x):
    return lax.scan(lambda h, row: (jnp.tanh(h @ random(128, 128) + row), h), x[0], x)[1]


def rollouts(x):
    def step(state, _):
        return state + 0.01 * jnp.stack([state[1], -jnp.sin(state[0]) - 0.1 * state[1]]), None

    return jax.vmap(lambda state: lax.scan(step, state, length=100)[0])(x)


def square_roots(x):
    def newton(square):
        return lax.while_loop(lambda y: abs(y * y - square) > 1e-4, lambda y: (y + square / y) / 2, square)

    return jax.vmap(newton)(x * x * 1e4 + 1)


def forces(x):
    def energy(x):
        return lax.rsqrt(((x[:, None] - x[None]) ** 2).sum(-1) + 0.1).sum()

    return jax.grad(energy)(x)


def segments(x):
    return jax.ops.segment_sum(jnp.tanh(x), (abs(x[:, 0]) * 1e5).astype(int) % 500, 500)


def lookups(x):
    return jnp.asarray(random(1000, 64))[(abs(x) * 1e3).astype(int) % 1000].reshape(x.shape[0], -1)


def gradient(x):
    return jax.grad(lambda x: layers(x).sum() + jnp.tanh(x).mean())(x)


# The function, its argument's shape, the upper bounds, and the sizes that are timed.
WORKLOADS = {
    "elementwise": (lambda x: x * x + 1, "n", {"n": 1 << 20}, {"n": 10_001}),
    "sum": (jnp.sum, "n", {"n": 1 << 20}, {"n": 50_001}),
    "softmax": (jax.nn.softmax, "b, n", {"b": 256, "n": 1024}, {"b": 50, "n": 301}),
    "layers": (layers, "b, 256", {"b": 256}, {"b": 1}),
    "encoder": (encoder, "b, n, 256", {"b": 16, "n": 256}, {"b": 3, "n": 33}),
    "convolutions": (convolutions, "b, h, w, 16", {"b": 8, "h": 128, "w": 128}, {"b": 2, "h": 37, "w": 50}),
    "scan": (recurrent, "n, b, 128", {"b": 32, "n": 500}, {"b": 5, "n": 40}),
    "rollouts": (rollouts, "b, 2", {"b": 8192}, {"b": 1001}),
    "square_roots": (square_roots, "b", {"b": 1 << 16}, {"b": 10_001}),
    "forces": (forces, "n, 3", {"n": 2048}, {"n": 701}),
    "segments": (segments, "n, 16", {"n": 1 << 17}, {"n": 30_001}),
    "lookups": (lookups, "b, n", {"b": 16, "n": 256}, {"b": 3, "n": 33}),
    "gradient": (gradient, "b, 256", {"b": 256}, {"b": 21}),
}


def runner(f, x):
    caller, calls = f._caller, []
    caller.run_table, run_table = lambda *arguments: calls.append(arguments) or 0, caller.run_table
    caller.call(x)
    return partial(run_table, *calls[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print(f"{'':34}{'open, us':>10}{'pinned':>10}{'ratio':>7}")
    for name in options.names:
        function, shape, highs, sizes = WORKLOADS[name]
        example = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
        x = random(*(sizes.get(size) or int(size) for size in shape.split(", ")))
        bounds = {size: (1, high) for size, high in highs.items()}
        builds = [
            aotxla.compile(function, example, dims=dims, threads=options.threads) for dims in (bounds, sizes)
        ]
        np.testing.assert_allclose(builds[0](x), builds[1](x), rtol=1e-3, atol=1e-3)
        runs = [runner(f, x) for f in builds]
        own, exact = np.min([[timeit.timeit(run, number=5) / 5 for run in runs] for _ in range(20)], 0)
        print(f"{f'{name} {x.shape}':34}{1e6 * own:10.1f}{1e6 * exact:10.1f}{own / exact:7.2f}", flush=True)


if __name__ == "__main__":
    main()
