"""Chooses the loops of a nest: which dimensions split or merge, where they are cut, which is vectorised."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from aotxla.emitters.probe import Trace, probe
from aotxla.hlo import index
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.shapes import row_major_strides
from aotxla.loops.builder import Builder
from aotxla.targets import cost


class Point(NamedTuple):
    offset: Index  # in the array that the nest runs over
    result: Index  # in that array without its reduced dimensions


@dataclass(eq=False)
class Axis:
    limit: int
    stride: int
    result_stride: int  # 0 if it is reduced
    start: int = 0
    cuts: list[int] = field(default_factory=list)  # where a pad or a concatenate changes sides
    seams: list[int] = field(default_factory=list)  # those of the cuts that are a concatenate's
    block: Axis | None = None  # it runs within a block as long as a vector, which this other axis counts

    @property
    def extent(self) -> int:
        return self.limit - self.start

    @property
    def is_reduced(self) -> bool:
        return self.result_stride == 0 and self.stride != 0


@dataclass
class Loops:
    axes: list[Axis]  # outermost first
    vector: Axis | None
    unrolled: list[Axis]  # inside the vector loop
    lanes: int
    trace: Trace

    @property
    def copies(self) -> int:
        return math.prod(axis.extent for axis in self.unrolled)

    @property
    def work(self) -> int:
        size = math.prod(axis.extent for axis in (*self.axes, *self.unrolled) if axis.stride)
        return (
            size * self.trace.cost * (max(1, self.trace.widest // 4) if self.vector else cost.SCALAR_SLOWDOWN)
        )


def point(indices: Mapping[Axis, Index]) -> Point:
    offset = sum((i * axis.stride for axis, i in indices.items()), 0)
    return Point(offset, sum((i * axis.result_stride for axis, i in indices.items()), 0))


def choose_loops(
    b: Builder,
    dims: Sequence[int],
    reduced: Collection[int],
    body: Callable[[Point], object],
    may_reorder: bool,
) -> Loops:
    """`may_reorder` says whether the elements along reduced dimensions may be visited in any order."""
    kept_strides = iter(row_major_strides([size for d, size in enumerate(dims) if d not in reduced]))
    axes = [
        Axis(size, stride, 0 if d in reduced else next(kept_strides))
        for d, (size, stride) in enumerate(zip(dims, row_major_strides(dims)))
    ]
    axes = [axis for axis in axes if axis.extent > 1]

    def look() -> Trace:
        return probe(b, [axis.extent for axis in axes], lambda at: body(point(dict(zip(axes, at)))))

    while split := next(_splits(trace := look()), None):
        position, inner = split
        axis = axes[position]
        outer = Axis(axis.extent // inner, axis.stride * inner, axis.result_stride * inner)
        axes[position : position + 1] = outer, replace(axis, limit=inner, cuts=[], seams=[])
    variables = _merge(dict(zip(axes, trace.axes)), trace)
    _find_cuts(variables, trace)

    lanes = max(1, b.target.vector_bytes // trace.widest)
    candidates = [a for a in variables if may_reorder or not a.is_reduced] if trace.is_straight else []
    costs = {axis: _vector_cost(axis, variables, trace, lanes) for axis in reversed(candidates)}
    vector = min(costs, key=costs.__getitem__, default=None)
    if vector is None or lanes == 1 or b.block.lane_level is not None or costs[vector] > trace.cost:
        return Loops(list(variables), None, [], 1, trace)
    unrolled = _short_axes_inside(vector, list(variables), trace)
    loops = Loops([axis for axis in variables if axis not in unrolled], vector, unrolled, lanes, trace)
    (_jam_sharing_axis if reduced else _block_transposed_axis)(loops, variables)
    return loops


def _splits(trace: Trace) -> Iterator[tuple[int, int]]:
    """Axes that a reshape takes apart, with the extent of the inner part. Split, they need no division."""
    for quotient in (q for i in trace.indices for q in index.quotients(i)):
        for atom, factor in quotient.dividend.terms:
            if isinstance(atom, Variable) and atom in trace.axes and quotient.divisor % factor == 0:
                inner, extent = quotient.divisor // abs(factor), atom.high + 1
                if 1 < inner < extent and extent % inner == 0:
                    yield trace.axes.index(atom), inner


def _merge(variables: dict[Axis, Variable], trace: Trace) -> dict[Axis, Variable]:
    """Joins neighbouring axes that every index walks as one. The inner variable then stands for both."""
    merged: dict[Axis, Variable] = {}
    for axis, inner in variables.items():
        if merged:
            last, outer = next(reversed(merged.items()))
            strides = ((index.stride(i, outer), index.stride(i, inner)) for i in trace.indices)
            is_alike = last.is_reduced == axis.is_reduced
            is_alike &= all((outer in a.through_data) == (inner in a.through_data) for a in trace.accesses)
            if is_alike and all(step is not None and whole == step * axis.extent for whole, step in strides):
                del merged[last]
                axis.limit *= last.extent
        merged[axis] = inner
    return merged


def _find_cuts(variables: dict[Axis, Variable], trace: Trace) -> None:
    for axis, variable in variables.items():
        for test, is_seam in trace.tests:
            if not isinstance(test, int) and [atom for atom, _ in test.terms] == [variable]:
                factor = test.terms[0][1]
                cut = -(test.constant // factor) if factor > 0 else test.constant // -factor + 1
                if 0 < cut < axis.limit:
                    axis.cuts = sorted({*axis.cuts, cut})
                    axis.seams = sorted({*axis.seams, cut}) if is_seam else axis.seams


def _short_axes_inside(vector: Axis, axes: list[Axis], trace: Trace) -> list[Axis]:
    inside = axes[axes.index(vector) + 1 :]
    copies = math.prod(axis.extent for axis in inside)
    is_short = copies <= cost.UNROLLED_INNER_EXTENT and copies * trace.cost <= cost.UNROLLED_CODE
    return inside if is_short and not any(axis.is_reduced for axis in axes) else []


def _vector_cost(axis: Axis, variables: dict[Axis, Variable], trace: Trace, lanes: int) -> float:
    """The cost of one element if this axis is vectorised."""
    width = cost.vector_width(axis.extent, lanes)
    waste = math.ceil(axis.extent / width) * width / axis.extent
    interleaved = math.prod(inner.extent for inner in _short_axes_inside(axis, list(variables), trace))
    strides = ((access.stride(variables[axis]), access.is_store) for access in trace.accesses)
    total = trace.cost / width + sum(cost.vector_access(*access, width, interleaved) for access in strides)
    if axis.is_reduced:
        total += 2 * math.log2(width) / math.prod(other.extent for other in variables if other.is_reduced)
    return total * waste


def _block_transposed_axis(loops: Loops, variables: dict[Axis, Variable]) -> None:
    """If the vector loop strides through cache lines, moves a block of the axis that fills them inside it."""
    assert loops.vector is not None
    across = [a for a in loops.trace.accesses if abs(a.stride(variables[loops.vector]) or 0) >= loops.lanes]
    for position, axis in enumerate(loops.axes[: loops.axes.index(loops.vector)]):
        if (
            axis.extent >= loops.lanes
            and not axis.cuts
            and any(a.stride(variables[axis]) == 1 for a in across)
        ):
            loops.axes[position] = axis.block = Axis(math.ceil(axis.extent / loops.lanes), 0, 0)
            loops.axes.append(axis)
            return


def _jam_sharing_axis(loops: Loops, variables: dict[Axis, Variable]) -> None:
    """Computes a few results side by side if they load the same vectors, as the rows of a product do."""
    assert loops.vector is not None
    loads = [a for a in loops.trace.accesses if not a.is_store and a.stride(variables[loops.vector])]
    kept = (axis for axis in loops.axes if not axis.is_reduced and axis is not loops.vector and not axis.cuts)
    for axis in sorted(kept, key=lambda axis: axis.extent):
        copies = max(n for n in range(1, cost.JAMMED_RESULTS + 1) if axis.extent % n == 0)
        is_small = copies * loops.trace.cost <= cost.JAMMED_RESULTS * cost.CHEAP_BODY
        gaps = [abs(load.stride(variables[axis]) or 0) * load.bytes for load in loads]
        # Several streams within one page would defeat the processor's prefetcher.
        stays_in_order = copies == axis.extent or not any(0 < gap < cost.PAGE_BYTES for gap in gaps)
        if copies > 1 and is_small and stays_in_order and 0 in gaps:
            loops.unrolled.append(Axis(copies, axis.stride, axis.result_stride))
            outer = Axis(axis.extent // copies, axis.stride * copies, axis.result_stride * copies)
            loops.axes[loops.axes.index(axis)] = outer
            return
