"""Convolution and reduce-window, as a dot and a reduce over a view of the padded operand's windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aotxla.hlo import build, internal
from aotxla.hlo.graph import Computation, Node, WindowDimension
from aotxla.hlo.patterns import is_arg_extreme, monoid
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import PRED
from aotxla.passes.rewrite import Rules, Turn, inline
from aotxla.passes.schedule.reductions import accumulate_in_f32
from aotxla.targets import cost

RULES = Rules()


def _windows(x: Node, filler: Node, window: Sequence[WindowDimension]) -> Node:
    padded = build.pad(x, filler, ((w.low, w.high, w.lhs_dilate - 1) for w in window))
    sizes, strides, dilations = (
        [getattr(w, name) for w in window] for name in ("size", "stride", "rhs_dilate")
    )
    return internal.windows(padded, sizes, strides, dilations)


def _split(x: Node, dimension: int, groups: int) -> Node:
    """Takes a dimension apart into [groups, rest], and moves the groups to the front."""
    dims = (*x.dims[:dimension], groups, x.dims[dimension] // groups, *x.dims[dimension + 1 :])
    return build.transpose(
        build.reshape(x, dims), [dimension, *(d for d in range(len(dims)) if d != dimension)]
    )


# Ahead of the padding, since some narrow floats have no infinity or no zero to pad with.
RULES("reduce-window", turn=Turn.FIRST)(accumulate_in_f32)


@RULES("convolution")
def skip_holes(node: Node) -> Node | None:
    """Of a dilated image, as in a strided convolution's gradient, each output sees only every n-th tap.

    The outputs that see the same taps are a plain convolution, and those are interleaved.
    """
    lhs, rhs = node.operands
    for axis, w in enumerate(node["window"]):
        phases = w.lhs_dilate
        if not 1 < phases <= cost.DILATED_PHASES or w.stride * w.rhs_dilate > 1 or lhs.size * rhs.size == 0:
            continue
        source, taps, result = (labels[2 + axis] for labels in node["dim_labels"])
        kernel, extent = build.reverse(rhs, [taps] * w.rhs_reversal), node.dims[result]
        count, parts = math.ceil(extent / phases), []
        shape = Shape(node.type, (*node.dims[:result], count, *node.dims[result + 1 :]))
        for phase in range(phases):
            first = (w.low - phase) % phases
            size, low = len(range(first, w.size, phases)), (w.low - phase - first) // phases
            plain = WindowDimension(size, low=low, high=count + size - 1 - lhs.dims[source] - low)
            window = (*node["window"][:axis], plain, *node["window"][axis + 1 :])
            operands = lhs, build.slice_along(kernel, taps, min(first, w.size), w.size, phases)
            parts.append(node.with_operands(operands, shape, window=window))
        interleaved = (*node.dims[:result], count * phases, *node.dims[result + 1 :])
        return build.slice_along(
            build.reshape(build.stack(parts, result + 1), interleaved), result, 0, extent
        )
    return None


@RULES("convolution", turn=Turn.LAST)
def expand_convolution(node: Node) -> Node:
    """result[g, b, s.., o] = the sum of windows[g, b, s.., k.., i] * kernel[g, k.., i, o]"""
    if 0 in node.operands[0].dims + node.operands[1].dims:
        return build.full(node.dims, 0, node.type)
    lhs, rhs = node.operands
    (batch, feature, *spatial), (outputs, inputs, *taps), result_order = node["dim_labels"]
    window = [WindowDimension()] * lhs.rank
    for d, w in zip(spatial, node["window"]):
        window[d] = w
    rhs = build.reverse(rhs, (d for d, w in zip(taps, node["window"]) if w.rhs_reversal))

    summed = sorted(zip([feature, *spatial], [inputs, *taps]))
    order = [batch, *spatial, *(d if d == feature else lhs.rank + d for d, _ in summed)]
    patches = _windows(lhs, build.constant(0, lhs.type), window)
    units = [d for d in range(patches.rank) if d not in order]
    patches = build.reshape(build.transpose(patches, order + units), [patches.dims[d] for d in order])
    kernel = build.transpose(rhs, [*(d for _, d in summed), outputs])

    groups = node["feature_group_count"] * node["batch_group_count"]
    patches = _split(patches, order.index(batch if node["batch_group_count"] > 1 else feature), groups)
    kernel = _split(kernel, kernel.rank - 1, groups)
    product = _grouped_product(patches, kernel, node)
    channels_last = build.reshape(product, (*product.dims[:-2], rhs.dims[outputs]))
    return build.transpose(
        channels_last, build.inverse([result_order[0], *result_order[2:], result_order[1]])
    )


def _grouped_product(patches: Node, kernel: Node, convolution: Node) -> Node:
    """[g, rows.., depth..] times [g, depth.., o] is [rows.., g, o]."""
    depth = kernel.rank - 2
    rows = patches.rank - 1 - depth
    if kernel.dims[0] > 1 and kernel.dims[-1] < cost.MATMUL_COLUMNS:
        # Depthwise: the groups are what can be vectorised.
        dims = (*patches.dims[1 : 1 + rows], kernel.dims[0], kernel.dims[-1], *kernel.dims[1:-1])
        summed = range(rows + 2, len(dims))
        wide = convolution.type.compute
        a = build.broadcast(build.convert(patches, wide), dims, [rows, *range(rows), *summed])
        taps_first = build.transpose(kernel, [*range(1, 1 + depth), 0, 1 + depth])
        b = build.broadcast(build.convert(taps_first, wide), dims, [*summed, rows, rows + 1])
        return build.convert(build.fold("add", build.multiply(a, b), summed), convolution.type)
    product = build.dot(patches, kernel, (range(1 + rows, patches.rank), range(1, 1 + depth)), ([0], [0]))
    product = product.with_operands(product.operands, Shape(convolution.type, product.dims))
    return build.transpose(product, [*range(1, 1 + rows), 0, 1 + rows])


@RULES("reduce-window")
def recognise_cumulative(node: Node) -> Node | None:
    """A window as long as its dimension, padded on one side only, gives every prefix or every suffix."""
    moving = [(d, w) for d, w in enumerate(node["window"]) if w != WindowDimension()]
    if len(moving) != 1:
        return None
    [(dimension, window)] = moving
    count, size = len(node.operands) // 2, node.operands[0].dims[dimension]
    backwards = window == WindowDimension(size, high=size - 1)
    if not backwards and window != WindowDimension(size, low=size - 1):
        return None
    attributes = {"dimension": dimension, "reverse": backwards, "to_apply": node["to_apply"]}
    shape = node.shape if count > 1 else tuple_shape([node.shape])
    cumulative = Node("cumulative", node.operands, shape, attributes)
    return cumulative if count > 1 else build.element(cumulative, 0)


@RULES("reduce-window", turn=Turn.LAST)
def expand_reduce_window(node: Node) -> Node:
    count = len(node.operands) // 2
    xs, inits, combiner = list(node.operands[:count]), list(node.operands[count:]), node["to_apply"]
    fillers = [build.constant(build.identity(opcode, node.type))] if (opcode := monoid(combiner)) else inits
    padded = any(w.low > 0 or w.high > 0 or w.lhs_dilate > 1 for w in node["window"])
    if padded and not opcode and not is_arg_extreme(combiner):
        # Padding adds nothing, and no value is known to add nothing, so a mask says what is padding.
        xs.append(build.full(xs[0].dims, True, PRED))
        fillers = inits = [*inits, build.constant(False)]
        combiner = _masked(combiner)
    views = [_windows(x, filler, node["window"]) for x, filler in zip(xs, fillers)]
    results = build.elements(build.reduce(views, inits, range(xs[0].rank, views[0].rank), combiner))
    return build.tuple_of(results[:count]) if count > 1 else results[0]


def _masked(combiner: Computation) -> Computation:
    count = len(combiner.results)

    def combine(*parameters: Node) -> Node:
        totals, elements, valid = parameters[:count], parameters[count + 1 : -1], parameters[-1]
        combined = inline(combiner, [*totals, *elements])
        return build.tuple_of([*(build.select(valid, *pair) for pair in zip(combined, totals)), valid])

    return build.function(combiner.name, [*(x.shape for x in combiner.results), Shape(PRED)] * 2, combine)
