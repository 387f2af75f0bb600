"""The shapes of elementwise ops, and of ops that make values from nothing."""

from __future__ import annotations

from collections.abc import Callable

from aotxla.hlo import types
from aotxla.hlo.graph import Node
from aotxla.hlo.inference.checks import has_shape, in_range, refuse, same_dims, same_type, show
from aotxla.hlo.ops import ELEMENTWISE
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import F32, F64, PRED, U32, U64, ElementType

rule = OpcodeTable[Callable[[Node], Shape]]()


@rule(*ELEMENTWISE)
def uniform(node: Node) -> Shape:
    """The rule for all elementwise ops but those below."""
    shape = node.operands[0].shape
    for x in node.operands:
        if x.shape is not shape:
            same_dims(node, node.operands)
            same_type(node, node.operands)
    return shape


@rule("compare", "is-finite")
def predicate(node: Node) -> Shape:
    return Shape(PRED, uniform(node).dims)


@rule("abs", "real", "imag")
def real_valued(node: Node) -> Shape:
    (x,) = node.operands
    return Shape(x.type.real, x.dims)


@rule("complex")
def complex_valued(node: Node) -> Shape:
    shape = uniform(node)
    if shape.type not in (F32, F64):
        refuse(node, f"there is no complex type with {shape.type} parts", "Convert them to f32 or f64.")
    return Shape(types.complex_of(shape.type), shape.dims)


@rule("select")
def select(node: Node) -> Shape:
    condition, if_true, if_false = node.operands
    has_shape(node, condition, Shape(PRED, if_true.dims), "condition")
    has_shape(node, if_false, if_true.shape, "last operand")
    return if_true.shape


def _declared_type(node: Node) -> ElementType:
    if not node.shape.is_array or node.type.kind == "opaque":
        refuse(node, f"{node.opcode} gives an array of numbers", f"It cannot be declared {node.shape}.")
    return node.type


@rule("convert")
def convert(node: Node) -> Shape:
    return Shape(_declared_type(node), node.operands[0].dims)


@rule("stochastic-convert")
def stochastic_convert(node: Node) -> Shape:
    x, random = node.operands
    if x.type.kind != "float" or x.type.bits < 8:
        refuse(node, f"stochastic-convert cannot take {show(x)}", "It rounds floats of 8 bits or more.")
    has_shape(node, random, Shape(types.unsigned(x.type.bits), x.dims), "random operand")
    return convert(node)


@rule("bitcast-convert")
def bitcast_convert(node: Node) -> Shape:
    (x,), type = node.operands, _declared_type(node)
    # A pred is stored as a byte.
    old, new = (8 if t is PRED else t.bits for t in (x.type, type))
    if old == new:
        return Shape(type, x.dims)
    if old % new == 0:
        return Shape(type, (*x.dims, old // new))
    if not x.dims or x.dims[-1] * old != new:
        detail = f"The last dimension of {show(x)} must hold the {new} bits of one {type}."
        refuse(node, "bitcast-convert changes the number of bits", detail)
    return Shape(type, x.dims[:-1])


@rule("reduce-precision")
def reduce_precision(node: Node) -> Shape:
    in_range(node, "exponent_bits", 1, 2**31 - 1)
    in_range(node, "mantissa_bits", 0, 2**31 - 1)
    return uniform(node)


@rule("constant")
def constant(node: Node) -> Shape:
    if isinstance(node["value"], tuple):
        return node.shape
    return Shape(types.from_dtype(node.literal.array.dtype), node.literal.array.shape)


@rule("iota")
def iota(node: Node) -> Shape:
    _declared_type(node)
    in_range(node, "iota_dimension", 0, node.rank - 1)
    return node.shape


@rule("partition-id", "replica-id")
def device_number(node: Node) -> Shape:
    return Shape(U32)


@rule("rng")
def rng(node: Node) -> Shape:
    for x in node.operands:
        has_shape(node, x, Shape(_declared_type(node)), "operand")
    if node.type.kind == "complex" or (node["distribution"] == "rng_normal" and node.type.kind != "float"):
        refuse(node, f"{node['distribution']} cannot give {node.type}", "Draw floats, and convert them.")
    return node.shape


@rule("rng-bit-generator")
def rng_bit_generator(node: Node) -> Shape:
    (state,) = node.operands
    if state.type is not U64 or state.dims not in ((2,), (3,)):
        refuse(node, f"{show(state)} is not the state of a generator", "That is u64[2] or u64[3].")
    results = node.shape.elements
    if len(results) != 2 or results[1].type.kind not in ("signed", "unsigned", "float"):
        refuse(
            node,
            "rng-bit-generator gives its state and an array of bits",
            f"It cannot be declared {node.shape}.",
        )
    return tuple_shape([state.shape, results[1]])


@rule("rng-get-and-update-state")
def rng_state(node: Node) -> Shape:
    return Shape(U64, (2,))
