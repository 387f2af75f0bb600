"""Times one library of all-MiniLM-L6-v2, at several batches and lengths, beside ONNX Runtime.

In int8 both sides have int8 weights and quantise the activations in each call. A time is the least of many.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from safetensors.numpy import load_file

import aotxla

BOUNDS = {"batch": (1, 16), "length": (1, 256)}
SHAPES = [(batch, length) for batch in (1, 8) for length in (7, 33, 200)]


def weights(int8=False):
    w = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    w = {k: v for k, v in w.items() if v.dtype == np.float32}
    for name in [k for k, v in w.items() if int8 and v.ndim == 2 and k.startswith("encoder")]:
        w[f"{name}.scale"] = np.abs(w[name]).max(1) / 127
        w[name] = np.rint(w[name] / w[f"{name}.scale"][:, None]).astype(np.int8)
    return w


def encode(w, ids):
    """Each token's encoding. Zeros in ids are padding."""

    def linear(name, x):
        matrix, bias = w[f"{name}.weight"], w[f"{name}.bias"]
        if matrix.dtype != jnp.int8:
            return x @ matrix.T + bias
        step = jnp.abs(x).max(-1, keepdims=True) / 127
        product = jnp.matmul(jnp.rint(x / step).astype(jnp.int8), matrix.T, preferred_element_type=jnp.int32)
        return product * step * w[f"{name}.weight.scale"] + bias

    def norm(name, x):
        gain, bias = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return jax.nn.standardize(x, epsilon=1e-12) * gain + bias

    words, places, kinds = (
        w[f"embeddings.{k}_embeddings.weight"] for k in ("word", "position", "token_type")
    )
    x = norm("embeddings", words[ids] + places[: ids.shape[1]] + kinds[0])
    for layer in (f"encoder.layer.{i}" for i in range(6)):
        parts = (linear(f"{layer}.attention.self.{p}", x) for p in ("query", "key", "value"))
        q, k, v = (part.reshape(*ids.shape, 12, 32) for part in parts)
        scores = jnp.where(ids[:, None, None] != 0, jnp.einsum("bqhd,bkhd->bhqk", q, k) * 32**-0.5, -1e30)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
        wide = jax.nn.gelu(linear(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
    return x


def ours(w, threads):
    sizes = jax.export.symbolic_shape("batch, length", constraints=["length <= 256"])
    return aotxla.compile(
        lambda ids: encode(jax.tree.map(jnp.asarray, w), ids),
        jax.ShapeDtypeStruct(sizes, np.int32),
        dims=BOUNDS,
        threads=threads,
    )


def peer(int8, threads):
    onnxruntime.disable_telemetry_events()
    path, settings = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        onnxruntime.SessionOptions(),
    )
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        if int8:
            original, path = path, Path(folder, "int8.onnx")
            quantize_dynamic(original, path, per_channel=True)
        session = onnxruntime.InferenceSession(path, settings)

    def run(ids):
        ids = ids.astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, feed)[0]

    return run


def least_seconds(runners, ids, rounds):
    least = [np.inf] * len(runners)
    for _ in range(rounds):
        for i, run in enumerate(runners):
            time.sleep(0.02)  # the other side's threads stop spinning
            for _ in range(2 + 200 // ids.size):
                start = time.perf_counter()
                run(ids)
                least[i] = min(least[i], time.perf_counter() - start)
    return least


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    reference = peer(False, options.threads)
    print(f"| Type | Batch x length | aotxla, ms | ONNX Runtime {onnxruntime.__version__}, ms | Ratio |")
    print("| --- | --- | --: | --: | --: |")
    for kind, tolerance in ("f32", 1e-4), ("int8", 0.2):
        runners = ours(weights(kind == "int8"), options.threads), peer(kind == "int8", options.threads)
        ratios = []
        for batch, length in SHAPES:
            ids = np.random.default_rng(0).integers(1000, 30000, (batch, length), np.int32)
            expected = reference(ids)
            assert np.linalg.norm(runners[0](ids) - expected) < tolerance * np.linalg.norm(expected)
            own, other = least_seconds(runners, ids, options.rounds)
            ratios.append(other / own)
            print(
                f"| {kind} | {batch} x {length} | {1e3 * own:.1f} | {1e3 * other:.1f} | {other / own:.2f} |"
            )
        print(f"| {kind} | Geometric mean | | | **{geometric_mean(ratios):.2f}** |", flush=True)


if __name__ == "__main__":
    main()
