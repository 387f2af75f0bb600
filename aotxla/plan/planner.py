"""Plans a computation, and on the way those that its steps run."""

from __future__ import annotations

import math
from collections.abc import Iterable

from aotxla.hlo.graph import Computation
from aotxla.hlo.types import TOKEN
from aotxla.hlo.views import unreshaped
from aotxla.plan import control
from aotxla.plan.buffers import Assigner
from aotxla.plan.fusion import fuse
from aotxla.plan.order import order_steps
from aotxla.plan.registers import carried_in_registers
from aotxla.plan.steps import Delivery, Interface, Plan, Step
from aotxla.plan.verify import verify


def plan_entry(entry: Computation, aliases: Iterable[tuple[int, int]]) -> Plan:
    """Aliases count array leaves, so they leave out the token that is the entry's first result."""
    results: list[Delivery] = [
        "registers" if x.type is TOKEN else "window" if x.extents else "memory"
        for x in entry.root.shape.elements
    ]
    aliased = {result + 1: parameter for result, parameter in aliases}
    return _Planner().plan(entry, Interface(frozenset(), tuple(results), aliased=aliased))


def plan_scalar(computation: Computation) -> Plan:
    """For a combiner or a comparator."""
    numbers = frozenset(range(len(computation.parameters)))
    results: list[Delivery] = ["registers" for _ in computation.results]
    return _Planner().plan(computation, Interface(numbers, tuple(results)))


class _Planner:
    def __init__(self) -> None:
        # A loop's body may be planned twice, which must not double the work at each level of a nest.
        self.plans: dict[Computation, list[Plan]] = {}

    def plan(self, computation: Computation, interface: Interface) -> Plan:
        known = self.plans.setdefault(computation, [])
        for plan in known:
            if plan.interface == interface:
                return plan
        steps, registers = fuse(computation, interface)
        plan = Plan(computation, interface, steps, registers, {}, {})
        order_steps(plan)
        assigner = Assigner(plan)
        for assigner.time, step in enumerate(plan.steps[:-1]):
            self.plan_callees(assigner, step)
            assigner.house_outputs(step)
        assigner.finish()
        verify(plan)
        plan.steps.pop()  # it only stood for the results
        known.append(plan)
        return plan

    def plan_callees(self, assigner: Assigner, step: Step) -> None:
        match step.node.opcode:
            case "loop":
                control.loop(assigner, step, self.plan)
            case "switch":
                control.switch(assigner, step, self.plan)
            case "tiled":
                step.callees = [self.plan(step.node["body"], _tile_interface(step, assigner.plan))]


def _tile_interface(step: Step, outer: Plan) -> Interface:
    tiled, grid = step.node, step.node["grid"]
    delivered = zip(outer.computation.results, outer.interface.results)
    windows = {unreshaped(x) for x, delivery in delivered if delivery == "window" and x.shape.extents}
    results: list[Delivery] = [
        "memory" if math.prod(x.dims[:cut]) == 1 and output not in windows else "window"
        for x, cut, output in zip(tiled["body"].results, grid.result_dims, step.outputs)
    ]
    in_registers = control.numbers([True, *carried_in_registers(tiled)])
    return Interface(in_registers, tuple(results))
