"""Tuples, calls, control flow, and the ops that reach other devices."""

from __future__ import annotations

import numpy as np

from aotxla.hlo.evaluator.interpreter import rule, run
from aotxla.hlo.evaluator.reduction import top
from aotxla.hlo.evaluator.values import Array, Value, give_up, unpack
from aotxla.hlo.graph import Node
from aotxla.hlo.ops import COLLECTIVES, is_identity_target, is_inert_target
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32


@rule("tuple")
def make_tuple(node: Node, *elements: Value) -> Value:
    return elements


@rule("get-tuple-element")
def get_tuple_element(node: Node, elements: Value) -> Value:
    return elements[node["index"]]


@rule("add-dependency", "copy", "domain", "opt-barrier", "store")
def unchanged(node: Node, x: Value, *tokens: Value) -> Value:
    return x


@rule("after-all")
def after_all(node: Node, *tokens: Value) -> None:
    return None


@rule("call", "fusion")
def call(node: Node, *arguments: Value) -> Value:
    return run(next(node.callees()), *arguments)


@rule("while")
def while_loop(node: Node, state: Value) -> Value:
    while run(node["condition"], state):
        state = run(node["body"], state)
    return state


@rule("loop")
def loop(node: Node, *state: Value) -> Value:
    while run(node["condition"], *state):
        state = run(node["body"], *state)
    return state


def _branch(node: Node, selector: Array) -> int:
    if selector.dtype == bool:
        return 0 if selector else 1
    last = len(node["branch_computations"]) - 1
    return int(selector) if 0 <= int(selector) < last else last


@rule("conditional")
def conditional(node: Node, selector: Array, *arguments: Value) -> Value:
    taken = _branch(node, selector)
    return run(node["branch_computations"][taken], arguments[taken])


@rule("switch")
def switch(node: Node, selector: Array, *arguments: Value) -> Value:
    return run(node["branch_computations"][_branch(node, selector)], *arguments)


@rule("scan")
def scan(node: Node, *operands: Array) -> Value:
    (along,), count = node["dimensions"], len(operands) - node["num_carries"]
    inputs, carries = [np.moveaxis(x, along, 0) for x in operands[:count]], list(operands[count:])
    shapes = list(node.shape.leaves())
    outputs = [np.empty(shape.dims, shape.type.dtype) for shape in shapes[: len(shapes) - len(carries)]]
    steps = range(len(inputs[0]))
    for step in reversed(steps) if node["is_reverse"] else steps:
        results = unpack(run(node["to_apply"], *(x[step, ...] for x in inputs), *carries))
        for output, result in zip(outputs, results):
            np.moveaxis(output, along, 0)[step] = result
        carries = results[len(outputs) :]
    return (*outputs, *carries) if node.shape.is_tuple else (*outputs, *carries)[0]


@rule("custom-call")
def custom_call(node: Node, *operands: Value) -> Value:
    target = node["custom_call_target"]
    if is_identity_target(target) and [x.shape for x in node.operands] == [node.shape]:
        return operands[0]
    if is_inert_target(target):
        return _zeros(node.shape)
    if target == "TopK" and (k := _top_count(node)) is not None:
        return top(operands[0], k, largest=True)
    give_up(node, f"It has no NumPy version of {target}.")


def _zeros(shape: Shape) -> Value:
    if shape.is_tuple:
        return tuple(map(_zeros, shape.elements))
    return np.zeros(shape.dims, shape.type.dtype) if shape.is_array else None


def _top_count(node: Node) -> int | None:
    """The k of a TopK call, if its shapes are those of one. Nothing has checked them yet."""
    match node.operands, node.shape.elements:
        case [Node(dims=[*batch, length]) as x], [Shape(dims=[*_, k]) as values, indices] if k <= length:
            if (values, indices) == (Shape(x.type, (*batch, k)), Shape(S32, (*batch, k))):
                return k
    return None


@rule("partition-id", "replica-id")
def device_number(node: Node) -> Array:
    return np.zeros((), np.uint32)


@rule(*COLLECTIVES - {"collective-permute", "ragged-all-to-all"})
def collective(node: Node, *operands: Array) -> Value:
    if any(len(group) > 1 for group in node.attributes.get("replica_groups", ())):
        give_up(node, "It needs several devices.")
    return operands if node.shape.is_tuple else operands[0]


@rule("collective-permute")
def collective_permute(node: Node, *operands: Array) -> Value:
    if any(pair != (0, 0) for pair in node["source_target_pairs"]):
        give_up(node, "It needs several devices.")
    return collective(node, *operands) if node["source_target_pairs"] else _zeros(node.shape)
