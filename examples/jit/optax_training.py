"""Trains a small network on two spirals with optax, one call for each batch."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax

import aotxla

rng = np.random.default_rng(0)
classes, turns = rng.integers(0, 2, (500, 32)), rng.uniform(0.5, 6, (500, 32))
points = np.stack([turns * wave(turns + np.pi * classes) / 3 for wave in (np.cos, np.sin)], -1)
batches = jax.device_put(list(zip(points, classes)))
initial = [(rng.normal(0, a**-0.5, (a, b)), np.zeros(b)) for a, b in pairwise([2, 32, 32, 2])]
optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.01))


def cross_entropy(layers, x, classes):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, classes).mean()


@aotxla.jit(donate_argnames=("layers", "state"))
def step(layers, state, batch):
    loss, gradient = jax.value_and_grad(cross_entropy)(layers, *batch)
    updates, state = optimiser.update(gradient, state, layers)
    return optax.apply_updates(layers, updates), state, loss


def main():
    layers = jax.device_put(initial)
    state = optimiser.init(layers)
    for batch in batches:
        layers, state, loss = step(layers, state, batch)
    return loss


if __name__ == "__main__":
    print("final loss", main())
