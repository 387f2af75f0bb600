"""Gives reductions a type and a shape that are quick and accurate, and that threads can share."""

from __future__ import annotations

import math
from functools import partial

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import is_arg_extreme, monoid, splat
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import F32, F64, S32, S64, signed
from aotxla.hlo.views import stored_stride
from aotxla.passes.rewrite import Rules, substitute
from aotxla.targets import cost
from aotxla.targets.processors import Target

RULES = Rules()


@RULES("reduce")
def accumulate_in_f32(node: Node) -> Node | None:
    """Sums and products of narrow floats are rounded once, and maxima need no rounding."""
    opcode = monoid(node["to_apply"])
    if not opcode or node.type.kind != "float" or node.type.compute is node.type:
        return None
    operands = (build.convert(x, F32) for x in node.operands)
    wide = node.with_operands(operands, Shape(F32, node.dims), to_apply=build.combiner(opcode, F32))
    return build.convert(wide, node.type)


@RULES("reduce")
def count_as_wide_as_the_values(node: Node) -> Node | None:
    """In an argmax, one mask then selects both the value and the index."""
    combiner = node["to_apply"]
    if not is_arg_extreme(combiner):
        return None
    x, counter, initial, first = node.operands
    type, start = signed(max(32, x.type.bits)), splat(first)
    iota = counter.operands[0] if counter.opcode == "broadcast" else counter
    if iota.opcode != "iota" or iota.type is type or iota.type not in (S32, S64):
        return None
    if start is None or max(abs(int(start)), *iota.dims) > S32.limits.max:
        return None
    indices = set(combiner.parameters[1::2])
    readers = (y for y in combiner.nodes if y.opcode != "select" and not indices.isdisjoint(y.operands))
    if any(y.opcode != "compare" or not indices.issuperset(y.operands) for y in readers):
        return None

    def combine(*scalars: Node) -> Node:
        new = dict(zip(combiner.parameters, scalars))
        value, picked = combiner.results
        substitute((y for y in combiner.nodes if y is not picked and y is not combiner.root), new)
        return build.tuple_of([new[value], build.select(*(new[y] for y in picked.operands))])

    d = iota["iota_dimension"]
    counted = build.iota(x.dims, d if iota is counter else counter["dimensions"][d], type)
    retyped = build.function(combiner.name, [Shape(x.type), Shape(type)] * 2, combine)
    initials = [initial, build.constant(int(start), type)]
    both = build.reduce([x, counted], initials, node["dimensions"], retyped)
    return build.tuple_of([build.element(both, 0), build.convert(build.element(both, 1), counter.type)])


def maximum_by_minimum(node: Node) -> Node | None:
    """On x86, a minimum that heeds NaN and the sign of zero takes three instructions, and a maximum six."""
    x, initial = node.operands[:2]
    if monoid(node["to_apply"]) != "maximum" or node.type not in (F32, F64) or cost.fits_registers(x):
        return None
    negated = map(build.negate, (x, initial))
    return build.negate(node.with_operands(negated, to_apply=build.combiner("minimum", node.type)))


def rules(target: Target) -> Rules:
    table = Rules(RULES)
    table("reduce")(partial(reduce_in_chunks, target))
    if target.architecture == "x86_64":
        table("reduce")(maximum_by_minimum)
    return table


def reduce_in_chunks(target: Target, node: Node) -> Node | None:
    """Reduces each chunk of the outermost long dimension, and then the chunks' results.

    The chunks depend only on the shape, so results are the same at every thread count.
    """
    opcode, x = monoid(node["to_apply"]), node.operands[0]
    reduced = sorted(d for d in node["dimensions"] if x.dims[d] > 1)
    if not opcode or not reduced:
        return None
    # A long chunk is accurate only if the lanes of vectors share it.
    along_rows = math.prod(x.dims[reduced[-1] + 1 :]) == 1
    along_rows &= target.vector_bytes > 0 and abs(stored_stride(x, reduced[-1]) or 0) <= 1
    chunk, terms = cost.REDUCE_CHUNK if along_rows else cost.COLUMN_REDUCE_CHUNK, x.size // node.size
    if terms <= 2 * chunk or not (x.type.is_inexact or cost.work(node) >= cost.FORK_WORK):
        return None
    along, size = reduced[0], x.dims[reduced[0]]
    stretch = _divisor_near(size, max(1, chunk * size // terms))
    whole = size // stretch * stretch
    start = build.constant(build.identity(opcode, x.type))
    split = (*x.dims[:along], size // stretch, stretch, *x.dims[along + 1 :])
    inner = [d + (d >= along) for d in node["dimensions"]]
    chunks = build.reduce(
        [build.reshape(build.slice_along(x, along, 0, whole), split)], [start], inner, node["to_apply"]
    )
    position = other_dims(len(split), inner).index(along)
    total = build.reduce([chunks], node.operands[1:], [position], node["to_apply"])
    if whole == size:
        return total
    rest = node.with_operands([build.slice_along(x, along, whole, size), start])
    return build.elementwise(opcode, total, rest)


def _divisor_near(size: int, wanted: int) -> int:
    """A divisor spares a second loop for the rest."""
    return next((n for n in range(wanted, wanted // 2, -1) if size % n == 0 and n % 16 == 0), wanted)
