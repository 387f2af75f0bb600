"""Times aotxla beside ONNX Runtime on three networks.

The encoder is the pretrained all-MiniLM-L6-v2. The two image networks are written out in ONNX's own NCHW
operators, so that all of ONNX Runtime's layout optimisations apply.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

import aotxla
from benchmarks.timing import Race, check_agreement, race
from benchmarks.workloads import models
from benchmarks.workloads.common import Workload, rng


def contest(fn: Callable[..., Any], arg: np.ndarray, model: str | bytes, feed: dict[str, np.ndarray]) -> Race:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it spins through our rounds
    session, compiled = onnxruntime.InferenceSession(model, options), aotxla.compile(fn, arg)
    check_agreement(compiled(arg), session.run(None, feed)[0])
    return race(partial(compiled, arg), [partial(session.run, None, feed)])


def minilm_encoder(tokens: int) -> Callable[..., Any]:
    w = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return (
            jax.nn.standardize(x, epsilon=1e-12) * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]
        )

    def encode(ids):
        words, places, kinds = (
            w[f"embeddings.{k}_embeddings.weight"] for k in ("word", "position", "token_type")
        )
        x = norm("embeddings", jnp.asarray(words)[ids[0]] + places[:tokens] + kinds[0])
        for layer in (f"encoder.layer.{i}" for i in range(6)):
            q, k, v = (
                linear(f"{layer}.attention.self.{p}", x).reshape(-1, 12, 32)
                for p in ("query", "key", "value")
            )
            share = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) * 32**-0.5)
            mixed = jnp.einsum("hqk,khd->qhd", share, v).reshape(x.shape)
            x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
            wide = jax.nn.gelu(linear(f"{layer}.intermediate.dense", x), approximate=False)
            x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
        return x[None]

    return encode


def minilm_onnx() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm(tokens: int = 128) -> Race:
    ids = rng.integers(1000, 30000, (1, tokens))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return contest(minilm_encoder(tokens), ids, minilm_onnx(), feed)


class Graph:
    """An ONNX graph under construction. Values are names; arrays become initialisers."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def op(self, kind: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = [o if isinstance(o, str) else self.constant(o) for o in operands]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, layer: Any, stride: int = 1, group: int = 1) -> str:
        kernel = layer[0].transpose(3, 2, 0, 1)
        return self.op("Conv", x, kernel, layer[1], strides=[stride] * 2, group=group, auto_pad="SAME_UPPER")

    def classify(self, x: str, head: Any, work: Workload) -> Race:
        image = np.ascontiguousarray(work.args[0].transpose(0, 3, 1, 2))
        scores = self.op("Gemm", self.op("Flatten", self.op("GlobalAveragePool", x)), *head)
        ends = [
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
            for n, s in (("x", image.shape), (scores, None))
        ]
        graph = helper.make_graph(self.nodes, "network", *ends, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return contest(partial(work.fn, work.weights), work.args[0], model.SerializeToString(), {"x": image})


def resnet18() -> Race:
    work, g = models.resnet18(), Graph()
    stem, blocks, head = work.weights
    x = g.op("Relu", g.conv("x", stem, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
    for first, second, shortcut in blocks:
        y = g.conv(g.op("Relu", g.conv(x, first, 2 if shortcut else 1)), second)
        x = g.op("Relu", g.op("Add", y, g.conv(x, shortcut, 2) if shortcut else x))
    return g.classify(x, head, work)


def mobilenet() -> Race:
    work, g = models.mobilenet(), Graph()
    stem, blocks, head = work.weights
    limits = np.float32(0), np.float32(6)
    x = g.op("Clip", g.conv("x", stem, 2), *limits)
    for i, (depthwise, pointwise) in enumerate(blocks):
        x = g.op("Clip", g.conv(x, depthwise, 2 if i in (1, 3, 5, 11) else 1, len(depthwise[1])), *limits)
        x = g.op("Clip", g.conv(x, pointwise), *limits)
    return g.classify(x, head, work)


if __name__ == "__main__":
    print(f"| Network | aotxla, µs | ONNX Runtime {onnxruntime.__version__}, µs | Ratio |")
    print("| --- | --: | --: | --: |")
    for network in (minilm, resnet18, mobilenet):
        ours, theirs, ratio = network()
        print(f"| {network.__name__} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {ratio:.2f} |", flush=True)
