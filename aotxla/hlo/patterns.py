"""Questions about the graph that several stages ask."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.messages import FinishPermute
from aotxla.hlo.views import VIEWS

_MONOIDS = {"add", "and", "maximum", "minimum", "multiply", "or", "xor"}


def is_weight(node: Node) -> bool:
    """Whether the node is a constant that can be replaced after the build, or a broadcast of one."""
    stored = node.operands[0] if node.opcode == "broadcast" else node
    return stored.opcode == "constant" and stored.literal.is_weight


def splat(node: Node) -> Any:
    """The NumPy scalar that every element is known to equal, or None."""
    if node.opcode == "broadcast":
        node = node.operands[0]
    is_known = node.opcode == "constant" and node.size == 1 and not is_weight(node)
    return node.literal.array.reshape(())[()] if is_known else None


def is_splat(node: Node, number: int) -> bool:
    value = splat(node)
    return value is not None and complex(value) == number


def is_literal(node: Node) -> bool:
    """Whether the node is a constant, or one of the two ops that stand for a constant too large to store."""
    return (node.operands[0] if node.opcode == "broadcast" else node).opcode in ("constant", "iota")


def is_known(node: Node) -> bool:
    """Whether it is a literal that code may depend on."""
    return is_literal(node) and not is_weight(node)


def finishes_permute(node: Node) -> bool:
    return node.opcode == "effect" and isinstance(node["action"], FinishPermute)


def is_invariant(loop: Node, number: int) -> bool:
    """Whether a value of a loop's state is the same on every trip."""
    body: Computation = loop["body"]
    return body.results[number] is body.parameters[number]


def invariants(entry: Computation) -> set[Node]:
    """The parameters that stand for such values, in all loops that the entry reaches."""
    loops = (n for n in Module(entry.name, entry).nodes() if n.opcode == "loop")
    return {
        callee.parameters[number]
        for loop in loops
        for number in range(len(loop.operands))
        if is_invariant(loop, number)
        for callee in loop.callees()
    }


def is_fixed(node: Node, invariants: Collection[Node]) -> bool:
    """Whether rearranging the node is free, because it is done at compile time or ahead of a loop."""
    while node.opcode == "convert" or (node.opcode in VIEWS and node.opcode != "dynamic-slice"):
        node = node.operands[0]
    return node in invariants or node.opcode == "constant"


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
