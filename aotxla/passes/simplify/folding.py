"""Evaluates what is known at compile time, and removes whatever has no elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.evaluator import Unevaluable, evaluate_node
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.literal import Literal
from aotxla.hlo.patterns import is_literal, is_weight, splat
from aotxla.hlo.spans import span
from aotxla.hlo.types import S8, U4, U8
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import ANY, Rules
from aotxla.targets import cost

RULES = Rules()

_REARRANGEMENTS = (VIEWS - {"broadcast", "windows"}) | {"store", "pad", "concatenate"}
_FOLDED = ELEMENTWISE | _REARRANGEMENTS | {"dot", "dynamic-update-slice", "gather", "reduce", "scatter"}


@RULES(ANY)
def remove_empty(node: Node) -> Node | None:
    if node.shape.is_tuple:
        pure = node.opcode not in ("effect", "loop", "switch", "tuple")
        if pure and all(shape.size == 0 for shape in node.shape.elements):
            return build.tuple_of(
                build.constant(np.empty(s.dims, s.type.dtype), s.type) for s in node.shape.elements
            )
    elif 0 in node.dims and node.opcode != "constant":
        return build.constant(np.empty(node.dims, node.type.dtype), node.type)
    return None


@RULES(*_FOLDED)
def fold(node: Node) -> Node | None:
    if node.shape.is_tuple or not all(map(is_literal, node.operands)):
        return None
    stored = [x.literal for x in node.operands if x.opcode == "constant"]
    if any(x.is_table for x in stored) and node.size > cost.FOLDED_ELEMENTS:
        return None
    limit = max(cost.FOLDED_ELEMENTS, sum(x.array.size for x in stored))
    if _widens(node):
        limit = cost.FOLDED_ELEMENTS  # narrow weights stay narrow
    elif node.opcode in ("dot", "reduce"):
        limit = cost.FOLDED_ELEMENTS * cost.REGISTER_ELEMENTS
    growth = _growth(node)
    if max(x.size for x in (node, *node.operands)) > limit or growth > cost.FOLDED_GROWTH:
        return None
    try:
        value = evaluate_node(node, [_value(x) for x in node.operands])
    except Unevaluable:
        return None
    array = np.asarray(value, node.type.dtype)
    is_replaceable = any(map(is_weight, node.operands))
    known = span(node) if is_replaceable and node.type.is_integer else None
    literal = Literal(array, is_replaceable, growth=growth, span=known)
    result = build.constant_of(literal, node.type)
    if sources := [x for x in node.operands if x.opcode == "constant" and x.size > 1]:
        result.name = max(sources, key=lambda x: x.size).name  # a packed weight is still that weight
        result.origin = node.origin
    return result


def _widens(node: Node) -> bool:
    """Whether it takes more bits than its operand, as nibbles do once their zero points are subtracted."""
    x = node.operands[0]
    if node.opcode == "convert" and node.type.bytes > x.type.bytes:
        return True
    if not x.type.is_integer or node.size <= cost.FOLDED_ELEMENTS:
        return False
    if node.opcode == "subtract":
        return node.operands[1].opcode == "broadcast" and splat(node.operands[1]) is None and span(x).fits(U4)
    # Codes that were shifted out of words have a wide type, but a product packs them by their span.
    is_matrix = node.rank > 1 and node.shape.bytes > cost.SHELVED_BYTES
    return (
        node.opcode == "convert" and node.type.is_inexact and is_matrix and any(map(span(x).fits, (S8, U8)))
    )


def _growth(node: Node) -> int:
    """How many times larger than its sources folding makes it. A chain of concatenates keeps doubling."""
    before = max(x.literal.growth if x.opcode == "constant" else 1 for x in node.operands)
    return before * math.ceil(node.size / max(cost.FOLDED_ELEMENTS, *(x.size for x in node.operands)))


def _value(literal: Node) -> Any:
    return evaluate_node(literal, [_value(x) for x in literal.operands])


@RULES("constant")
def recognise_splat(node: Node) -> Node | None:
    """A constant whose elements all have the same bits is a broadcast scalar."""
    value = node.literal.array
    if node.size <= 1 or is_weight(node):
        return None
    first = np.array(value.flat[0], value.dtype)
    for sample in (value.flat[-1:], value.flat[:64], value):  # most constants fail early, unread
        if sample.tobytes() != first.tobytes() * sample.size:
            return None
    return build.broadcast(build.constant(first, node.type), node.dims, ())


@RULES("get-tuple-element")
def element_of_tuple(node: Node) -> Node | None:
    [source] = node.operands
    return source.operands[node["index"]] if source.opcode == "tuple" else None


@RULES("reduce")
def reduce_nothing(node: Node) -> Node | None:
    count = len(node.operands) // 2
    if node.operands[0].size:
        return None
    results = [
        build.broadcast(init, s.dims, ()) for init, s in zip(node.operands[count:], node.shape.leaves())
    ]
    return build.tuple_of(results) if count > 1 else results[0]


@RULES("dot", "gather")
def read_nothing(node: Node) -> Node | None:
    return None if node.operands[0].size else build.full(node.dims, 0, node.type)


@RULES("pad")
def pad_nothing(node: Node) -> Node | None:
    x, filler = node.operands
    return None if x.size else build.broadcast(filler, node.dims, ())


@RULES("dynamic-update-slice", "scatter")
def update_nothing(node: Node) -> Node | None:
    if node.operands[1 if node.opcode == "dynamic-update-slice" else -1].size:
        return None
    return (
        build.tuple_of(node.operands[: len(node.shape.elements)]) if node.shape.is_tuple else node.operands[0]
    )
