"""Constructors for matrices. The last two dimensions are the matrix, and any others are a batch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import Routine, routine
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32, ElementType
from aotxla.targets import cost

INFO = Shape(S32)

_LINE_BYTES = 64  # and the most that a vector has


def transposed(a: Node) -> Node:
    """Also turns a matrix into the array that a column-major routine takes, and back."""
    return build.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))


def conjugate(a: Node) -> Node:
    if a.type.kind != "complex":
        return a
    real, imag = parts(a)
    return build.elementwise("complex", real, build.negate(imag), type=a.type)


def parts(a: Node) -> tuple[Node, Node]:
    return build.elementwise("real", a, type=a.type.real), build.elementwise("imag", a, type=a.type.real)


def adjoint(a: Node) -> Node:
    return conjugate(transposed(a))


def flipped(a: Node) -> Node:
    """The rows and the columns both in reverse order."""
    return build.reverse(a, (a.rank - 2, a.rank - 1))


def triangle(dims: Sequence[int], direction: str) -> Node:
    """Whether each element's row compares so with its column: "LE" is the upper triangle."""
    return build.compare(direction, build.iota(dims, len(dims) - 2), build.iota(dims, len(dims) - 1))


def identity(dims: Sequence[int], type: ElementType) -> Node:
    return build.select(triangle(dims, "EQ"), build.constant(1, type), 0)


def counting(batch: Sequence[int], n: int) -> Node:
    return build.iota((*batch, n), len(batch))


def zeros(shape: Shape) -> Node:
    return build.full(shape.dims, 0, shape.type)


def padded(type: ElementType, rows: int) -> int:
    """The rows of a work array: whole cache lines, and not so many that its columns share a cache's sets."""
    lines = -(-rows * type.bytes // _LINE_BYTES)
    return (lines + (lines % 8 == 0)) * _LINE_BYTES // type.bytes


def block_size(n: int) -> int:
    """The columns of a panel, in a blocked algorithm with n steps."""
    return cost.FACTOR_BLOCK * (2 if n >= cost.DOUBLE_BLOCKS else 1)


def run(
    macro: str,
    batch: tuple[int, ...],
    *,
    reads: Sequence[Node] = (),
    writes: Sequence[Node | Shape],
    scratch: Sequence[Shape] = (),
    work: int,
    forks: bool = False,
    **arguments: Hashable,
) -> list[Node]:
    """Calls a routine for each item of a batch, and returns what it writes.

    Each of `writes` is a node, which the routine updates, or the shape of one item of a new array.
    If an operand is empty there is nothing to do: updated arrays keep their values and new ones are zero.
    """
    operands = list(reads)
    updates = []
    shapes = []
    for number, written in enumerate(writes):
        if isinstance(written, Node):
            updates.append((number, len(operands)))
            operands.append(written)
        shapes.append(
            Shape(written.type, written.dims if isinstance(written, Node) else batch + written.dims)
        )
    if any(x.size == 0 for x in operands):
        return [x if isinstance(x, Node) else zeros(shape) for x, shape in zip(writes, shapes)]
    function = Routine(
        f"linalg/{macro}", tuple(arguments.items()), work, tuple(updates), tuple(scratch), forks=forks
    )
    return build.elements(routine(function, operands, shapes, len(batch)))
