"""Checks a plan by playing it: each read must find, in the memory that it reads, the value that it means.

It shares no reasoning with buffer assignment, whose faults would otherwise be silent wrong numbers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from aotxla.hlo.graph import Node
from aotxla.hlo.views import unreshaped
from aotxla.plan.steps import Claim, Home, Plan, Step


class PlanError(AssertionError):
    """A fault in the compiler, never in its input."""


def verify(plan: Plan) -> None:
    player = _Player(plan)
    for step in plan.steps:
        player.play(step)


class _Player:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # A donated argument of open size is copied before the first step.
        shapes = [parameter.shape for parameter in plan.computation.parameters]
        self.may_alias = {p: result for result, p in plan.interface.aliased.items() if not shapes[p].extents}
        self.memories: dict[Node, set[Hashable]] = {}  # where each value may be, while it is intact
        self.occupants: dict[Hashable, set[Node]] = defaultdict(set)
        self.claimants: dict[Hashable, list[Hashable]] = defaultdict(list)  # that may turn out to be it
        self.used: set[Home] = set()
        for number, p in enumerate(plan.computation.parameters):
            self.arrive(p, map(self.memory, plan.interface.overlaps.get(number, [p] * (p in plan.homes))))

    def memory(self, node: Node) -> Hashable:
        if node.opcode == "constant":
            self.arrive(node, [node])
            return node
        home = self.plan.homes[node]
        result = home.result if home.parameter is None else self.may_alias.get(home.parameter, home.result)
        return home if result is None else result

    def whereabouts(self, node: Node, step: Step) -> set[Hashable]:
        node = unreshaped(node)
        if node.opcode == "constant":
            return {self.memory(node)}
        if node not in self.memories:
            raise PlanError(f"{step.node} reads {node}, which is not there")
        return self.memories[node]

    def arrive(self, node: Node, memories: Iterable[Hashable]) -> None:
        self.memories[node] = set(memories)
        for memory in self.memories[node]:
            self.occupants[memory].add(node)

    def play(self, step: Step) -> None:
        read = {x: self.whereabouts(x, step) for x in step.needs}
        if step.parts and step.node not in self.memories:
            raise PlanError(f"a part of {step.node} has been overwritten")
        outputs = (*step.outputs, *step.side_outputs)
        for nodes in (step.stand_ins, outputs):
            stored = dict.fromkeys(self.plan.wholes.get(x, x) for x in nodes)
            written = [x for x in stored if x in self.plan.homes]
            if len(set(map(self.memory, written))) < len(written):
                raise PlanError(f"{step.node} writes two values to one place")
            for x in written:
                self.write(step, x, read)
        for x in outputs:
            if x not in self.plan.homes:
                self.arrive(x, [m for y in step.choices.get(x, ()) for m in self.whereabouts(y, step)])

    def write(self, step: Step, node: Node, read: Mapping[Node, set[Hashable]]) -> None:
        home, memory = self.plan.homes[node], self.memory(node)
        if not home.is_writable:
            raise PlanError(f"{node} overwrites a read-only parameter")
        is_new = home not in self.used
        self.used.add(home)
        touched = [memory]
        for other in touched:
            touched += self.claimants.pop(other, ())
        lost = {x for other in touched for x in self.occupants[other]}
        if home.claim and is_new:
            lost |= self.claim(node, home.claim, read[unreshaped(step.seeds[node])])
        for old in lost:
            if old in read and not _may_overwrite(step, node, old):
                raise PlanError(f"{node} overwrites {old} while reading it")
            for other in self.memories.pop(old):
                self.occupants[other].discard(old)
        self.arrive(node, [memory])

    def claim(self, node: Node, claim: Claim, memories: set[Hashable]) -> set[Node]:
        """The values that may be lost: those that may be where the seed is, and are not tested for it."""
        lost = {x for memory in memories for x in self.occupants[memory]} - set(claim.rivals)
        for x in lost:
            if x.opcode == "constant" or (x in self.plan.homes and not self.plan.homes[x].is_writable):
                raise PlanError(f"{node} may overwrite {x}, which is read-only")
        occupied = [held for rival in claim.rivals if len(held := self.memories.get(rival, ())) == 1]
        for memory in memories.difference(*occupied):
            self.claimants[memory].append(self.memory(node))
        return lost


def _may_overwrite(step: Step, output: Node, old: Node) -> bool:
    if step.stores_last:
        return step.in_place and step.reads[old] and output in step.outputs
    return old not in step.reads and output in step.seeds and unreshaped(step.seeds[output]) is old
