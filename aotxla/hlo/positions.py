"""Where the ops that are not views find their elements, as index algebra. Offsets are row-major."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from aotxla.hlo import sizes
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index, bounds, flatten, unflatten
from aotxla.hlo.shapes import Shape, other_dims

Clamp = Callable[[Index, int, int], Index]


class Starts(Protocol):
    def __call__(self, node: Node, limit: int, offset: Index = 0) -> Index:
        """An element of an array of start indices, clamped to [0, limit]."""


class Piece(NamedTuple):
    """An array that gives the element if all its tests hold, unless a later piece does."""

    array: Node
    position: Sequence[Index]  # which is outside the array where a test fails
    nonnegative: Sequence[Index] = ()
    pinned: Sequence[Index] = ()  # these must be zero
    gaps: Sequence[int] = ()  # between its elements, in each dimension

    def offset(self, clamp: Clamp) -> Index:
        """Of the nearest element, which is safe to read."""
        return flatten([i // step for i, step in self._spread(clamp)], self.array.dims)

    def zero(self, clamp: Clamp) -> list[Index]:
        """All the indices that must be zero, some of which are not in the gaps."""
        return [*self.pinned, *(i % step for i, step in self._spread(clamp) if step > 1)]

    def _spread(self, clamp: Clamp) -> Iterator[tuple[Index, int]]:
        for i, size, gap in zip(self.position, self.array.dims, self.gaps or [0] * self.array.rank):
            yield clamp(i, 0, (size - 1) * (gap + 1)), gap + 1


def pieces(node: Node, offset: Index, start: Starts) -> list[Piece]:
    """Those of a concatenate, a pad or a dynamic-update-slice that may give the element."""
    every = list(_pieces(node, unflatten(offset, node.dims), start))
    possible = [x for x in every if x.array.size and all(bounds(i)[1] >= 0 for i in x.nonnegative)]
    is_sure = [not any([*x.gaps, *x.pinned, *(bounds(i)[0] < 0 for i in x.nonnegative)]) for x in possible]
    return possible[max((n for n, sure in enumerate(is_sure) if sure), default=0) :]


def _pieces(node: Node, at: Sequence[Index], start: Starts) -> Iterator[Piece]:
    if node.opcode == "concatenate":
        [along] = node["dimensions"]
        for part, corner in corners(node):
            position = [i - first for i, first in zip(at, corner)]
            yield Piece(part, position, [position[along]])
        return
    if node.opcode == "pad":
        inner, filler = node.operands
        corner, gaps = [low for low, _, _ in node["padding"]], [gap for _, _, gap in node["padding"]]
        yield Piece(filler, ())
    else:
        outer, inner, *starts = node.operands
        corner = [start(x, whole - part) for x, whole, part in zip(starts, outer.dims, inner.dims)]
        gaps = [0] * inner.rank
        yield Piece(outer, at)
    position = [i - first for i, first in zip(at, corner)]
    nonnegative: list[Index] = []
    pinned: list[Index] = []
    for i, size, gap in zip(position, inner.dims, gaps):
        if size == 1 and node.opcode != "pad":  # one test does, where no loop could be cut at it
            pinned.append(i)
        else:
            nonnegative += [i, (size - 1) * (gap + 1) - i]
    yield Piece(inner, position, nonnegative, pinned, gaps)


def corners(whole: Node) -> Iterator[tuple[Node, list[Index]]]:
    """Where a concatenate, or a pad without gaps, puts each array."""
    if whole.opcode == "pad":
        yield whole.operands[0], [low for low, _, _ in whole["padding"]]
        return
    [along], start = whole["dimensions"], 0
    for part in whole.operands:
        yield part, [start * (d == along) for d in range(whole.rank)]
        start += part.dims[along]


def within(offset: Index, dims: Sequence[int], outer_dims: Sequence[int]) -> Index:
    """How far an element of a box is from the box's corner, in the larger array that holds it."""
    return flatten(unflatten(offset, dims), outer_dims)


def gathered(gather: Node, offset: Index, start: Starts) -> Index:
    x, indices = gather.operands
    at = unflatten(offset, gather.dims)
    batch = [at[d] for d in other_dims(gather.rank, gather["offset_dims"])]
    position: list[Index] = [0] * x.rank
    sliced = other_dims(x.rank, gather["collapsed_slice_dims"], gather["operand_batching_dims"])
    for d, source in zip(sliced, gather["offset_dims"]):
        position[d] = at[source]
    vector_dim = gather["index_vector_dim"]
    for d, source in zip(gather["operand_batching_dims"], gather["start_indices_batching_dims"]):
        position[d] = batch[source - (source > vector_dim)]
    for component, d in enumerate(gather["start_index_map"]):
        where = start_component(indices, vector_dim, batch, component)
        position[d] += start(indices, x.dims[d] - max(1, gather["slice_sizes"][d]), where)
    return flatten(position, x.dims)


def start_component(indices: Node, vector_dim: int, batch: Sequence[Index], component: int) -> Index:
    """Where a gather or a scatter finds one component of a start index."""
    position = [*batch[:vector_dim], component, *batch[vector_dim:]] if vector_dim < indices.rank else batch
    return flatten(position, indices.dims)


class Scattering:
    """The windows of a scatter's updates, and where their elements go."""

    def __init__(self, scatter: Node) -> None:
        count = len(scatter.operands) // 2
        self.target, self.indices = scatter.operands[0], scatter.operands[count]
        self.updates = scatter.operands[count + 1 :]
        batching = zip(scatter["input_batching_dims"], scatter["scatter_indices_batching_dims"])
        # Each batching dimension of the target, with its place among the batch sizes.
        self.batch_dims = {d: source - (source > scatter["index_vector_dim"]) for d, source in batching}
        self._window = scatter["update_window_dims"]
        self._batch = other_dims(self.updates[0].rank, self._window)
        self._spanned = other_dims(
            self.target.rank, scatter["inserted_window_dims"], scatter["input_batching_dims"]
        )
        self.window_sizes, self.batch_sizes = (
            [self.updates[0].dims[d] for d in dims] for dims in (self._window, self._batch)
        )
        real = next(scatter.shape.leaves()).real_dims
        # Only a window that spans a whole dimension ends where that does.
        self.window = Shape(self.target.type, tuple(self.window_sizes)).within(
            real[d] if size == self.target.dims[d] else size
            for d, size in zip(self._spanned, self.window_sizes)
        )
        counted = [
            self.indices.shape.real_dims[d]
            for d in other_dims(self.indices.rank, [scatter["index_vector_dim"]])
        ]
        self.batch = Shape(self.target.type, tuple(self.batch_sizes)).within(counted)
        self.extents = [
            dict(zip(self._spanned, self.window_sizes)).get(d, 1) for d in range(self.target.rank)
        ]

    def batched_corner(self, batch: Sequence[Index]) -> list[Index]:
        """Where a window would start if its indices were zero."""
        return [batch[self.batch_dims[d]] if d in self.batch_dims else 0 for d in range(self.target.rank)]

    def source(self, batch: Sequence[Index], offset: Index) -> Index:
        """In the updates, of an element of one window."""
        at = dict(zip(self._batch, batch)) | dict(zip(self._window, unflatten(offset, self.window_sizes)))
        return flatten([at[d] for d in sorted(at)], self.updates[0].dims)

    def destination(self, corner: Sequence[Index], offset: Index) -> Index:
        return flatten(corner, self.target.dims) + within(offset, self.extents, self.target.dims)


def reduced(reduce: Node, offset: Index) -> list[Index]:
    """The terms of one result, in order."""
    dims, along = reduce.operands[0].dims, sorted(reduce["dimensions"])
    kept, counts = other_dims(len(dims), along), [dims[d] for d in along]
    position = dict(zip(kept, unflatten(offset, [dims[d] for d in kept])))
    terms = (position | dict(zip(along, unflatten(n, counts))) for n in range(math.prod(counts)))
    return [flatten([term[d] for d in range(len(dims))], dims) for term in terms]


def terms_shape(reduce: Node) -> Shape:
    """The operands' dimensions, with the extents of the terms that count and of the results that are read."""
    xs, result = reduce.operands[: len(reduce.operands) // 2], next(reduce.shape.leaves())
    kept = iter(result.real_dims)
    return xs[0].shape.within(
        sizes.shortest(x.shape.real_dims[d] for x in xs) if d in reduce["dimensions"] else next(kept)
        for d in range(xs[0].rank)
    )
