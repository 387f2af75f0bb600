"""What each op does with dynamic sizes: where its result has them, and which padding it must not read.

A size passes along a parallel axis of any op. The rules here are for the axes that are reduced or opaque.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from aotxla.errors import Error
from aotxla.hlo import build
from aotxla.hlo.dimensions import Axis, Role, axes
from aotxla.hlo.graph import Node, WindowDimension
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, row_major_strides
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import PRED, S32, S64
from aotxla.passes.rewrite import inline

Sizes = dict[int, Node]  # an s32 scalar for each dynamic dimension


class Padded(NamedTuple):
    array: Node
    sizes: Sizes

    def size(self, dimension: int) -> Node:
        return self.sizes.get(dimension) or build.constant(self.array.dims[dimension], S32)

    def inside(self, dimensions: Iterable[int]) -> Node:
        """Which elements are not padding along these dimensions."""
        dims = self.array.dims
        tests = [
            build.compare("LT", build.iota(dims, d), self.sizes[d]) for d in dimensions if d in self.sizes
        ]
        return reduce(build.and_, tests) if tests else build.full(dims, True, PRED)

    def masked(self, dimensions: Iterable[int], filler: build.Operand) -> Node:
        dynamic = [d for d in dimensions if d in self.sizes]
        return build.select(self.inside(dynamic), self.array, filler) if dynamic else self.array


# (node, operands..) -> the new node, and the sizes that its results share
_propagates: OpcodeTable[Callable[..., tuple[Node, Sizes]]] = OpcodeTable()


def propagate(node: Node, operands: Sequence[Padded]) -> list[Padded]:
    result, sizes = _propagates.get(node.opcode, _parallel)(node, *operands)
    return [Padded(x, sizes) for x in build.elements(result)]


def _unsupported(node: Node, what: str) -> Error:
    remedy = "pad the array to a fixed size first, with a value that leaves the result alone"
    return Error(describe(node.origin, f"{node.opcode} cannot take {what} of dynamic size", remedy))


def _unmasked(node: Node, operands: Iterable[Padded]) -> Node:
    return node.with_operands(x.array for x in operands)


def _along(node: Node, operands: Sequence[Padded], *roles: Role) -> Iterator[tuple[Axis, Node]]:
    """The op's axes of these roles along which some operand has a dynamic size, and that size."""
    for axis in axes(node):
        sizes = [x.sizes[d] for x, d in zip(operands, axis.operands) if d is not None and d in x.sizes]
        if sizes and axis.role in roles:
            yield axis, sizes[-1]


def _passed(node: Node, operands: Sequence[Padded], role: Role = Role.PARALLEL) -> Sizes:
    """By the dimensions of the result."""
    return {d: size for axis, size in _along(node, operands, role) if (d := axis.results[0]) is not None}


def _masked(node: Node, operands: Sequence[Padded], fillers: Sequence[build.Operand]) -> list[Node]:
    """The first operands, each with its filler wherever any operand has padding along a reduced axis."""
    reduced = list(_along(node, operands, Role.REDUCED))
    masked = []
    for number, (x, filler) in enumerate(zip(operands, fillers)):
        sizes = {d: size for axis, size in reduced if (d := axis.operands[number]) is not None}
        masked.append(Padded(x.array, sizes | x.sizes).masked(sizes, filler))
    return masked


def _parallel(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    passing = {pair for axis, _ in _along(node, operands, Role.PARALLEL) for pair in enumerate(axis.operands)}
    if any((number, d) not in passing for number, x in enumerate(operands) for d in x.sizes):
        raise _unsupported(node, "an operand")
    return _unmasked(node, operands), _passed(node, operands)


def _shared(operands: Iterable[Padded]) -> Sizes:
    return {d: size for x in operands for d, size in x.sizes.items()}


def _clamp(size: Node, bound: int) -> Node:
    return build.minimum(build.maximum(size, 0), bound)


def _is_at_bound(size: Node, bound: int) -> bool:
    return size.opcode == "constant" and int(size.literal.array) == bound


# Sizes themselves


@_propagates("get-dimension-size")
def _get_size(node: Node, x: Padded) -> tuple[Node, Sizes]:
    return build.convert(x.size(node["dimensions"][0]), node.type), {}


@_propagates("set-dimension-size")
def _set_size(node: Node, x: Padded, size: Padded) -> tuple[Node, Sizes]:
    (dimension,) = node["dimensions"]
    sizes = {d: n for d, n in x.sizes.items() if d != dimension}
    if not _is_at_bound(size.array, node.dims[dimension]):
        sizes[dimension] = _clamp(size.array, node.dims[dimension])
    return x.array, sizes


@_propagates("dynamic-reshape")
def _dynamic_reshape(node: Node, x: Padded, *sizes: Padded) -> tuple[Node, Sizes]:
    dynamic = {d: _clamp(sizes[d].array, node.dims[d]) for d in sorted(node.shape.bounded)}
    return _reshaped(x, node.dims, dynamic), dynamic


@_propagates("reshape")
def _reshape(node: Node, x: Padded) -> tuple[Node, Sizes]:
    sizes: Sizes = {}
    if node.size == 0:
        return _unmasked(node, [x]), sizes
    for old, new in _reshape_groups(x.array.dims, node.dims):
        if any(d in x.sizes for d in old):
            candidates = (
                [d for d in new if d in node.shape.bounded] or [d for d in new if node.dims[d] > 1] or new
            )
            if len(candidates) != 1:
                raise _unsupported(node, "a split dimension")
            others = math.prod(node.dims[d] for d in new if d != candidates[0])
            sizes[candidates[0]] = build.divide(reduce(build.multiply, map(x.size, old)), others)
    return _reshaped(x, node.dims, sizes), sizes


def _reshape_groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new dimensions that hold the same elements."""
    cuts = {math.prod(old[:d]) for d in range(len(old) + 1)} & {
        math.prod(new[:d]) for d in range(len(new) + 1)
    }

    def run(dims: Sequence[int], cut: int) -> list[int]:
        return [d for d in range(len(dims)) if min(c for c in cuts if c >= math.prod(dims[: d + 1])) == cut]

    return [(run(old, cut), run(new, cut)) for cut in sorted(cuts)]


def _reshaped(x: Padded, dims: tuple[int, ...], sizes: Sizes) -> Node:
    """The elements that are not padding keep their row-major order."""
    result = Padded(build.reshape(x.array, dims), sizes)
    if x.array.size == 0 or (set(x.sizes) <= {0} and set(sizes) <= {0}):  # the padding is all at the end
        return result.array
    rank = build.full(dims, 0, S32)
    for d in range(len(dims)):
        rank = build.add(build.multiply(rank, result.size(d)), build.iota(dims, d))
    position = build.full(dims, 0, S32)
    for d, stride in reversed(list(enumerate(row_major_strides(x.array.dims)))):
        position = build.add(
            position, build.multiply(build.elementwise("remainder", rank, x.size(d)), stride)
        )
        rank = build.divide(rank, x.size(d))
    return build.take_along(build.reshape(x.array, [x.array.size]), position, 0)


# Data movement


@_propagates("reverse")
def _reverse(node: Node, x: Padded) -> tuple[Node, Sizes]:
    result = build.reverse(x.array, (d for d in node["dimensions"] if d not in x.sizes))
    for d in node["dimensions"]:
        if d in x.sizes:
            mirrored = build.subtract(build.subtract(x.sizes[d], 1), build.iota(node.dims[: d + 1], d))
            result = build.take_along(result, mirrored, d)
    return result, x.sizes


@_propagates("slice")
def _slice(node: Node, x: Padded) -> tuple[Node, Sizes]:
    sizes = {}
    for d, size in x.sizes.items():
        start, _, stride = node["slice"][d]
        if node.dims[d] != 1 or d in node.shape.bounded:  # XLA takes a single element to be there
            sizes[d] = _clamp(build.divide(build.add(size, stride - 1 - start), stride), node.dims[d])
    return _unmasked(node, [x]), sizes


@_propagates("dynamic-slice", "gather")
def _look_up(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    """As in XLA, a part of a dimension is taken to be there."""
    return _unmasked(node, operands), _passed(node, operands)


@_propagates("dynamic-update-slice")
def _dynamic_update_slice(node: Node, x: Padded, update: Padded, *starts: Padded) -> tuple[Node, Sizes]:
    at = [start.array for start in starts]
    merged = update.masked(update.sizes, build.dynamic_slice(x.array, at, update.array.dims))
    return node.with_operands([x.array, merged, *at]), x.sizes


@_propagates("pad")
def _pad(node: Node, x: Padded, filler: Padded) -> tuple[Node, Sizes]:
    sizes = {}
    for d, size in x.sizes.items():
        low, high, gap = node["padding"][d]
        gaps = build.multiply(build.maximum(build.subtract(size, 1), 0), gap)
        sizes[d] = _clamp(build.add(build.add(size, gaps), low + high), node.dims[d])
    return node.with_operands([x.masked(x.sizes, filler.array), filler.array]), sizes


@_propagates("concatenate")
def _concatenate(node: Node, *parts: Padded) -> tuple[Node, Sizes]:
    (along,) = node["dimensions"]
    result, sizes = _unmasked(node, parts), _shared(parts)
    if along in sizes:  # each part covers the padding of the one before it
        end = parts[0].size(along)
        for part in parts[1:]:
            starts = (end if d == along else build.constant(0, S32) for d in range(node.rank))
            result, end = (
                build.dynamic_update_slice(result, part.array, starts),
                build.add(end, part.size(along)),
            )
        sizes[along] = end
    return result, sizes


@_propagates("scatter")
def _scatter(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    count = len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    sizes = _shared(targets)
    dynamic = list(_along(node, operands, *Role))
    for axis, _ in dynamic:
        is_window = axis.operands[count] is None and any(axis.operands[-1] in x.sizes for x in updates)
        if is_window and axis.results[0] not in sizes:
            raise _unsupported(node, "a window")

    # An update in the padding is sent out of bounds, where it is skipped.
    counts = {d: size for axis, size in dynamic if (d := axis.operands[count]) is not None}
    masked = Padded(build.convert(indices.array, S64), counts).masked(counts, -1) if counts else indices.array
    return node.with_operands([*(x.array for x in targets), masked, *(x.array for x in updates)]), sizes


# Ops that combine elements. As in XLA, a reduction's initial value is taken to be its identity.


@_propagates("reduce")
def _reduce(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    inits = [x.array for x in operands[len(operands) // 2 :]]
    return node.with_operands([*_masked(node, operands, inits), *inits]), _passed(node, operands)


@_propagates("reduce-window")
def _reduce_window(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    inits, sizes = [x.array for x in operands[len(operands) // 2 :]], _shared(operands)
    masked = [Padded(x.array, sizes).masked(sizes, init) for x, init in zip(operands, inits)]
    counts = {d: _window_count(size, node["window"][d]) for d, size in sizes.items()}
    return node.with_operands(masked + inits), counts


def _window_count(size: Node, window: WindowDimension) -> Node:
    dilated = build.maximum(build.add(build.multiply(build.subtract(size, 1), window.lhs_dilate), 1), 0)
    span = (window.size - 1) * window.rhs_dilate + 1
    starts = build.add(dilated, window.low + window.high - span + window.stride)
    return build.maximum(build.divide(starts, window.stride), 0)


@_propagates("dot")
def _dot(node: Node, lhs: Padded, rhs: Padded) -> tuple[Node, Sizes]:
    """Zeros on one side would not do, since the other's padding may be infinite."""
    return node.with_operands(_masked(node, [lhs, rhs], [0, 0])), _passed(node, [lhs, rhs])


@_propagates("convolution")
def _convolution(node: Node, lhs: Padded, rhs: Padded) -> tuple[Node, Sizes]:
    labels = node["dim_labels"]
    if any(d in rhs.sizes for d in labels.rhs[2:]):
        raise _unsupported(node, "a window")
    has_dynamic_features = labels.lhs[1] in lhs.sizes or bool(rhs.sizes)
    if node["batch_group_count"] > 1 or (node["feature_group_count"] > 1 and has_dynamic_features):
        raise _unsupported(node, "groups")
    windows, sizes = dict(zip(labels.result[2:], node["window"])), _passed(node, [lhs, rhs])
    sizes |= {d: _window_count(n, windows[d]) for d, n in _passed(node, [lhs, rhs], Role.OPAQUE).items()}
    lhs = Padded(lhs.masked(labels.lhs[2:], 0), lhs.sizes)
    return node.with_operands(_masked(node, [lhs, rhs], [0, 0])), sizes


@_propagates("sort")
def _sort(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    """Whether an element is padding becomes the first key."""
    first = Padded(operands[0].array, _shared(operands))
    if node["dimensions"][0] not in first.sizes:
        return _unmasked(node, operands), first.sizes

    def less(*parameters: Node) -> Node:
        *elements, left, right = parameters
        tied = build.and_(build.compare("EQ", left, right), inline(node["to_apply"], elements)[0])
        return build.or_(build.compare("GT", left, right), tied)

    arrays = [*(x.array for x in operands), first.inside(node["dimensions"])]
    comparator = build.function("padding_last", (Shape(x.type) for x in arrays for _ in range(2)), less)
    sort = node.with_operands(arrays, build.results_shape([x.shape for x in arrays]), to_apply=comparator)
    return build.tuple_of(build.elements(sort)[:-1]), first.sizes


@_propagates("topk")
def _topk(node: Node, x: Padded) -> tuple[Node, Sizes]:
    last = x.array.rank - 1
    worst = build.identity("maximum" if node["largest"] else "minimum", x.array.type)
    sizes = {d: build.minimum(size, node["k"]) if d == last else size for d, size in x.sizes.items()}
    return node.with_operands([x.masked([last], build.constant(worst, x.array.type))]), sizes
