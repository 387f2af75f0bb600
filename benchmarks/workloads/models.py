"""Whole networks."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import (
    F32,
    Workload,
    affine,
    conv,
    dense,
    filters,
    group,
    layer_norm,
    norm_weights,
    normal,
    rng,
)


def block_weights(width: int) -> dict[str, Any]:
    sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    layers = {name: dense(a * width, b * width) for name, (a, b) in sizes.items()}
    return layers | {"norm1": norm_weights(width), "norm2": norm_weights(width)}


@group("model", tokens=101, width=312, heads=12, layers=4)
def text_encoder(tokens=128, width=384, heads=12, layers=6) -> Workload:
    """The shape of all-MiniLM-L6-v2."""

    def fn(weights, ids):
        x = jnp.asarray(weights[0])[ids]
        for w in weights[1]:
            q, k, v = (p.reshape(tokens, heads, -1) for p in jnp.split(affine(w["qkv"], x), 3, -1))
            share = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) * (width // heads) ** -0.5)
            mixed = jnp.einsum("hqk,khd->qhd", share, v).reshape(tokens, width)
            x = layer_norm(w["norm1"], x + affine(w["out"], mixed))
            wide = jax.nn.gelu(affine(w["up"], x), approximate=False)
            x = layer_norm(w["norm2"], x + affine(w["down"], wide))
        return x.mean(0)

    weights = (normal(30522, width), [block_weights(width) for _ in range(layers)])
    return Workload(fn, (rng.integers(0, 30522, tokens, np.int32),), weights)


@group("model", steps=11, width=264, heads=6, layers=5, vocabulary=7001, context=101)
def decoder_steps(steps=16, width=288, heads=6, layers=6, vocabulary=8000, context=128) -> Workload:
    """A small language model reads tokens one at a time, with a key-value cache."""

    def fn(weights, ids):
        embedding = jnp.asarray(weights[0])

        def step(caches, item):
            position, x, updated = item[0], embedding[item[1]], []
            for w, (keys, values) in zip(weights[1], caches):
                q, k, v = affine(w["qkv"], layer_norm(w["norm1"], x)).reshape(3, heads, -1)
                keys, values = keys.at[:, position].set(k), values.at[:, position].set(v)
                scores = jnp.einsum("hd,htd->ht", q, keys) * (width // heads) ** -0.5
                share = jax.nn.softmax(jnp.where(jnp.arange(context) <= position, scores, -1e9))
                x = x + affine(w["out"], jnp.einsum("ht,htd->hd", share, values).reshape(width))
                x = x + affine(w["down"], jax.nn.gelu(affine(w["up"], layer_norm(w["norm2"], x))))
                updated.append((keys, values))
            return updated, jax.nn.logsumexp(embedding @ x)

        empty = jnp.zeros((heads, context, width // heads), F32)
        return lax.scan(step, [(empty, empty)] * layers, (jnp.arange(steps), ids))[1]

    weights = (normal(vocabulary, width, scale=0.1), [block_weights(width) for _ in range(layers)])
    return Workload(fn, (rng.integers(0, vocabulary, steps, np.int32),), weights)


@group("model", side=161)
def resnet18(side=224, batch=1) -> Workload:
    plan = [(64, 64), (64, 64), (64, 128), (128, 128), (128, 256), (256, 256), (256, 512), (512, 512)]

    def fn(weights, x):
        stem, blocks, head = weights
        x = jax.nn.relu(conv(x, stem[0], 2) + stem[1])
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for first, second, shortcut in blocks:
            stride = 2 if shortcut else 1
            y = conv(jax.nn.relu(conv(x, first[0], stride) + first[1]), second[0]) + second[1]
            x = jax.nn.relu(y + (conv(x, shortcut[0], 2) + shortcut[1] if shortcut else x))
        return affine(head, x.mean((1, 2)))

    blocks = [(filters(3, a, b), filters(3, b, b), filters(1, a, b) if a != b else ()) for a, b in plan]
    return Workload(fn, (normal(batch, side, side, 3),), (filters(7, 3, 64), blocks, dense(512, 1000)))


@group("model", side=137)
def mobilenet(side=160) -> Workload:
    widths = [32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024]

    def fn(weights, x):
        stem, blocks, head = weights
        x = jax.nn.relu6(conv(x, stem[0], 2) + stem[1])
        for i, (depthwise, pointwise) in enumerate(blocks):
            stride = 2 if i in (1, 3, 5, 11) else 1
            x = jax.nn.relu6(conv(x, depthwise[0], stride, x.shape[-1]) + depthwise[1])
            x = jax.nn.relu6(conv(x, pointwise[0]) + pointwise[1])
        return affine(head, x.mean((1, 2)))

    blocks = [(filters(3, 1, a), filters(1, a, b)) for a, b in pairwise(widths)]
    return Workload(fn, (normal(1, side, side, 3),), (filters(3, 3, 32), blocks, dense(1024, 1000)))


@group("model", batch=23, side=36)
def cnn_train_step(batch=32, side=28) -> Workload:
    def loss(params, images, labels):
        x = images
        for w, b in params[0]:
            x = jax.nn.relu(conv(x, w) + b)
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        logits = affine(params[2], jnp.tanh(affine(params[1], x.reshape(batch, -1))))
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def fn(_, params, images, labels):
        value, grads = jax.value_and_grad(loss)(params, images, labels)
        return value, jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

    params = ([filters(3, 1, 16), filters(3, 16, 32)], dense(32 * (side // 4) ** 2, 128), dense(128, 10))
    return Workload(fn, (params, normal(batch, side, side, 1), rng.integers(0, 10, batch, np.int32)))
