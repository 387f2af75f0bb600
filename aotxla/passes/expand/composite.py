"""Ops that are compositions of simpler ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from aotxla.errors import Error
from aotxla.hlo import build, internal, types
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import PRED, S32, S64, U8, ElementType
from aotxla.passes.expand import select_and_scatter
from aotxla.passes.rewrite import Rules, inline

RULES = Rules(select_and_scatter.RULES)

ELEMENTWISE_TARGETS = {"cpu_digamma_ffi": "digamma", "cpu_lgamma_ffi": "lgamma"}


@RULES("custom-call")
def expand_elementwise_call(node: Node) -> Node | None:
    opcode = ELEMENTWISE_TARGETS.get(node["custom_call_target"])
    if opcode is None:
        return None
    if [x.shape for x in node.operands] != [node.shape] or node.type.kind != "float":
        problem = f"%{node.name} calls {node['custom_call_target']!r} with the wrong shapes"
        raise Error(describe(node.origin, problem, "it takes one array of floats, and gives one like it"))
    return build.elementwise(opcode, node.operands[0])


# Batch norm. Narrow floats are widened throughout, so that the statistics keep their precision.


class _Features:
    """Moves between an operand's shape and one value for each feature."""

    def __init__(self, node: Node) -> None:
        self.node, self.dims, self.feature = node, node.operands[0].dims, node["feature_index"]
        self.others = other_dims(len(self.dims), [self.feature])
        self.operands = [build.convert(x, x.type.compute) for x in node.operands]

    def spread(self, values: Node) -> Node:
        return build.broadcast(values, self.dims, [self.feature])

    def sum(self, x: Node) -> Node:
        return build.fold("add", x, self.others)

    def average(self, total: Node) -> Node:
        return build.divide(total, math.prod(self.dims[d] for d in self.others))

    def inverse_deviation(self, variance: Node) -> Node:
        return build.elementwise("rsqrt", build.add(variance, self.node["epsilon"]))

    def normalise(self, centred: Node, scale: Node, offset: Node, variance: Node) -> Node:
        gain = build.multiply(scale, self.inverse_deviation(variance))
        return build.add(build.multiply(centred, self.spread(gain)), self.spread(offset))

    def results(self, *values: Node) -> Node:
        return build.tuple_of(
            build.convert(x, shape.type) for x, shape in zip(values, self.node.shape.elements)
        )


@RULES("batch-norm-inference")
def expand_batch_norm_inference(node: Node) -> Node:
    features = _Features(node)
    x, scale, offset, mean, variance = features.operands
    centred = build.subtract(x, features.spread(mean))
    return build.convert(features.normalise(centred, scale, offset, variance), node.type)


@RULES("batch-norm-training")
def expand_batch_norm_training(node: Node) -> Node:
    features = _Features(node)
    x, scale, offset = features.operands
    mean = features.average(features.sum(x))
    centred = build.subtract(x, features.spread(mean))
    variance = features.average(features.sum(build.multiply(centred, centred)))
    return features.results(features.normalise(centred, scale, offset, variance), mean, variance)


@RULES("batch-norm-grad")
def expand_batch_norm_grad(node: Node) -> Node:
    """dx = scale / deviation * (dy - mean(dy) - y * mean(dy * y)), where y is x normalised."""
    features = _Features(node)
    x, scale, mean, variance, gradient = features.operands
    inverse_deviation = features.inverse_deviation(variance)
    y = build.multiply(build.subtract(x, features.spread(mean)), features.spread(inverse_deviation))
    d_scale, d_offset = features.sum(build.multiply(gradient, y)), features.sum(gradient)

    centred = build.subtract(gradient, features.spread(features.average(d_offset)))
    projected = build.subtract(centred, build.multiply(y, features.spread(features.average(d_scale))))
    d_x = build.multiply(projected, features.spread(build.multiply(scale, inverse_deviation)))
    return features.results(d_x, d_scale, d_offset)


# Dots


@RULES("scaled-dot")
def expand_scaled_dot(node: Node) -> Node:
    """A dot of operands whose blocks each have a scale."""
    lhs, rhs, lhs_scale, rhs_scale = (build.convert(x, node.type.compute) for x in node.operands)
    return build.convert(_dot_like(node, _scaled(lhs, lhs_scale), _scaled(rhs, rhs_scale)), node.type)


def _scaled(x: Node, scale: Node) -> Node:
    if scale.rank == 0 or x.size == 0:  # a scalar is how an operand says that it has no scale
        return x
    blocked = [n for size, blocks in zip(x.dims, scale.dims) for n in (blocks, size // blocks)]
    return build.multiply(
        x, build.reshape(build.broadcast(scale, blocked, range(0, len(blocked), 2)), x.dims)
    )


def _dot_like(node: Node, lhs: Node, rhs: Node) -> Node:
    contracting = node["lhs_contracting_dims"], node["rhs_contracting_dims"]
    return build.dot(lhs, rhs, contracting, (node["lhs_batch_dims"], node["rhs_batch_dims"]))


@RULES("ragged-dot")
def expand_ragged_dot(node: Node) -> Node:
    """One dot, whose lhs gets a last dimension over the groups and is zero outside each."""
    lhs, rhs = (build.convert(x, node.type.compute) for x in node.operands[:2])
    (ragged,) = node["lhs_ragged_dims"]
    batch, contracting = node["lhs_batch_dims"], node["lhs_contracting_dims"]
    if ragged in batch:
        return build.convert(_dot_like(node, lhs, rhs), node.type)

    kin = contracting if ragged in contracting else other_dims(lhs.rank, batch, contracting)
    grouped = _split_into_groups(lhs, node.operands[2], ragged, (*batch, *kin[: kin.index(ragged)]))
    if ragged in contracting:  # each group has its own result
        product = _dot_like(node, grouped, rhs)
        groups = lhs.rank - len(contracting)
        product = build.transpose(product, (groups, *other_dims(product.rank, [groups])))
    else:  # each group has its own rhs
        summed = (*contracting, lhs.rank), (*node["rhs_contracting_dims"], *node["rhs_group_dims"])
        product = build.dot(grouped, rhs, summed, (batch, node["rhs_batch_dims"]))
    return build.convert(product, node.type)


def _split_into_groups(x: Node, sizes: Node, ragged: int, outer: Sequence[int]) -> Node:
    """The sizes are one vector, or else one for each index of the `outer` dimensions."""
    sizes, count = build.convert(sizes, S64), sizes.dims[-1]
    earlier = build.constant(np.tri(count, k=-1), S64)
    starts = build.dot(sizes, earlier, ([sizes.rank - 1], [1]))

    dims = (*x.dims, count)
    placed = (*outer[: sizes.rank - 1], x.rank)
    order = sorted(range(sizes.rank), key=placed.__getitem__)
    start, size = (build.broadcast(build.transpose(v, order), dims, sorted(placed)) for v in (starts, sizes))
    offset = build.subtract(build.iota(dims, ragged, S64), start)
    inside = build.and_(build.compare("GE", offset, 0), build.compare("LT", offset, size))
    return build.select(inside, build.broadcast(x, dims, range(x.rank)), 0)


# Data movement


@RULES("scan")
def expand_scan(node: Node) -> Node:
    """scan(inputs.., carries..) -> (outputs.., carries..), as a loop that carries them all."""
    (along,) = node["dimensions"]
    shapes = node.shape.elements if node.shape.is_tuple else (node.shape,)
    input_count, output_count = len(node.operands) - node["num_carries"], len(shapes) - node["num_carries"]
    length = node.operands[0].dims[along]

    def body(step: Node, *state: Node) -> Node:
        inputs, outputs = state[:input_count], state[input_count : input_count + output_count]
        at = build.subtract(length - 1, step) if node["is_reverse"] else step
        arguments = [*(_read_at(x, along, at) for x in inputs), *state[input_count + output_count :]]
        results = inline(node["to_apply"], arguments)
        written = [_write_at(output, along, at, x) for output, x in zip(outputs, results)]
        return build.tuple_of([build.add(step, 1), *inputs, *written, *results[output_count:]])

    blank = [build.full(shape.dims, 0, shape.type) for shape in shapes[:output_count]]
    state = [build.constant(0, S64), *node.operands[:input_count], *blank, *node.operands[input_count:]]
    if length > 0:
        carried = [x.shape for x in state]
        condition = build.function(
            "scan_condition", carried, lambda step, *_: build.compare("LT", step, length)
        )
        state = build.elements(internal.loop(state, condition, build.function("scan_body", carried, body)))
    return build.tuple_of(state[1 + input_count :]) if node.shape.is_tuple else state[-1]


def _starts(x: Node, along: int, at: Node) -> list[Node]:
    return [at if d == along else build.constant(0, at.type) for d in range(x.rank)]


def _read_at(x: Node, along: int, at: Node) -> Node:
    before, after = x.dims[:along], x.dims[along + 1 :]
    return build.reshape(build.dynamic_slice(x, _starts(x, along, at), (*before, 1, *after)), before + after)


def _write_at(x: Node, along: int, at: Node, value: Node) -> Node:
    update = build.reshape(value, (*x.dims[:along], 1, *x.dims[along + 1 :]))
    return build.dynamic_update_slice(x, update, _starts(x, along, at))


@RULES("shuffle")
def expand_shuffle(node: Node) -> Node:
    """Rotates each of the dimensions to the left."""
    (x,) = node.operands
    for dimension, shift in zip(node["dimensions"], node["shifts"]):
        n = x.dims[dimension]
        if n > 0 and (cut := shift % n):
            parts = build.slice_along(x, dimension, cut, n), build.slice_along(x, dimension, 0, cut)
            x = build.concatenate(parts, dimension)
    return x


# Bit patterns


@RULES("bitcast-convert")
def expand_resizing_bitcast(node: Node) -> Node | None:
    """The parts of a wide element lie along a last dimension, least significant first."""
    (x,) = node.operands
    if x.type.bits == node.type.bits and not {x.type.kind, node.type.kind} & {"complex", "pred"}:
        return None
    if 6 in (x.type.bits, node.type.bits):
        remedy = "no integer type is 6 bits wide; use convert"
        raise Error(describe(node.origin, f"bitcast-convert cannot read {x.type} as {node.type}", remedy))
    if x.type.kind == "complex":
        x = build.stack([build.elementwise(part, x, type=x.type.real) for part in ("real", "imag")], -1)
    if node.type.kind != "complex":
        return _reinterpret(x, node.type, node.dims)
    pairs = _reinterpret(x, node.type.real, (*node.dims, 2))
    return build.elementwise("complex", _part(pairs, 0), _part(pairs, 1), type=node.type)


def _reinterpret(x: Node, type: ElementType, dims: tuple[int, ...]) -> Node:
    """The bits of a real array, as another. A pred counts as a byte."""
    old, new = (U8 if t is PRED else types.unsigned(t.bits) for t in (x.type, type))
    bits = build.convert(x, old) if x.type is PRED else build.bitcast_convert(x, old)
    if old.bits > new.bits:
        split = (*x.dims, old.bits // new.bits)
        counts = build.multiply(build.iota(split, x.rank, S32), new.bits)
        spread = build.broadcast(build.convert(bits, old.compute), split, range(x.rank))
        bits = build.elementwise("shift-right-logical", spread, build.convert(counts, old.compute))
    elif old.bits < new.bits:
        parts = build.convert(build.reshape(bits, (*dims, new.bits // old.bits)), new.compute)
        bits = _part(parts, 0)
        for i in range(1, parts.dims[-1]):
            bits = build.or_(bits, build.elementwise("shift-left", _part(parts, i), i * old.bits))
    bits = build.reshape(build.convert(bits, new), dims)
    return build.convert(bits, type) if type is PRED else build.bitcast_convert(bits, type)


def _part(x: Node, index: int) -> Node:
    return build.reshape(build.slice_along(x, -1, index, index + 1), x.dims[:-1])
