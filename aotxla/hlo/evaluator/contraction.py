"""Products, transforms and linear algebra. They are computed in double and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from aotxla.hlo.evaluator.conversion import convert, in_double, narrowed, type_of, widened
from aotxla.hlo.evaluator.interpreter import rule
from aotxla.hlo.evaluator.values import Array, Value
from aotxla.hlo.evaluator.windows import taps
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import other_dims

_TRANSFORMS: dict[str, Callable[..., Array]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def for_sums(node: Node, *xs: Array) -> list[Array]:
    """In a type that holds the sums of their products. Integers wrap, as they would in a narrower one."""
    kinds = {node.type.kind, *(type_of(x).kind for x in xs)}
    dtype = np.complex128 if "complex" in kinds else np.float64 if "float" in kinds else np.int64
    return [widened(x).astype(dtype) for x in xs]


def _product(node: Node, lhs: Array, rhs: Array) -> Array:
    batch, contracting = node["lhs_batch_dims"], node["lhs_contracting_dims"]
    lhs_free = other_dims(lhs.ndim, batch, contracting)
    rhs_free = other_dims(rhs.ndim, node["rhs_batch_dims"], node["rhs_contracting_dims"])
    a = _grouped(lhs, batch, lhs_free, contracting)
    b = _grouped(rhs, node["rhs_batch_dims"], node["rhs_contracting_dims"], rhs_free)
    return np.reshape(a @ b, [lhs.shape[d] for d in batch + lhs_free] + [rhs.shape[d] for d in rhs_free])


def _grouped(x: Array, *groups: Sequence[int]) -> Array:
    """With one dimension for each group of its own."""
    order = [d for group in groups for d in group]
    return x.transpose(order).reshape([math.prod(x.shape[d] for d in group) for group in groups])


@rule("dot")
def dot(node: Node, lhs: Array, rhs: Array) -> Array:
    return convert(_product(node, *for_sums(node, lhs, rhs)), node.type)


@rule("scaled-dot")
def scaled_dot(node: Node, *operands: Array) -> Array:
    def scaled(x: Array, scale: Array) -> Array:
        for d, blocks in enumerate(scale.shape):
            scale = np.repeat(scale, x.shape[d] // blocks, d)
        return x * scale if scale.ndim else x  # a scalar stands for no scale

    lhs, rhs, lhs_scale, rhs_scale = for_sums(node, *operands)
    return convert(_product(node, scaled(lhs, lhs_scale), scaled(rhs, rhs_scale)), node.type)


@rule("ragged-dot")
def ragged_dot(node: Node, lhs: Array, rhs: Array, sizes: Array) -> Array:
    (ragged,), batch, contracting = (
        node["lhs_ragged_dims"],
        node["lhs_batch_dims"],
        node["lhs_contracting_dims"],
    )
    lhs, rhs = for_sums(node, lhs, rhs)
    if ragged in batch:
        return convert(_product(node, lhs, rhs), node.type)
    order = batch + (contracting if ragged in contracting else other_dims(lhs.ndim, batch, contracting))
    positions = np.indices(lhs.shape, sparse=True)
    sizes = widened(sizes).astype(np.int64)[tuple(positions[d] for d in order[: sizes.ndim - 1])]
    offsets = positions[ragged][..., None] - (np.cumsum(sizes, -1) - sizes)
    inside = (offsets >= 0) & (offsets < sizes)

    result = np.zeros(node.dims, lhs.dtype)
    for group in range(sizes.shape[-1]):
        rows = np.where(inside[..., group], lhs, 0)
        if ragged in contracting:
            result[group] = _product(node, rows, rhs)
        else:
            result += _product(node, rows, rhs.take([group], node["rhs_group_dims"][0])).reshape(node.dims)
    return convert(result, node.type)


@rule("convolution")
def convolution(node: Node, lhs: Array, rhs: Array) -> Array:
    labels, window = node["dim_labels"], node["window"]
    lhs, rhs = for_sums(node, lhs.transpose(labels.lhs), rhs.transpose(labels.rhs))
    rhs = np.flip(rhs, tuple(2 + d for d, dimension in enumerate(window) if dimension.rhs_reversal))
    batch, outputs, *places = (node.dims[d] for d in labels.result)
    groups, inputs, spatial = (
        node["feature_group_count"] * node["batch_group_count"],
        rhs.shape[1],
        lhs.shape[2:],
    )

    # Both kinds of group become a leading dimension: images[group, batch, spatial.., input feature].
    if node["batch_group_count"] > 1:
        images = lhs.reshape(groups, batch, inputs, *spatial)
    else:
        images = lhs.reshape(batch, groups, inputs, *spatial).swapaxes(0, 1)
    images, kernels = np.moveaxis(images, 2, -1), rhs.reshape(groups, outputs // groups, *rhs.shape[1:])
    sums = np.zeros((groups, batch, *places, outputs // groups), lhs.dtype)
    for tap in taps(window, spatial, places):
        patch, weights = images[:, :, *tap.elements], kernels[:, :, :, *tap.position].swapaxes(1, 2)
        products = _grouped(patch, [0], range(1, patch.ndim - 1), [patch.ndim - 1]) @ weights
        sums[:, :, *tap.places] += products.reshape(*patch.shape[:-1], outputs // groups)
    result = np.moveaxis(sums, (0, -1), (1, 2)).reshape(batch, outputs, *places)
    return convert(result.transpose(np.argsort(labels.result)), node.type)


@rule("fft")
def fft(node: Node, x: Array) -> Array:
    if not x.size or not node.size:
        return np.zeros(node.dims, node.type.dtype)
    lengths = node["fft_length"]
    return narrowed(_TRANSFORMS[node["fft_type"]](in_double(x), lengths, range(-len(lengths), 0)), node.type)


@rule("cholesky")
def cholesky(node: Node, a: Array) -> Array:
    a = in_double(a) if node["lower"] else in_double(a).swapaxes(-1, -2)
    factor = np.zeros_like(a)
    failed = np.zeros(a.shape[:-2], bool)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - np.sum(factor[..., j:, :j] * factor[..., j, None, :j].conj(), -1)
        pivot = np.sqrt(column[..., :1].real)
        failed |= ~(pivot[..., 0] > 0)
        factor[..., j, j], factor[..., j + 1 :, j] = pivot[..., 0], column[..., 1:] / pivot
    factor[failed] = complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan
    return narrowed(factor if node["lower"] else factor.swapaxes(-1, -2), node.type)


@rule("triangular-solve")
def triangular_solve(node: Node, a: Array, b: Array) -> Array:
    a, x, lower = in_double(a), in_double(b), node["lower"]
    if node["transpose_a"] == "ADJOINT":
        a = a.conj()
    # x a = b is a' x' = b', so a solve on the right is one on the left with everything transposed.
    if (node["transpose_a"] != "NO_TRANSPOSE") == node["left_side"]:
        a, lower = a.swapaxes(-1, -2), not lower
    rows, n = x if node["left_side"] else x.swapaxes(-1, -2), a.shape[-1]
    for i in range(n) if lower else reversed(range(n)):
        known = slice(0, i) if lower else slice(i + 1, n)
        rows[..., i, :] -= np.sum(a[..., i, known, None] * rows[..., known, :], -2)
        if not node["unit_diagonal"]:
            rows[..., i, :] /= a[..., i, i, None]
    return narrowed(x, node.type)


@rule("batch-norm-inference", "batch-norm-training", "batch-norm-grad")
def batch_norm(node: Node, *operands: Array) -> Value:
    feature, type = node["feature_index"], node.operands[0].type
    # With the features last, a value for each broadcasts by itself.
    x, scale, *rest = (np.moveaxis(in_double(v), feature if v.ndim > 1 else 0, -1) for v in operands)
    others = tuple(range(x.ndim - 1))
    count = math.prod(x.shape[:-1])
    if node.opcode == "batch-norm-grad":
        mean, variance, gradient = rest
        deviation = np.sqrt(variance + node["epsilon"])
        normal = (x - mean) / deviation
        extras = [np.sum(gradient * normal, others), np.sum(gradient, others)]
        result = scale / deviation * (gradient - (extras[1] + normal * extras[0]) / count)
    else:
        offset, *extras = rest
        if node.opcode == "batch-norm-training":
            mean = np.sum(x, others) / count
            extras = [mean, np.sum((x - mean) ** 2, others) / count]
        result = (x - extras[0]) / np.sqrt(extras[1] + node["epsilon"]) * scale + offset
    result = narrowed(np.moveaxis(result, -1, feature), type)
    return (result, *(narrowed(v, type) for v in extras)) if node.shape.is_tuple else result
