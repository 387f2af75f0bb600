"""One large operation or fusion, bound by arithmetic or memory."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads.common import (
    F32,
    F64,
    Workload,
    conv,
    filters,
    group,
    layer_norm,
    norm_weights,
    normal,
    rng,
)


@group("kernel", m=901, k=1103, n=777)
def gemm_f32(m=1024, k=1024, n=1024) -> Workload:
    return Workload(lambda _, a, b: a @ b, (normal(m, k), normal(k, n)), flops=2 * m * k * n)


@group("kernel", m=901, k=1103, n=777)
def gemm_f64(m=1024, k=1024, n=1024) -> Workload:
    return Workload(
        lambda _, a, b: a @ b, (normal(m, k, dtype=F64), normal(k, n, dtype=F64)), flops=2 * m * k * n
    )


@group("kernel", m=431, k=613, n=557)
def gemm_f64_transposed(m=500, k=700, n=600) -> Workload:
    return Workload(
        lambda _, a, b: a.T @ b.T, (normal(k, m, dtype=F64), normal(n, k, dtype=F64)), flops=2 * m * k * n
    )


@group("kernel", heads=7, length=331, depth=48)
def attention(heads=8, length=384, depth=64) -> Workload:
    def fn(_, q, k, v):
        return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) * depth**-0.5) @ v

    return Workload(
        fn, tuple(normal(heads, length, depth) for _ in range(3)), flops=4 * heads * length**2 * depth
    )


@group("kernel", side=45, channels=72)
def conv3x3(side=56, channels=64) -> Workload:
    def fn(w, x):
        return jax.nn.relu(conv(x, w[0]) + w[1])

    return Workload(
        fn, (normal(1, side, side, channels),), filters(3, channels, channels), 18 * (side * channels) ** 2
    )


@group("kernel", rows=907, columns=1237)
def softmax(rows=1024, columns=1000) -> Workload:
    return Workload(lambda _, x: jax.nn.softmax(x), (normal(rows, columns),))


@group("kernel", rows=777, columns=901)
def norm_gelu(rows=1024, columns=768) -> Workload:
    def fn(w, x):
        return jax.nn.gelu(layer_norm(w, x), approximate=False)

    return Workload(fn, (normal(rows, columns),), norm_weights(columns))


@group("kernel", n=250007)
def transcendental_f64(n=300_000) -> Workload:
    def fn(_, x):
        return jnp.sin(x) * jnp.exp(-x * x) + jnp.log1p(x * x) * jnp.cos(3 * x)

    return Workload(fn, (normal(n, dtype=F64),))


@group("kernel", rows=3001, columns=617)
def column_moments(rows=4096, columns=512) -> Workload:
    return Workload(lambda _, x: (x.mean(0), x.var(0), x.argmax(0)), (normal(rows, columns),))


@group("kernel", side=101)
def stencil_grad(side=128) -> Workload:
    def roughness(x):
        return sum((jnp.diff(x, axis=axis) ** 2).sum() for axis in range(3))

    return Workload(lambda _, x: jax.grad(roughness)(x), (normal(side, side, side),))


@group("kernel", rows=1237, columns=1409)
def transpose(rows=1500, columns=1100) -> Workload:
    return Workload(lambda _, x: x.T + 1, (normal(rows, columns),))


@group("kernel", nodes=4001, edges=43211, width=27)
def message_passing(nodes=5000, edges=50_000, width=32) -> Workload:
    def fn(_, x, source, target):
        return jax.ops.segment_sum(jnp.tanh(x[source]), target, nodes)

    source, target = rng.integers(0, nodes, (2, edges), np.int32)
    return Workload(fn, (normal(nodes, width), source, target))


@group("kernel", rows=51, columns=3001)
def sort_cumsum(rows=64, columns=4096) -> Workload:
    return Workload(lambda _, x: jnp.cumsum(jnp.sort(x), axis=1), (normal(rows, columns),))


@group("kernel", frames=199, size=441)
def spectrogram(frames=256, size=400) -> Workload:
    window = np.hanning(size).astype(F32)
    return Workload(lambda _, x: jnp.abs(jnp.fft.rfft(x * window)) ** 2, (normal(frames, size),))


@group("kernel", n=777777)
def random_normal(n=1_000_000) -> Workload:
    def fn(_, key_data):
        return jax.random.normal(jax.random.wrap_key_data(key_data), (n,), F32)

    return Workload(fn, (np.array([3, 4], np.uint32),))
