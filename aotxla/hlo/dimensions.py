"""For each op, the rows of its operands that it takes to compute some rows of its result."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape

# For each operand, the dimension with the same rows, or None if all of it is read.
Cuts = Sequence[int | None]


def dims_of(node: Node) -> tuple[int, ...]:
    return node.shape.elements[0].dims if node.shape.is_tuple else node.dims


def operand_cuts(node: Node, d: int) -> Cuts | None:
    """None if a row of the result needs other rows, or its own number."""
    operands = node.operands
    alike = [d if x.rank else None for x in operands]
    match node.opcode:
        case opcode if opcode in ELEMENTWISE or opcode in ("store", "get-tuple-element", "map"):
            return [d] * len(operands)
        case "broadcast":
            return [node["dimensions"].index(d) if d in node["dimensions"] else None]
        case "transpose":
            return [node["dimensions"][d]]
        case "reshape":
            source, before = operands[0].dims, math.prod(node.dims[:d])
            same = [e for e, n in enumerate(source) if n == node.dims[d] and math.prod(source[:e]) == before]
            return same[:1] or None
        case "slice" | "dynamic-slice":
            return alike if operands[0].dims[d] == node.dims[d] else None
        case "dynamic-update-slice":
            return alike if operands[1].dims[d] == node.dims[d] else None
        case "concatenate" | "reverse":
            return None if d in node["dimensions"] else alike
        case "cumulative":
            return None if d == node["dimension"] else alike
        case "pad":
            return None if any(node["padding"][d]) else alike
        case "windows":
            return alike if d < operands[0].rank and operands[0].dims[d] == node.dims[d] else None
        case "reduce":
            kept = other_dims(operands[0].rank, node["dimensions"])[d]
            return [kept if x.rank else None for x in operands]
        case "matmul" if d < node.rank - 1:
            return [d, *(d if d < node["batch_rank"] else None for _ in operands[1:])]
        case "routine" if d < node["batch_rank"]:
            return [None if number in node["routine"].shared else d for number in range(len(operands))]
        case "gather":
            return _gather_cuts(node, d)
        case "scatter":
            return _scatter_cuts(node, d)
    return None


def _gather_cuts(node: Node, d: int) -> Cuts | None:
    x = node.operands[0]
    if d in node["offset_dims"]:
        sliced = other_dims(x.rank, node["collapsed_slice_dims"], node["operand_batching_dims"])
        source = sliced[node["offset_dims"].index(d)]
        return [source, None] if x.dims[source] == node.dims[d] else None
    batch = other_dims(node.rank, node["offset_dims"]).index(d)
    batch += batch >= node["index_vector_dim"]
    return [dict(zip(node["start_indices_batching_dims"], node["operand_batching_dims"])).get(batch), batch]


def _scatter_cuts(node: Node, d: int) -> Cuts | None:
    count, rank = len(node.operands) // 2, node.operands[-1].rank
    if d in node["input_batching_dims"]:
        batch = node["scatter_indices_batching_dims"][node["input_batching_dims"].index(d)]
        update = other_dims(rank, node["update_window_dims"])[batch - (batch > node["index_vector_dim"])]
        return [*[d] * count, batch, *[update] * count]
    spanned = other_dims(node.operands[0].rank, node["inserted_window_dims"], node["input_batching_dims"])
    if d not in spanned or d in node["scatter_dims_to_operand_dims"]:
        return None
    update = node["update_window_dims"][spanned.index(d)]
    return (
        [*[d] * count, None, *[update] * count]
        if node.operands[-1].dims[update] == dims_of(node)[d]
        else None
    )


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
