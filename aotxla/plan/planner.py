"""Plans a computation, and then those that its steps run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from aotxla.hlo.graph import Computation
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.types import TOKEN
from aotxla.hlo.views import unreshaped
from aotxla.plan.buffers import assign_homes
from aotxla.plan.fusion import fuse
from aotxla.plan.order import schedule
from aotxla.plan.steps import Delivery, Interface, Plan, Step
from aotxla.plan.vectors import carried_in_registers
from aotxla.plan.verify import verify
from aotxla.targets import cost


def plan_entry(entry: Computation, aliases: Iterable[tuple[int, int]]) -> Plan:
    """Aliases count array leaves, so they leave out the token that is the entry's first result."""
    results: list[Delivery] = ["registers" if x.type is TOKEN else "memory" for x in entry.results]
    aliased = {result + 1: parameter for result, parameter in aliases}
    return _plan(entry, Interface(frozenset(), tuple(results), aliased=aliased))


def plan_scalar(computation: Computation) -> Plan:
    """For a combiner or a comparator."""
    numbers = frozenset(range(len(computation.parameters)))
    return _plan(computation, Interface(numbers, tuple(_delivery(True) for _ in computation.results)))


def _plan(computation: Computation, interface: Interface) -> Plan:
    return _completed(_draft(computation, interface))


def _draft(computation: Computation, interface: Interface) -> Plan:
    steps, registers = fuse(computation, interface)
    steps = schedule(steps)
    homes = assign_homes(computation, interface, steps, registers)
    return Plan(computation, interface, steps, registers, homes)


def _completed(plan: Plan) -> Plan:
    verify(plan)
    plan.steps.pop()  # it only stood for the results
    for step in plan.steps:
        if step.kind == "special":
            step.callees = _plan_callees(plan, step)
    return plan


def _plan_callees(plan: Plan, step: Step) -> list[Plan]:
    node = step.node
    match node.opcode:
        case "loop":
            carried = carried_in_registers(node)
            locals_ = _numbers(carried)
            results = tuple(
                "unchanged" if is_invariant(node, n) else _delivery(flag) for n, flag in enumerate(carried)
            )
            shared = {number: number for number, delivery in enumerate(results) if delivery == "memory"}
            condition = _plan(node["condition"], Interface(locals_, ("registers",)))
            return [condition, _plan_body(node["body"], Interface(locals_, results, shared))]
        case "switch":
            homes = [plan.homes.get(unreshaped(x)) for x in node.operands[1:]]
            outputs = [(number, plan.homes.get(x)) for number, x in enumerate(step.outputs)]
            shared = {number: homes.index(home) for number, home in outputs if home and home in homes}
            results = tuple(_delivery(x in plan.registers) for x in step.outputs)
            interface = Interface(_numbers(carried_in_registers(node)[1:]), results, shared)
            return [_plan(branch, interface) for branch in node["branch_computations"]]
        case "tiled":
            body = node["body"]
            locals_ = _numbers([True, *carried_in_registers(node)])
            grid = node["grid"]
            results = tuple(
                "memory" if math.prod(x.dims[:cut]) == 1 else "window"
                for x, cut in zip(body.results, grid.result_dims)
            )
            return [_plan(body, Interface(locals_, results, is_in_vector_loop=grid.is_vectorised))]
    return []


def _plan_body(body: Computation, interface: Interface) -> Plan:
    """A long array that would be copied back on every trip alternates between two homes instead."""
    plan = _draft(body, interface)

    def is_copied(number: int) -> bool:
        home = plan.homes.get(unreshaped(body.results[number]))
        return home is not None and home.result is None and home.shape.bytes >= cost.REUSED_BYTES

    shared = {number: number for number in interface.shared if not is_copied(number)}
    return _completed(plan if shared == interface.shared else _draft(body, replace(interface, shared=shared)))


def _numbers(flags: Iterable[bool]) -> frozenset[int]:
    return frozenset(number for number, flag in enumerate(flags) if flag)


def _delivery(in_registers: bool) -> Delivery:
    return "registers" if in_registers else "memory"
