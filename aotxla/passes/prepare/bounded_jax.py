"""The ops of StableHLO that take sizes as operands, as `frontends/open_sizes.py` hands them on.

Each is a custom call. Its first operand is the op as it is at the upper bounds, which gives the result's
bounds and the op's attributes. The op's own operands follow.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from aotxla.errors import Error, pinning
from aotxla.hlo import build, sizes
from aotxla.hlo.graph import Node, WindowDimension
from aotxla.hlo.ops import SIZE_TARGET_PREFIX
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.sizes import Extent
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import S32
from aotxla.passes.prepare import bounded_ops, custom_calls, padded
from aotxla.passes.prepare.padded import Padded, Sizes
from aotxla.passes.prepare.size_values import extent_of, scalar, scalars, settled

_rules: OpcodeTable[Callable[..., Padded]] = OpcodeTable()
_USE_THE_OP = ("dimension", "dynamic_approx_top_k", "dynamic_rng_bit_generator", "dynamic_top_k")


def read_operands(node: Node) -> Sequence[Node]:
    """Without an op at the bounds whose value is not needed."""
    name = custom_calls.size_call(node)
    return node.operands[1:] if name and name not in _USE_THE_OP else node.operands


def propagate(node: Node, operands: Sequence[Padded]) -> Padded:
    name = custom_calls.size_call(node)
    if name not in _rules:
        raise Error(describe(node.origin, f"there is no call {SIZE_TARGET_PREFIX}{name}", "export it again"))
    return _rules[name](node, *operands)


def _numbers(x: Padded) -> list[Node]:
    return [settled(build.convert(element, S32)) for element in scalars(x.array)]


def _sized(node: Node, real: Sequence[Node]) -> Sizes:
    """The sizes of the result that are not its bounds."""
    for size, bound in zip(real, node.dims):
        extent = extent_of(size)
        if extent is None:
            problem = "an array has a size that is divided by an open size, or that may overflow"
            raise Error(describe(node.origin, problem, "pin the sizes that its shape depends on, in dims"))
        if isinstance(extent, sizes.Size) and not sizes.is_at_most(extent, bound):
            problem = f"an array has the size {extent}, which is not greatest at the upper bounds"
            remedy = pinning([x.name for x in sizes.symbols(extent)])
            raise Error(describe(node.origin, problem, f"use jnp.pad or a mask in its place, or {remedy}"))
    pairs = enumerate(zip(real, node.dims))
    return {d: padded.clamped(size, bound) for d, (size, bound) in pairs if extent_of(size) != bound}


def _fixed(node: Node, what: str, numbers: Sequence[Node]) -> list[int]:
    known = [n for x in numbers if isinstance(n := extent_of(x), int)]
    if len(known) < len(numbers):
        culprits = Padded(node, dict(enumerate(numbers)))
        raise padded.refusal(node, what, culprits, op=custom_calls.size_call(node).removeprefix("dynamic_"))
    return known


def _at_bounds(node: Node, opcode: str) -> Node:
    like = node.operands[0]
    while like.opcode != opcode and like.opcode in ("convert", "get-tuple-element"):
        like = like.operands[0]
    if like.opcode != opcode:
        raise Error(describe(node.origin, f"%{node.name} follows no {opcode}", "export it again"))
    return like


@_rules("value")
def _value(node: Node) -> Padded:
    [extent] = custom_calls.declared_sizes(node)
    return Padded(scalar(extent, node.type), {})


@_rules("dimension")
def _dimension(node: Node, x: Padded) -> Padded:
    return Padded(settled(build.convert(x.size(json.loads(node["backend_config"])), node.type)), {})


@_rules("dynamic_iota")
def _iota(node: Node, shape: Padded) -> Padded:
    dimension = json.loads(node["backend_config"])["iota_dimension"]
    return Padded(build.iota(node.dims, dimension, node.type), _sized(node, _numbers(shape)))


@_rules("dynamic_broadcast_in_dim")
def _broadcast(node: Node, x: Padded, shape: Padded) -> Padded:
    places = json.loads(node["backend_config"])["broadcast_dimensions"]
    kept = [d for d, size in enumerate(x.array.dims) if size == node.dims[places[d]]]
    source = build.reshape(x.array, [x.array.dims[d] for d in kept])
    return Padded(
        build.broadcast(source, node.dims, [places[d] for d in kept]), _sized(node, _numbers(shape))
    )


@_rules("dynamic_reshape")
def _reshape(node: Node, x: Padded, shape: Padded) -> Padded:
    real = _sized(node, _numbers(shape))
    return Padded(padded.reshaped(x, node.dims, real), real)


@_rules("real_dynamic_slice")
def _slice(node: Node, x: Padded, starts: Padded, lengths: Padded, strides: Padded) -> Padded:
    steps, spans = _fixed(node, "strides", _numbers(strides)), _numbers(lengths)
    real = _sized(node, [settled(build.divide(build.add(n, s - 1), s)) for n, s in zip(spans, steps)])
    reach = [max(0, (n - 1) * step + 1) for n, step in zip(node.dims, steps)]
    firsts, room = [], []
    for d, (start, span) in enumerate(zip(_numbers(starts), spans)):
        last = settled(build.maximum(build.subtract(x.size(d), span), 0))
        firsts.append(start if extent_of(last) != 0 else last)
        firsts[d] = settled(build.minimum(build.maximum(firsts[d], 0), last))
        room.append(padded.greatest(firsts[d], padded.greatest(last, x.array.dims[d])) + reach[d])
    part = build.dynamic_slice(padded.with_room(x.marked(), room), firsts, reach)
    return Padded(Padded(build.slice_of(part, zip([0] * node.rank, reach, steps)), real).marked(), real)


@_rules("dynamic_pad")
def _pad(node: Node, x: Padded, filler: Padded, lows: Padded, highs: Padded, gaps: Padded) -> Padded:
    real = []
    for d, (low, high, gap) in enumerate(
        zip(*map(_numbers, (lows, highs)), _fixed(node, "gaps", _numbers(gaps)))
    ):
        real.append(settled(build.add(build.add(bounded_ops.dilated(x.size(d), gap + 1), low), high)))
        if gap or extent_of(low) != 0 or extent_of(high) != 0:
            x = Padded(padded.padded(x, filler.array, d, low, gap, node.dims[d]), x.sizes)
    return Padded(x.array, _sized(node, real))


@_rules("dynamic_gather")
def _gather(node: Node, x: Padded, indices: Padded, slice_sizes: Padded) -> Padded:
    attributes = json.loads(node["backend_config"])
    lengths, like = _numbers(slice_sizes), {key: _frozen(value) for key, value in attributes.items()}
    sliced = other_dims(x.array.rank, like["collapsed_slice_dims"], like["operand_batching_dims"])
    real = dict(zip(like["offset_dims"], (lengths[d] for d in sliced)))
    batch = other_dims(indices.array.rank, [like["index_vector_dim"]])
    real |= dict(zip(other_dims(node.rank, like["offset_dims"]), map(indices.size, batch)))
    result = _sized(node, [real[d] for d in range(node.rank)])
    bounds = dict(zip(sliced, (node.dims[d] for d in like["offset_dims"])))
    like |= {"slice_sizes": tuple(bounds.get(d, 1) for d in range(x.array.rank)), "indices_are_sorted": False}
    gather = Node("gather", (), node.shape, like, node.name, node.origin)
    return Padded(Padded(bounded_ops.gathered(gather, x, indices, lengths), result).marked(), result)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _placed(
    x: Padded, filler: Node, d: int, window: WindowDimension, low: Node, count: int
) -> tuple[Padded, WindowDimension]:
    """A low padding that varies is added here, and not by the window."""
    if isinstance(extent_of(low), int):
        return Padded(x.masked([d], filler), x.sizes), window
    reach = (count - 1) * window.stride + (window.size - 1) * window.rhs_dilate + 1
    wide = padded.padded(x, filler, d, low, window.lhs_dilate - 1, reach)
    return Padded(wide, x.sizes), window._replace(low=0, high=0, lhs_dilate=1)


def _without(x: Padded, dimensions: Sequence[int]) -> Padded:
    return Padded(x.array, {d: size for d, size in x.sizes.items() if d not in dimensions})


@_rules("dynamic_conv")
def _convolution(node: Node, lhs: Padded, rhs: Padded, padding: Padded) -> Padded:
    like, edges, window, counts = _at_bounds(node, "convolution"), _numbers(padding), [], {}
    spatial, taps, outputs = (labels[2:] for labels in like["dim_labels"])
    for d, tap, output, w, low, high in zip(spatial, taps, outputs, like["window"], edges[::2], edges[1::2]):
        counts[output] = bounded_ops.window_count(lhs.size(d), w, build.add(low, high), rhs.size(tap))
        lhs, w = _placed(lhs, build.constant(0, lhs.array.type), d, w, low, node.dims[output])
        window.append(w)
    placed = like.with_operands(like.operands, window=tuple(window))
    [result] = bounded_ops.propagate(placed, [_without(lhs, spatial), rhs])
    real = [counts.get(d) or result.size(d) for d in range(node.rank)]
    return Padded(build.convert(result.array, node.type), _sized(node, real))


@_rules("dynamic_reduce_window")
def _reduce_window(node: Node, *operands: Padded) -> Padded:
    *arrays, lengths, strides, base_dilations, dilations, padding = operands
    _fixed(node, "strides", [n for x in (strides, base_dilations, dilations) for n in _numbers(x)])
    like, edges, count = _at_bounds(node, "reduce-window"), _numbers(padding), len(arrays) // 2
    xs, inits, window, real = arrays[:count], [x.array for x in arrays[count:]], [], []
    for d, (w, length, low, high) in enumerate(
        zip(like["window"], _numbers(lengths), edges[::2], edges[1::2])
    ):
        real.append(bounded_ops.window_count(xs[0].size(d), w, build.add(low, high), length))
        if not isinstance(extent_of(length), int):
            if not _spans_all(xs[0].extent(d), w, *map(extent_of, (length, low, high))):
                _fixed(node, "a window", [length])
            low = build.constant(w.low, S32)
        if w != WindowDimension() or extent_of(low) != 0 or extent_of(high) != 0:
            fillers = bounded_ops.identities(like, inits)
            placed = [_placed(x, filler, d, w, low, node.dims[d]) for x, filler in zip(xs, fillers)]
            xs, w = [x for x, _ in placed], placed[0][1]
        window.append(w)
    results = build.elements(like.with_operands([*(x.array for x in xs), *inits], window=tuple(window)))
    return Padded(results[node.operands[0]["index"] if count > 1 else 0], _sized(node, real))


def _spans_all(size: Extent | None, w: WindowDimension, length: Extent | None, *edges: Extent | None) -> bool:
    """Whether a window is as long as its dimension, and so makes a total, or every prefix or suffix."""
    if size is None or length != size or w.lhs_dilate * w.rhs_dilate > 1:
        return False
    return edges == (0, 0) or (w.stride == 1 and edges in ((size - 1, 0), (0, size - 1)))


@_rules("dynamic_top_k")
def _top_k(node: Node, result: Padded, x: Padded, k: Padded) -> Padded:
    real = [*map(result.size, range(node.rank - 1)), *_numbers(k)]
    return Padded(result.array, _sized(node, real))


@_rules("dynamic_approx_top_k", "dynamic_rng_bit_generator")
def _only_fixed(node: Node, result: Padded, *operands: Padded) -> Padded:
    _fixed(node, "a result", _numbers(operands[-1]))
    return result
