"""Views: the ops whose every element is one element of their first operand, found by index algebra."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from aotxla.hlo import dimensions
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index, Variable, flatten, stride, unflatten
from aotxla.hlo.shapes import row_major_strides

# Gives a dynamic-slice's start in one dimension, clamped to at most the limit.
Starts = Callable[[Node, int], Index]

VIEWS = frozenset({"broadcast", "dynamic-slice", "reshape", "reverse", "slice", "transpose", "windows"})
_LONGEST_CHAIN, _MERGING_LENGTH = 48, 8


def operand_offset(view: Node, offset: Index, start: Starts) -> Index:
    """The row-major offset in a view's operand of the element at `offset` in the view."""
    if view.opcode == "reshape":
        return offset
    return flatten(_operand_position(view, unflatten(offset, view.dims), start), view.operands[0].dims)


def _operand_position(view: Node, at: Sequence[Index], start: Starts) -> list[Index]:
    x, *starts = view.operands
    position: list[Index] = [0] * x.rank
    for axis, i in zip(dimensions.axes(view), at):
        if (d := axis.operands[0]) is not None:
            position[d] += i * axis.step + axis.first
    for d, first in enumerate(starts):
        position[d] += start(first, x.dims[d] - view.dims[d])
    return position


def unknown_start(node: Node, limit: int) -> Index:
    return Variable(0, limit).index


def addresses(node: Node, offset: Index, start: Starts = unknown_start) -> Iterator[tuple[Node, Index]]:
    """An element's offset in `node`, then in each array that `node` is a view of, as far as is cheap."""
    yield node, offset
    for view in chain(node):
        offset = operand_offset(view, offset, start)
        yield view.operands[0], offset


def address_in(base: Node, node: Node, offset: Index, start: Starts = unknown_start) -> Index:
    """The same in one of those arrays."""
    return next(address for array, address in addresses(node, offset, start) if array is base)


def chain(node: Node) -> Iterator[Node]:
    """The views from `node` down. Each reshape that merges dimensions can multiply the length of an index."""
    length = 0
    while node.opcode in VIEWS and length < _LONGEST_CHAIN:
        yield node
        length += _MERGING_LENGTH if merges_dimensions(node) else 1
        node = node.operands[0]


def source(node: Node) -> Node:
    """The array at the bottom of all the views."""
    while node.opcode in VIEWS:
        node = node.operands[0]
    return node


def any_element(dims: Sequence[int]) -> tuple[list[Variable], Index]:
    """A variable for each dimension, and the offset of the element that they name."""
    axes = [Variable(0, size - 1) for size in dims]
    return axes, flatten([axis.index for axis in axes], dims)


def merges_dimensions(node: Node) -> bool:
    """Whether it is a reshape that hides a boundary between dimensions, which takes a division to find."""
    if node.opcode != "reshape":
        return False
    return not {*row_major_strides(unreshaped(node).dims)} <= {node.size, 1, *row_major_strides(node.dims)}


def stored_stride(node: Node, dimension: int) -> int | None:
    """How far apart neighbours along a dimension lie, in the array that the node is a view of."""
    axes, offset = any_element(node.dims)
    *_, (_, address) = addresses(node, offset)
    return stride(address, axes[dimension])


def unreshaped(node: Node) -> Node:
    """The node that holds the same elements in the same order: a reshape is never stored apart from it."""
    while node.opcode == "reshape":
        node = node.operands[0]
    return node
