"""Runs computations, one instruction after another.

An array with a bounded dimension is held at its true size, which may be below that of its shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from aotxla.hlo.evaluator import elementwise
from aotxla.hlo.evaluator.values import Array, Value, give_up, unpack
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.ops import ELEMENTWISE
from aotxla.hlo.table import OpcodeTable

# Each function takes the node, and then the value of each operand.
rule = OpcodeTable[Callable[..., Value]]()

# The rules that take sizes from their operands' values, and so are right for bounded arrays.
_FOLLOW_SIZES = ELEMENTWISE | {
    "call", "concatenate", "conditional", "copy", "dynamic-reshape", "fusion", "gather", "get-dimension-size",
    "map", "reduce", "reverse", "set-dimension-size", "sort", "transpose", "tuple", "while",
}  # fmt: skip
# A computation on scalars that has only these also runs on whole arrays.
_ANY_SHAPE = ELEMENTWISE | {"constant", "copy", "get-tuple-element", "parameter", "tuple"}


def evaluate(computation: Computation, *args: Value) -> Value:
    """Takes a value for each parameter, and returns that of the root."""
    if len(args) != len(computation.parameters):
        raise TypeError(f"{computation} takes {len(computation.parameters)} arguments, not {len(args)}")
    with np.errstate(all="ignore"):
        return run(computation, *map(_as_value, args))


def evaluate_node(node: Node, operand_values: Sequence[Value]) -> Value:
    """The value of one instruction, which always has the instruction's shape."""
    if node.opcode in ("set-dimension-size", "dynamic-reshape") or node.shape.bounded:
        give_up(node, "Its size is not that of its shape.")
    with np.errstate(all="ignore"):
        return _step(node, [_as_value(value) for value in operand_values])


def run(computation: Computation, *args: Value) -> Value:
    values = dict(zip(computation.parameters, args))
    for node in computation.nodes[len(args) :]:
        operands = [values[x] for x in node.operands]
        if node.opcode not in _FOLLOW_SIZES:
            for x, value in zip(node.operands, operands):
                if x.dims and value.shape != x.dims:
                    give_up(node, f"The size of %{x.name} is dynamic.")
        values[node] = _step(node, operands)
    return values[computation.root]


def apply(computation: Computation, *arrays: Array) -> list[Array]:
    """The results of a computation on scalars, for each element of arrays of one shape."""
    dims = arrays[0].shape
    if all(_takes_any_shape(node) for node in computation.nodes):
        results = unpack(run(computation, *arrays))
        return [x if x.shape == dims else np.broadcast_to(x, dims) for x in results]
    results = [np.empty(dims, leaf.type.dtype) for leaf in computation.root.shape.leaves()]
    for index in np.ndindex(dims):
        scalars = unpack(run(computation, *(np.asarray(x[index]) for x in arrays)))
        for result, scalar in zip(results, scalars):
            result[index] = scalar
    return results


def _takes_any_shape(node: Node) -> bool:
    if node.opcode in ("call", "fusion"):
        return all(_takes_any_shape(inner) for callee in node.callees() for inner in callee.nodes)
    if node.opcode == "bitcast-convert":
        return not node.dims and not node.operands[0].dims
    return (
        node.opcode in _ANY_SHAPE and not node.dims and not (node.opcode == "select" and node.shape.is_tuple)
    )


def _step(node: Node, operands: Sequence[Value]) -> Value:
    if node.opcode not in rule:
        give_up(node, "It needs the state or the functions of compiled code.")
    return _as_value(rule[node.opcode](node, *operands))


def _as_value(value: Value) -> Value:
    """NumPy gives scalars where the rules expect arrays."""
    if isinstance(value, np.ndarray) or value is None:
        return value
    return tuple(map(_as_value, value)) if isinstance(value, tuple) else np.asarray(value)


@rule(*ELEMENTWISE)
def _elementwise(node: Node, *xs: Value) -> Value:
    if not node.shape.is_array:
        return xs[1] if xs[0] else xs[2]  # a select of tuples
    if node.dims and any(x.shape != node.dims for x in xs):
        common = tuple(slice(min(sizes)) for sizes in zip(*(x.shape for x in xs)))
        xs = tuple(x[common] for x in xs)
    return elementwise.compute(node.opcode, xs, node.type, node.attributes)
