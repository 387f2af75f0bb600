"""Producer fusion: groups a computation's nodes into steps, from the results back to the parameters.

By the time a node is reached, every place that reads it is known. The node is then computed in those places
if that repeats little work, or else stored, by a step that reads it anyway if there is one.
"""

from __future__ import annotations

import math

from aotxla.hlo import build, positions, views
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import VIEWS, unreshaped
from aotxla.plan import operands
from aotxla.plan.registers import Estimates
from aotxla.plan.steps import Interface, Kind, Step
from aotxla.plan.uses import ELSEWHERE, INNER, SAME, SEED, Use, Uses
from aotxla.targets import cost


def fuse(computation: Computation, interface: Interface) -> tuple[list[Step], set[Node]]:
    """The steps, of which the last stands for the results, and the values that are C locals."""
    fuser = _Fuser(computation, interface)
    return fuser.run(), fuser.registers


class _Fuser:
    def __init__(self, computation: Computation, interface: Interface) -> None:
        self.computation, self.interface = computation, interface
        self.users = users_of(computation.nodes)
        self.estimates = Estimates(computation, self.users, interface)
        self.registers = self.estimates.registers
        self.uses = Uses(self.estimates)
        self.steps: list[Step] = []
        self.last_loops: dict[tuple[int, ...], Step] = {}
        self.position = len(computation.nodes)

    def run(self) -> list[Step]:
        ending = self.step("special", self.computation.root, [])
        for result, delivery in zip(self.computation.results, self.interface.results):
            self.uses.read_value(result, ending, in_registers=delivery == "registers")
        for node in reversed(self.computation.nodes):
            self.position -= 1
            if node.opcode == "get-tuple-element":
                if self.uses.settle(node):
                    self.uses.places.setdefault(node.operands[0], {})
            elif node in self.uses.places:
                self.place(node)
        fused = {x for step in self.steps if step.kind == "fusion" for x in step.outputs}
        for step in self.steps:
            step.parts = [part for part in step.parts if part in fused]
        return self.steps[::-1]

    def step(self, kind: Kind, node: Node, outputs: list[Node]) -> Step:
        self.steps.append(Step(kind, node, outputs, self.position))
        return self.steps[-1]

    def place(self, node: Node) -> None:
        uses = self.uses.places[node]
        if node.opcode in ("constant", "parameter"):
            self.uses.settle(node)
        elif node in self.registers:
            self.unroll(node)
        elif node.opcode == "barrier":
            operands.pass_barrier(self.uses, self.step("reference", node, self.results(node)))
        elif self.moves_pointer(node):
            self.uses.settle(node)
            operands.choose(self.uses, self.step("reference", node, [node]))
        elif node not in self.uses.stored and self.is_worth_fusing(node):
            for (step, path), use in uses.items():
                self.uses.generate(node, step, path, use)
        elif self.is_read_by_unrolled_code(node):
            self.registers.add(node)
            self.unroll(node)
        elif node.opcode in operands.SPECIAL and not self.is_better_generated(node):
            self.uses.settle(node)
            operands.SPECIAL[node.opcode](self.uses, self.step("special", node, self.results(node)))
        elif self.surrounds_hero(node):
            self.uses.settle(node)
            operands.assemble(self.uses, self.step("special", node, [node]))
        else:
            self.store(node)

    def moves_pointer(self, node: Node) -> bool:
        """Whether the node chooses among whole arrays, and would cost a pass over them otherwise."""
        if not self.chooses_stored(node):
            return False
        uses = self.uses.places[node]
        is_whole = node in self.uses.stored or sum(use.evaluations for use in uses.values()) >= node.size
        return is_whole or not self.is_worth_fusing(node)

    def chooses_stored(self, node: Node) -> bool:
        """Whether it is a choice, or a tree of them, among arrays that are stored in any case."""
        pending, seen = [node], {node}
        while pending:
            choice = pending.pop()
            if not cost.is_choice(choice):
                return False
            arms = {x for x in map(unreshaped, choice.operands[1:]) if not self.is_stored(x)} - seen
            seen |= arms
            pending += arms
            if len(seen) > cost.FUSION_DEPTH:
                return False
        return True

    def is_stored(self, node: Node) -> bool:
        may_fuse = node in self.estimates.fusible or node.opcode in ("matmul", "reduce")
        return node in self.uses.stored or not may_fuse

    def is_worth_fusing(self, node: Node) -> bool:
        uses = self.uses.places[node]
        if node not in self.estimates.fusible or any(use.depth > cost.FUSION_DEPTH for use in uses.values()):
            return False
        if node.opcode in VIEWS or node.opcode == "iota":
            return True
        evaluations = sum(use.evaluations for use in uses.values())
        copies = sum(use.copies for use in uses.values())
        if any(path == SEED for _, path in uses):
            return False  # stored, it may be updated where it lies
        if self.would_cut_long_body(node):
            return False
        if copies == 1 and evaluations <= node.size:
            return True
        if self.would_turn_several(node):
            return False
        if node.opcode in ("concatenate", "pad") and evaluations > cost.COPIED_REPEATS * copies * node.size:
            return False  # a loop slides over its edges, so none can be cut there
        return cost.worth_recomputing(self.estimates.cone[node], node.size, evaluations, copies)

    def would_turn_several(self, node: Node) -> bool:
        """A step that reads it by both rows and columns must transpose each array that it is made from."""
        ways = {(step, use.is_turned) for (step, _), use in self.uses.places[node].items()}
        arrays = [x for x in node.operands if views.source(x).size >= node.size]
        return len(set(arrays)) > 1 and any((step, not is_turned) in ways for step, is_turned in ways)

    def is_read_by_unrolled_code(self, node: Node) -> bool:
        if (
            node not in self.estimates.fusible
            or node in self.uses.stored
            or node.opcode in cost.TRANSCENDENTAL
        ):
            return False
        small = node.size <= cost.SHARED_REGISTER_ELEMENTS
        return small and all(step.kind == "unrolled" for step, _ in self.uses.places[node])

    def is_better_generated(self, node: Node) -> bool:
        """A concatenate, if its parts interleave or a reader can store it, is not written part by part."""
        if node not in self.estimates.fusible:
            return False
        return _interleaves(node) or (self.host(node) is not None and not self.would_cut_long_body(node))

    def would_cut_long_body(self, node: Node) -> bool:
        """Each part of a concatenate needs its own copy of the loop. Beside a long one, a store is cheap."""
        if node.opcode != "concatenate" or _interleaves(node):
            return False
        return any(self.uses.work[step] > cost.SEAMED_BODY for step, _ in self.uses.places[node])

    def surrounds_hero(self, node: Node) -> bool:
        only_adds = node.opcode == "pad" and all(
            min(edges) >= 0 and not gap for *edges, gap in node["padding"]
        )
        return only_adds and self.estimates.ends_hero(node.operands[0])

    def host(self, node: Node) -> tuple[Step, int] | None:
        """The first step to read the node, if that reads each element once and so could store them too."""
        uses = self.uses.places[node]
        step = min((step for step, _ in uses), key=lambda step: step.position)
        [path, *others] = [path for reader, path in uses if reader is step]
        fits = step.kind == "fusion" and not others and path in (SAME, INNER)
        fits = fits and _runs_over(step, path, node)
        return (step, path) if fits and uses[step, path].depth <= cost.FUSION_DEPTH else None

    def sibling(self, node: Node) -> Step | None:
        """A loop over the same elements that runs before the node is read, and is short or reads the same."""
        step = self.last_loops.get(node.dims)
        if node.opcode not in ELEMENTWISE or step is None or step.hero or len(step.outputs) >= cost.SIBLINGS:
            return None
        if any(reader.position <= step.position for reader, _ in self.uses.places[node]):
            return None
        if not _runs_over(step, SAME, node):
            return None
        shares = any(
            (step, SAME) in self.uses.places.get(unreshaped(x), ())
            for x in node.operands
            if x.opcode not in VIEWS
        )
        return step if shares or node.size <= cost.SHORT_LOOP_ELEMENTS else None

    def store(self, node: Node) -> None:
        is_hero = node.opcode in ("matmul", "reduce") and node not in self.estimates.fusible
        host = None if node.shape.is_tuple else self.host(node)
        if host is None and (sibling := self.sibling(node)):
            self.uses.settle(node)
            sibling.outputs.append(node)
            self.uses.generate(node, sibling, SAME, Use(node.size))
            return
        if host is None or (is_hero and (host[0].hero or host[1] != SAME)):
            step, path, use = self.step("fusion", node, self.results(node)), SAME, Use(node.size)
            self.uses.settle(node)
            if node.opcode in ELEMENTWISE:
                self.last_loops[node.dims] = step
        else:
            step, path = host
            use = self.uses.places[node].pop(host)
            if self.uses.settle(node):
                (step.outputs if path == SAME else step.side_outputs).append(node)
        if not is_hero:
            self.uses.generate(node, step, path, use)
            return
        step.hero = node
        if node.opcode == "matmul":
            operands.multiply(self.uses, step, node)
        else:
            for x in node.operands:
                self.uses.read(x, step, INNER if x.dims == node.operands[0].dims else ELSEWHERE, Use(x.size))

    def results(self, node: Node) -> list[Node]:
        if not node.shape.is_tuple:
            return [node]
        read = {user["index"]: user for user in self.users[node]}
        results = [read.get(n) or build.element(node, n) for n in range(len(node.shape.elements))]
        self.registers.update(
            x for n, x in enumerate(results) if n not in read and self.estimates.is_unrolled(x)
        )
        return results

    def unroll(self, node: Node) -> None:
        self.uses.settle(node)
        step = self.step("unrolled", node, self.results(node))
        for x in node.operands:
            if x in self.registers:
                self.uses.read(x, step, ELSEWHERE, Use(1))
            else:
                count = min(x.size, node.size) if node.opcode in VIEWS or node.opcode == "gather" else x.size
                self.uses.read(x, step, ELSEWHERE, Use(count, count))


def _interleaves(concatenate: Node) -> bool:
    return math.prod(concatenate.dims[concatenate["dimensions"][0] :]) <= cost.UNROLLED_INNER_EXTENT


def _runs_over(step: Step, path: int, node: Node) -> bool:
    """Whether a step's loops stop at the same extents as the node's own would."""
    loops = positions.terms_shape(step.hero) if step.hero and path == INNER else step.outputs[0].shape
    return not (loops.extents or node.shape.extents) or loops.segments() == node.shape.segments()
