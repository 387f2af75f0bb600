"""Times SmolLM2-135M, in plain JAX, beside llama.cpp, for each format of weights.

llama-bench and llama-quantize must be on PATH, and built for this processor with -DGGML_NATIVE=ON.

Both sides read a prompt of 128 tokens, and then decode one token at a time. Every matrix has the format, the
tied embedding too. The JAX program dequantises its weights, which are constants. Its logits must be XLA's.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import gguf
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import aotxla

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
THETA, EPSILON, BLOCK, PROMPT, STEPS = 1e5, 1e-5, 32, 128, 32
# Ours, and llama.cpp's. q4_0 is jnp.int4; q4_packed is two to a uint8, as in a GGUF file.
FORMATS = {"f32": "F32", "bf16": "BF16", "q8_0": "Q8_0", "q4_0": "Q4_0", "q4_packed": "Q4_0"}
PARTS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def checkpoint(folder):
    """The bf16 weights under their GGUF names."""
    given = load_file(hf_hub_download(MODEL, "model.safetensors", local_dir=folder))
    names = {"token_embd": "embed_tokens", "output_norm": "norm"}
    names |= {f"blk.{i}.{k}": f"layers.{i}.{v}" for i in range(LAYERS) for k, v in PARTS.items()}
    return {k: given[f"model.{v}.weight"] for k, v in names.items()}


def quantise(w, kind):
    w = w.astype(np.float32)
    if w.ndim == 1 or kind == "f32":
        return w
    if kind == "bf16":
        return w.astype(ml_dtypes.bfloat16)
    blocks = w.reshape(len(w), -1, BLOCK)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    scale = np.abs(extreme) / 127 if kind == "q8_0" else extreme / -8
    q = np.rint(blocks / np.where(scale == 0, 1, scale)).astype(np.int8)
    if kind == "q4_0":
        q = q.clip(-8, 7).astype(ml_dtypes.int4)
    elif kind == "q4_packed":
        q = (q.clip(-8, 7) + 8).astype(np.uint8)
        q = q[..., : BLOCK // 2] | q[..., BLOCK // 2 :] << 4
    return {"q": q, "scale": scale.astype(np.float16)}


def dequantise(w):
    if not isinstance(w, dict):
        return w.astype(jnp.float32)
    q = w["q"]
    if q.dtype == jnp.uint8:
        q = jnp.concatenate([q & 15, q >> 4], -1).astype(jnp.int8) - 8
    return (q.astype(jnp.float32) * w["scale"].astype(jnp.float32)).reshape(len(q), -1)


def linear(x, w):
    return x @ dequantise(w).T


def norm(x, gain):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + EPSILON) * gain


def attend(q, keys, values, places):
    """q is [token, kv head, group, HEAD]. The whole cache is read and masked, as is usual in JAX."""
    scores = jnp.einsum("tkgd,ksd->kgts", q, keys) * HEAD**-0.5
    scores = jnp.where(jnp.arange(keys.shape[1]) <= places[:, None], scores, -1e30)
    return jnp.einsum("kgts,ksd->tkgd", jax.nn.softmax(scores), values)


def forward(w, tokens, start, cache):
    """The last token's logits and the new cache. With no start, this is a prompt and sees only itself."""
    n, first = len(tokens), 0 if start is None else start
    places = first + jnp.arange(n)
    angles = places[:, None, None] * THETA ** (-jnp.arange(0, HEAD, 2) / HEAD)
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def rotate(x):
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = dequantise(jax.tree.map(lambda part: part[tokens], w["token_embd"]))
    filled = []
    for i, old in enumerate(cache):
        p = {k: w[f"blk.{i}.{k}"] for k in PARTS}
        h = norm(x, p["attn_norm"])
        q, k, v = (linear(h, p[f"attn_{c}"]).reshape(n, -1, HEAD) for c in "qkv")
        new = rotate(k).swapaxes(0, 1), v.swapaxes(0, 1)
        filled.append(
            [jax.lax.dynamic_update_slice_in_dim(a, b, first, 1) for a, b in zip(old, new, strict=True)]
        )
        mixed = attend(
            rotate(q).reshape(n, KV_HEADS, -1, HEAD), *(new if start is None else filled[-1]), places
        )
        x = x + linear(mixed.reshape(n, WIDTH), p["attn_output"])
        h = norm(x, p["ffn_norm"])
        x = x + linear(jax.nn.silu(linear(h, p["ffn_gate"])) * linear(h, p["ffn_up"]), p["ffn_down"])
    return linear(norm(x[-1], w["output_norm"]), w["token_embd"]), filled


prefill = jax.jit(lambda w, tokens, cache: forward(w, tokens, None, cache), donate_argnames="cache")
decode = jax.jit(
    lambda w, token, place, cache: forward(w, token[None], place, cache), donate_argnames="cache"
)


def empty_cache(context):
    return [[np.zeros((KV_HEADS, context, HEAD), np.float32) for _ in "kv"] for _ in range(LAYERS)]


def gguf_file(folder, kind):
    """With no tokenizer, and q and k in the checkpoint's order of rows: good for timing only."""
    whole, wanted = folder / "F32.gguf", folder / f"{kind}.gguf"
    partial = folder / "partial.gguf"
    if not whole.exists():
        out = gguf.GGUFWriter(partial, "llama")
        out.add_block_count(LAYERS)
        out.add_context_length(8192)
        out.add_embedding_length(WIDTH)
        out.add_feed_forward_length(HIDDEN)
        out.add_head_count(HEADS)
        out.add_head_count_kv(KV_HEADS)
        out.add_rope_freq_base(THETA)
        out.add_layer_norm_rms_eps(EPSILON)
        out.add_vocab_size(VOCABULARY)
        out.add_tokenizer_model("none")
        for name, w in checkpoint(folder).items():
            out.add_tensor(f"{name}.weight", w.astype(np.float32))
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        partial.rename(whole)
    if not wanted.exists():
        subprocess.run(
            ["llama-quantize", "--pure", whole, partial, kind, "1"], check=True, capture_output=True
        )
        partial.rename(wanted)
    return wanted


def llama_seconds(path, test, options):
    command = ["llama-bench", "-m", path, "-t", options.threads, "-r", 3, "-o", "json", *test]
    text = subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
    return min(json.loads(text)[0]["samples_ns"]) / 1e9


def examples(kind, options):
    w = {k: quantise(v, kind) for k, v in checkpoint(options.folder).items()}
    return w, np.random.default_rng(0).integers(0, VOCABULARY, PROMPT, np.int32), empty_cache(options.context)


def reference(kind, options):
    """XLA's logits after the prompt and after one step."""
    w, tokens, cache = jax.device_put(examples(kind, options))
    first, cache = prefill(w, tokens, cache)
    return np.array(first), np.array(decode(w, np.int32(42), np.int32(PROMPT), cache)[0])


def contest(kind, path, expected, options):
    w, tokens, cache = examples(kind, options)
    token = np.int32(42)
    entries = {"prefill": (prefill, (w, tokens, cache)), "decode": (decode, (w, token, token, cache))}
    model = aotxla.compile_entries(entries, constants={"w": w}, threads=options.threads)
    row = {"library": len(pickle.dumps(model))}  # its code and its weights
    out = np.empty(VOCABULARY, np.float32), cache
    np.testing.assert_allclose(model["prefill"](tokens, cache, out=out)[0], expected[0], atol=5e-3)
    np.testing.assert_allclose(model["decode"](token, PROMPT, cache, out=out)[0], expected[1], atol=5e-3)

    def steps():
        for place in range(PROMPT, PROMPT + STEPS):
            model["decode"](token, place, cache, out=out)

    tests = {
        "prefill": (PROMPT, lambda: model["prefill"](tokens, cache, out=out), ["-p", PROMPT, "-n", 0]),
        "decode": (STEPS, steps, ["-p", 0, "-n", STEPS, "-d", PROMPT]),
    }
    for name, (count, ours, theirs) in tests.items():
        rounds = [
            (min(timeit.repeat(ours, number=1, repeat=3)), llama_seconds(path, theirs, options))
            for _ in range(options.rounds)
        ]
        row[name] = count / np.median(rounds, 0)
    return row


def apart(function, *args):
    """Run in a new process, so that memory is returned."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    folder = Path(tempfile.gettempdir(), "aotxla-llama")
    parser.add_argument("--folder", type=Path, default=folder, help="keeps the weights, 1.3 GB of them")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS)[:4])
    parser.add_argument("--context", type=int, default=512, help="the size of the JAX program's cache")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (shutil.which("llama-bench") and shutil.which("llama-quantize")):
        parser.error("llama-bench and llama-quantize must be on PATH")
    options.folder.mkdir(parents=True, exist_ok=True)

    heads = [x for test in ("Prefill", "Decode") for x in (f"{test}, tokens/s", "llama.cpp", "Ratio")]
    print(f"| Weights | {' | '.join(heads)} | Library, MB | GGUF, MB |\n| --- |{' --: |' * 8}")
    ratios = []
    for kind in options.formats:
        path = apart(gguf_file, options.folder, FORMATS[kind])
        row, cells = apart(contest, kind, path, apart(reference, kind, options), options), [kind]
        for ours, theirs in (row["prefill"], row["decode"]):
            ratios.append(ours / theirs)
            cells += [f"{ours:.0f}", f"{theirs:.0f}", f"{ratios[-1]:.2f}"]
        cells += [f"{size / 1e6:.0f}" for size in (row["library"], path.stat().st_size)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nThe geometric mean is {geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
