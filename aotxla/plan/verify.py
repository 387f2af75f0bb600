"""Checks a plan by playing it: each read must find, in the memory that it reads, the value that it means.

It shares no reasoning with buffer assignment, whose faults would otherwise be silent wrong numbers.
"""

from __future__ import annotations

from collections.abc import Hashable

from aotxla.hlo.graph import Node
from aotxla.hlo.views import unreshaped
from aotxla.plan.steps import Plan, Step


class PlanError(AssertionError):
    """A fault in the compiler, never in its input."""


def verify(plan: Plan) -> None:
    may_alias = {parameter: result for result, parameter in plan.interface.aliased.items()}

    def memory(node: Node) -> Hashable:
        home = plan.homes[node]
        result = (
            home.result
            if home.result is not None or home.parameter is None
            else may_alias.get(home.parameter)
        )
        return home if result is None else result

    contents = {memory(p): p for p in plan.computation.parameters if p in plan.homes}
    available = set(plan.computation.parameters)
    for step in plan.steps:
        for x in step.needs:
            if x.opcode != "constant" and (
                x not in available or (x in plan.homes and contents[memory(x)] is not x)
            ):
                raise PlanError(f"{step.node} reads {x}, which is not there")
        available.update(step.outputs, step.side_outputs)
        stored = dict.fromkeys(plan.wholes.get(x, x) for x in (*step.outputs, *step.side_outputs))
        written = [x for x in stored if x in plan.homes]
        if len(set(map(memory, written))) < len(written):
            raise PlanError(f"{step.node} writes two values to one place")
        for output in written:
            home, old = plan.homes[output], contents.get(memory(output))
            if step.parts and old is not output:
                raise PlanError(f"a part of {output} has been overwritten")
            if home.parameter is not None and home.result is None:
                raise PlanError(f"{output} overwrites a read-only parameter")
            if old is not None and old in step.needs and not _may_overwrite(step, output, old):
                raise PlanError(f"{output} overwrites {old} while reading it")
            contents[memory(output)] = output


def _may_overwrite(step: Step, output: Node, old: Node) -> bool:
    if step.kind == "fusion":
        return step.in_place and step.reads[old] and output in step.outputs
    if step.node.opcode == "switch":
        return True  # its branches are told, and have plans of their own
    return old not in step.reads and output in step.seeds and unreshaped(step.seeds[output]) is old
