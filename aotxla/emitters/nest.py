"""Emits a loop nest as its schedule says. Every vector loop runs over exactly one vector."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from aotxla.hlo import index
from aotxla.hlo.index import Index
from aotxla.loops.builder import Builder
from aotxla.loops.label import Label
from aotxla.loops.scalars import Scalars
from aotxla.plan.schedule.records import Axis, Box, Nest, Point, Stretch

Items = tuple[Index, Index]  # those that one call of a kernel covers


class Strip(NamedTuple):
    """Vectors that one vector loop works on side by side."""

    firsts: tuple[Index, ...] = (0,)
    width: int = 1
    live: Items | None = None  # the lanes that count, if not all do


class Lane(NamedTuple):
    vector: int  # of the strip
    copy: int  # counts the unrolled positions
    number: Index  # within the vector
    point: Point


def strips(
    b: Builder, stretch: Stretch, trips: Items | None = None, end: Index | None = None
) -> Iterator[Strip]:
    """`trips` are this call's, if threads share them. The call that has the last takes what is left too.

    `end` replaces the stretch's own.
    """
    if stretch.end:
        yield from _open_strips(b, stretch, trips, end)
        return
    start, limit, width, group, tail, _ = stretch
    count, rest = divmod(limit - start, width)
    if tail == "slides":
        for i in b.loop(0, count + 1):
            yield Strip((b.clamp(start + i * width, start, limit - width),), width)
        return
    for i in b.loop(*(trips or (0, stretch.trips))):
        yield Strip(tuple(start + (i * group + n) * width for n in range(group)), width)
    last = [start + n * width for n in range(stretch.trips * group, count)]
    if tail == "overlaps":
        last.append(limit - width)
    for _ in b.only_if(b.is_zero(trips[1] - stretch.trips if trips else 0)):
        if last:
            yield Strip(tuple(last), width)
        if tail == "remainder":
            yield Strip((limit - rest,), rest)


def _open_strips(b: Builder, stretch: Stretch, trips: Items | None, given: Index | None) -> Iterator[Strip]:
    start, limit, width, group, tail, extent = stretch
    assert extent is not None
    length = (b.size(extent, start, limit) if given is None else given) - start
    count, known = length // (width * group), extent - start if given is None else 0

    def loop(first: Index, last: Index, step: int) -> Iterator[Index]:
        for i in b.loop(first, last) if index.bounds(last)[1] > index.bounds(first)[0] else ():
            b.note_at_most(i, known // step - 1)
            yield start + i * step

    first, last = (trips[0], b.name(b.minimum(trips[1], count), 0, stretch.trips)) if trips else (0, count)
    for at in loop(first, last, width * group):
        yield Strip(tuple(at + n * width for n in range(group)), width)
    for _ in b.only_if(b.is_nonnegative(trips[1] - count if trips else 0)):
        if group > 1:
            yield from (Strip((at,), width) for at in loop(count * group, length // width, width))
        done = length // width * width
        if done == length:
            continue
        if tail == "scalars":
            yield from (Strip((at,)) for at in loop(done, length, 1))
            continue
        for _ in b.only_if(b.is_nonnegative(length - done - 1)):
            if tail == "overlaps":
                for _ in b.only_if(b.is_nonnegative(length - width)):
                    back = b.name(length - width, 0, limit - start - width)
                    b.note_at_most(back, known - width)
                    yield Strip((start + back,), width)
                for _ in b.only_if(b.is_nonnegative(width - 1 - length)):
                    yield from (Strip((at,)) for at in loop(0, b.name(length, 0, width - 1), 1))
            else:
                back = b.clamp(done, 0, limit - start - width)
                yield Strip((start + back,), width, (done - back, length - back) if tail == "masks" else None)


@dataclass(frozen=True)
class Cursor:
    """A position in the loops that are open."""

    b: Scalars
    nest: Nest
    box: Box
    items: Items
    indices: Mapping[Axis, Index] = field(default_factory=dict)
    strip: Strip = field(default_factory=Strip)

    def over(self, axes: Sequence[Axis]) -> Iterator[Cursor]:
        if not axes:
            yield self
            return
        shared = self.box.shared
        count = len(shared) if shared and axes[0] is shared[0] else 1
        for inner in self._enter(axes[:count]):
            yield from inner.over(axes[count:])

    def _enter(self, axes: Sequence[Axis]) -> Iterator[Cursor]:
        b, axis, spans = self.b, axes[0], [self.box.ranges[axis] for axis in axes]
        if axis is self.nest.vector:
            yield from (replace(self, strip=strip) for strip in self._strips(axis in self.box.shared))
        elif axis in self.box.shared:
            for item in b.loop(*self.items):
                counts = [self._limit(axis) - span.start for axis, span in zip(axes, spans)]
                at = zip(spans, b.unflatten(item, counts))
                yield self._moved(axes, [span.start + b.name(i, 0, len(span) - 1) for span, i in at])
        elif axis.block is None:
            yield from (self._moved(axes, [i]) for i in b.loop(spans[0].start, self._limit(axis)))
        else:
            side = self.nest.lanes
            start = self.indices[axis.block] * side
            limit = b.clamp(start, 0, axis.extent - side) + side
            yield from (self._moved(axes, [row]) for row in b.loop(start, limit, rows=side))

    def _limit(self, axis: Axis) -> Index:
        return self.b.size(axis.real, self.box.ranges[axis].start, self.box.ranges[axis].stop)

    def _moved(self, axes: Sequence[Axis], at: Sequence[Index]) -> Cursor:
        for axis, i in zip(axes, at):
            self.b.note_at_most(i, 0 if axis.block else axis.real - 1)
        return replace(self, indices={**self.indices, **dict(zip(axes, at))})

    def _strips(self, is_shared: bool) -> Iterator[Strip]:
        first, *others = self.box.stretches
        yield from strips(self.b, first, self.items if is_shared else None)
        for _ in self.b.only_if(self.b.is_zero(self.items[0] if is_shared else 0)):
            for stretch in others:
                yield from strips(self.b, stretch)

    def on_each_side(self, row: Callable[[Cursor], None]) -> None:
        """In the interior the indices have narrower ranges, so tests and clamps fold away."""
        b, at, interior = self.b, self.indices, self.box.interior
        if not interior:
            row(self)
            return

        def inside() -> None:
            row(self._moved([*interior], [b.name(at[x], span[0], span[-1]) for x, span in interior.items()]))

        ends = (end for x, span in interior.items() for end in (at[x] - span[0], span[-1] - at[x]))
        b.branch(b.all_of([*map(b.is_nonnegative, ends)]), inside, lambda: row(self))

    def lanes(self) -> Iterator[Lane]:
        """The vector loop, in which each vector of the strip and each unrolled position comes in turn."""
        vector, unrolled, folded = self.nest.vector, self.nest.unrolled, self.nest.folded
        length = folded.extent if folded else 1
        for lane in self.b.lanes(self.strip.width * length):
            row, column = index.unflatten(lane, (self.strip.width, length))
            for number, first in enumerate(self.strip.firsts):
                along = {axis: at for axis, at in ((vector, first + row), (folded, column)) if axis}
                for copy, inside in enumerate(itertools.product(*(range(x.extent) for x in unrolled))):
                    yield Lane(
                        number, copy, lane, Point.at({**self.indices, **along, **dict(zip(unrolled, inside))})
                    )


def kernels(b: Scalars, nest: Nest, kind: str, label: Label | None) -> Iterator[Cursor]:
    """Opens a kernel for each box, or with no label stays in the current function."""
    for box in nest.boxes:
        if label is None:
            yield Cursor(b, nest, box, (0, 0))
        else:
            with b.kernel(kind, label, box.share) as items:
                yield Cursor(b, nest, box, items)


def for_each_element(b: Scalars, nest: Nest, body: Callable[[Index], None], label: Label | None) -> None:
    """Runs `body` on each row-major offset, in any order."""
    depth = nest.axes.index(nest.vector) if nest.vector else len(nest.axes)

    def row(cursor: Cursor) -> None:
        for inner in cursor.over(nest.axes[depth:]):
            for lane in inner.lanes():
                body(lane.point.offset)

    for kernel in kernels(b, nest, "loop", label if nest.axes else None):
        for cursor in kernel.over(nest.axes[:depth]):
            cursor.on_each_side(row)
