"""The same op on arrays whose dimensions have been cut or reordered, with its attributes to match."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape, tuple_shape


def resized(dims: Sequence[int], d: int, rows: int) -> tuple[int, ...]:
    return (*dims[:d], rows, *dims[d + 1 :])


def on_rows(node: Node, operands: Sequence[Node], d: int, rows: int) -> Node:
    """The same op on operands that have been cut to so many rows."""
    shapes = [Shape(leaf.type, resized(leaf.dims, d, rows)) for leaf in node.shape.leaves()]
    shape = tuple_shape(shapes) if node.shape.is_tuple else shapes[0]
    match node.opcode:
        case "slice":
            return node.with_operands(
                operands, shape, slice=(*node["slice"][:d], (0, rows, 1), *node["slice"][d + 1 :])
            )
        case "dynamic-slice":
            return node.with_operands(operands, shape, dynamic_slice_sizes=shape.dims)
        case "gather":
            return node.with_operands(
                operands, shape, slice_sizes=tuple(map(min, node["slice_sizes"], operands[0].dims))
            )
    return node.with_operands(operands, shape)
