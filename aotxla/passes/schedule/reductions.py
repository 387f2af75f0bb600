"""Gives reductions a type and a shape that are quick and accurate, and that threads can share."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import monoid
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import F32, F64, signed
from aotxla.hlo.views import stored_stride
from aotxla.passes.rewrite import Rules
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
def compare_as_integers(node: Node) -> Node | None:
    """A float maximum that heeds NaN and the sign of zero is a chain of several ops; an integer's is one."""
    opcode = monoid(node["to_apply"])
    if (
        opcode not in ("maximum", "minimum")
        or node.type not in (F32, F64)
        or cost.fits_registers(node.operands[0])
    ):
        return None
    type = signed(node.type.bits)
    # Flipping orders the floats from -NaN to NaN. Turning by the number of NaNs moves them all to one end.
    turn = ((1 << np.finfo(node.type.dtype).nmant) - 1) * (1 if opcode == "minimum" else -1)

    def flip(bits: Node) -> Node:
        sign = build.elementwise("shift-right-arithmetic", bits, type.bits - 1)
        return build.xor(bits, build.and_(sign, (1 << type.bits - 1) - 1))

    x, init = (build.add(flip(build.bitcast_convert(operand, type)), turn) for operand in node.operands)
    extreme = build.reduce([x], [init], node["dimensions"], build.combiner(opcode, type))
    return build.bitcast_convert(flip(build.subtract(extreme, turn)), node.type)


def rules(target: Target) -> Rules:
    table = Rules(RULES)
    table("reduce")(partial(reduce_in_chunks, target))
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
    if terms <= 2 * chunk:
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
