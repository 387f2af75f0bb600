"""Arithmetic identities. For floats, only those that XLA applies too, or that keep every special value."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_literal, is_splat, monoid, splat
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32, F64, PRED, unsigned
from aotxla.passes.rewrite import Rules

RULES = Rules()

_LARGEST_EXPANDED_POWER = 3


@RULES("add", "and", "maximum", "minimum", "multiply", "or", "xor")
def literal_goes_last(node: Node) -> Node | None:
    a, b = node.operands
    symmetric = node.type.kind != "complex" or node.opcode in ("add", "multiply")
    return node.with_operands((b, a)) if symmetric and is_literal(a) and not is_literal(b) else None


@RULES("add", "subtract", "or", "xor", "shift-left", "shift-right-arithmetic", "shift-right-logical")
def zero_changes_nothing(node: Node) -> Node | None:
    return node.operands[0] if is_splat(node.operands[1], 0) else None


@RULES("multiply", "divide", "power")
def one_changes_nothing(node: Node) -> Node | None:
    return node.operands[0] if is_splat(node.operands[1], 1) else None


@RULES("multiply", "and")
def zero_absorbs_integers(node: Node) -> Node | None:
    return node.operands[1] if not node.type.is_inexact and is_splat(node.operands[1], 0) else None


@RULES("and", "or")
def combine_with_true(node: Node) -> Node | None:
    a, b = node.operands
    if a is b or (node.type is PRED and is_splat(b, 1)):
        return a if node.opcode == "and" else b
    return None


@RULES("compare")
def compare_predicates(node: Node) -> Node | None:
    """p != q -> p ^ q, p < q -> ~p & q, and so on: logic, which masks of any width can do."""
    p, q = node.operands
    if p.type is not PRED:
        return None
    match node["direction"]:
        case "EQ" | "NE":
            holds = build.xor(p, q)
        case "LT" | "GE":
            holds = build.and_(build.not_(p), q)
        case _:
            holds = build.and_(p, build.not_(q))
    return holds if node["direction"] in ("NE", "LT", "GT") else build.not_(holds)


@RULES("divide")
def multiply_by_reciprocal(node: Node) -> Node | None:
    """x / c -> x * (1 / c), as in XLA, unless the reciprocal would overflow or lose bits."""
    divisor = splat(node.operands[1])
    if divisor is None or node.type not in (F32, F64):
        return None
    tiny = float(np.finfo(node.type.dtype).tiny)
    if not tiny <= abs(float(divisor)) <= 1 / tiny:
        return None
    return build.multiply(node.operands[0], build.constant(1 / divisor, node.type))


@RULES("power")
def expand_small_power(node: Node) -> Node | None:
    """Whole and half exponents need only products and a square root."""
    x, exponent = node.operands[0], splat(node.operands[1])
    if exponent is None or node.type not in (F32, F64) or not abs(exponent) <= _LARGEST_EXPANDED_POWER:
        return None
    whole, fraction = divmod(abs(float(exponent)), 1)
    if exponent == 0 or fraction not in (0, 0.5):
        return None
    factors = [x] * int(whole)
    if fraction:
        factors.append(build.elementwise("sqrt", x))
    result = reduce(build.multiply, factors)
    if fraction:  # pow(-0, y) is +0 and pow(-inf, y) is +inf, unlike their square roots
        result = build.select(build.compare("EQ", x, -math.inf), math.inf, build.elementwise("abs", result))
    return result if exponent > 0 else build.divide(1, result)


@RULES("remainder")
def remainder_by_power_of_two(node: Node) -> Node | None:
    """Every step is exact, and needs neither a division nor a fused product."""
    x, divisor = node.operands[0], splat(node.operands[1])
    if divisor is None or node.type not in (F32, F64) or divisor < 1 or math.frexp(divisor)[0] != 0.5:
        return None
    size, bits = build.elementwise("abs", x), unsigned(node.type.bits)
    rest = build.subtract(
        size, build.multiply(build.elementwise("floor", build.divide(size, divisor)), divisor)
    )
    sign = build.and_(build.bitcast_convert(x, bits), 1 << bits.bits - 1)
    return build.bitcast_convert(build.or_(build.bitcast_convert(rest, bits), sign), node.type)


@RULES("divide", "remainder")
def shift_unsigned(node: Node) -> Node | None:
    x, divisor = node.operands[0], splat(node.operands[1])
    if divisor is None or node.type.kind != "unsigned" or int(divisor).bit_count() != 1:
        return None
    if node.opcode == "remainder":
        return build.and_(x, int(divisor) - 1)
    return build.elementwise("shift-right-logical", x, int(divisor).bit_length() - 1)


@RULES("reduce")
def reduce_one_term(node: Node) -> Node | None:
    opcode, x = monoid(node["to_apply"]), node.operands[0]
    if not opcode or x.size != node.size:
        return None
    return build.elementwise(opcode, build.reshape(x, node.dims), node.operands[1])


@RULES("negate", "not")
def cancel_twice(node: Node) -> Node | None:
    [x] = node.operands
    return x.operands[0] if x.opcode == node.opcode else None


@RULES("convert", "bitcast-convert")
def convert_to_itself(node: Node) -> Node | None:
    [x] = node.operands
    return x if x.shape == node.shape else None


@RULES("real", "imag")
def part_of_complex(node: Node) -> Node | None:
    [x] = node.operands
    if x.type.kind != "complex":
        return x if node.opcode == "real" else build.full(node.dims, 0, node.type)
    return x.operands[node.opcode == "imag"] if x.opcode == "complex" else None


@RULES("select")
def select_known(node: Node) -> Node | None:
    condition, if_true, if_false = node.operands
    if (known := splat(condition)) is not None or if_true is if_false:
        return if_true if known else if_false
    if condition.opcode == "not":
        return node.with_operands((condition.operands[0], if_false, if_true))
    return None


@RULES("map")
def map_elementwise(node: Node) -> Node | None:
    """A map whose computation is elementwise is that computation on whole arrays."""
    body = node["to_apply"]
    arrays = dict(zip(body.parameters, node.operands))
    for scalar in body.nodes:
        if scalar.rank or scalar.opcode not in (*ELEMENTWISE, "constant", "parameter"):
            return None
        if scalar.opcode == "constant":
            arrays[scalar] = build.broadcast(scalar, node.dims, ())
        elif scalar not in arrays:
            operands = (arrays[x] for x in scalar.operands)
            arrays[scalar] = scalar.with_operands(operands, Shape(scalar.type, node.dims))
    return arrays[body.root]
