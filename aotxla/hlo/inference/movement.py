"""The shapes of ops that move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aotxla.hlo.build import results_shape
from aotxla.hlo.graph import Node
from aotxla.hlo.inference.checks import (
    braces,
    calls,
    declared_array,
    dimension_list,
    has_length,
    has_shape,
    in_range,
    integer_typed,
    one_dimension,
    refuse,
    same_dims,
    same_size,
    same_type,
    show,
)
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import S32

rule = OpcodeTable[Callable[[Node], Shape]]()


@rule("broadcast")
def broadcast(node: Node) -> Shape:
    (x,), dims = node.operands, declared_array(node).dims
    has_length(node, "dimensions", x.rank, "one for each dimension of its operand")
    for i, d in enumerate(dimension_list(node, len(dims), "dimensions")):
        same_size(node, "broadcast changes the size of a dimension", x, i, node, d)
    return node.shape if node.type is x.type else Shape(x.type, dims)


@rule("reshape")
def reshape(node: Node) -> Shape:
    x = node.operands[0]
    if declared_array(node).size != x.size:
        detail = f"{show(x)} has {x.size}, but {node.shape} has {node.size}; they must be equal."
        refuse(node, f"{node.opcode} changes the number of elements", detail)
    return node.shape if node.type is x.type else Shape(x.type, node.dims)


@rule("dynamic-reshape")
def dynamic_reshape(node: Node) -> Shape:
    _scalar_indices(node, node.operands[1:], node.rank, "sizes")
    return reshape(node)


@rule("bitcast")
def bitcast(node: Node) -> Shape:
    (x,) = node.operands
    if declared_array(node).bytes != x.shape.bytes:
        detail = (
            f"{show(x)} takes {x.shape.bytes}, but {node.shape} takes {node.shape.bytes}; they must be equal."
        )
        refuse(node, "bitcast changes the number of bytes", detail)
    return node.shape


@rule("transpose")
def transpose(node: Node) -> Shape:
    (x,) = node.operands
    has_length(node, "dimensions", x.rank)
    return Shape(x.type, tuple([x.dims[d] for d in dimension_list(node, x.rank, "dimensions")]))


@rule("reverse")
def reverse(node: Node) -> Shape:
    dimension_list(node, node.operands[0].rank, "dimensions")
    return node.operands[0].shape


@rule("shuffle")
def shuffle(node: Node) -> Shape:
    has_length(node, "shifts", len(node["dimensions"]), "one for each of its dimensions")
    return reverse(node)


@rule("slice")
def static_slice(node: Node) -> Shape:
    (x,) = node.operands
    has_length(node, "slice", x.rank)
    dims = []
    for d, (size, (start, limit, stride)) in enumerate(zip(x.dims, node["slice"])):
        if stride < 1:
            refuse(node, f"slice has the stride {stride}", "A stride must be positive.")
        if not 0 <= start <= limit <= size:
            detail = f"Dimension {d} of {show(x)} needs 0 <= start <= limit <= {size}."
            refuse(node, f"the slice [{start}:{limit}] is out of bounds", detail)
        dims.append(len(range(start, limit, stride)))
    return Shape(x.type, tuple(dims))


@rule("pad")
def pad(node: Node) -> Shape:
    x, value = node.operands
    has_shape(node, value, Shape(x.type), "padding value")
    has_length(node, "padding", x.rank)
    dims = []
    for d, (size, (low, high, interior)) in enumerate(zip(x.dims, node["padding"])):
        dims.append(low + size + max(size - 1, 0) * interior + high)
        if interior < 0 or dims[-1] < 0:
            detail = "Interior padding cannot be negative, and the edges cannot remove more than there is."
            refuse(node, f"dimension {d} of {show(x)} cannot be padded by {low}_{high}_{interior}", detail)
    return Shape(x.type, tuple(dims))


@rule("concatenate")
def concatenate(node: Node) -> Shape:
    first = node.operands[0]
    along = one_dimension(node, first.rank)
    same_type(node, node.operands)
    before, after = first.dims[:along], first.dims[along + 1 :]
    for x in node.operands:
        if x.rank != first.rank or x.dims[:along] != before or x.dims[along + 1 :] != after:
            detail = f"{show(first)} and {show(x)} may differ only in dimension {along}."
            refuse(node, "concatenate has operands that do not line up", detail)
    return Shape(first.type, (*before, sum(x.dims[along] for x in node.operands), *after))


def _scalar_indices(node: Node, indices: Sequence[Node], rank: int, role: str) -> None:
    if len(indices) != rank or any(index.dims for index in indices):
        detail = f"It needs {rank} scalars, but has {tuple_shape(x.shape for x in indices)}."
        refuse(node, f"{node.opcode} has the wrong {role}", detail)
    for index in indices:
        integer_typed(node, index, role)


def _fits(node: Node, x: Node, sizes: Sequence[int]) -> None:
    if len(sizes) != x.rank or not all(0 <= size <= bound for size, bound in zip(sizes, x.dims)):
        detail = (
            f"Its sizes are {braces(sizes)}; each must be from 0 to the size of that dimension of {show(x)}."
        )
        refuse(node, f"the window of {node.opcode} does not fit in its operand", detail)


@rule("dynamic-slice")
def dynamic_slice(node: Node) -> Shape:
    x, *starts = node.operands
    _scalar_indices(node, starts, x.rank, "start indices")
    _fits(node, x, node["dynamic_slice_sizes"])
    return Shape(x.type, node["dynamic_slice_sizes"])


@rule("dynamic-update-slice")
def dynamic_update_slice(node: Node) -> Shape:
    x, update, *starts = node.operands
    same_type(node, [x, update])
    _fits(node, x, update.dims)
    _scalar_indices(node, starts, x.rank, "start indices")
    return x.shape


@rule("get-dimension-size")
def get_dimension_size(node: Node) -> Shape:
    one_dimension(node, node.operands[0].rank)
    return Shape(S32)


@rule("set-dimension-size")
def set_dimension_size(node: Node) -> Shape:
    x, size = node.operands
    has_shape(node, size, Shape(S32), "size")
    return Shape(x.type, x.dims, bounded=x.shape.bounded | {one_dimension(node, x.rank)})


def _index_dims(
    node: Node, x: Node, indices: Node, index_map: str, batching: str, indices_batching: str
) -> list[int]:
    """Checks how a gather or scatter reads its indices, and returns their sizes without the index vector."""
    integer_typed(node, indices, "indices")
    vector = in_range(node, "index_vector_dim", 0, indices.rank)
    has_length(node, index_map, (*indices.dims, 1)[vector], "one for each element of an index vector")
    dimension_list(node, x.rank, index_map, batching)
    has_length(node, indices_batching, len(node[batching]), f"one for each of {batching}")
    for i, j in zip(node[batching], dimension_list(node, indices.rank, indices_batching)):
        if j == vector:
            refuse(node, f"{indices_batching} has the dimension {j}", "That one is the index_vector_dim.")
        same_size(node, f"{node.opcode} has batch dimensions of different sizes", x, i, indices, j)
    return [size for d, size in enumerate(indices.dims) if d != vector]


def _window_positions(node: Node, key: str, count: int, rank: int) -> tuple[int, ...]:
    has_length(node, key, count, "one for each dimension that a window keeps")
    positions = dimension_list(node, rank, key)
    if list(positions) != sorted(positions):
        refuse(node, f"{node.opcode} cannot have {key}={braces(positions)}", "They must ascend.")
    return positions


@rule("gather")
def gather(node: Node) -> Shape:
    (x, indices), sizes = node.operands, node["slice_sizes"]
    dims = _index_dims(
        node, x, indices, "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
    )
    _fits(node, x, sizes)
    dropped = dimension_list(node, x.rank, "collapsed_slice_dims", "operand_batching_dims")
    for d in dropped:
        if sizes[d] > 1:
            refuse(
                node, f"gather drops dimension {d}, whose slice size is {sizes[d]}", "That size must be 1."
            )
    kept = other_dims(x.rank, dropped)
    for position, d in zip(_window_positions(node, "offset_dims", len(kept), len(dims) + len(kept)), kept):
        dims.insert(position, sizes[d])
    return Shape(x.type, tuple(dims))


@rule("scatter")
def scatter(node: Node) -> Shape:
    count = len(node.operands) // 2
    if len(node.operands) % 2 == 0:
        refuse(
            node,
            f"scatter has {len(node.operands)} operands",
            "It takes n arrays, the indices and n updates.",
        )
    arrays, indices, updates = node.operands[:count], node.operands[count], node.operands[count + 1 :]
    same_dims(node, arrays)
    same_dims(node, updates)
    for pair in zip(arrays, updates):
        same_type(node, pair)
    x, update = arrays[0], updates[0]
    batching = "input_batching_dims", "scatter_indices_batching_dims"
    dims = _index_dims(node, x, indices, "scatter_dims_to_operand_dims", *batching)
    kept = other_dims(x.rank, dimension_list(node, x.rank, "inserted_window_dims", "input_batching_dims"))
    positions = _window_positions(node, "update_window_dims", len(kept), update.rank)
    if [update.dims[d] for d in other_dims(update.rank, positions)] != dims:
        detail = f"Outside update_window_dims, {show(update)} must have the sizes {braces(dims)}."
        refuse(node, "scatter needs one window of updates for each index", detail)
    window = dict(zip(kept, (update.dims[d] for d in positions)))
    _fits(node, x, [window.get(d, 0) for d in range(x.rank)])
    scalars = [Shape(array.type) for array in arrays]
    calls(node, node["to_apply"], scalars * 2, results_shape(scalars))
    return results_shape([array.shape for array in arrays])
