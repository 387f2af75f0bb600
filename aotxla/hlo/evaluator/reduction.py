"""Ops that combine or order elements with a computation on scalars."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from aotxla.hlo.evaluator.elementwise import total_order
from aotxla.hlo.evaluator.indexing import rounds
from aotxla.hlo.evaluator.interpreter import apply, rule
from aotxla.hlo.evaluator.values import Array, Value, pack
from aotxla.hlo.evaluator.windows import taps
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import other_dims

# Longer reductions are first combined in pairs, which is quicker and rounds less.
_SEQUENTIAL_LENGTH = 32


@rule("map")
def map_elements(node: Node, *xs: Array) -> Array:
    return apply(node["to_apply"], *xs)[0]


@rule("reduce")
def reduce(node: Node, *operands: Array) -> Value:
    count, combiner, reduced = len(operands) // 2, node["to_apply"], sorted(node["dimensions"])
    dims, kept = operands[0].shape, other_dims(operands[0].ndim, reduced)
    length, result_dims = math.prod(dims[d] for d in reduced), tuple(dims[d] for d in kept)
    rows = [x.transpose(*reduced, *kept).reshape(length, *result_dims) for x in operands[:count]]
    while length > _SEQUENTIAL_LENGTH:
        even = length - length % 2
        pairs = apply(combiner, *(x[0:even:2] for x in rows), *(x[1:even:2] for x in rows))
        rows = [np.concatenate([paired, x[even:]]) for paired, x in zip(pairs, rows)]
        length = len(rows[0])
    totals = [np.broadcast_to(init, result_dims) for init in operands[count:]]
    for i in range(length):
        totals = apply(combiner, *totals, *(x[i, ...] for x in rows))
    return pack(totals)


@rule("reduce-window")
def reduce_window(node: Node, *operands: Array) -> Value:
    count, dims = len(operands) // 2, next(node.shape.leaves()).dims
    totals = [np.full(dims, init) for init in operands[count:]]
    for tap in taps(node["window"], operands[0].shape, dims):
        before = [total[tap.places] for total in totals]
        after = apply(node["to_apply"], *before, *(x[tap.elements] for x in operands[:count]))
        # A result may be a view of another total, so all are copied before any is written.
        for total, new in zip(totals, [x.copy() for x in after]):
            total[tap.places] = new
    return pack(totals)


@rule("select-and-scatter")
def select_and_scatter(node: Node, x: Array, source: Array, init: Array) -> Array:
    offsets = np.arange(x.size).reshape(x.shape)
    best, chosen = np.zeros(source.shape, x.dtype), np.full(source.shape, -1)
    for _, places, elements in taps(node["window"], x.shape, source.shape):
        keep = (chosen[places] >= 0) & apply(node["select"], best[places], x[elements])[0]
        best[places] = np.where(keep, best[places], x[elements])
        chosen[places] = np.where(keep, chosen[places], offsets[elements])
    targets, values, result = chosen[chosen >= 0], source[chosen >= 0], np.full(x.size, init)
    for turn in rounds(targets):
        result[targets[turn]] = apply(node["scatter"], result[targets[turn]], values[turn])[0]
    return result.reshape(x.shape)


@rule("sort")
def sort(node: Node, *xs: Array) -> Value:
    """A sorting network, since each of its stages can call the comparator on whole arrays. It is stable."""
    (along,) = node["dimensions"]
    rows = [np.moveaxis(x, along, 0) for x in xs]
    order = np.asarray(np.indices(rows[0].shape)[0])

    def precedes(a: Array, b: Array) -> Array:
        return apply(node["to_apply"], *(np.take_along_axis(x, i, 0) for x in rows for i in (a, b)))[0]

    for low, high in _bitonic_stages(len(order)):
        a, b = order[low], order[high]
        forward, backward = precedes(a, b), precedes(b, a)
        swap = np.where(forward == backward, b < a, backward)
        order[low], order[high] = np.where(swap, b, a), np.where(swap, a, b)
    return pack([np.moveaxis(np.take_along_axis(x, order, 0), 0, along) for x in rows])


def _bitonic_stages(length: int) -> Iterator[tuple[Array, Array]]:
    """The positions that each stage puts in order. Those past the end would hold the largest values."""
    positions = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            partners = positions ^ mask
            used = (positions < partners) & (partners < length)
            yield positions[used], partners[used]


def top(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    keys = total_order(x)
    order = np.argsort(~keys if largest else keys, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


@rule("topk")
def topk(node: Node, x: Array) -> Value:
    return top(x, node["k"], node["largest"])
