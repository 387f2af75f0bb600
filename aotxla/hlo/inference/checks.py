"""What the shape rules share. A check returns, or refuses with the values that failed it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

from aotxla.errors import Error
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import TUPLE

UNKNOWN = Shape(TUPLE)  # the shape of a node whose text gave none; told by identity


def refuse(node: Node, problem: str, detail: str) -> NoReturn:
    raise Error(describe(node.origin, problem, detail))


def show(x: Node) -> str:
    return f"%{x.name or x.opcode} ({x.shape})"


def braces(values: Iterable[int]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def declared_array(node: Node) -> Shape:
    if not node.shape.is_array:
        refuse(node, f"{node.opcode} gives an array", f"It cannot be declared {node.shape}.")
    return node.shape


def has_shape(node: Node, x: Node, shape: Shape, role: str) -> None:
    if x.shape != shape:
        refuse(
            node, f"the {role} of {node.opcode} has the wrong shape", f"It is {show(x)}, but must be {shape}."
        )


def same_type(node: Node, operands: Sequence[Node]) -> None:
    for x in operands:
        if x.shape.type is not operands[0].shape.type:
            detail = f"It takes {show(operands[0])} and {show(x)}; convert one of them."
            refuse(node, f"{node.opcode} mixes element types", detail)


def same_dims(node: Node, operands: Sequence[Node]) -> None:
    for x in operands:
        if x.shape.dims != operands[0].shape.dims:
            detail = f"It takes {show(operands[0])} and {show(x)}, whose dimensions must be equal."
            refuse(node, f"{node.opcode} has operands of different shapes", detail)


def same_size(node: Node, problem: str, a: Node, i: int, b: Node, j: int) -> None:
    if a.dims[i] != b.dims[j]:
        detail = f"dimension {i} of {show(a)} is {a.dims[i]}, but dimension {j} of {show(b)} is {b.dims[j]}"
        refuse(node, problem, f"{detail}; they must be equal")


def integer_typed(node: Node, x: Node, role: str) -> None:
    if not x.type.is_integer:
        refuse(node, f"the {role} of {node.opcode} must be integers", f"It takes {show(x)}.")


def dimension_list(node: Node, rank: int, *keys: str) -> tuple[int, ...]:
    """The attributes joined, which must name distinct dimensions of an array of this rank."""
    values = tuple([d for key in keys for d in node[key]])
    if values and (min(values) < 0 or max(values) >= rank or len(set(values)) != len(values)):
        written = " and ".join(f"{key}={braces(node[key])}" for key in keys)
        detail = f"The array has {rank} dimensions, counted from 0, and none may be named twice."
        refuse(node, f"{node.opcode} cannot have {written}", detail)
    return values


def one_dimension(node: Node, rank: int) -> int:
    has_length(node, "dimensions", 1, "the one that it works along")
    return dimension_list(node, rank, "dimensions")[0]


def in_range(node: Node, key: str, low: int, high: int) -> int:
    value: int = node[key]
    if not low <= value <= high:
        refuse(node, f"{node.opcode} cannot have {key}={value}", f"Here it must be from {low} to {high}.")
    return value


def has_length(node: Node, key: str, length: int, reason: str = "one for each dimension") -> None:
    if len(node[key]) != length:
        refuse(node, f"{key} has {len(node[key])} entries", f"This {node.opcode} needs {length}: {reason}.")


def calls(node: Node, callee: Computation, arguments: Sequence[Shape], result: Shape | None = None) -> Shape:
    """Checks a callee's signature, and returns the shape of its result."""
    parameters = [parameter.shape for parameter in callee.parameters]
    if parameters != list(arguments):
        detail = f"It takes {tuple_shape(parameters)}, but is given {tuple_shape(arguments)}."
        refuse(node, f"{node.opcode} cannot call %{callee.name}", detail)
    if result and callee.root.shape != result:
        detail = f"It returns {callee.root.shape}, but must return {result}."
        refuse(node, f"{node.opcode} cannot call %{callee.name}", detail)
    return callee.root.shape
