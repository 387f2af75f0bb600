"""What each op does with dynamic sizes: where its result has them, and which padding it must not read.

A size passes along a parallel axis of any op. The rules here are for the axes that are reduced or opaque.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

from aotxla.hlo import build
from aotxla.hlo.dimensions import Axis, Role, axes, reshape_runs
from aotxla.hlo.graph import Computation, Node, WindowDimension
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import monoids
from aotxla.hlo.positions import Scattering
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import PRED, S32, S64, U32, U64
from aotxla.passes.expand import composite, linalg, sort
from aotxla.passes.prepare import padded
from aotxla.passes.prepare.padded import Padded, Sizes, clamped, refusal
from aotxla.passes.prepare.size_values import extent_of, scalars, settled
from aotxla.passes.rewrite import inline

# How much these need of their operands is plain to later passes, which also look for patterns among them.
_UNMARKED = ELEMENTWISE | {
    "broadcast", "convolution", "dot", "get-dimension-size", "map", "pad", "reduce", "reduce-window",
    "reshape", "set-dimension-size", "slice", "transpose",
}  # fmt: skip

# (node, operands..) -> the new node, and the sizes that its results share
_propagates: OpcodeTable[Callable[..., tuple[Node, Sizes]]] = OpcodeTable()


def propagate(node: Node, operands: Sequence[Padded]) -> list[Padded]:
    is_marked = node.opcode not in _UNMARKED
    operands = [Padded(x.marked(), x.sizes) if is_marked else x for x in operands]
    result, found = _propagates.get(node.opcode, _parallel)(node, *operands)
    results = []
    for x in build.elements(result):
        real = ((d, settled(size)) for d, size in found.items())
        value = Padded(x, {d: size for d, size in real if extent_of(size) != x.dims[d]})
        results.append(Padded(value.marked(), value.sizes) if is_marked else value)
    return results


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
    stuck = [
        Padded(x.array, {d: size for d, size in x.sizes.items() if (number, d) not in passing})
        for number, x in enumerate(operands)
    ]
    if any(x.sizes for x in stuck):
        raise refusal(node, "an operand", *stuck)
    return _unmasked(node, operands), _passed(node, operands)


def _shared(operands: Iterable[Padded]) -> Sizes:
    return {d: size for x in operands for d, size in x.sizes.items()}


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
        sizes[dimension] = clamped(size.array, node.dims[dimension])
    return x.array, sizes


@_propagates("dynamic-reshape")
def _dynamic_reshape(node: Node, x: Padded, *sizes: Padded) -> tuple[Node, Sizes]:
    dynamic = {d: clamped(sizes[d].array, node.dims[d]) for d in sorted(node.shape.bounded)}
    return padded.reshaped(x, node.dims, dynamic), dynamic


@_propagates("reshape")
def _reshape(node: Node, x: Padded) -> tuple[Node, Sizes]:
    sizes: Sizes = {}
    if node.size == 0:
        return _unmasked(node, [x]), sizes
    for old, new in reshape_runs(x.array.dims, node.dims):
        if any(d in x.sizes for d in old):
            candidates = (
                [d for d in new if d in node.shape.bounded] or [d for d in new if node.dims[d] > 1] or new
            )
            if len(candidates) != 1:
                raise refusal(node, "a split dimension", x)
            others = math.prod(node.dims[d] for d in new if d != candidates[0])
            sizes[candidates[0]] = build.divide(reduce(build.multiply, map(x.size, old)), others)
    return padded.reshaped(x, node.dims, sizes), sizes


# Data movement


@_propagates("reverse")
def _reverse(node: Node, x: Padded) -> tuple[Node, Sizes]:
    result = build.reverse(x.array, (d for d in node["dimensions"] if d not in x.sizes))
    for d in node["dimensions"]:
        if d in x.sizes:
            mirrored = build.subtract(build.subtract(x.sizes[d], 1), build.iota([node.dims[d]], 0))
            result = Padded(padded.take(result, mirrored, d), x.sizes).marked()
    return result, x.sizes


@_propagates("slice")
def _slice(node: Node, x: Padded) -> tuple[Node, Sizes]:
    sizes = {}
    for d, size in x.sizes.items():
        start, _, stride = node["slice"][d]
        if node.dims[d] != 1 or d in node.shape.bounded:  # XLA takes a single element to be there
            sizes[d] = clamped(build.divide(build.add(size, stride - 1 - start), stride), node.dims[d])
    return _unmasked(node, [x]), sizes


def _at_most(starts: Node, last: Node) -> Node:
    is_wide = starts.type.bits > 32
    type = (U64 if is_wide else U32) if starts.type.kind == "unsigned" else (S64 if is_wide else S32)
    return build.minimum(build.convert(starts, type), settled(build.convert(last, type)))


def _last_start(size: Node, length: build.Operand) -> Node:
    return settled(build.maximum(build.subtract(size, length), 0))


@_propagates("dynamic-slice")
def _dynamic_slice(node: Node, x: Padded, *starts: Padded) -> tuple[Node, Sizes]:
    """As in XLA, a part of a dimension is taken to be there."""
    at = [
        _at_most(start.array, _last_start(x.size(d), node.dims[d])) if d in x.open else start.array
        for d, start in enumerate(starts)
    ]
    return node.with_operands([x.array, *at]), _passed(node, [x, *starts])


@_propagates("gather")
def _gather(node: Node, x: Padded, indices: Padded) -> tuple[Node, Sizes]:
    lengths = [build.constant(n, S32) for n in node["slice_sizes"]]
    return gathered(node, x, indices, lengths), _passed(node, [x, indices])


def gathered(node: Node, x: Padded, indices: Padded, lengths: Sequence[Node]) -> Node:
    """Clamps each start so that a slice of its real length is inside the array's real size."""
    indexed, along, starts = node["start_index_map"], node["index_vector_dim"], indices.marked()
    if not any(d in x.open or not isinstance(extent_of(lengths[d]), int) for d in indexed):
        return node.with_operands([x.marked(), starts])
    lasts, room = [_last_start(x.size(d), lengths[d]) for d in indexed], list(x.array.dims)
    limits = lasts[0] if len(lasts) == 1 else build.broadcast(build.stack(lasts, 0), starts.dims, [along])
    for n, d in enumerate(indexed):
        first = settled(_at_most(scalars(starts)[n], lasts[n])) if starts.size == len(lasts) else lasts[n]
        room[d] = padded.greatest(first, padded.greatest(lasts[n], room[d])) + node["slice_sizes"][d]
    return node.with_operands([padded.with_room(x.marked(), room), _at_most(starts, limits)])


@_propagates("dynamic-update-slice")
def _dynamic_update_slice(node: Node, x: Padded, update: Padded, *starts: Padded) -> tuple[Node, Sizes]:
    at = [start.array for start in starts]
    partial = [d for d in update.sizes if not padded.has_same_size(x, update, d)]
    for d in range(node.rank):
        if d in x.open or d in update.open:
            at[d] = settled(_at_most(at[d], _last_start(x.size(d), update.size(d))))
    if any(d in update.open for d in partial):  # at its bounds, the update might not fit
        lasts = (_last_start(x.size(d), update.size(d)) for d in range(node.rank))
        at = [settled(build.convert(build.maximum(_at_most(*pair), 0), S32)) for pair in zip(at, lasts)]
        moved, covered = padded.overlaid(x, update, at)
        return build.select(covered, moved, x.array), x.sizes
    merged = update.masked(partial, build.dynamic_slice(x.array, at, update.array.dims))
    return node.with_operands([x.array, merged, *at]), x.sizes


def dilated(size: Node, dilation: int) -> Node:
    gaps = build.multiply(build.maximum(build.subtract(size, 1), 0), dilation - 1)
    return settled(build.add(size, gaps))


@_propagates("pad")
def _pad(node: Node, x: Padded, filler: Padded) -> tuple[Node, Sizes]:
    sizes = {}
    for d, size in x.sizes.items():
        low, high, gap = node["padding"][d]
        sizes[d] = clamped(build.add(dilated(size, gap + 1), low + high), node.dims[d])
    moving = [d for d in x.sizes if any(node["padding"][d])]
    return node.with_operands([x.masked(moving, filler.array), filler.array]), sizes


@_propagates("concatenate")
def _concatenate(node: Node, *parts: Padded) -> tuple[Node, Sizes]:
    (along,) = node["dimensions"]
    result, sizes = _unmasked(node, parts), _shared(parts)
    if along in sizes:  # each part covers the padding of the one before it
        first = next(n for n, part in enumerate(parts) if along in part.sizes)
        end = settled(build.add(parts[first].size(along), sum(x.array.dims[along] for x in parts[:first])))
        ahead = build.concatenate([x.array for x in parts[: first + 1]], along)
        result = padded.with_room(ahead, node.dims)
        for part in parts[first + 1 :]:
            starts = (end if d == along else build.constant(0, S32) for d in range(node.rank))
            end, result = (
                settled(build.add(end, part.size(along))),
                build.dynamic_update_slice(result, part.array, starts),
            )
            result = Padded(result, {along: end}).marked()
        sizes[along] = end
    return result, sizes


@_propagates("scatter")
def _scatter(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    count = len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    sizes, update, windows = _shared(targets), Padded(updates[0].array, _shared(updates)), Scattering(node)
    target, indexed = Padded(targets[0].array, sizes), node["scatter_dims_to_operand_dims"]
    spanned = other_dims(target.array.rank, node["inserted_window_dims"], node["input_batching_dims"])
    spans = dict(zip(spanned, node["update_window_dims"]))
    partial = [
        e for d, e in spans.items() if e in update.open and not padded.has_same_size(target, update, d, e)
    ]
    if any(e in update.sizes and e not in update.open and d not in sizes for d, e in spans.items()):
        raise refusal(node, "a window")

    # An update in the padding, or a window that leaves the real array, is sent out of bounds and skipped.
    dynamic = list(_along(node, operands, *Role))
    counts = {d: size for axis, size in dynamic if (d := axis.operands[count]) is not None}
    lasts = [_last_start(target.size(d), update.size(spans[d]) if d in spans else 1) for d in indexed]
    starts = indices.array
    if any(d in spans and (d in target.open or spans[d] in partial) for d in indexed):
        limits, along = build.convert(build.stack(lasts, 0), S64), node["index_vector_dim"]
        limits = (
            build.broadcast(limits, starts.dims, [along]) if len(lasts) > 1 else build.reshape(limits, ())
        )
        starts = build.convert(starts, S64)
        starts = build.select(build.compare("LE", starts, limits), starts, -1)
    starts = Padded(build.convert(starts, S64), counts).masked(counts, -1) if counts else starts
    if not partial:
        return node.with_operands([*(x.array for x in targets), starts, *(x.array for x in updates)]), sizes
    if starts.size == len(indexed):
        corner = dict(zip(indexed, scalars(indices.array)))
        return _scatter_once(node, targets, corner, spans, updates), sizes
    room = list(target.array.dims)
    for d, last in zip(indexed, lasts):
        room[d] = padded.greatest(last, room[d]) + windows.extents[d]
    return _scatter_where(node, targets, room, starts, updates, update.inside(partial)), sizes


def _scatter_once(
    node: Node, targets: Sequence[Padded], corner: Sizes, spans: dict[int, int], updates: Sequence[Padded]
) -> Node:
    """A scatter of one window is elementwise, once the window has been moved to its place."""
    x, zero, fits = targets[0], build.constant(0, S32), build.constant(True, PRED)
    dims = [updates[0].array.dims[spans[d]] if d in spans else 1 for d in range(x.array.rank)]
    real = {d: updates[0].sizes[e] for d, e in spans.items() if e in updates[0].sizes}
    parts, at = [Padded(build.reshape(u.array, dims), real) for u in updates], [zero] * x.array.rank
    for d, start in corner.items():
        wide, last = build.convert(start, S64), build.convert(_last_start(x.size(d), parts[0].size(d)), S64)
        inside = settled(build.minimum(build.maximum(wide, 0), last))
        at[d], fits = settled(build.convert(inside, S32)), build.and_(fits, build.compare("EQ", inside, wide))
    moved, covered = zip(*(padded.overlaid(x, part, at) for part in parts))
    combiner, old = node["to_apply"], [target.array for target in targets]
    combined = (
        build.map_over(Computation(combiner.name, combiner.parameters, result), [*old, *moved])
        for result in combiner.results
    )
    is_hit = build.and_(covered[0], settled(fits))
    return build.tuple_of(build.select(is_hit, *pair) for pair in zip(combined, old))


def _scatter_where(
    node: Node,
    targets: Sequence[Padded],
    room: Sequence[int],
    starts: Node,
    updates: Sequence[Padded],
    is_real: Node,
) -> Node:
    """Whether an element of a window is real becomes one more update, which the combiner heeds."""
    count = len(targets)

    def combine(*scalars: Node) -> Node:
        old, new, counts = scalars[:count], scalars[count + 1 : -1], scalars[-1]
        combined = inline(node["to_apply"], [*old, *new])
        return build.tuple_of([*(build.select(counts, *pair) for pair in zip(combined, old)), counts])

    wide = [padded.with_room(x.array, room) for x in targets]
    wide.append(build.full(wide[0].dims, False, PRED))
    combiner = build.function("where_real", [Shape(x.type) for x in wide] * 2, combine)
    operands, shape = [*wide, starts, *(x.array for x in updates), is_real], build.tuple_of(wide).shape
    results = build.elements(node.with_operands(operands, shape, to_apply=combiner))
    bounds = [(0, n, 1) for n in targets[0].array.dims]
    return build.tuple_of(build.slice_of(x, bounds) for x in results[:count])


# Ops that combine elements


def identities(node: Node, inits: Sequence[Node]) -> list[Node]:
    """Where the combiner has none that is known, the initial value is taken to be one, as in XLA."""
    known = zip(monoids(node["to_apply"]), inits)
    return [
        build.constant(0 if opcode == "add" else build.identity(opcode, x.type), x.type)
        for opcode, x in known
    ] or list(inits)


@_propagates("reduce")
def _reduce(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    inits = [x.array for x in operands[len(operands) // 2 :]]
    masked = _masked(node, operands, identities(node, inits))
    return node.with_operands([*masked, *inits]), _passed(node, operands)


@_propagates("reduce-window")
def _reduce_window(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    inits, sizes = [x.array for x in operands[len(operands) // 2 :]], _shared(operands)
    moving = [d for d in sizes if node["window"][d] != WindowDimension()]
    masked = [Padded(x.array, sizes).masked(moving, y) for x, y in zip(operands, identities(node, inits))]
    counts = {d: window_count(size, node["window"][d]) for d, size in sizes.items()}
    return node.with_operands(masked + inits), counts


def window_count(
    size: Node, w: WindowDimension, padding: Node | None = None, length: Node | None = None
) -> Node:
    """The last two replace the window's own."""
    span = dilated(length, w.rhs_dilate) if length else (w.size - 1) * w.rhs_dilate + 1
    room = build.subtract(build.add(dilated(size, w.lhs_dilate), padding or w.low + w.high), span)
    return settled(build.divide(build.maximum(build.add(room, w.stride), 0), w.stride))


@_propagates("select-and-scatter")
def _select_and_scatter(node: Node, x: Padded, source: Padded, init: Padded) -> tuple[Node, Sizes]:
    """The windows that are left hold only real elements, unless the window itself pads."""
    moving = {d: size for d, size in x.sizes.items() if node["window"][d] != WindowDimension()}
    if any(node["window"][d].high > 0 for d in moving) or (moving and not monoids(node["scatter"])):
        raise refusal(node, "an operand", Padded(x.array, moving))
    nothing = [build.constant(build.identity(opcode, node.type)) for opcode in monoids(node["scatter"])]
    masked = source.masked(moving, nothing[0]) if moving else source.array
    return node.with_operands([x.array, masked, init.array]), x.sizes


@_propagates("dot")
def _dot(node: Node, lhs: Padded, rhs: Padded) -> tuple[Node, Sizes]:
    """Zeros on one side would not do, since the other's padding may be infinite."""
    return node.with_operands(_masked(node, [lhs, rhs], [0, 0])), _passed(node, [lhs, rhs])


@_propagates("convolution")
def _convolution(node: Node, lhs: Padded, rhs: Padded) -> tuple[Node, Sizes]:
    labels = node["dim_labels"]
    grouped: list[list[int]] = [[], []]
    if node["feature_group_count"] * node["batch_group_count"] > 1:
        grouped = [[labels.lhs[node["feature_group_count"] > 1]], [labels.rhs[0]]]
    stuck = [
        Padded(x.array, {d: x.sizes[d] for d in ds if d in x.sizes}) for x, ds in zip((lhs, rhs), grouped)
    ]
    if any(x.sizes for x in stuck):
        raise refusal(node, "groups", *stuck)
    sizes = _passed(node, [lhs, rhs])
    sizes |= {labels.result[0]: lhs.sizes[labels.lhs[0]]} if labels.lhs[0] in lhs.sizes else {}
    for d, tap, output, w in zip(labels.lhs[2:], labels.rhs[2:], labels.result[2:], node["window"]):
        if tap in rhs.sizes and (w.rhs_reversal or tap not in rhs.open):
            raise refusal(node, "a window", rhs)
        if d in lhs.sizes:
            sizes[output] = window_count(lhs.size(d), w, length=rhs.size(tap))
    lhs = Padded(lhs.masked(labels.lhs[2:], 0), lhs.sizes)
    return node.with_operands(_masked(node, [lhs, rhs], [0, 0])), sizes


@_propagates("custom-call")
def _custom_call(node: Node, *operands: Padded) -> tuple[Node, Sizes]:
    target, [x, *_] = node["custom_call_target"], operands
    if target in composite.ELEMENTWISE_TARGETS:
        return _unmasked(node, operands), _shared(operands)
    if target == "TopK":
        return _top(node, x, node.shape.elements[0].dims[-1], is_largest=True)
    batch_rank = max(y.array.rank for y in operands) - 2 if linalg.handles(target) else 0
    stuck = [Padded(y.array, {d: n for d, n in y.sizes.items() if d >= batch_rank}) for y in operands]
    if any(y.sizes for y in stuck):
        raise refusal(node, "an operand", *stuck)
    return _unmasked(node, operands), _shared(operands)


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
    ordered = node.with_operands(arrays, build.results_shape([x.shape for x in arrays]), to_apply=comparator)
    return build.tuple_of(build.elements(ordered)[:-1]), first.sizes


@_propagates("topk")
def _topk(node: Node, x: Padded) -> tuple[Node, Sizes]:
    return _top(node, x, node["k"], node["largest"])


def _top(node: Node, x: Padded, k: int, is_largest: bool) -> tuple[Node, Sizes]:
    """It ranks keys, since a NaN may lie beyond infinity. Padding comes last, and so loses a tie."""
    last = x.array.rank - 1
    sizes = {d: build.minimum(size, k) if d == last else size for d, size in x.sizes.items()}
    if last not in x.sizes:
        return _unmasked(node, [x]), sizes
    keys = sort.unsigned_keys(x.array, is_total=True, is_descending=not is_largest)
    dims, indices = node.shape.elements[0].dims, node.shape.elements[1]
    shape, attributes = tuple_shape([Shape(keys.type, dims), indices]), {"k": k, "largest": True}
    masked = Padded(keys, x.sizes).masked([last], 0)
    _, order = build.elements(Node("topk", (masked,), shape, attributes, node.name, node.origin))
    return build.tuple_of([build.take_along(x.array, order, last), order]), sizes
