"""Chooses the loops of a nest: which dimensions split or merge, which is vectorised, in how many lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace

from aotxla.hlo import index
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Variable
from aotxla.hlo.shapes import Shape, row_major_strides
from aotxla.hlo.sizes import Extent, ceil_divide
from aotxla.plan.schedule.records import Axis, Point
from aotxla.plan.schedule.trace import Trace
from aotxla.targets import cost
from aotxla.targets.processors import Target

Body = Callable[[Trace, Point], object]


@dataclass
class Loops:
    variables: dict[Axis, Variable]  # what stands for an axis in the trace
    trace: Trace
    axes: list[Axis]  # outermost first
    is_exact: bool  # nothing may be stored past the end of an axis
    vector: Axis | None = None
    lanes: int = 1
    unrolled: Sequence[Axis] = ()
    folded: Axis | None = None

    def cuts(self, axis: Axis, only_seams: bool = False) -> list[int]:
        """Where a pad or a concatenate changes sides. A concatenate's cuts are seams."""
        cuts, variable = set(), self.variables.get(axis)
        for test, is_seam in self.trace.tests:
            if variable and (is_seam or not only_seams) and (factor := index.stride(test, variable)):
                rest = index.bounds(test - variable.index * factor)
                cut, last = (-(x // factor) if factor > 0 else x // -factor + 1 for x in rest)
                if cut == last and 0 < cut < axis.extent:  # wherever the other axes are
                    cuts.add(cut)
        return sorted(cuts)


def choose_loops(
    target: Target,
    shape: Shape,
    reduced: Collection[int],
    stored: Container[Node],
    body: Body,
    may_reorder: bool,
    is_exact: bool = False,
) -> Loops:
    """`may_reorder` says whether the elements along reduced dimensions may be visited in any order."""
    dims, ends = shape.dims, shape.extents or [None] * len(shape.dims)
    kept_strides = iter(row_major_strides([size for d, size in enumerate(dims) if d not in reduced]))
    axes = [
        Axis(size, stride, 0 if d in reduced else next(kept_strides), end=ends[d])
        for d, (size, stride) in enumerate(zip(dims, row_major_strides(dims)))
    ]
    axes = [axis for axis in axes if axis.extent > 1 or axis.end]

    def look(axes: Sequence[Axis]) -> Trace:
        trace = Trace([axis.extent for axis in axes], stored)
        body(trace, Point.at({axis: variable.index for axis, variable in zip(axes, trace.axes)}))
        return trace

    def is_even(split: tuple[int, int]) -> bool:
        return axes[split[0]].real // split[1] * split[1] == axes[split[0]].real

    while split := next(filter(is_even, _splits(trace := look(axes))), None):
        position, inner = split
        axis = axes[position]
        outer = Axis(axis.extent // inner, axis.stride * inner, axis.result_stride * inner)
        axes[position : position + 1] = (
            _ending(outer, axis.real // inner),
            replace(axis, extent=inner, end=None),
        )
    variables = _merge(apart := dict(zip(axes, trace.axes)), trace)
    # The emitters find the parts of a merged axis by division, which the index algebra cannot always cancel.
    if len(variables) < len(apart) and trace.reorders and look([*variables]).detours > trace.detours:
        variables = apart
    loops, lanes = Loops(variables, trace, list(variables), is_exact), choose_lanes(target, trace)

    candidates = [axis for axis in reversed(variables) if lanes > 1 and (may_reorder or not axis.is_reduced)]
    costs = {axis: _vector_cost(loops, axis, lanes) for axis in candidates}
    vector = min(costs, key=costs.__getitem__, default=None)
    if vector is not None and costs[vector] <= trace.cost:
        loops.vector, loops.lanes, loops.unrolled = vector, lanes, _short_axes_inside(loops, vector)
        loops.axes = [axis for axis in variables if axis not in loops.unrolled]
        if not reduced and _fold_short_rows(loops):
            return loops
        (_jam_sharing_axis if reduced else _block_transposed_axis)(loops, vector)
        if not any(axis.block for axis in loops.axes):
            copies = math.prod(axis.extent for axis in loops.unrolled)
            loops.lanes = interleave(trace, lanes, vector.extent, copies)
            if vector.end:  # a short call would leave most of a wider vector idle
                loops.lanes = min(loops.lanes, 2 * lanes)
    return loops


def interleave(trace: Trace, lanes: int, extent: int, copies: int = 1) -> int:
    """The lanes of several registers, if the body is one long chain and the axis has room for them."""
    count = cost.interleaved_vectors(copies * trace.cost, trace.chain)
    while count > 1 and 8 * (-extent % (count * lanes) - -extent % lanes) > extent:
        count //= 2
    is_pair = extent == 2 * lanes and 2 * copies * trace.cost <= cost.UNROLLED_CODE  # which needs no loop
    return extent if is_pair else count * lanes


def _ending(axis: Axis, end: Extent) -> Axis:
    return axis if isinstance(end, int) else replace(axis, end=end)


def choose_lanes(target: Target, trace: Trace) -> int:
    """A register of the widest type, or of a narrower one if enough of the work is on that."""

    def time(filled: int) -> int:
        return sum(spent * max(width, filled) for width, spent in trace.costs.items())

    widths = sorted(width for width, spent in trace.costs.items() if width and spent)
    if not widths or not trace.is_straight:
        return 1
    filled = max(width for width in widths if time(width) <= cost.NARROW_LANES_GAIN * time(widths[0]))
    return max(1, target.vector_bytes // filled)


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
            is_alike = last.is_reduced == axis.is_reduced and axis.end is None
            is_alike &= all((outer in a.through_data) == (inner in a.through_data) for a in trace.accesses)
            if is_alike and all(step is not None and whole == step * axis.extent for whole, step in strides):
                del merged[last]
                axis = _ending(replace(axis, extent=axis.extent * last.extent), last.real * axis.extent)
        merged[axis] = inner
    return merged


def _short_axes_inside(loops: Loops, vector: Axis) -> list[Axis]:
    inside = loops.axes[loops.axes.index(vector) + 1 :]
    copies = math.prod(axis.extent for axis in inside)
    is_short = copies <= cost.UNROLLED_INNER_EXTENT and copies * loops.trace.cost <= cost.UNROLLED_CODE
    is_short &= not any(axis.end for axis in inside)
    return inside if is_short and not any(axis.is_reduced for axis in loops.axes) else []


def _vector_cost(loops: Loops, axis: Axis, lanes: int) -> float:
    """The cost of one element if this axis is vectorised."""
    interleaved = math.prod(inner.extent for inner in _short_axes_inside(loops, axis))
    strides = ((access.stride(loops.variables[axis]), access.is_store) for access in loops.trace.accesses)
    terms = math.prod(other.extent for other in loops.axes if other.is_reduced) if axis.is_reduced else None
    return cost.vector_element(loops.trace.cost, axis.extent, lanes, strides, interleaved, terms)


def _fold_short_rows(loops: Loops) -> bool:
    """Lets several rows share the lanes, if one would leave some idle. Its accesses become shuffles."""
    *others, row = loops.axes
    trace, lanes = loops.trace, loops.lanes
    if not others or loops.vector not in (row, others[-1]) or loops.unrolled or trace.cost <= cost.CHEAP_BODY:
        return False
    if row.end or any(abs(access.stride(loops.variables[row]) or 0) > 1 for access in trace.accesses):
        return False
    wanted = cost.interleaved_vectors(trace.cost, trace.chain) * lanes
    rows = lanes // math.gcd(lanes, row.extent)
    rows *= max(1, wanted // (rows * row.extent))
    vectors = rows * row.extent // lanes
    if rows == 1 or rows > others[-1].extent or not cost.may_fold(vectors, trace.cost):
        return False
    if trace.tests or any(access.through_data for access in trace.accesses):
        return False
    loops.axes, loops.vector, loops.lanes, loops.folded = others, others[-1], rows, row
    return True


def _block_transposed_axis(loops: Loops, vector: Axis) -> None:
    """If the vector loop strides through cache lines, moves a block of the axis that fills them inside it."""
    across = [a for a in loops.trace.accesses if abs(a.stride(loops.variables[vector]) or 0) >= loops.lanes]
    for position, axis in enumerate(loops.axes[: loops.axes.index(vector)]):
        fills_lines = any(access.stride(loops.variables[axis]) == 1 for access in across)
        if (
            fills_lines
            and axis.extent >= loops.lanes
            and not loops.cuts(axis)
            and not (axis.end and loops.is_exact)
        ):
            blocks = Axis(math.ceil(axis.extent / loops.lanes), 0, 0)
            loops.axes[position] = _ending(blocks, ceil_divide(axis.real, loops.lanes))
            loops.axes.append(replace(axis, block=loops.axes[position]))
            return


def _jam_sharing_axis(loops: Loops, vector: Axis) -> None:
    """Computes a few results side by side if they load the same vectors, as the rows of a product do."""
    summed = [loops.variables[axis] for axis in loops.axes if axis.is_reduced]
    loads = [a for a in loops.trace.accesses if not a.is_store and a.stride(loops.variables[vector])]
    loads = [load for load in loads if any(load.stride(axis) != 0 for axis in summed)]
    kept = (
        axis for axis in loops.axes if not axis.is_reduced and axis is not vector and not loops.cuts(axis)
    )
    for axis in sorted(kept, key=lambda axis: axis.extent):
        copies = max(n for n in range(1, cost.JAMMED_RESULTS + 1) if axis.extent % n == 0)
        is_small = copies * loops.trace.cost <= cost.JAMMED_RESULTS * cost.CHEAP_BODY
        gaps = [abs(load.stride(loops.variables[axis]) or 0) * load.bytes for load in loads]
        # Several streams within one page would defeat the processor's prefetcher.
        stays_in_order = copies == axis.extent or not any(0 < gap < cost.PAGE_BYTES for gap in gaps)
        if copies > 1 and not axis.end and is_small and stays_in_order and 0 in gaps:
            loops.unrolled = [Axis(copies, axis.stride, axis.result_stride)]
            outer = Axis(axis.extent // copies, axis.stride * copies, axis.result_stride * copies)
            loops.axes[loops.axes.index(axis)] = outer
            return
