"""The shapes of tuples, calls, control flow and the ops that reach other devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aotxla.hlo.build import results_shape
from aotxla.hlo.graph import Node
from aotxla.hlo.inference.checks import (
    UNKNOWN,
    calls,
    has_length,
    has_shape,
    in_range,
    one_dimension,
    refuse,
    same_dims,
    same_size,
)
from aotxla.hlo.ops import COLLECTIVES
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import PRED, S32, TOKEN

rule = OpcodeTable[Callable[[Node], Shape]]()


def _shapes(operands: Sequence[Node]) -> list[Shape]:
    return [x.shape for x in operands]


@rule("parameter", "custom-call", "infeed", "outfeed", "recv", "recv-done", "send", "send-done")
def as_declared(node: Node) -> Shape:
    return node.shape


@rule("add-dependency", "copy", "domain", "opt-barrier", "store")
def unchanged(node: Node) -> Shape:
    return node.operands[0].shape


@rule("after-all")
def after_all(node: Node) -> Shape:
    return Shape(TOKEN)


@rule("tuple")
def make_tuple(node: Node) -> Shape:
    return tuple_shape(_shapes(node.operands))


@rule("get-tuple-element")
def get_tuple_element(node: Node) -> Shape:
    elements = node.operands[0].shape.elements
    return elements[in_range(node, "index", 0, len(elements) - 1)]


@rule("call", "fusion")
def call(node: Node) -> Shape:
    return calls(node, node["to_apply" if node.opcode == "call" else "calls"], _shapes(node.operands))


@rule("while", "loop")
def loop(node: Node) -> Shape:
    state = _shapes(node.operands)
    calls(node, node["condition"], state, Shape(PRED))
    return calls(node, node["body"], state, state[0] if node.opcode == "while" else tuple_shape(state))


@rule("conditional")
def conditional(node: Node) -> Shape:
    (selector, *arguments), branches = node.operands, node["branch_computations"]
    has_length(node, "branch_computations", len(arguments), "one for each operand after the first")
    has_shape(
        node, selector, Shape(PRED if selector.type is PRED and len(branches) == 2 else S32), "selector"
    )
    result: Shape = branches[0].root.shape
    for branch, argument in zip(branches, arguments):
        calls(node, branch, [argument.shape], result)
    return result


@rule("switch")
def switch(node: Node) -> Shape:
    selector, count = node.operands[0], len(node["branch_computations"])
    has_shape(node, selector, Shape(PRED if selector.type is PRED and count == 2 else S32), "selector")
    for branch in node["branch_computations"]:
        calls(node, branch, _shapes(node.operands[1:]), node.shape)
    return node.shape


@rule("map")
def map_elements(node: Node) -> Shape:
    same_dims(node, node.operands)
    result = calls(node, node["to_apply"], [Shape(x.type) for x in node.operands])
    if not result.is_array or result.dims:
        refuse(
            node,
            f"map cannot call %{node['to_apply'].name}",
            f"It returns {result}, but must return a scalar.",
        )
    return Shape(result.type, node.operands[0].dims)


@rule("scan")
def scan(node: Node) -> Shape:
    """The callee maps a slice of each input, and the carries, to slices of outputs and new carries."""
    count = len(node.operands) - in_range(node, "num_carries", 0, len(node.operands) - 1)
    inputs, carries, body = node.operands[:count], _shapes(node.operands[count:]), node["to_apply"]
    along = one_dimension(node, min(x.rank for x in inputs))
    for x in inputs:
        same_size(node, "scan has inputs of different lengths", inputs[0], along, x, along)
    slices = [Shape(x.type, x.dims[:along] + x.dims[along + 1 :]) for x in inputs]
    returned = calls(node, body, slices + carries)
    results = list(returned.elements) if returned.is_tuple else [returned]
    outputs = results[: max(len(results) - len(carries), 0)]
    if results[len(outputs) :] != carries or any(not y.is_array or len(y.dims) < along for y in outputs):
        detail = f"It returns {returned}, but must return arrays to stack and then {tuple_shape(carries)}."
        refuse(node, f"scan cannot call %{body.name}", detail)
    stacked = [Shape(y.type, (*y.dims[:along], inputs[0].dims[along], *y.dims[along:])) for y in outputs]
    return tuple_shape(stacked + carries) if returned.is_tuple else (stacked + carries)[0]


@rule(*COLLECTIVES)
def collective(node: Node) -> Shape:
    """Alone, a device gets its operands back. Among several, `passes/prepare/ranks.py` checks it."""
    groups = node.attributes.get("replica_groups", ())
    may_span_partitions = node.attributes.get("channel_id") is not None and "dimensions" in node.attributes
    if node.opcode == "ragged-all-to-all" or may_span_partitions or any(len(group) > 1 for group in groups):
        return node.shape
    shapes = _shapes(node.operands)
    return tuple_shape(shapes) if node.shape.is_tuple and node.shape is not UNKNOWN else results_shape(shapes)
