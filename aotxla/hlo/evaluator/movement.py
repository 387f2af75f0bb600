"""Ops that make arrays, or move their elements to places known beforehand."""

from __future__ import annotations

import numpy as np

from aotxla.hlo.evaluator.conversion import convert, reinterpret
from aotxla.hlo.evaluator.interpreter import rule
from aotxla.hlo.evaluator.values import Array, Value
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape


@rule("constant")
def constant(node: Node) -> Value:
    return _arrays(node["value"])


def _arrays(literal: Value) -> Value:
    return tuple(map(_arrays, literal)) if isinstance(literal, tuple) else literal.array


@rule("iota")
def iota(node: Node) -> Array:
    along = node["iota_dimension"]
    line = convert(np.arange(node.dims[along]), node.type)
    return np.broadcast_to(line.reshape([-1 if d == along else 1 for d in range(node.rank)]), node.dims)


@rule("broadcast")
def broadcast(node: Node, x: Array) -> Array:
    placed = node["dimensions"]
    ordered = x.transpose(sorted(range(x.ndim), key=placed.__getitem__))
    return np.broadcast_to(
        ordered.reshape([n if d in placed else 1 for d, n in enumerate(node.dims)]), node.dims
    )


@rule("reshape")
def reshape(node: Node, x: Array) -> Array:
    return x.reshape(node.dims)


@rule("transpose")
def transpose(node: Node, x: Array) -> Array:
    return x.transpose(node["dimensions"])


@rule("reverse")
def reverse(node: Node, x: Array) -> Array:
    return np.flip(x, node["dimensions"])


@rule("shuffle")
def shuffle(node: Node, x: Array) -> Array:
    for dimension, shift in zip(node["dimensions"], node["shifts"]):
        x = np.roll(x, -shift % max(x.shape[dimension], 1), dimension)
    return x


@rule("slice")
def static_slice(node: Node, x: Array) -> Array:
    return x[tuple(slice(*bounds) for bounds in node["slice"])]


@rule("concatenate")
def concatenate(node: Node, *xs: Array) -> Array:
    return np.concatenate(xs, node["dimensions"][0])


@rule("pad")
def pad(node: Node, x: Array, value: Array) -> Array:
    result = np.full(node.dims, value)
    sources, targets = [], []
    for size, padded, (low, _, interior) in zip(x.shape, node.dims, node["padding"]):
        step = interior + 1
        first, stop = max(-(low // step), 0), min(-((low - padded) // step), size)
        if first >= stop:
            return result
        sources.append(slice(first, stop))
        targets.append(slice(low + first * step, low + (stop - 1) * step + 1, step))
    result[tuple(targets)] = x[tuple(sources)]
    return result


@rule("bitcast-convert")
def bitcast_convert(node: Node, x: Array) -> Array:
    return reinterpret(x, node.type, x.shape if node.rank == node.operands[0].rank else node.dims)


@rule("bitcast")
def bitcast(node: Node, x: Array) -> Array:
    stored, order = x.transpose(_major_to_minor(node.operands[0].shape)), _major_to_minor(node.shape)
    dims = tuple(node.dims[d] for d in order)
    return reinterpret(stored, node.type, dims).reshape(dims).transpose(np.argsort(order).tolist())


def _major_to_minor(shape: Shape) -> tuple[int, ...]:
    return tuple(range(len(shape.dims))) if shape.layout is None else shape.layout[::-1]


@rule("get-dimension-size")
def get_dimension_size(node: Node, x: Array) -> Array:
    return np.asarray(x.shape[node["dimensions"][0]], np.int32)


@rule("set-dimension-size")
def set_dimension_size(node: Node, x: Array, size: Array) -> Array:
    (along,) = node["dimensions"]
    dims = [min(max(int(size), 0), node.dims[d]) if d == along else n for d, n in enumerate(x.shape)]
    result, common = np.zeros(dims, x.dtype), tuple(map(slice, map(min, dims, x.shape)))
    result[common] = x[common]
    return result


@rule("dynamic-reshape")
def dynamic_reshape(node: Node, x: Array, *sizes: Array) -> Array:
    dims = [min(max(int(size), 0), bound) for size, bound in zip(sizes, node.dims)]
    return np.resize(x, dims)
