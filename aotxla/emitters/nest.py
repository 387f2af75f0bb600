"""Emits loop nests: vectorised along one axis, cut at the edges of pads, and shared among threads.

Every vector loop runs over exactly one vector, so the C compiler adds no remainder loop. An axis that does
not fill its last vector ends with one that overlaps the one before.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aotxla.emitters.axes import Axis, Loops, Point, choose_loops, point
from aotxla.hlo import index
from aotxla.hlo.index import Index
from aotxla.loops.scalars import Scalars
from aotxla.targets import cost


class Vector(NamedTuple):
    first: Index
    repeated: Index = 0  # how many of its lanes the vector before has covered


class Strip(NamedTuple):
    """Vectors that one vector loop works on side by side."""

    vectors: tuple[Vector, ...]
    width: int


class Lane(NamedTuple):
    vector: int  # of the strip
    copy: int  # counts the unrolled positions
    number: Index  # within the vector
    repeated: Index
    point: Point


class Pace(NamedTuple):
    """How to walk an axis."""

    lanes: int
    may_repeat: bool  # computing an element twice does no harm
    is_cheap: bool  # the body may be written out more than once
    group: int = 1  # the vectors in a strip


def strips(
    b: Scalars, start: int, limit: int, pace: Pace, share: tuple[Index, Index] | None = None
) -> Iterator[Strip]:
    """Covers [start, limit). `share` is this call's part of the `whole_strips`; the last takes the rest."""
    width = cost.vector_width(limit - start, pace.lanes)
    count, rest = divmod(limit - start, width)
    if rest and pace.may_repeat and not pace.is_cheap and pace.group == 1 and not share:
        for i in b.loop(0, count + 1):
            first = b.clamp(start + i * width, start, limit - width)
            yield Strip((Vector(first, start + i * width - first),), width)
        return
    whole = count // pace.group
    for i in b.loop(*(share or (0, whole))):
        yield Strip(tuple(Vector(start + (i * pace.group + n) * width) for n in range(pace.group)), width)
    last = [Vector(start + n * width) for n in range(whole * pace.group, count)]
    if rest and pace.may_repeat:
        last.append(Vector(limit - width, width - rest))
    for _ in b.only_if(b.is_zero(share[1] - whole if share else 0)):
        if last:
            yield Strip(tuple(last), width)
        if rest and not pace.may_repeat:
            yield Strip((Vector(limit - rest),), rest)


def whole_strips(extent: int, pace: Pace) -> int:
    return extent // cost.vector_width(extent, pace.lanes) // pace.group


@dataclass(frozen=True)
class Cursor:
    """A position in the loops that are open."""

    nest: Nest
    indices: Mapping[Axis, Index]
    strip: Strip = Strip((Vector(0),), 1)  # noqa: RUF009

    def over(self, axes: Sequence[Axis]) -> Iterator[Cursor]:
        if not axes:
            yield self
            return
        shared = self.nest.shared
        count = len(shared) if shared and axes[0] is shared[0] else 1
        for inner in self._enter(axes[:count]):
            yield from inner.over(axes[count:])

    def _enter(self, axes: Sequence[Axis]) -> Iterator[Cursor]:
        nest, b, axis = self.nest, self.nest.b, axes[0]
        if axis is nest.loops.vector:
            yield from (replace(self, strip=strip) for strip in nest.strips(axis))
        elif axis in nest.shared:
            extents = [axis.extent for axis in axes]
            for item in b.loop(*nest.share):
                at = (
                    a.start + b.name(i, 0, a.extent - 1) for a, i in zip(axes, index.unflatten(item, extents))
                )
                yield replace(self, indices={**self.indices, **dict(zip(axes, at))})
        elif axis.block is None:
            yield from (
                replace(self, indices={**self.indices, axis: i}) for i in b.loop(axis.start, axis.limit)
            )
        else:
            side = nest.loops.lanes
            start = self.indices[axis.block] * side
            first = b.clamp(start, 0, axis.limit - side)
            for row in b.loop(start, first + side, rows=side):
                yield replace(self, indices={**self.indices, axis: row})

    def lanes(self) -> Iterator[Lane]:
        """The vector loop, in which each vector of the strip and each unrolled position comes in turn."""
        loops = self.nest.loops
        for lane in self.nest.b.lanes(self.strip.width):
            for number, vector in enumerate(self.strip.vectors):
                along = {loops.vector: vector.first + lane} if loops.vector else {}
                for copy, inside in enumerate(
                    itertools.product(*(range(axis.extent) for axis in loops.unrolled))
                ):
                    at = {**self.indices, **along, **dict(zip(loops.unrolled, inside))}
                    yield Lane(number, copy, lane, vector.repeated, point(at))


class Nest:
    def __init__(self, b: Scalars, loops: Loops, may_repeat: bool, group: int = 1) -> None:
        self.b, self.loops = b, loops
        self.pace = Pace(loops.lanes, may_repeat, loops.trace.cost <= cost.CHEAP_BODY, group)
        self.shared: Sequence[Axis] = ()  # threads divide these loops, as one
        self.share: tuple[Index, Index] = (0, 0)

    def kernels(self, kind: str, label: str | None) -> Iterator[Cursor]:
        """Opens a kernel for each box between seams, or with no label stays in the current function."""
        seamed = [
            axis
            for axis in self.loops.axes
            if axis.seams and axis is not self.loops.vector and not axis.is_reduced
        ]
        while math.prod(len(axis.seams) + 1 for axis in seamed) > cost.MOST_SEAM_BOXES:
            seamed.pop()
        for box in itertools.product(*(itertools.pairwise([0, *axis.seams, axis.limit]) for axis in seamed)):
            for axis, (start, limit) in zip(seamed, box):
                axis.start, axis.limit = start, limit
            if label is None:
                yield Cursor(self, {})
                continue
            with self.b.kernel(kind, label, self.loops.work, self._choose_shared()) as self.share:
                yield Cursor(self, {})

    def _choose_shared(self) -> int:
        """Picks the loops that threads divide, and returns how many items they make."""
        self.shared = ()
        if not self.b.should_fork(self.loops.work):
            return 0
        kept = [axis for axis in self.loops.axes if not axis.is_reduced and not axis.block]
        leading: list[Axis] = []
        for axis in itertools.takewhile(lambda axis: axis is not self.loops.vector, kept):
            if math.prod(outer.extent for outer in leading) < cost.PARTITIONS:
                leading.append(axis)
        choices = [(math.prod(axis.extent for axis in leading), leading)]
        choices += [(self._items(axis), [axis]) for axis in kept]
        items, shared = max(choices, key=lambda choice: min(choice[0], cost.FEW_PARTITIONS))
        self.shared = shared if items > 1 else ()
        return items if items > 1 else 0

    def _items(self, axis: Axis) -> int:
        if axis is not self.loops.vector:
            return axis.extent
        start, limit = self._segments(axis)[0]
        return whole_strips(limit - start, self.pace)

    def _segments(self, axis: Axis) -> list[tuple[int, int]]:
        """The stretches between cuts, the longest first unless their order matters."""
        few = len(axis.cuts) * self.loops.trace.cost <= cost.UNROLLED_CODE
        segments = list(itertools.pairwise([0, *(axis.cuts if few else ()), axis.limit]))
        return segments if axis.is_reduced else sorted(segments, key=lambda ends: ends[0] - ends[1])

    def strips(self, axis: Axis) -> Iterator[Strip]:
        longest, *others = self._segments(axis)
        is_shared = axis in self.shared
        yield from strips(self.b, *longest, self.pace, self.share if is_shared else None)
        for _ in self.b.only_if(self.b.is_zero(self.share[0] if is_shared else 0)):
            for segment in others:
                yield from strips(self.b, *segment, self.pace)


def for_each_element(
    b: Scalars, dims: Sequence[int], body: Callable[[Index], None], label: str | None, may_repeat: bool = True
) -> None:
    """Runs `body` on each row-major offset, in any order."""
    if math.prod(dims) <= 1:
        for offset in range(math.prod(dims)):
            body(offset)
        return
    loops = choose_loops(b, dims, (), lambda at: body(at.offset), may_reorder=True)
    for cursor in Nest(b, loops, may_repeat).kernels("loop", label):
        for inner in cursor.over(loops.axes):
            for lane in inner.lanes():
                body(lane.point.offset)
