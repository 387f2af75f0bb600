"""Finds the integers that depend only on a call's sizes, and makes each one a `size` op."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.hlo import build, internal, sizes
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import splat
from aotxla.hlo.sizes import Extent
from aotxla.hlo.types import PRED, S32, ElementType

_LONGEST = 64  # of the arrays that are followed: shapes and paddings
_LARGEST_SHIFT = 32  # that may be divided by a size, as `jnp.roll` does
_DEEPEST = 10  # of the arithmetic that a rule builds on sizes


def scalar(extent: Extent, type: ElementType = S32) -> Node:
    return build.constant(extent, type) if isinstance(extent, int) else internal.size(extent, type)


def scalars(x: Node) -> list[Node]:
    """The elements of a short array."""
    if x.rank == 0:
        return [x]
    if x.opcode == "reshape" or (x.opcode == "broadcast" and x.operands[0].size == 1):
        return scalars(x.operands[0]) * (1 if x.opcode == "reshape" else x.size)
    if x.opcode == "broadcast" and x.operands[0].size == x.size and x.operands[0].rank == 1:
        return scalars(x.operands[0])
    if x.opcode == "concatenate" and x["dimensions"] == (0,):
        return [element for part in x.operands for element in scalars(part)]
    if x.opcode == "constant" and not x.literal.is_weight:
        return [build.constant(value, x.type) for value in x.literal.array.flat]
    flat = build.reshape(x, [x.size])
    return [build.reshape(build.slice_along(flat, 0, n, n + 1), ()) for n in range(x.size)]


def extent_of(x: Node, depth: int = _DEEPEST) -> Extent | None:
    """The value of a scalar, if no data goes into it and nothing can overflow."""
    if x.rank or not _is_whole_number(x):
        return None
    if x.opcode == "size":
        return internal.size_of(x)
    if (known := splat(x)) is not None:
        return int(known)
    operands = []
    for operand in x.operands if depth and x.opcode in ELEMENTWISE else ():
        if (extent := extent_of(operand, depth - 1)) is None:
            return None
        operands.append(extent)
    return _computed(x, operands) if operands else None


def is_known(x: Node) -> bool:
    """Whether a short array that has been folded depends only on sizes."""
    is_short = _is_whole_number(x) and 0 < x.size <= _LONGEST
    return is_short and all(extent_of(element, 0) is not None for element in scalars(x))


def settled(x: Node) -> Node:
    """A scalar as one op, if it depends only on sizes."""
    return x if (extent := extent_of(x)) is None else scalar(extent, x.type)


def folded(x: Node) -> Node:
    """The same for each element of a short array, whose operands have been folded already."""
    if x.opcode not in ELEMENTWISE or not _is_whole_number(x) or not 0 < x.size <= _LONGEST:
        return x
    if any(operand.size > x.size for operand in x.operands):  # a bitcast that joins elements
        return x
    columns = [scalars(operand) * (x.size // operand.size) for operand in x.operands]
    elements = []
    for row in zip(*columns):
        operands = [extent for operand in row if (extent := extent_of(operand, 0)) is not None]
        if len(operands) < len(row) or (extent := _computed(x, operands)) is None:
            return x
        elements.append(scalar(extent, x.type))
    if len({extent_of(element) for element in elements}) == 1:
        return build.broadcast(elements[0], x.dims, ())
    return build.reshape(build.stack(elements, 0), x.dims) if x.rank <= 2 else x


def _is_whole_number(x: Node) -> bool:
    return x.type is PRED or x.type.is_integer


def _computed(op: Node, operands: Sequence[Extent]) -> Extent | None:
    if (value := _arithmetic(op, operands)) is None:
        return None
    low, high = (0, 1) if op.type is PRED else (int(op.type.limits.min), int(op.type.limits.max))
    fits = op.opcode == "compare" or (sizes.is_at_most(low, value) and sizes.is_at_most(value, high))
    return value if fits else None


def _arithmetic(op: Node, operands: Sequence[Extent]) -> Extent | None:
    """A pred is 0 or 1."""
    match op.opcode, operands:
        case "convert", [a]:
            return a
        case "negate", [a]:
            return a * -1
        case "sign", [a]:
            return sizes.is_positive(a) - sizes.is_positive(a * -1)
        case "add" | "subtract", [a, b]:
            return a + b if op.opcode == "add" else a - b
        case "multiply", [a, b]:
            return a * b
        case "maximum" | "minimum", [a, b]:
            return sizes.maximum(a, b) if op.opcode == "maximum" else sizes.minimum(a, b)
        case "clamp", [low, a, high]:
            return sizes.clamp(a, low, high)
        case "divide" | "remainder", [a, int(b)] if b > 0:
            quotient = sizes.maximum(a, 0) // b - sizes.maximum(a * -1, 0) // b
            return quotient if op.opcode == "divide" else a - quotient * b
        case "divide" | "remainder", [int(a), b] if abs(a) <= _LARGEST_SHIFT and sizes.is_at_most(1, b):
            times = sum((sizes.is_positive(abs(a) + 1 - b * n) for n in range(1, abs(a) + 1)), 0)
            quotient = times * (1 if a > 0 else -1)
            return quotient if op.opcode == "divide" else a - quotient * b
        case "compare", [a, b]:
            less, more = sizes.is_positive(b - a), sizes.is_positive(a - b)
            holds = {"LT": less, "GT": more, "NE": less + more, "GE": 1 - less, "LE": 1 - more}
            return holds.get(op["direction"], 1 - less - more)
        case "select", [condition, a, b]:
            return b + condition * (a - b)
        case "and" | "or", [a, b] if op.type is PRED:
            return sizes.minimum(a, b) if op.opcode == "and" else sizes.maximum(a, b)
        case "not", [a] if op.type is PRED:
            return 1 - a
    return None
