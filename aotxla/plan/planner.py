"""Plans a computation, and then those that its steps run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.types import TOKEN
from aotxla.hlo.views import unreshaped
from aotxla.plan.buffers import assign_homes
from aotxla.plan.fusion import fuse
from aotxla.plan.registers import is_carried_in_registers
from aotxla.plan.schedule import schedule
from aotxla.plan.steps import Delivery, Interface, Plan, Step
from aotxla.plan.verify import verify


def plan_entry(entry: Computation, aliases: Iterable[tuple[int, int]]) -> Plan:
    """Aliases count array leaves, so they leave out the token that is the entry's first result."""
    results: list[Delivery] = ["registers" if x.type is TOKEN else "memory" for x in entry.results]
    aliased = {result + 1: parameter for result, parameter in aliases}
    return _plan(entry, Interface(frozenset(), tuple(results), aliased=aliased))


def plan_scalar(computation: Computation) -> Plan:
    """For a combiner or a comparator."""
    numbers = frozenset(range(len(computation.parameters)))
    return _plan(computation, Interface(numbers, ("registers",) * len(computation.results)))


def _plan(computation: Computation, interface: Interface) -> Plan:
    steps, registers = fuse(computation, interface)
    steps = schedule(steps)
    plan = Plan(
        computation, interface, steps, registers, assign_homes(computation, interface, steps, registers)
    )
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
            locals_ = _in_registers(node.operands)
            invariant = ["invariant" in p.attributes for p in node["body"].parameters]
            results = tuple(
                "unchanged" if same else _delivery(x) for x, same in zip(node.operands, invariant)
            )
            shared = {number: number for number, delivery in enumerate(results) if delivery == "memory"}
            condition = _plan(node["condition"], Interface(locals_, ("registers",)))
            return [condition, _plan(node["body"], Interface(locals_, results, shared))]
        case "switch":
            homes = [plan.homes.get(unreshaped(x)) for x in node.operands[1:]]
            outputs = [(number, plan.homes.get(x)) for number, x in enumerate(step.outputs)]
            shared = {number: homes.index(home) for number, home in outputs if home and home in homes}
            interface = Interface(
                _in_registers(node.operands[1:]), tuple(map(_delivery, step.outputs)), shared
            )
            return [_plan(branch, interface) for branch in node["branch_computations"]]
        case "tiled":
            body = node["body"]
            return [_plan(body, Interface(_in_registers(body.parameters), ("window",) * len(body.results)))]
    return []


def _in_registers(values: Sequence[Node]) -> frozenset[int]:
    return frozenset(number for number, x in enumerate(values) if is_carried_in_registers(x))


def _delivery(value: Node) -> Delivery:
    return "registers" if is_carried_in_registers(value) else "memory"
