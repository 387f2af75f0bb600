"""The same op on arrays whose dimensions have been cut or reordered, with its attributes to match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from aotxla.hlo.dimensions import Axis
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.shapes import Shape, tuple_shape

T = TypeVar("T")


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


def last_order(rank: int, d: int) -> tuple[int, ...]:
    """The permutation that moves one dimension to the end."""
    return (*range(d), *range(d + 1, rank), d)


def with_last(node: Node, axis: Axis, operands: Sequence[Node]) -> Node:
    """The same op with one axis last in all its arrays, as it already is in these operands."""
    d = axis.results[0]
    shapes = [Shape(leaf.type, _moved(leaf.dims, d)) for leaf in node.shape.leaves()]
    attributes: dict[str, Any] = {}
    match node.opcode:
        case "concatenate" | "reduce":
            attributes["dimensions"] = tuple(sorted(_renumbered(node, axis, 0, "dimensions")))
        case "pad":
            attributes["padding"] = _moved(node["padding"], d)
        case "dynamic-update-slice":
            operands = [*operands[:2], *_moved(operands[2:], d)]
        case "gather":
            attributes = _gather_with_last(node, axis)
        case _:
            assert node.opcode in ELEMENTWISE or node.opcode == "map", node
    return node.with_operands(
        operands, tuple_shape(shapes) if node.shape.is_tuple else shapes[0], **attributes
    )


def _gather_with_last(node: Node, axis: Axis) -> dict[str, Any]:
    batching = zip(
        _renumbered(node, axis, 0, "operand_batching_dims"),
        _renumbered(node, axis, 1, "start_indices_batching_dims"),
    )
    pairs = sorted(batching)
    indices = _moved(range(node.operands[1].rank), axis.operands[1])
    return {
        "offset_dims": tuple(
            sorted(map(_moved(range(node.rank), axis.results[0]).index, node["offset_dims"]))
        ),
        "collapsed_slice_dims": tuple(sorted(_renumbered(node, axis, 0, "collapsed_slice_dims"))),
        "start_index_map": _renumbered(node, axis, 0, "start_index_map"),
        "operand_batching_dims": tuple(d for d, _ in pairs),
        "start_indices_batching_dims": tuple(d for _, d in pairs),
        "index_vector_dim": (*indices, len(indices)).index(node["index_vector_dim"]),
        "slice_sizes": _moved(node["slice_sizes"], axis.operands[0]),
        "indices_are_sorted": False,
    }


def _moved(items: Sequence[T], d: int | None) -> tuple[T, ...]:
    return tuple(items) if d is None else tuple(items[e] for e in last_order(len(items), d))


def _renumbered(node: Node, axis: Axis, operand: int, attribute: str) -> tuple[int, ...]:
    """An attribute that lists dimensions of one operand."""
    return tuple(
        map(_moved(range(node.operands[operand].rank), axis.operands[operand]).index, node[attribute])
    )
