"""Removes bounded dynamic sizes, as XLA's dynamic padder does.

An array with a dynamic size is stored at its bound, and holds anything past its size. The sizes become s32
scalars that flow beside the arrays, and each op that would read the padding has it masked first. This file
follows them through computations and control flow; `bounded_ops` knows what each op does with them.

A size that the caller chooses is one of these too. It is a `size` op, so that `schedule/extents.py` can later
tell how much of each array is needed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aotxla.errors import Error
from aotxla.hlo import build, internal
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.origin import describe
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S32
from aotxla.passes.prepare import bounded_jax
from aotxla.passes.prepare.bounded_ops import propagate
from aotxla.passes.prepare.custom_calls import size_call
from aotxla.passes.prepare.padded import Padded, has_same_size
from aotxla.passes.prepare.size_values import folded, is_known, scalar

_SIZE_OPS = ("dynamic-reshape", "get-dimension-size", "set-dimension-size")

_Slots = list[tuple[int, int]]  # the dynamic dimensions of a list of arrays, as (array, dimension)


def remove_bounded_sizes(entry: Computation) -> Computation:
    for parameter in entry.parameters:
        if parameter.shape.bounded:
            problem = f"the argument {parameter.shape} has a dynamic size"
            remedy = "pass an array of the full size and the size as a scalar, and use set-dimension-size"
            raise Error(describe(parameter.origin, problem, remedy))
    if not _has_size_ops(entry) and not any(x.shape.extents for x in entry.parameters):
        return entry

    arguments = [
        Padded(x, {d: scalar(size) for d, size in enumerate(x.shape.extents) if size})
        for x in entry.parameters
    ]
    results = _results(entry, arguments)
    for old, new in zip(entry.results, results):
        if from_data := new.sizes.keys() - new.open.keys():
            problem = f"dimension {min(from_data)} of the result {old.shape} has a dynamic size"
            remedy = "return an array padded to a fixed size, and the size as another result"
            raise Error(describe(old.origin, problem, remedy))
    shape = tuple_shape(x.array.shape.within(map(x.open.get, range(x.array.rank))) for x in results)
    return Computation(entry.name, entry.parameters, Node("tuple", tuple(x.array for x in results), shape))


def _is_size_op(node: Node) -> bool:
    return node.opcode in _SIZE_OPS or bool(size_call(node))


def _has_size_ops(computation: Computation) -> bool:
    return any(_is_size_op(node) or any(map(_has_size_ops, node.callees())) for node in computation.nodes)


def _results(computation: Computation, arguments: Sequence[Padded]) -> list[Padded]:
    needed = {computation.root}
    for node in reversed(computation.nodes):
        needed.update(bounded_jax.read_operands(node) if node in needed else ())
    values = {parameter: [x] for parameter, x in zip(computation.parameters, arguments)}
    for node in computation.nodes:
        if node in needed and node not in values:
            operands = [x for operand in bounded_jax.read_operands(node) for x in values[operand]]
            values[node] = _instruction(node, operands)
            _name_after(node, [x.array for x in values[node]])
    return values[computation.root]


def _name_after(original: Node, built: list[Node]) -> None:
    for node in built:
        if not node.name and original.name:
            node.name, node.origin = original.name, original.origin
            built += node.operands


def _instruction(node: Node, operands: list[Padded]) -> list[Padded]:
    """The results of a node: one, or each element of a tuple."""
    if node.opcode == "tuple":
        return operands
    if node.opcode == "get-tuple-element":
        return [operands[node["index"]]]
    if size_call(node):
        return [bounded_jax.propagate(node, operands)]
    has_sizes = any(x.sizes or x.array.opcode == "size" for x in operands)
    has_sizes |= any(map(_has_size_ops, node.callees()))
    if node.opcode == "loop" and has_sizes:
        return _loop(node, operands)
    if node.opcode == "switch" and has_sizes:
        return _switch(node, operands[0].array, operands[1:])
    if not any(x.sizes for x in operands) and node.opcode not in _SIZE_OPS:
        same = node.with_operands(x.array for x in operands) if operands else node
        return [Padded(folded(x), {}) for x in build.elements(same)]
    if node.opcode == "barrier":
        arrays = build.elements(internal.barrier([x.marked() for x in operands]))
        return [Padded(array, x.sizes) for array, x in zip(arrays, operands)]
    return propagate(node, operands)


# Control flow passes each size that may change as one more value, after the arrays. The others, and the
# integers that follow from the call's sizes, are known inside as they are outside.


def _loop(node: Node, state: list[Padded]) -> list[Padded]:
    known = {n: x.array for n, x in enumerate(state) if is_invariant(node, n)}
    slots = _slots(state)
    while True:  # a size that the body makes dynamic is so from the start, and may make others so
        parameters, results = _callee(node["body"], state, slots, known)
        if (widened := _slots(state, results, also=slots)) == slots:
            break
        slots = widened
    kept = {n: Padded(parameters[n], results[n].sizes) for n in known}
    returned = _pack([kept.get(n) or _marked(x) for n, x in enumerate(results)], slots)
    body = _returning(node["body"], parameters, returned)
    parameters, (test,) = _callee(node["condition"], state, slots, known)
    condition = _returning(node["condition"], parameters, [test.array])
    loop = internal.loop(_pack([*map(_marked, state)], slots), condition, body)
    loop.name, loop.origin = node.name, node.origin
    finals = map(_marked, _unpack(build.elements(loop), state, slots))
    return [state[n] if n in known else x for n, x in enumerate(finals)]


def _switch(node: Node, selector: Node, operands: list[Padded]) -> list[Padded]:
    passed, known = _slots(operands), {n: x.array for n, x in enumerate(operands)}
    callees = [_callee(branch, operands, passed, known) for branch in node["branch_computations"]]
    returned = _slots(*(results for _, results in callees))
    branches = [
        _returning(branch, parameters, _pack([*map(_marked, results)], returned))
        for branch, (parameters, results) in zip(node["branch_computations"], callees)
    ]
    switch = internal.switch(selector, _pack([*map(_marked, operands)], passed), branches)
    switch.name, switch.origin = node.name, node.origin
    return [*map(_marked, _unpack(build.elements(switch), callees[0][1], returned))]


def _marked(x: Padded) -> Padded:
    return Padded(x.marked(), x.sizes)


def _callee(
    callee: Computation, like: Sequence[Padded], slots: _Slots, known: Mapping[int, Node]
) -> tuple[list[Node], list[Padded]]:
    """The parameters and results of a callee that also takes the sizes. `known` operands do not change."""
    first = len(callee.parameters)
    parameters = [
        *callee.parameters,
        *(build.parameter(first + i, Shape(S32), "size") for i in range(len(slots))),
    ]
    arguments = _unpack(parameters, like, slots)
    for number, x in known.items():
        if is_known(x):
            arguments[number] = Padded(x, {})
    return parameters, _results(callee, arguments)


def _returning(old: Computation, parameters: Sequence[Node], results: list[Node]) -> Computation:
    return Computation(
        old.name, tuple(parameters), build.tuple_of(results) if old.root.shape.is_tuple else results[0]
    )


def _slots(*lists: Sequence[Padded], also: Sequence[tuple[int, int]] = ()) -> _Slots:
    """The dimensions whose size is not one expression in all the lists."""
    dynamic = {(i, d) for values in lists for i, x in enumerate(values) for d in x.sizes}
    varying = (
        (i, d) for i, d in dynamic if not all(has_same_size(values[i], lists[0][i], d) for values in lists)
    )
    return sorted({*also, *varying})


def _pack(values: Sequence[Padded], slots: _Slots) -> list[Node]:
    return [*(x.array for x in values), *(values[i].size(d) for i, d in slots)]


def _unpack(nodes: Sequence[Node], like: Sequence[Padded], slots: _Slots) -> list[Padded]:
    values = [Padded(x, {d: scalar(n) for d, n in other.open.items()}) for x, other in zip(nodes, like)]
    for (i, d), size in zip(slots, nodes[len(like) :]):
        values[i].sizes[d] = size
    return values
