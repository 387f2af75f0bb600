"""Removes bounded dynamic sizes, as XLA's dynamic padder does.

An array with a dynamic size is stored at its bound, and holds anything past its size. The sizes become s32
scalars that flow beside the arrays, and each op that would read the padding has it masked first. This file
follows them through computations and control flow; `bounded_ops` knows what each op does with them.
"""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.errors import Error
from aotxla.hlo import build, internal
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32
from aotxla.passes.prepare.bounded_ops import Padded, propagate

_SIZE_OPS = ("dynamic-reshape", "get-dimension-size", "set-dimension-size")

_Slots = list[tuple[int, int]]  # the dynamic dimensions of a list of arrays, as (array, dimension)


def remove_bounded_sizes(entry: Computation) -> Computation:
    for parameter in entry.parameters:
        if parameter.shape.bounded:
            problem = f"the argument {parameter.shape} has a dynamic size"
            remedy = "pass an array of the full size and the size as a scalar, and use set-dimension-size"
            raise Error(describe(parameter.origin, problem, remedy))
    if not _has_size_ops(entry):
        return entry

    results = _results(entry, [Padded(parameter, {}) for parameter in entry.parameters])
    for old, new in zip(entry.results, results):
        if new.sizes:
            problem = f"dimension {min(new.sizes)} of the result {old.shape} has a dynamic size"
            remedy = "return an array padded to a fixed size, and the size as another result"
            raise Error(describe(old.origin, problem, remedy))
    return _returning(entry, entry.parameters, [x.array for x in results])


def _has_size_ops(computation: Computation) -> bool:
    return any(
        node.opcode in _SIZE_OPS or any(map(_has_size_ops, node.callees())) for node in computation.nodes
    )


def _results(computation: Computation, arguments: Sequence[Padded]) -> list[Padded]:
    values = {parameter: [x] for parameter, x in zip(computation.parameters, arguments)}
    for node in computation.nodes:
        if node not in values:
            operands = [x for operand in node.operands for x in values[operand]]
            values[node] = _instruction(node, operands)
    return values[computation.root]


def _instruction(node: Node, operands: list[Padded]) -> list[Padded]:
    """The results of a node: one, or each element of a tuple."""
    if node.opcode == "tuple":
        return operands
    if node.opcode == "get-tuple-element":
        return [operands[node["index"]]]
    is_static = not any(x.sizes for x in operands) and node.opcode not in _SIZE_OPS
    if is_static and not any(map(_has_size_ops, node.callees())):
        same = node.with_operands(x.array for x in operands) if operands else node
        return [Padded(x, {}) for x in build.elements(same)]
    if node.opcode == "barrier":
        arrays = build.elements(internal.barrier([x.array for x in operands]))
        return [Padded(array, x.sizes) for array, x in zip(arrays, operands)]
    if node.opcode == "loop":
        return _loop(node, operands)
    if node.opcode == "switch":
        return _switch(node, operands[0].array, operands[1:])
    return propagate(node, operands)


# Control flow passes each dynamic size as one more value, after the arrays.


def _loop(node: Node, state: list[Padded]) -> list[Padded]:
    slots = _slots(state)
    while True:  # a size that the body makes dynamic is so from the start, and may make others so
        parameters, results = _callee(node["body"], slots)
        if (widened := _slots(state, results, also=slots)) == slots:
            break
        slots = widened
    body = _returning(node["body"], parameters, _pack(results, slots))
    parameters, (test,) = _callee(node["condition"], slots)
    loop = internal.loop(_pack(state, slots), _returning(node["condition"], parameters, [test.array]), body)
    loop.name, loop.origin = node.name, node.origin
    return _unpack(build.elements(loop), slots)


def _switch(node: Node, selector: Node, operands: list[Padded]) -> list[Padded]:
    passed = _slots(operands)
    callees = [_callee(branch, passed) for branch in node["branch_computations"]]
    returned = _slots(*(results for _, results in callees))
    branches = [
        _returning(branch, parameters, _pack(results, returned))
        for branch, (parameters, results) in zip(node["branch_computations"], callees)
    ]
    switch = internal.switch(selector, _pack(operands, passed), branches)
    switch.name, switch.origin = node.name, node.origin
    return _unpack(build.elements(switch), returned)


def _callee(callee: Computation, slots: _Slots) -> tuple[list[Node], list[Padded]]:
    """The parameters and results of a callee that also takes the sizes."""
    first = len(callee.parameters)
    parameters = [
        *callee.parameters,
        *(build.parameter(first + i, Shape(S32), "size") for i in range(len(slots))),
    ]
    return parameters, _results(callee, _unpack(parameters, slots))


def _returning(old: Computation, parameters: Sequence[Node], results: list[Node]) -> Computation:
    return Computation(
        old.name, tuple(parameters), build.tuple_of(results) if old.root.shape.is_tuple else results[0]
    )


def _slots(*lists: Sequence[Padded], also: Sequence[tuple[int, int]] = ()) -> _Slots:
    return sorted({*also, *((i, d) for values in lists for i, x in enumerate(values) for d in x.sizes)})


def _pack(values: Sequence[Padded], slots: _Slots) -> list[Node]:
    return [*(x.array for x in values), *(values[i].size(d) for i, d in slots)]


def _unpack(nodes: Sequence[Node], slots: _Slots) -> list[Padded]:
    count = len(nodes) - len(slots)
    values = [Padded(x, {}) for x in nodes[:count]]
    for (i, d), size in zip(slots, nodes[count:]):
        values[i].sizes[d] = size
    return values
