"""An array that is stored at its bounds, with its real sizes; and the ways to mask it and move it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from aotxla.errors import Error, pinning
from aotxla.hlo import build, internal, sizes
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, row_major_strides
from aotxla.hlo.sizes import Extent, Size
from aotxla.hlo.types import PRED, S32
from aotxla.passes.prepare.size_values import extent_of, settled

Sizes = dict[int, Node]  # an s32 scalar for each dynamic dimension


class Padded(NamedTuple):
    array: Node
    sizes: Sizes

    def size(self, dimension: int) -> Node:
        return self.sizes.get(dimension) or build.constant(self.array.dims[dimension], S32)

    def extent(self, dimension: int) -> Extent | None:
        """None if data decides it."""
        return extent_of(self.size(dimension))

    @property
    def open(self) -> dict[int, Size]:
        """The sizes that follow from those of the call."""
        return {d: extent for d in self.sizes if isinstance(extent := self.extent(d), Size)}

    def inside(self, dimensions: Iterable[int]) -> Node:
        """Which elements are not padding along these dimensions."""
        dims = self.array.dims
        tests = [below(dims, d, self.sizes[d]) for d in dimensions if d in self.sizes]
        return reduce(build.and_, tests) if tests else build.full(dims, True, PRED)

    def masked(self, dimensions: Iterable[int], filler: build.Operand) -> Node:
        result = self.array
        for d in dimensions:
            result = build.select(self.inside([d]), result, filler) if d in self.sizes else result
        return result

    def marked(self) -> Node:
        """The array, with a note that nothing needs its padding, for where later passes could not tell."""
        return self.masked(self.open, internal.undefined(self.array.type))


def below(dims: Sequence[int], d: int, size: Node) -> Node:
    if isinstance(extent := extent_of(size), Size):
        return build.broadcast(internal.prefix(extent, dims[d]), dims, [d])
    return build.compare("LT", build.iota(dims, d), size)


def refusal(node: Node, what: str, *operands: Padded, op: str = "") -> Error:
    """`what` is that which has a size that the op cannot take."""
    op = op or (node["custom_call_target"] if node.opcode == "custom-call" else node.opcode)
    if names := [x.name for x in sizes.symbols(*(size for x in operands for size in x.open.values()))]:
        problem = f"{op} needs {what} of fixed size, but that depends on {', '.join(names)}"
        return Error(describe(node.origin, problem, pinning(names)))
    remedy = "pad the array to a fixed size first, with a value that leaves the result alone"
    return Error(describe(node.origin, f"{op} cannot take {what} of dynamic size", remedy))


def clamped(size: Node, bound: int) -> Node:
    return settled(build.minimum(build.maximum(size, 0), bound))


def greatest(x: Node, otherwise: int) -> int:
    return otherwise if (extent := extent_of(x)) is None else sizes.greatest(extent)


def with_room(x: Node, wanted: Sequence[int]) -> Node:
    """At least so large in each dimension."""
    padding = [(0, max(0, n - size), 0) for n, size in zip(wanted, x.dims)]
    return build.pad(x, internal.undefined(x.type), padding) if any(map(any, padding)) else x


def padded(x: Padded, filler: Node, d: int, low: Node, gap: int, bound: int) -> Node:
    """x from `low` on along one dimension, and the filler everywhere else up to the bound."""
    known = extent_of(low)
    least, most = (-x.array.dims[d], bound) if known is None else (sizes.least(known), sizes.greatest(known))
    spread = x.array.dims[d] + max(x.array.dims[d] - 1, 0) * gap
    edges = [(most, bound - least - spread, gap) if e == d else (0, 0, 0) for e in range(x.array.rank)]
    wide = build.pad(x.masked([d], filler), filler, edges)
    starts = [
        settled(build.subtract(most, low)) if e == d else build.constant(0, S32) for e in range(wide.rank)
    ]
    return build.dynamic_slice(wide, starts, [bound if e == d else n for e, n in enumerate(wide.dims)])


def overlaid(x: Padded, part: Padded, starts: Sequence[Node]) -> tuple[Node, Node]:
    """The part at its place in an array like x, and which elements it covers."""
    moved, covered = Padded(part.marked(), {}), build.full(x.array.dims, True, PRED)
    for d, start in enumerate(starts):
        if not has_same_size(x, part, d):
            nothing = build.constant(0, x.array.type)
            moved = Padded(padded(moved, nothing, d, start, 0, x.array.dims[d]), {})
            at = build.subtract(build.iota(x.array.dims, d), start)
            is_in = build.and_(build.compare("GE", at, 0), build.compare("LT", at, part.size(d)))
            covered = build.and_(covered, is_in)
    return moved.array, covered


def has_same_size(x: Padded, y: Padded, d: int, e: int | None = None) -> bool:
    a, b = x.extent(d), y.extent(d if e is None else e)
    return a is not None and b is not None and sizes.is_same(a, b)


def take(x: Node, positions: Node, d: int) -> Node:
    """result[a.., i.., b..] = x[a.., positions[i..], b..]"""
    dims = (*x.dims[:d], *positions.dims, *x.dims[d + 1 :])
    attributes = {
        **build.take_along(x, positions, 0).attributes,
        "offset_dims": (*range(d), *range(d + positions.rank, len(dims))),
        "collapsed_slice_dims": (d,),
        "start_index_map": (d,),
        "slice_sizes": (*x.dims[:d], 1, *x.dims[d + 1 :]),
    }
    return Node("gather", (x, positions), Shape(x.type, dims), attributes)


def reshaped(x: Padded, dims: tuple[int, ...], new_sizes: Sizes) -> Node:
    """The elements that are not padding keep their row-major order."""
    new = Padded(build.reshape(x.array, dims), new_sizes)
    if x.array.size == 0:
        return new.array
    moving = [(old, run) for old, run in _runs(x, new) if _has_gaps(x, old) or _has_gaps(new, run)]
    result = x.marked() if moving else x.array
    for old, run in moving:
        ahead, run_dims = math.prod(dims[: run.start]), dims[run.start : run.stop]
        rank = build.full(run_dims, 0, S32)
        for d in run:
            rank = build.add(build.multiply(rank, new.size(d)), build.iota(run_dims, d - run.start))
        position, strides = build.full(run_dims, 0, S32), row_major_strides([x.array.dims[d] for d in old])
        for d, stride in reversed(list(zip(old, strides))):
            above = build.divide(rank, x.size(d)) if d > old.start else build.full(run_dims, 0, S32)
            at = build.subtract(rank, build.multiply(above, x.size(d)))
            position, rank = build.add(position, build.multiply(at, stride)), above
        rows = build.reshape(result, [ahead, position.size, result.size // ahead // position.size])
        result = take(rows, position, 1)
    result = build.reshape(result, dims)
    return Padded(result, new_sizes).marked() if moving else result


def _has_gaps(x: Padded, run: range) -> bool:
    """Whether the padding of these dimensions, taken as one, is anywhere but at the end."""
    first = next((d for d in run if x.array.dims[d] > 1), run.stop)
    return any(d in x.sizes for d in run if d > first)


def _runs(x: Padded, y: Padded) -> Iterator[tuple[range, range]]:
    """The shortest runs of old and new dimensions that hold the same elements, whatever the sizes are."""

    def is_cut(i: int, j: int) -> bool:
        if math.prod(x.array.dims[:i]) != math.prod(y.array.dims[:j]):
            return False
        sides = {d < i for d in x.sizes} | {d < j for d in y.sizes}
        before = [x.extent(d) for d in range(i)], [y.extent(d) for d in range(j)]
        known = [sizes.product(n for n in side if n is not None) for side in before if None not in side]
        return len(sides) < 2 or (len(known) == 2 and sizes.is_same(*known))

    last, ranks = (0, 0), (x.array.rank, y.array.rank)
    for i in range(1, ranks[0] + 1):
        for j in range(last[1] + 1, ranks[1] + 1):
            if (i, j) == ranks or (i < ranks[0] and j < ranks[1] and is_cut(i, j)):
                yield range(last[0], i), range(last[1], j)
                last = i, j
                break
