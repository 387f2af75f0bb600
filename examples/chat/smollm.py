"""The pretrained language model SmolLM2-135M-Instruct, with quantised weights as constants."""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from safetensors.numpy import load_file

CODE = jnp.int8  # or jnp.int4, which halves the library and is coarse for a model this small
BLOCK = 32  # weights that share a scale
CONTEXT, PAGE = 2048, 64  # tokens in the cache, and in the part of it that attention reads at a time
CHUNK = 32  # tokens of a prompt that are read at once
LAYERS, KV_HEADS, HEAD, THETA = 30, 3, 64, 1e5


def quantise(matrix):
    blocks = matrix.astype(np.float32).reshape(*matrix.shape[:-1], -1, BLOCK)
    scales = (np.abs(blocks).max(-1, keepdims=True) / jnp.iinfo(CODE).max).astype(np.float16)
    codes = np.rint(blocks / np.where(scales == 0, 1, scales)).clip(-jnp.iinfo(CODE).max, jnp.iinfo(CODE).max)
    return jnp.asarray(codes.astype(CODE)), jnp.asarray(scales)


def dequantise(codes, scales):
    return (codes.astype(jnp.float32) * scales).reshape(len(codes), -1)


def load():
    given = load_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))

    def stacked(*names):
        return np.stack(
            [np.concatenate([given[f"model.layers.{n}.{x}.weight"] for x in names]) for n in range(LAYERS)]
        )

    layers = {
        "attention_gain": jnp.asarray(stacked("input_layernorm"), jnp.float32),
        "query_key_value": quantise(stacked("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")),
        "output": quantise(stacked("self_attn.o_proj")),
        "feed_gain": jnp.asarray(stacked("post_attention_layernorm"), jnp.float32),
        "gate_up": quantise(stacked("mlp.gate_proj", "mlp.up_proj")),
        "down": quantise(stacked("mlp.down_proj")),
    }
    return quantise(given["model.embed_tokens.weight"]), layers, given["model.norm.weight"].astype(np.float32)


embedding, layers, final_gain = load()


def linear(x, matrix):
    return x @ dequantise(*matrix).T


def norm(x, gain):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * gain


def rotate(x, places):
    angles = places[:, None, None] * THETA ** (-jnp.arange(0, HEAD, 2) / HEAD)
    (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def attend(queries, cache, layer, places):
    """A running softmax over the pages that have been written, so its time follows the position."""
    queries = queries.reshape(len(places), KV_HEADS, -1, HEAD).transpose(1, 2, 0, 3) * HEAD**-0.5

    def add_page(page, so_far):
        largest, total, mixed = so_far
        start, sizes = (layer, 0, page * PAGE, 0), (1, KV_HEADS, PAGE, HEAD)
        keys, values = (lax.dynamic_slice(cache[part], start, sizes)[0] for part in ("keys", "values"))
        scores = jnp.einsum("kgtd,ksd->kgts", queries, keys)
        scores = jnp.where(page * PAGE + jnp.arange(PAGE) <= places[:, None], scores, -jnp.inf)
        raised = jnp.maximum(largest, scores.max(-1, keepdims=True))
        shares, fade = jnp.exp(scores - raised), jnp.exp(largest - raised)
        return (
            raised,
            total * fade + shares.sum(-1, keepdims=True),
            mixed * fade + jnp.einsum("kgts,ksd->kgtd", shares, values),
        )

    zeros = jnp.zeros_like(queries)
    _, total, mixed = lax.fori_loop(
        0, places[-1] // PAGE + 1, add_page, (zeros[..., :1] - jnp.inf, zeros[..., :1], zeros)
    )
    return (mixed / total).transpose(2, 0, 1, 3).reshape(len(places), -1)


def encode(tokens, position, cache):
    """The tokens' encodings, and the cache with their keys and values."""
    places = position + jnp.arange(len(tokens))

    def run_layer(state, item):
        (x, cache), (layer, w) = state, item
        heads = linear(norm(x, w["attention_gain"]), w["query_key_value"]).reshape(len(x), -1, HEAD)
        queries, keys, values = jnp.split(
            heads, [-2 * KV_HEADS % heads.shape[1], -KV_HEADS % heads.shape[1]], 1
        )
        fresh = {"keys": rotate(keys, places), "values": values}
        cache = {
            part: lax.dynamic_update_slice(cache[part], new.swapaxes(0, 1)[None], (layer, 0, position, 0))
            for part, new in fresh.items()
        }
        x += linear(attend(rotate(queries, places), cache, layer, places), w["output"])
        gate, up = jnp.split(linear(norm(x, w["feed_gain"]), w["gate_up"]), 2, -1)
        return (x + linear(jax.nn.silu(gate) * up, w["down"]), cache), None

    x = dequantise(*(part[tokens] for part in embedding))
    return lax.scan(run_layer, (x, cache), (jnp.arange(LAYERS), layers))[0]


def read_chunk(tokens, position, cache):
    return {"cache": encode(tokens, position, cache)[1]}


def next_token(token, position, cache):
    x, cache = encode(token[None], position, cache)
    return {"cache": cache, "next": linear(norm(x[0], final_gain), embedding).argmax()}


def lowered(function, *tokens):
    numbers = (jax.ShapeDtypeStruct(dims, jnp.int32) for dims in (tokens, ()))
    half = jax.ShapeDtypeStruct((LAYERS, KV_HEADS, CONTEXT, HEAD), jnp.float32)
    return jax.jit(function, donate_argnames="cache").lower(*numbers, {"keys": half, "values": half})


read, step = lowered(read_chunk, CHUNK), lowered(next_token)
