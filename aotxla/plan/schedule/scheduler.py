"""Gives each step of a plan its schedule, from a trace of one element of its loops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from aotxla.hlo import build, positions, sizes, views
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.internal import Listing, routine_batch
from aotxla.hlo.patterns import is_arg_extreme, monoid, monoids
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import PRED, S64
from aotxla.plan.schedule.axes import Body, choose_lanes, choose_loops, interleave
from aotxla.plan.schedule.partitions import Pace, partition, real_work, share, share_routine
from aotxla.plan.schedule.products import schedule_product
from aotxla.plan.schedule.records import Nest, Point, Scatter, Schedule
from aotxla.plan.schedule.trace import Trace
from aotxla.plan.steps import Plan, Step
from aotxla.targets import cost
from aotxla.targets.processors import Target

Dims = Sequence[int]


def schedule(plan: Plan, target: Target, may_fork: bool = True, wholes: Sequence[Node] = ()) -> Plan:
    """`wholes` are the arrays of which the results are windows, if the plan is a tile's."""

    def choose(step: Step, may_fork: bool) -> None:
        scheduler = _Scheduler(plan, step, target, may_fork, wholes)
        step.margins = list(_margins(step))
        step.schedule, step.writes = scheduler.main(), scheduler.writes()

    steps = [step for step in plan.steps if step.kind != "unrolled"]
    for step in steps:
        choose(step, may_fork)
    for step in _forked_in_vain(steps):
        choose(step, may_fork=False)
    for step in plan.steps:
        is_tiled = step.node.opcode == "tiled"
        for callee in step.callees:
            schedule(callee, target, may_fork and not is_tiled, step.outputs if is_tiled else ())
    return plan


def _forked_in_vain(steps: Sequence[Step]) -> list[Step]:
    """Among kernels that run on one thread, a light one's fork only moves its arrays from core to core."""
    shares = [share for step in steps for share in step.shares]
    serial = sum(share.work for share in shares if not share.is_forked and not share.forks_within)
    if serial <= cost.SERIAL_SHARE * sum(share.work for share in shares):
        return []
    forked = {step: [share.work for share in step.shares if share.is_forked] for step in steps}
    return [step for step, works in forked.items() if works and max(works) < cost.LONE_FORK_WORK]


def _keeping_first_nan(combiner: Computation) -> Computation | None:
    """Of two NaNs an argmax keeps the one on the left, but lanes are not in the order of their indices."""
    if not is_arg_extreme(combiner) or combiner.results[0].type.kind != "float":
        return None
    (a, i, b, j), (value, position) = combiner.parameters, combiner.results
    both_nan = build.and_(build.compare("NE", a, a), build.compare("NE", b, b))
    position = build.select(both_nan, build.minimum(i, j), position)
    return Computation(combiner.name, combiner.parameters, build.tuple_of([value, position]))


def _margins(step: Step) -> Iterator[tuple[Node, list[Index]]]:
    """Those of each dimension of a pad, within the array's own stretch of the ones before."""
    if step.kind != "special" or step.node.opcode != "pad":
        return
    pad, (x, filler) = step.node, step.node.operands
    lows = [low for low, _, _ in pad["padding"]]
    for d, (low, high, _) in enumerate(pad["padding"]):
        for start, size in ((0, low), (low + x.dims[d], high)):
            margin = build.broadcast(filler, (*x.dims[:d], size, *pad.dims[d + 1 :]), ())
            corner = [*lows[:d], start, *[0] * (pad.rank - d - 1)]
            shape = margin.shape.within(real - first for real, first in zip(pad.shape.real_dims, corner))
            yield margin.with_operands(margin.operands, shape), [*corner]


def _ownership(scatter: Node, windows: positions.Scattering) -> tuple[int | None, int]:
    """A dimension along which no two windows overlap in part, and how many stretches of it threads share.

    Each place gets its updates in order, whoever owns it. But unless the dimension is a batch, each owner
    looks at every index, which only long windows repay.
    """
    dims, most = windows.target.dims, max(1, windows.window.bytes // cost.OWNED_WINDOW_BYTES)
    if windows.target.shape.extents or windows.batch.extents:
        return None, 1
    counts = {d: dims[d] for d in scatter["input_batching_dims"]}
    for d in scatter["scatter_dims_to_operand_dims"]:
        counts[d] = min(dims[d], most, cost.FEW_PARTITIONS) if windows.extents[d] == 1 else 1
    return max(counts.items(), key=lambda pair: pair[1], default=(None, 1))


@dataclass
class _Scheduler:
    plan: Plan
    step: Step
    target: Target
    may_fork: bool
    wholes: Sequence[Node]

    def __post_init__(self) -> None:
        self.stored = set(self.step.needs)
        # A window may be in the caller's array, which ends at its extents.
        self.is_exact = any(self.window_of(x) is not None for x in self.step.outputs)

    def window_of(self, node: Node) -> int | None:
        """The number of the result that it is written straight into, if that is a window."""
        home = self.plan.homes.get(node)
        is_window = home and home.result is not None and self.plan.interface.results[home.result] == "window"
        return home.result if home and is_window else None

    def main(self) -> Schedule | None:
        step, node = self.step, self.step.hero or self.step.node
        match node.opcode:
            case "matmul":
                return self.product(node)
            case "reduce" if step.hero:
                return self.reduce(node)
            case _ if step.kind == "fusion":
                return self.nest(node.shape, lambda trace, at: self.store(trace, step.outputs, at.offset))
            case "cumulative":
                return self.cumulative(node)
            case "scatter":
                return self.scatter(node)
            case "routine":
                batch, work = routine_batch(node), cost.work(node)
                whole = share_routine(work, batch.size, self.may_fork, node["routine"].forks)
                return whole._replace(real=(real_work(work, batch), real_work(batch.size, batch)))
            case "straight":
                return self.straight(node)
            case "tiled":
                return self.tiles(node)
        return None

    def writes(self) -> Mapping[Node, Nest]:
        """An array that is left out is short or in C locals, and is written element by element."""
        step, node = self.step, self.step.node
        wholes = {x: output for output, x in step.seeds.items() if not self.is_stored(views.unreshaped(x))}
        if step.kind == "special" and node.opcode in ("concatenate", "pad"):
            wholes |= {x: node for x, _ in (*positions.corners(node), *step.margins)}
        elif step.kind == "special" and node.opcode == "dynamic-update-slice":
            wholes[node.operands[1]] = node
        return {
            x: self.write(x, whole) for x, whole in wholes.items() if self.needs_loops(views.unreshaped(x))
        }

    def is_stored(self, x: Node) -> bool:
        return x in self.plan.homes or x in self.plan.references or x in self.stored

    def needs_loops(self, x: Node) -> bool:
        return (
            x.size > cost.UNROLLED_INNER_EXTENT and x not in self.plan.registers and x not in self.step.parts
        )

    def write(self, part: Node, whole: Node) -> Nest:
        def body(trace: Trace, at: Point) -> None:
            trace.read(part, at.offset)
            offset = (
                positions.within(at.offset, part.dims, whole.dims) if part.size < whole.size else at.offset
            )
            trace.access(part.type, self.address(whole, offset), is_store=True)

        return partition(
            choose_loops(self.target, part.shape, (), self.stored, body, True), True, self.may_fork
        )

    def address(self, node: Node, offset: Index) -> Index:
        """Of an element of an output, apart from a constant."""
        if whole := self.plan.wholes.get(node):
            part = next(x for x in whole.operands if views.unreshaped(x) is node)
            return self.address(whole, positions.within(offset, part.dims, whole.dims))
        if self.wholes and (number := self.window_of(node)) is not None:
            dims = self.plan.computation.results[number].dims
            return positions.within(offset, dims, self.wholes[number].dims)
        return offset

    def store(self, trace: Trace, outputs: Sequence[Node], offset: Index) -> None:
        for output in outputs:
            trace.read(output, offset)
            trace.access(output.type, self.address(output, offset), is_store=True)

    def nest(self, shape: Shape, body: Body) -> Nest:
        loops = choose_loops(self.target, shape, (), self.stored, body, True, self.is_exact)
        return partition(loops, not self.step.in_place, self.may_fork)

    def product(self, node: Node) -> Schedule:
        trace = Trace([node.size], self.stored)
        trace.given(node, trace.axes[0].index)
        self.store(trace, self.step.outputs, trace.axes[0].index)
        lanes = interleave(trace, choose_lanes(self.target, trace), node["panel"])
        pace = Pace(lanes, not self.step.in_place, trace.cost, is_exact=self.is_exact)
        return schedule_product(self.step, node, self.target, pace, self.may_fork)

    def reduce(self, node: Node) -> Nest:
        step, xs = self.step, node.operands[: len(node.operands) // 2]

        def whole_result(trace: Trace, at: Point) -> None:
            trace.generate(node, at.offset)
            for output in step.outputs:
                trace.access(output.type, self.address(output, at.offset), is_store=True)

        def term(trace: Trace, at: Point) -> None:
            self.store(trace, step.side_outputs, at.offset)
            for x in xs:
                trace.read(x, at.offset)
            trace.call(node["to_apply"])

        if node.shape.is_tuple and cost.is_expression(node) and not step.side_outputs:
            return self.nest(step.outputs[0].shape, whole_result)
        opcodes = monoids(node["to_apply"])
        may_reorder = bool(opcodes) or is_arg_extreme(node["to_apply"])
        is_idempotent = {"add", "multiply", "xor"}.isdisjoint(opcodes)
        nest = self.reduction(
            positions.terms_shape(node), node["dimensions"], term, may_reorder, is_idempotent
        )
        return replace(nest, lane_combiner=_keeping_first_nan(node["to_apply"]))

    def cumulative(self, node: Node) -> Nest:
        def term(trace: Trace, at: Point) -> None:
            for x, output in zip(node.operands, self.step.outputs):
                trace.read(x, at.offset)
                trace.access(x.type, self.address(output, at.offset), is_store=True)
            trace.call(node["to_apply"])
            trace.costs[cost.running_type(node).real.bytes] += 1

        return self.reduction(node.shape.elements[0], [node["dimension"]], term, False, False)

    def reduction(
        self, shape: Shape, reduced: Dims, term: Body, may_reorder: bool, is_idempotent: bool
    ) -> Nest:
        loops = choose_loops(self.target, shape, reduced, self.stored, term, may_reorder, self.is_exact)
        along_rows = loops.vector is not None and loops.vector.is_reduced
        copies = math.prod(axis.extent for axis in loops.unrolled)
        chains = cost.accumulators(loops.trace.cost, copies) if loops.vector else 1
        may_repeat = is_idempotent if along_rows else not self.step.in_place
        return replace(partition(loops, may_repeat, self.may_fork, chains), is_reduction=True)

    def scatter(self, node: Node) -> Scatter | None:
        """None if all the updates are written out."""
        windows = positions.Scattering(node)
        if windows.updates[0].size <= cost.UNROLLED_INNER_EXTENT:
            return None
        batch = [Variable(0, size - 1).index for size in windows.batch_sizes]

        def update(trace: Trace, at: Point) -> None:
            for x in windows.updates:
                trace.read(x, windows.source(batch, at.offset))
                for is_store in (False, True):
                    trace.access(x.type, windows.destination((), at.offset), is_store)
            trace.call(node["to_apply"])

        nest = None
        if windows.window.size >= cost.VECTOR_ELEMENTS:
            loops = choose_loops(self.target, windows.window, (), self.stored, update, may_reorder=True)
            nest = partition(loops, False, self.may_fork and windows.batch.size == 1)
        is_long = windows.batch.dims[-1:] >= (cost.STREAMED_TERMS,) and not windows.batch.extents
        streams = 2 if is_long and windows.window.size == 1 and monoid(node["to_apply"]) else 1
        if windows.batch.size == 1:
            return Scatter(nest, streams, None)
        owned, items = _ownership(node, windows)
        work = share(windows.updates[0].size * cost.SCALAR_SLOWDOWN, items, self.may_fork)
        return Scatter(nest, streams, work, owned if work.is_forked else None)

    def straight(self, node: Node) -> Nest:
        """Each thread would run the shared terms, so none of those may be a store."""
        listing: Listing = node["listing"]
        ends = [end for shape in node.shape.elements for end in shape.extents if end]

        def lane(trace: Trace, at: Point) -> None:
            ready = [0] * listing.shared
            for term in listing.terms[listing.shared :]:
                if term.type is not PRED and term.opcode != "constant":
                    trace.costs[term.type.compute.bytes] += cost.operation(term.opcode, term.type)
                opcode = "gather" if term.opcode == "load" else term.opcode
                ready.append(
                    max((ready[x] + cost.latency(opcode, term.type) for x in term.operands), default=0)
                )
            trace.chain = max(ready, default=0)

        lanes = Shape(S64, (listing.lanes,)).within(ends[:1] or [listing.lanes])
        loops = choose_loops(self.target, lanes, (), self.stored, lane, True, self.is_exact)
        may_fork = self.may_fork and all(x.opcode != "store" for x in listing.terms[: listing.shared])
        return partition(loops, not self.step.in_place, may_fork)

    def tiles(self, node: Node) -> Schedule:
        grid = node["grid"]
        rows = node.shape.elements[0].real_dims[grid.result_dims[0]]
        whole = grid.extent // grid.rows
        work = real_work(node["work"], node.shape.elements[0])
        return share(
            node["work"],
            whole,
            self.may_fork,
            (work, sizes.clamp(sizes.ceil_divide(rows, grid.rows), 0, whole)),
        )
