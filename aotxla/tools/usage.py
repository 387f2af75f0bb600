"""How a step uses the machine: its lanes, its threads, and the least time that its work could take."""

from __future__ import annotations

from collections.abc import Iterator

from aotxla.hlo.counting import trip_count
from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.types import F64
from aotxla.plan.schedule.records import Nest, Product, Scatter
from aotxla.plan.steps import Plan, Step
from aotxla.targets import cost
from aotxla.tools.machine import Core


def runs(plan: Plan, times: int | None = 1) -> Iterator[tuple[Step, int | None]]:
    """Each step outside a tile, with how often it runs in one call, unless that depends on the data."""
    for step in plan.steps:
        yield step, times
        trips = trip_count(step.node) if step.node.opcode == "loop" else None
        for callee in step.callees if step.node.opcode != "tiled" else ():
            yield from runs(callee, None if times is None or trips is None else times * trips)


def lanes(step: Step) -> int | None:
    """The elements that a trip of its busiest loop takes. None for a routine, whose loops are its own."""
    schedule = step.schedule or next(iter(step.writes.values()), None)
    match schedule.window if isinstance(schedule, Scatter) else schedule:
        case Nest(vector=None):
            return 1
        case Nest() as nest:
            return nest.boxes[0].stretches[0].width * (nest.folded.extent if nest.folded else 1)
        case Product() as product:
            return product.whole.width
    inner = [x for callee in step.callees for x in callee.steps if x.kind != "unrolled"]
    return lanes(max(inner, key=_work)) if inner else None if step.node.opcode == "routine" else 1


def _work(step: Step) -> int:
    trips = (trip_count(step.node) or cost.ASSUMED_TRIPS) if step.node.opcode == "loop" else 1
    inner = (x for callee in step.callees for x in callee.steps)
    return sum(share.work for share in step.shares) or trips * sum(map(_work, inner))


def threads(step: Step, available: int) -> int:
    counts = (available if x.forks_within else x.items if x.is_forked else 1 for x in step.shares)
    return min(available, max(counts, default=1))


def least_seconds(kernel: Computation, flops: int, core: Core, cores: int) -> float:
    """For one run of a step: that of its arithmetic or of its memory traffic, whichever is longer."""
    written = sum(x.bytes for x in kernel.root.shape.leaves())
    largest = max([written, *(x.shape.bytes for x in kernel.nodes if x.operands and x.shape.is_array)])
    # An array of which a part is read or updated counts for no more than what is computed from it.
    read = [x for x in kernel.nodes if x.opcode in ("constant", "parameter")]
    if kernel.root.opcode == "dynamic-update-slice":
        written = largest = kernel.root.operands[1].shape.bytes
    is_whole = any(x.opcode in ("matmul", "routine", "scatter", "tiled") for x in kernel.nodes)
    moved = written + sum(x.shape.bytes if is_whole else min(x.shape.bytes, largest) for x in read)
    is_double = any(x.shape.is_array and x.type.real is F64 for x in kernel.nodes)
    # A dot instruction does a group of products in each lane, and is taken to be as quick as an FMA.
    nodes = Module("", kernel).nodes()
    group = max((Encoding.of(x).group for x in nodes if x.opcode == "matmul"), default=1)
    return max(flops * (1 + is_double) / group / core.flops, moved / core.bandwidth(moved // cores)) / cores
