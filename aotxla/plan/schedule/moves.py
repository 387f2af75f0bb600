"""The schedule of a plain copy, which has nothing fused into it and may belong to no step."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.hlo import positions
from aotxla.hlo.shapes import Shape
from aotxla.plan.schedule.axes import choose_loops
from aotxla.plan.schedule.partitions import partition
from aotxla.plan.schedule.records import Nest, Point
from aotxla.plan.schedule.trace import Trace
from aotxla.targets import cost
from aotxla.targets.processors import Target


def schedule_copy(
    target: Target, shape: Shape, outer_dims: Sequence[int], may_fork: bool, may_call: bool = True
) -> Nest | None:
    """Into a box in a larger array. None is for memcpy.

    A short copy is a loop, so that its vectors stay whole, and so is one that threads can share.
    """
    type, dims, size = shape.type, shape.dims, shape.size
    is_forked = may_fork and size * cost.MEMORY_COST >= cost.FORK_WORK
    if (
        dims == outer_dims
        and size > cost.SHORT_LOOP_ELEMENTS
        and not is_forked
        and may_call
        and not shape.extents
    ):
        return None

    def move(trace: Trace, at: Point) -> None:
        trace.access(type, at.offset)
        trace.access(type, positions.within(at.offset, dims, outer_dims), is_store=True)

    return partition(
        choose_loops(target, shape, (), (), move, may_reorder=True, is_exact=True), True, may_fork
    )
