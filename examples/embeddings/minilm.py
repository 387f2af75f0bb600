"""The pretrained sentence encoder all-MiniLM-L6-v2. Its weights become constants of the library."""

import jax
import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file

TOKENS = 64  # in the longest sentence; shorter ones are padded with zeros
LAYERS, HEADS = 6, 12

weights = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))


def linear(name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def layer_norm(name, x):
    scale, bias = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-12) * scale + bias


def attention(name, x, is_token):
    query, key, value = (
        linear(f"{name}.{part}", x).reshape(TOKENS, HEADS, -1) for part in ("query", "key", "value")
    )
    scores = jnp.einsum("qhd,khd->hqk", query, key) * query.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(is_token, scores, -jnp.inf))
    return jnp.einsum("hqk,khd->qhd", shares, value).reshape(x.shape)


def encoder_layer(name, x, is_token):
    mixed = attention(f"{name}.attention.self", x, is_token)
    x = layer_norm(f"{name}.attention.output", x + linear(f"{name}.attention.output.dense", mixed))
    wide = jax.nn.gelu(linear(f"{name}.intermediate.dense", x), approximate=False)
    return layer_norm(f"{name}.output", x + linear(f"{name}.output.dense", wide))


def embed(tokens):
    """A unit vector for a sentence: the direction of the mean of its tokens' encodings."""
    is_token = tokens != 0
    x = weights["embeddings.word_embeddings.weight"][tokens]
    x += weights["embeddings.position_embeddings.weight"][:TOKENS]
    x += weights["embeddings.token_type_embeddings.weight"][0]
    x = layer_norm("embeddings", x)
    for layer in range(LAYERS):
        x = encoder_layer(f"encoder.layer.{layer}", x, is_token)
    total = jnp.sum(x, axis=0, where=is_token[:, None])
    return {"embedding": total / jnp.linalg.norm(total)}


model = embed, (jnp.zeros(TOKENS, jnp.int32),)
