"""select-and-scatter, the gradient of max pooling.

First each window chooses an element. Small windows then need no scatter: each element of the result asks the
few windows that cover it whether it was chosen, which vectorises.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node, WindowDimension
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S32, S64
from aotxla.passes.rewrite import Rules

RULES = Rules()

_LARGEST_UNROLLED_WINDOW = 27
_NOWHERE = -1  # the position of padding, which is never chosen


class _Candidate(NamedTuple):
    value: Node
    position: Node


@RULES("select-and-scatter")
def expand_select_and_scatter(node: Node) -> Node:
    x, source, init = node.operands
    if x.size == 0 or source.size == 0:
        return build.broadcast(init, node.dims, ())
    if math.prod(w.size for w in node["window"]) > _LARGEST_UNROLLED_WINDOW:
        return _scatter(node, _choose_by_reduction(node))
    return _collect(node, _choose_unrolled(node))


def _better(select: Computation, earlier: _Candidate, later: _Candidate, may_be_padding: bool) -> _Candidate:
    keep = build.map_over(select, [earlier.value, later.value])
    if may_be_padding:
        keep = build.and_(keep, build.compare("NE", earlier.position, _NOWHERE))
        keep = build.or_(keep, build.compare("EQ", later.position, _NOWHERE))
    return _Candidate(*(build.select(keep, a, b) for a, b in zip(earlier, later)))


# Small windows. A position counts the elements of a window in row-major order.


def _choose_unrolled(node: Node) -> Node:
    x, source, _ = node.operands
    window: Sequence[WindowDimension] = node["window"]
    padding = [(w.low, w.high, 0) for w in window]
    is_padded = any(w.low > 0 or w.high > 0 for w in window)
    values, is_real = (
        build.pad(x, 0, padding),
        build.pad(build.broadcast(build.constant(True), x.dims, ()), 0, padding),
    )

    best = None
    for position, offsets in enumerate(np.ndindex(*(w.size for w in window))):
        bounds = [
            (at, at + (n - 1) * w.stride + 1, w.stride) for at, n, w in zip(offsets, source.dims, window)
        ]
        positions = build.full(source.dims, position, S32)
        if is_padded:
            positions = build.select(build.slice_of(is_real, bounds), positions, _NOWHERE)
        candidate = _Candidate(build.slice_of(values, bounds), positions)
        best = _better(node["select"], best, candidate, is_padded) if best else candidate
    assert best
    return best.position


def _collect(node: Node, chosen: Node) -> Node:
    """Views each padded dimension as [cell, offset], with a cell for each stride.

    An element is covered by the windows that start in its own cell and in a few before it.
    """
    _, source, init = node.operands
    window: Sequence[WindowDimension] = node["window"]
    cells = [max(-(-(w.low + n) // w.stride), count) for w, n, count in zip(window, node.dims, source.dims)]
    dims = [n for count, w in zip(cells, window) for n in (count, w.stride)]
    cell_dims, offset_dims = range(0, len(dims), 2), range(1, len(dims), 2)

    reach = [-(-w.size // w.stride) for w in window]
    positions = np.full([count * w.stride for count, w in zip(reach, window)], _NOWHERE - 1)
    sizes = [w.size for w in window]
    positions[tuple(map(slice, sizes))] = np.arange(math.prod(sizes)).reshape(sizes)

    result = build.broadcast(init, dims, ())
    for distances in itertools.product(*(reversed(range(count)) for count in reach)):  # in the windows' order
        shift = [(back, count - n - back, 0) for back, count, n in zip(distances, cells, source.dims)]
        theirs = build.broadcast(build.pad(chosen, _NOWHERE, shift), dims, cell_dims)
        covered = tuple(slice(back * w.stride, (back + 1) * w.stride) for back, w in zip(distances, window))
        own = build.broadcast(build.constant(positions[covered].copy(), S32), dims, offset_dims)
        update = build.broadcast(build.pad(source, 0, shift), dims, cell_dims)
        updated = build.map_over(node["scatter"], [result, update])
        result = build.select(build.compare("EQ", theirs, own), updated, result)

    padded = build.reshape(result, [count * w.stride for count, w in zip(cells, window)])
    trim = [(-w.low, w.low + n - size, 0) for w, n, size in zip(window, node.dims, padded.dims)]
    return build.pad(padded, init, trim)


# Large windows. A position counts the elements of the operand.


def _choose_by_reduction(node: Node) -> Node:
    x, source, _ = node.operands

    def combine(*parts: Node) -> Node:
        # A reduction may pair its elements in any order, and `select` favours the earlier.
        a, b = parts[:2], parts[2:]
        in_order = build.compare("LT", a[1], b[1])
        earlier = _Candidate(*(build.select(in_order, p, q) for p, q in zip(a, b)))
        later = _Candidate(*(build.select(in_order, q, p) for p, q in zip(a, b)))
        return build.tuple_of(_better(node["select"], earlier, later, may_be_padding=True))

    positions = build.reshape(build.iota([x.size], 0, S64), x.dims)
    operands = (x, positions, build.constant(0, x.type), build.constant(_NOWHERE, S64))
    combiner = build.function("choose", [Shape(x.type), Shape(S64)] * 2, combine)
    shape = tuple_shape([Shape(x.type, source.dims), Shape(S64, source.dims)])
    return build.element(
        Node("reduce-window", operands, shape, {"window": node["window"], "to_apply": combiner}), 1
    )


def _scatter(node: Node, chosen: Node) -> Node:
    _, source, init = node.operands
    attributes = {
        "update_window_dims": (),
        "inserted_window_dims": (0,),
        "scatter_dims_to_operand_dims": (0,),
        "input_batching_dims": (),
        "scatter_indices_batching_dims": (),
        "index_vector_dim": chosen.rank,
        "indices_are_sorted": False,
        "unique_indices": False,
        "to_apply": node["scatter"],
    }
    blank = build.broadcast(init, [node.size], ())
    return build.reshape(Node("scatter", (blank, chosen, source), blank.shape, attributes), node.dims)
