"""Indices into arrays of which a call has only a box."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.hlo import index
from aotxla.hlo.index import Index
from aotxla.hlo.shapes import Segment, Shape
from aotxla.loops.builder import Builder


def spread(b: Builder, number: Index, segments: Sequence[Segment]) -> Index:
    """The offset, in an array at its bounds, of the element that has this number among those in the box."""
    position = b.unflatten(number, [b.size(x.real, 0, x.bound) for x in segments])
    named = [b.name(i, 0, x.bound - 1) for i, x in zip(position, segments)]
    for i, x in zip(named, segments):
        b.note_at_most(i, x.real - 1)
    return index.flatten(named, [x.bound for x in segments])


def packed(b: Builder, offset: Index, shape: Shape, may_be_outside: bool) -> Index:
    """The other way round. For an element outside the box, it gives one that is inside."""
    segments = shape.segments()
    number: Index = 0
    for i, x in zip(index.unflatten(offset, [x.bound for x in segments]), segments):
        count = b.size(x.real, 0, x.bound)
        is_inside = not may_be_outside or b.is_at_most(i, x.real - 1)
        number = b.times(number, count) + (i if is_inside else b.minimum(i, count - 1))
    return number
