"""Buffer assignment: gives each stored value a home, in place where that is safe.

A value takes over the home of one that dies as it is born. A reference keeps all its sources alive, so an
update of an array that a reference may point to leaves the decision to run time, by a claim. The chain that
ends in a result is built in the result's own memory, provided that whatever lived there has died by then;
otherwise it is moved there last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.views import unreshaped
from aotxla.plan.steps import Claim, Home, Plan, Step
from aotxla.targets import cost


class Assigner:
    """Fills in a plan's homes and references. It is shown the steps in order, and then finishes."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.homes, self.steps = plan, plan.homes, plan.steps
        self.time = -1
        self.tenants: dict[Home, list[Node]] = {}
        self.births: dict[Node, int] = {}
        self.last_reads = {x: time for time, step in enumerate(plan.steps) for x in step.needs}
        self.referrers: dict[Node, list[Node]] = {}
        self.taken: set[Node] = set()  # the seeds that have been given away
        self.claimed: set[Home] = set()  # a claim may have moved in, for good
        self.parts = {part for step in plan.steps for part in step.parts}
        interface = plan.interface
        results = {p: n for n, p in interface.shared.items() if interface.results[n] == "memory"}
        for number, p in enumerate(plan.computation.parameters):
            if p not in plan.registers:
                self.settle(p, Home(p.shape, p.name, number, results.get(number), number in interface.owned))
        for number, sources in interface.overlaps.items():
            self.refer(plan.computation.parameters[number], sources)

    def house_outputs(self, step: Step) -> None:
        """Those that need a home and have none yet. References come last, as they are no rivals so far."""
        for output in sorted((*step.outputs, *step.side_outputs), key=lambda x: x in step.choices):
            if output in step.choices:
                self.refer(output, (x for choice in step.choices[output] for x in self.plan.sources(choice)))
            elif output in self.parts:
                self.births[output] = self.time
            elif output not in self.plan.registers and output not in self.homes:
                self.house(step, output)

    def house(self, step: Step, node: Node) -> None:
        home = self.take_over(step, unreshaped(step.seeds[node]), node) if node in step.seeds else None
        self.settle(node, home or Home(node.shape, node.title))
        self.births[node] = min([self.time, *(self.births[part] for part in step.parts)])

    def settle(self, node: Node, home: Home) -> None:
        self.homes[node] = home
        self.tenants.setdefault(home, []).append(node)
        self.births.setdefault(node, self.time)

    def refer(self, node: Node, sources: Iterable[Node]) -> None:
        self.plan.references[node] = tuple(dict.fromkeys(sources))
        for source in self.plan.references[node]:
            self.referrers.setdefault(source, []).append(node)

    # Who may be overwritten

    def is_writable(self, node: Node) -> bool:
        return node in self.homes and self.homes[node].is_writable

    def rivals(self, node: Node, time: int) -> list[Node]:
        """The other values that may have the node's address, and are read then or later."""
        others = (y for x in self.plan.sources(node) for y in (x, *self.referrers.get(x, ())))
        return [y for y in dict.fromkeys(others) if y is not node and self.last_reads.get(y, -1) >= time]

    def is_spent(self, node: Node, time: int) -> bool:
        """Whether the node is read for the last time, and is surely alone in a home that may be written."""
        source, *others = self.plan.sources(node)
        if others or self.last_reads.get(node) != time or not self.is_writable(source):
            return False
        return self.tenants[self.homes[source]][-1] is source and not self.rivals(node, time)

    def claimable(self, node: Node) -> list[Node]:
        """The sources whose memory may turn out to be free now."""
        if self.last_reads.get(node) != self.time or node in self.taken:
            return []
        occupied = {self.plan.sources(rival) for rival in self.rivals(node, self.time)}
        return [x for x in self.plan.sources(node) if self.is_writable(x) and (x,) not in occupied]

    def take_over(self, step: Step, seed: Node, heir: Node) -> Home | None:
        free = [] if seed in step.reads or seed not in step.seed_reads else self.claimable(seed)
        if not free:
            return None
        self.taken.add(seed)
        if self.is_spent(seed, self.time):
            return self.homes[free[0]]
        read_only = [x for x in self.plan.sources(seed) if not self.is_writable(x)]
        rivals = dict.fromkeys([*self.rivals(seed, self.time), *read_only])
        self.claimed.update(self.homes[x] for x in free)
        return Home(heir.shape, heir.title, claim=Claim(tuple(rivals), tuple(free)))

    # Once every value has a home

    def finish(self) -> None:
        holders = [self.plan.holders(x) for x in self.plan.computation.results]
        counts = Counter(x for found in holders for x in found)
        for number, found in enumerate(holders):
            if len(found) == 1:
                self.build_in_result(number, *found)
            elif self.plan.interface.results[number] == "memory":
                # It may then need no move. A holder of two results could be in the way of the other's.
                any(self.build_in_result(number, x) for x in found if counts[x] == 1)
        for time, step in enumerate(self.steps):
            self.reuse_operands(step, time)

    def build_in_result(self, number: int, node: Node) -> bool:
        interface, home = self.plan.interface, self.homes.get(node)
        if home is None or home.parameter is not None or home.result is not None:
            return False
        delivery, first = interface.results[number], self.tenants[home][0]
        predecessor = interface.shared.get(number, interface.aliased.get(number))
        if delivery == "window":
            step = self.steps[self.births[first]]
            box = self.plan.computation.root.shape.elements[number]
            is_free = first is node and node in step.outputs and _fills_window(step, node, box)
            is_free = is_free and not any(node in s.needs for s in self.steps[:-1])
        elif predecessor is not None:
            parameter = self.plan.computation.parameters[predecessor]
            is_free = not home.claim and self.evict(parameter, first, number in interface.shared)
        else:
            is_free = delivery == "memory"
        if is_free and delivery == "reference":
            self.merge(home, self.homes[parameter])
        elif is_free:
            home.result = number
        return is_free

    def evict(self, parameter: Node, successor: Node, is_same_memory: bool) -> bool:
        """Lets `successor` have a parameter's memory, if all that lived there is dead when it is born."""
        if parameter not in self.homes:
            return True
        home, time = self.homes[parameter], self.births[successor]
        last, step = self.tenants[home][-1], self.steps[time]
        if home in self.claimed or len(self.plan.sources(last)) > 1 or self.rivals(last, time):
            return False
        death = self.last_reads.get(last, self.births[last])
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
            if home is None or home.result is not None or home.parameter is not None:
                continue
            for x in step.reads if output.shape.bytes >= cost.REUSED_BYTES else ():
                is_free = _can_overwrite(step, output, x) and self.is_spent(x, time)
                if is_free and (old := self.homes[self.plan.sources(x)[0]]).result is None:
                    step.in_place = True
                    self.merge(home, old)
                    break

    def merge(self, home: Home, into: Home) -> None:
        for tenant in self.tenants.pop(home):
            self.settle(tenant, into)
        if home in self.claimed:
            self.claimed.add(into)


def _fills_window(step: Step, output: Node, box: Shape) -> bool:
    """Whether a step writes element by element, and stops where the box does."""
    if not box.extents:
        return step.kind == "fusion"
    is_elementwise = step.kind == "fusion"
    if step.node.opcode == "tiled":
        number, [body] = step.outputs.index(output), step.callees
        cut, tile = step.node["grid"].result_dims[number], body.computation.root.shape.elements[number]
        stops = all(d == cut or tile.real_dims[d] == size for d, size in enumerate(output.shape.real_dims))
        is_elementwise = stops and body.interface.results[number] == "window"
    return is_elementwise and output.shape.segments() == box.segments()


def _can_overwrite(step: Step, output: Node, operand: Node) -> bool:
    alike = operand.type is output.type and operand.size == output.size
    return alike and step.stores_last and output in step.outputs and step.reads.get(operand, False)
