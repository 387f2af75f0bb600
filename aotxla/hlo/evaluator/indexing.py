"""Ops that move elements to or from places that other arrays give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aotxla.hlo.evaluator.conversion import widened
from aotxla.hlo.evaluator.interpreter import apply, rule
from aotxla.hlo.evaluator.values import Array, Value, give_up, pack
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import other_dims, row_major_strides


def _window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    clamped = (min(max(int(start), 0), n - size) for start, size, n in zip(starts, sizes, x.shape))
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


@rule("dynamic-slice")
def dynamic_slice(node: Node, x: Array, *starts: Array) -> Array:
    return x[_window(x, starts, node.dims)]


@rule("dynamic-update-slice")
def dynamic_update_slice(node: Node, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_window(x, starts, update.shape)] = update
    return result


def _starts(node: Node, indices: Array, index_map: str, batching: str, indices_batching: str) -> Array:
    """The start of each window: the dimensions of the indices, then one entry for each of the operand's."""
    vector_dim, indices = node["index_vector_dim"], widened(indices)
    if indices.dtype == np.uint64:
        indices = np.asarray(np.minimum(indices, np.uint64(2**63 - 1)))
    vectors = indices[..., None] if vector_dim == indices.ndim else np.moveaxis(indices, vector_dim, -1)
    starts = np.zeros((*vectors.shape[:-1], node.operands[0].rank), np.int64)
    starts[..., list(node[index_map])] = vectors
    positions = np.indices(vectors.shape[:-1], sparse=True)
    for d, source in zip(node[batching], node[indices_batching]):
        starts[..., d] = positions[source - (source > vector_dim)]
    return starts


def _offsets(dims: Sequence[int], starts: Array, sizes: Sequence[int]) -> Array:
    """Row-major offsets: the dimensions of the windows' starts, then those of a window."""
    strides = row_major_strides(dims)
    offsets = np.asarray(starts @ np.array(strides, np.int64))
    for size, stride in zip(sizes, strides):
        offsets = offsets[..., None] + np.arange(size) * stride
    return offsets


@rule("gather")
def gather(node: Node, x: Array, indices: Array) -> Array:
    if not node.size or not x.size:
        return np.zeros(node.dims, x.dtype)
    kept = other_dims(x.ndim, node["collapsed_slice_dims"], node["operand_batching_dims"])
    sizes = [size if d in kept else 1 for d, size in enumerate(node["slice_sizes"])]
    if any(size > n for size, n in zip(sizes, x.shape)):
        give_up(node, "Its slices are larger than the dynamic size of its operand.")
    starts = _starts(node, indices, "start_index_map", "operand_batching_dims", "start_indices_batching_dims")
    offsets = _offsets(
        x.shape, np.clip(starts, 0, np.array(x.shape, np.int64) - np.array(sizes, np.int64)), sizes
    )
    windows = np.asarray(x.flat[offsets]).reshape(starts.shape[:-1] + tuple(sizes[d] for d in kept))
    return np.moveaxis(windows, range(starts.ndim - 1, windows.ndim), node["offset_dims"])


def placements(node: Node, indices: Array, updates: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The offsets that a scatter writes to, and the element of each update that goes to each."""
    dims, window_dims = node.operands[0].dims, node["update_window_dims"]
    kept = other_dims(len(dims), node["inserted_window_dims"], node["input_batching_dims"])
    window = dict(zip(kept, (updates[0].shape[d] for d in window_dims)))
    sizes = [window.get(d, 1) for d in range(len(dims))]
    starts = _starts(
        node, indices, "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"
    )

    # A window that is even partly outside is skipped whole.
    inside = np.all((starts >= 0) & (starts <= np.subtract(dims, sizes)), axis=-1)
    targets = _offsets(dims, starts[inside], sizes).reshape(-1)
    order = other_dims(updates[0].ndim, window_dims) + window_dims
    return targets, [update.transpose(order)[inside].reshape(-1) for update in updates]


@rule("scatter")
def scatter(node: Node, *operands: Array) -> Value:
    count = len(operands) // 2
    arrays = operands[:count]
    targets, values = placements(node, operands[count], operands[count + 1 :])
    results = [x.flatten() for x in arrays]
    for chosen in rounds(targets):
        at = targets[chosen]
        combined = apply(node["to_apply"], *(x[at] for x in results), *(x[chosen] for x in values))
        for result, new in zip(results, combined):
            result[at] = new
    return pack([x.reshape(arrays[0].shape) for x in results])


def rounds(targets: Array) -> list[Array]:
    """Splits updates so that no round has two for one target, and each target gets its own in order."""
    by_target = np.argsort(targets, kind="stable")
    ordered = targets[by_target]
    turn = np.arange(targets.size) - np.searchsorted(ordered, ordered)
    return np.split(by_target[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
