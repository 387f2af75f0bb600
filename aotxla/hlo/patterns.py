"""Questions about the graph that several stages ask."""

from __future__ import annotations

from typing import Any

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.views import VIEWS
from aotxla.hlo.weight import is_weight

_MONOIDS = {"add", "and", "maximum", "minimum", "multiply", "or", "xor"}


def splat(node: Node) -> Any:
    """The NumPy scalar that every element is known to equal, or None."""
    if node.opcode == "broadcast":
        node = node.operands[0]
    is_known = node.opcode == "constant" and node.size == 1 and not is_weight(node)
    return node["value"].reshape(())[()] if is_known else None


def is_splat(node: Node, number: int) -> bool:
    value = splat(node)
    return value is not None and complex(value) == number


def is_literal(node: Node) -> bool:
    """Whether the node is a constant, or one of the two ops that stand for a constant too large to store."""
    return (node.operands[0] if node.opcode == "broadcast" else node).opcode in ("constant", "iota")


def is_fixed(node: Node) -> bool:
    """Whether rearranging the node is free, because it is done at compile time or ahead of a loop."""
    while node.opcode == "convert" or (node.opcode in VIEWS and node.opcode != "dynamic-slice"):
        node = node.operands[0]
    return "invariant" in node.attributes or (node.opcode == "constant" and "is_table" not in node.attributes)


def monoids(combiner: Computation) -> list[str]:
    """The opcodes, if each result is one associative and commutative op of its own, which has an identity."""
    results, parameters = combiner.results, combiner.parameters
    for result, pair in zip(results, zip(parameters, parameters[len(results) :])):
        has_no_order = result.type.kind == "complex" and result.opcode in ("maximum", "minimum")
        if result.opcode not in _MONOIDS or has_no_order or set(result.operands) != set(pair):
            return []
    return [result.opcode for result in results] if len(parameters) == 2 * len(results) else []


def monoid(combiner: Computation) -> str | None:
    """The same for a combiner of one array."""
    return None if combiner.root.shape.is_tuple else next(iter(monoids(combiner)), None)


def is_arg_extreme(combiner: Computation) -> bool:
    """Whether a combiner keeps one of two (value, index) pairs and breaks ties by the index, as argmax does.

    Then it does not matter how often the initial pair is used, and the order only says which NaN is found.
    """
    if len(combiner.parameters) != 4 or len(combiner.results) != 2:
        return False
    values, indices = set(combiner.parameters[::2]), set(combiner.parameters[1::2])
    picks = all(
        result.opcode == "select" and set(result.operands[1:]) == pair
        for result, pair in zip(combiner.results, (values, indices))
    )
    return picks and any(n.opcode == "compare" and set(n.operands) == indices for n in combiner.nodes)
