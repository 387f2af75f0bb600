"""Turns old and alternative spellings of an instruction into the one form that the rest of aotxla knows.

These functions meet nodes that are not yet checked and not yet shared, so they may change them. What they do
not recognise they leave alone, for the shape checks to refuse.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import TYPES

# The usual name of an opcode, and the attributes that it implies.
OLD_OPCODES: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "cross-replica-sum": ("all-reduce", {}),
    "dot-general": ("dot", {}),
    "equal-to": ("compare", {"direction": "EQ"}),
    "generate-token": ("after-all", {}),
    "greater-than": ("compare", {"direction": "GT"}),
    "greater-than-or-equal-to": ("compare", {"direction": "GE"}),
    "less-than": ("compare", {"direction": "LT"}),
    "less-than-or-equal-to": ("compare", {"direction": "LE"}),
    "not-equal-to": ("compare", {"direction": "NE"}),
    "tuple-select": ("select", {}),
}

# (opcode, attribute) to the attribute's name here.
OLD_ATTRIBUTES = {
    ("dot", "algorithm"): "dot_algorithm",
    ("gather", "elided_window_dims"): "collapsed_slice_dims",
    ("gather", "gather_dims_to_operand_dims"): "start_index_map",
    ("gather", "output_window_dims"): "offset_dims",
    ("gather", "window_bounds"): "slice_sizes",
    ("ragged-dot", "algorithm"): "dot_algorithm",
}

# Attributes that the functions below take away.
EXTRA_ATTRIBUTES = {
    ("collective-broadcast", "has_dynamic_root"),
    ("collective-reduce", "has_dynamic_root"),
    ("compare", "order"),
    ("conditional", "false_computation"),
    ("conditional", "true_computation"),
    ("dot", "dot_algorithm"),
    ("ragged-dot", "dot_algorithm"),
}


def made_for(node: Node, part: Node) -> Node:
    """Gives the nodes that were built for an instruction the instruction's name and place."""
    if not part.name:
        part.name, part.origin = node.name, node.origin
        for operand in part.operands:
            made_for(node, operand)
    return part


def _compare(node: Node, attributes: dict[str, Any]) -> None:
    order = attributes.pop("order", None) or attributes.get("type")
    attributes["type"] = order if node.operands and node.operands[0].type.kind == "float" else None
    if attributes["type"] == "WEAKORDER":
        node.operands, attributes["type"] = tuple(_canonical(node, x) for x in node.operands), "TOTALORDER"


def _canonical(node: Node, x: Node) -> Node:
    """With one zero and one NaN, the total order is the weak one, which is NumPy's order for sorting."""
    if x.type.kind != "float":
        return x
    unsigned_zero = build.select(build.compare("EQ", x, 0), 0, x)
    return made_for(node, build.select(build.compare("NE", x, x), math.nan, unsigned_zero))


def _dot(node: Node, attributes: dict[str, Any]) -> None:
    """An algorithm names the types that the operands are rounded to. Those of several passes keep more."""
    if named := re.fullmatch(r"dot_(b?f16|f32)_\1_b?f\d+", attributes.pop("dot_algorithm", "")):
        type, operands = TYPES[named[1]], list(node.operands)
        for i, x in enumerate(operands[:2]):
            if x.type.kind == "float" and x.type.bits >= type.bits:
                operands[i] = made_for(node, build.convert(build.convert(x, type), x.type))
        node.operands = tuple(operands)


def _dynamic_root(node: Node, attributes: dict[str, Any]) -> None:
    """A last operand names the root device, which alone can only be this one."""
    if attributes.pop("has_dynamic_root", False):
        node.operands = node.operands[:-1]


def _conditional(node: Node, attributes: dict[str, Any]) -> None:
    branches = [attributes.pop(key, None) for key in ("true_computation", "false_computation")]
    if all(branches):
        attributes["branch_computations"] = tuple(branches)


def _scalar_operands(node: Node, attributes: dict[str, Any]) -> None:
    """The bounds of a clamp and the condition of a select may be scalars."""
    if len(node.operands) == 3 and (dims := node.operands[1].dims):
        operands = list(node.operands)
        for i in (0, 2) if node.opcode == "clamp" else (0,):
            if operands[i].shape.is_array and not operands[i].dims:
                operands[i] = made_for(node, build.broadcast(operands[i], dims, ()))
        node.operands = tuple(operands)


def _index_vector(node: Node, attributes: dict[str, Any]) -> None:
    """The starts of a dynamic slice used to be one vector."""
    arrays = 1 if node.opcode == "dynamic-slice" else 2
    if len(node.operands) == arrays + 1 and (vector := node.operands[-1]).dims == (node.operands[0].rank,):
        slices = [build.slice_along(vector, 0, d, d + 1) for d in range(vector.size)]
        node.operands = (*node.operands[:-1], *(made_for(node, build.reshape(x, ())) for x in slices))


def _sort(node: Node, attributes: dict[str, Any]) -> None:
    """Without a comparator, the first operand ascends."""
    if node.operands and "to_apply" not in attributes:
        order = "TOTALORDER" if node.operands[0].type.kind == "float" else None
        scalars = [Shape(x.type) for x in node.operands for _ in range(2)]
        attributes["to_apply"] = build.function(
            "ascending", scalars, lambda a, b, *_: build.compare("LT", a, b, order)
        )


def _map(node: Node, attributes: dict[str, Any]) -> None:
    if node.operands:
        attributes.setdefault("dimensions", tuple(range(node.operands[0].rank)))


NORMALISERS: Mapping[str, Callable[[Node, dict[str, Any]], None]] = {
    "clamp": _scalar_operands,
    "collective-broadcast": _dynamic_root,
    "collective-reduce": _dynamic_root,
    "compare": _compare,
    "conditional": _conditional,
    "dot": _dot,
    "dynamic-slice": _index_vector,
    "dynamic-update-slice": _index_vector,
    "map": _map,
    "ragged-dot": _dot,
    "select": _scalar_operands,
    "sort": _sort,
}
