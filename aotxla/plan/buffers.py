"""Buffer assignment: gives each stored value a home, in place where that is safe.

A value takes over the home of one that dies as it is born. The chain that ends in a result is built in the
result's own memory, provided that whatever lived there has died by then; otherwise it is moved there last.
"""

from __future__ import annotations

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.views import unreshaped
from aotxla.plan.steps import Home, Interface, Step
from aotxla.targets import cost


def assign_homes(
    computation: Computation, interface: Interface, steps: list[Step], registers: set[Node]
) -> dict[Node, Home]:
    assigner = _Assigner(interface, steps)
    parts = {part for step in steps for part in step.parts}
    results = {parameter: result for result, parameter in interface.shared.items()}
    for number, parameter in enumerate(computation.parameters):
        if parameter not in registers:
            assigner.settle(parameter, Home(parameter.shape, parameter.name, number, results.get(number)))
    for time, step in enumerate(steps):
        for output in (*step.outputs, *step.side_outputs):
            assigner.births[output] = min([time, *(assigner.births[part] for part in step.parts)])
            if output not in registers and output not in parts and not _is_unchanged(step, output):
                home = assigner.inherited_home(step, time, output)
                assigner.settle(output, home or Home(output.shape, output.name))
    for number, result in enumerate(computation.results):
        assigner.build_in_result(computation, number, unreshaped(result))
    for time, step in enumerate(steps):
        assigner.reuse_operands(step, time)
    return assigner.homes


def _is_unchanged(step: Step, output: Node) -> bool:
    return step.node.opcode == "loop" and output not in step.seeds


class _Assigner:
    def __init__(self, interface: Interface, steps: list[Step]) -> None:
        self.interface, self.steps = interface, steps
        self.homes: dict[Node, Home] = {}
        self.tenants: dict[Home, list[Node]] = {}
        self.births: dict[Node, int] = {}
        self.last_reads = {x: time for time, step in enumerate(steps) for x in step.needs}

    def settle(self, node: Node, home: Home) -> None:
        self.homes[node] = home
        self.tenants.setdefault(home, []).append(node)

    def is_spent(self, node: Node, time: int) -> bool:
        """Whether the node is read for the last time, and its home may be written."""
        home = self.homes.get(node)
        if home is None or self.last_reads.get(node) != time or self.tenants[home][-1] is not node:
            return False
        return home.parameter is None or home.result is not None

    def inherited_home(self, step: Step, time: int, output: Node) -> Home | None:
        if output in step.seeds:
            source = unreshaped(step.seeds[output])
            free = source not in step.reads
        elif step.node.opcode == "switch" and (donor := _donor(step.node, output["index"])):
            source = unreshaped(donor)
            free = [*map(unreshaped, step.node.operands)].count(source) == 1
        else:
            return None
        return self.homes[source] if free and self.is_spent(source, time) else None

    def build_in_result(self, computation: Computation, number: int, node: Node) -> None:
        home, delivery = self.homes.get(node), self.interface.results[number]
        if home is None or home.parameter is not None or home.result is not None:
            return
        first = self.tenants[home][0]
        step = self.steps[self.births[first]]
        if delivery == "window":
            only_written = self.last_reads[node] == len(self.steps) - 1 and first is node
            is_free = (
                only_written
                and node in step.outputs
                and step.kind == "fusion"
                and not any(node in s.needs for s in self.steps[:-1])
            )
        elif (parameter := {**self.interface.shared, **self.interface.aliased}.get(number)) is not None:
            is_free = self.evict(computation.parameters[parameter], first, number in self.interface.shared)
        else:
            is_free = delivery == "memory"
        if is_free:
            home.result = number

    def evict(self, parameter: Node, successor: Node, is_same_memory: bool) -> bool:
        """Lets `successor` have a parameter's memory, if all that lived there is dead when it is born."""
        if parameter not in self.homes:
            return True
        last, time = self.tenants[self.homes[parameter]][-1], self.births[successor]
        step, death = self.steps[time], self.last_reads.get(last, self.births.get(last, -1))
        if death != time:
            return death < time
        if not is_same_memory:  # if the two do have one address, filling the output copies nothing
            return (
                successor in step.seeds
                and unreshaped(step.seeds[successor]) is last
                and last not in step.reads
            )
        overwrites = _can_overwrite(step, successor, last)
        step.in_place |= overwrites
        return overwrites

    def reuse_operands(self, step: Step, time: int) -> None:
        for output in step.outputs if step.kind == "fusion" else ():
            home = self.homes.get(output)
            if home is None or home.result is not None or output.shape.bytes < cost.REUSED_BYTES:
                continue
            for x in step.reads:
                if (
                    self.is_spent(x, time)
                    and self.homes[x].result is None
                    and _can_overwrite(step, output, x)
                ):
                    step.in_place = True
                    for tenant in self.tenants.pop(home):
                        self.settle(tenant, self.homes[x])
                    break


def _can_overwrite(step: Step, output: Node, operand: Node) -> bool:
    alike = operand.type is output.type and operand.size == output.size
    return alike and step.kind == "fusion" and output in step.outputs and step.reads.get(operand, False)


def _donor(switch: Node, number: int) -> Node | None:
    """The operand that some branch returns as that result, as it is or updated in place."""
    for branch in switch["branch_computations"]:
        node: Node | None = branch.results[number]
        while node is not None and node.opcode != "parameter":
            node = _updated_operand(node)
        if node is not None:
            operand: Node = switch.operands[1 + node["number"]]
            return operand
    return None


def _updated_operand(node: Node) -> Node | None:
    match node:
        case Node("dynamic-update-slice" | "reshape" | "scatter", [first, *_]):
            return first
        case Node("get-tuple-element", [Node("loop" | "scatter", operands)]):
            same: Node = operands[node["index"]]
            return same
        case Node("get-tuple-element", [Node("switch") as switch]):
            return _donor(switch, node["index"])
    return None
