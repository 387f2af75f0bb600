"""Cuts a nest into kernels, its vector axis into stretches, and a kernel into items that threads share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aotxla.hlo import sizes
from aotxla.hlo.shapes import Shape
from aotxla.hlo.sizes import Extent, Size
from aotxla.plan.schedule.axes import Loops
from aotxla.plan.schedule.records import Axis, Box, Nest, Share, Stretch, Tail
from aotxla.targets import cost


class Pace(NamedTuple):
    """How an axis may be walked."""

    lanes: int
    may_repeat: bool  # computing an element twice does no harm
    body_cost: int
    group: int = 1
    end: Size | None = None
    is_exact: bool = False  # nothing may be stored past the end
    is_reduced: bool = False
    rereads: bool = False  # each trip of the loop outside it loads some vectors that the last one did


def stretch(start: int, limit: int, pace: Pace, is_shared: bool = False) -> Stretch:
    width = min(pace.lanes, limit - start)
    if pace.end:
        return Stretch(
            start, limit, width, pace.group, _open_tail(pace, (limit - start) % width == 0), pace.end
        )
    tail: Tail = "overlaps" if pace.may_repeat else "remainder"
    repeatable = cost.LONG_LOOP_BODY if limit - start >= cost.LONG_LOOP_TRIPS * width else cost.CHEAP_BODY
    if pace.rereads and limit - start < 2 * width:  # with no loop round them, those loads move out
        repeatable = cost.PAIRED_BODY
    if pace.may_repeat and pace.body_cost > repeatable and pace.group == 1 and not is_shared:
        tail = "slides"
    elif limit - start < cost.FORWARDED_ELEMENTS and ((limit - start) % width).bit_count() == 1:
        tail = "remainder"
    return Stretch(start, limit, width, pace.group, tail if (limit - start) % width else "none")


def _open_tail(pace: Pace, is_even: bool) -> Tail:
    if pace.is_reduced:
        return "masks"
    if not pace.is_exact and (pace.may_repeat or is_even):
        return "pads"
    return "overlaps" if pace.may_repeat else "scalars"


def share(work: int, items: int, may_fork: bool, real: tuple[Extent, Extent] | None = None) -> Share:
    is_forked = may_fork and items > 1 and work >= cost.FORK_WORK
    return Share(work, items, is_forked, real=None if real == (work, items) else real)


def real_work(work: int, shape: Shape) -> Extent:
    """The part of some work on an array that falls within its extents."""
    return (
        sizes.product(x.clamped for x in shape.segments()) * -(-work // shape.size) if shape.extents else work
    )


def share_routine(work: int, batch: int, may_fork: bool, can_fork: bool) -> Share:
    """Threads share a batch by its items, and leave a lone item to the routine."""
    is_lone = batch == 1 and work >= cost.FORK_WORK * cost.ROUTINE_SLOWDOWN
    return share(work, batch, may_fork)._replace(forks_within=may_fork and can_fork and is_lone)


def partition(loops: Loops, may_repeat: bool, may_fork: bool, group: int = 1) -> Nest:
    pace = Pace(loops.lanes, may_repeat, loops.trace.cost, group)
    if loops.vector:
        pace = pace._replace(
            end=loops.vector.end,
            is_exact=loops.is_exact,
            is_reduced=loops.vector.is_reduced,
            rereads=_rereads(loops, loops.vector),
        )
    boxes = tuple(_box(loops, ranges, pace, may_fork) for ranges in _between_seams(loops))
    return Nest(tuple(loops.axes), loops.vector, loops.lanes, tuple(loops.unrolled), loops.folded, boxes)


def _rereads(loops: Loops, vector: Axis) -> bool:
    depth = loops.axes.index(vector)
    outer = loops.variables.get(loops.axes[depth - 1]) if depth else None
    loads = (x for x in loops.trace.accesses if not x.is_store and x.stride(loops.variables[vector]) != 0)
    return outer is not None and any(load.stride(outer) == 0 for load in loads)


def _between_seams(loops: Loops) -> Iterator[dict[Axis, range]]:
    outer = (axis for axis in loops.axes if axis is not loops.vector and not axis.is_reduced)
    seams = {axis: found for axis in outer if (found := loops.cuts(axis, only_seams=True))}
    while math.prod(len(found) + 1 for found in seams.values()) > cost.MOST_SEAM_BOXES:
        seams.popitem()
    choices = (itertools.pairwise([0, *seams.get(axis, ()), axis.extent]) for axis in loops.axes)
    for box in itertools.product(*choices):
        yield {axis: range(*ends) for axis, ends in zip(loops.axes, box)}


def _box(loops: Loops, ranges: Mapping[Axis, range], pace: Pace, may_fork: bool) -> Box:
    inside = [x.extent for x in (*loops.unrolled, loops.folded) if x]
    size = math.prod([*(len(ranges[x]) for x in loops.axes if x.stride), *inside])
    slowdown = max(4, *loops.trace.costs) // 4 if loops.vector else cost.SCALAR_SLOWDOWN
    segments = _segments(loops)
    counts = {axis: len(span) for axis, span in ranges.items() if not axis.is_reduced and not axis.block}
    if loops.vector in counts:
        counts[loops.vector] = stretch(*segments[0], pace).trips
    lengths = {axis: _real_length(axis, span.start, span.stop) for axis, span in ranges.items()}
    real_counts = {axis: lengths[axis] if axis.end else count for axis, count in counts.items()}
    if loops.vector in counts and pace.end:
        first = stretch(*segments[0], pace)
        trips = _real_length(loops.vector, *segments[0]) // (first.width * first.group)
        real_counts[loops.vector] = sizes.maximum(trips, 1)
    shared, work = _shared_axes(counts, real_counts, loops.vector), size * loops.trace.cost * slowdown
    ending = [axis for axis in ranges if axis.end and axis.stride]
    less = (
        work
        // math.prod(len(ranges[axis]) for axis in ending)
        * sizes.product(map(lengths.__getitem__, ending))
    )
    real = less, sizes.product(real_counts[axis] for axis in shared)
    items = share(work, math.prod(counts[axis] for axis in shared), may_fork, real)
    shared = shared if items.is_forked else ()
    stretches = (stretch(*ends, pace, n == 0 and loops.vector in shared) for n, ends in enumerate(segments))
    return Box(ranges, tuple(stretches), shared, items, _interior(loops, ranges, size))


def _interior(loops: Loops, ranges: Mapping[Axis, range], size: int) -> dict[Axis, range]:
    """The longest stretch of each outer axis that has edges, if those are a small part of a long loop."""
    if loops.vector is None or size < cost.INTERIOR_ELEMENTS or loops.trace.cost > cost.LONG_LOOP_BODY:
        return {}
    interior = {}
    for axis in loops.axes[: loops.axes.index(loops.vector)]:
        span = ranges[axis]
        if not axis.end and (cuts := [cut for cut in loops.cuts(axis) if span.start < cut < span.stop]):
            longest = max(
                itertools.starmap(range, itertools.pairwise([span.start, *cuts, span.stop])), key=len
            )
            if cost.PATCH_SHARE * (len(span) - len(longest)) <= len(span):
                interior[axis] = longest
    return interior


def _real_length(axis: Axis, start: int, limit: int) -> Extent:
    return sizes.clamp(axis.real, start, limit) - start


def _segments(loops: Loops) -> list[tuple[int, int]]:
    """Those of the vector axis between cuts, the longest first unless their order matters."""
    if loops.vector is None:
        return []
    cuts = loops.cuts(loops.vector)
    are_few = len(cuts) * loops.trace.cost <= cost.UNROLLED_CODE
    segments = list(itertools.pairwise([0, *(cuts if are_few else ()), loops.vector.extent]))
    return segments if loops.vector.is_reduced else sorted(segments, key=lambda ends: ends[0] - ends[1])


def _shared_axes(
    counts: Mapping[Axis, int], real: Mapping[Axis, Extent], vector: Axis | None
) -> tuple[Axis, ...]:
    """The outer loops together, or else any one that makes more items."""
    leading: list[Axis] = []
    for axis in itertools.takewhile(lambda axis: axis is not vector, counts):
        if math.prod(sizes.bounds(real[outer])[0] for outer in leading) < cost.PARTITIONS:
            leading.append(axis)
    choices = [tuple(leading), *((axis,) for axis in counts)]
    return max(choices, key=lambda axes: min(math.prod(counts[axis] for axis in axes), cost.FEW_PARTITIONS))
