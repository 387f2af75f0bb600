"""Where each value is read: by which step, along which path of index ops, and how often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from aotxla.hlo import views
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import VIEWS, unreshaped
from aotxla.plan.registers import Estimates
from aotxla.plan.steps import Step
from aotxla.targets import cost

# Paths, of which the rest are numbered as they are met.
SAME = 0  # the offset that the step is writing
INNER = 1  # the offset of the element that its reduce is reading
ELSEWHERE = 2
SEED = 3  # any offset, but before the step starts


class Use(NamedTuple):
    evaluations: float
    copies: int = 1  # of the code that computes an element
    depth: int = 0
    is_turned: bool = False  # the step's rows are its columns

    def merged(self, other: Use) -> Use:
        """Two reads along one path are one, since an element is generated only once."""
        return Use(
            max(self.evaluations, other.evaluations),
            max(self.copies, other.copies),
            max(self.depth, other.depth),
            self.is_turned or other.is_turned,
        )


class Uses:
    def __init__(self, estimates: Estimates) -> None:
        self.estimates = estimates
        self.places: dict[Node, dict[tuple[Step, int], Use]] = {}
        self.stored: set[Node] = set()  # some reader needs it whole
        self.work: Counter[Step] = Counter()  # on one element, of all that has been fused into each so far
        self._paths: dict[Hashable, int] = {}

    def read(self, node: Node, step: Step, path: int, use: Use) -> None:
        uses = self.places.setdefault(unreshaped(node), {})
        if views.merges_dimensions(node):
            use = use._replace(depth=use.depth + cost.MERGING_RESHAPE_DEPTH)
        uses[step, path] = use.merged(uses.get((step, path), use))

    def read_whole(self, node: Node, step: Step, path: int = ELSEWHERE) -> None:
        self.stored.add(unreshaped(node))
        self.read(node, step, path, Use(node.size))

    def read_value(self, node: Node, step: Step, in_registers: bool) -> None:
        if in_registers:
            self.read(node, step, ELSEWHERE, Use(node.size, node.size))
        else:
            self.read_whole(node, step)

    def read_in_place(self, node: Node, step: Step, accept: Callable[[Index, list[Variable]], bool]) -> None:
        """Reads through as many views as leave the address of an element in a form that is accepted."""
        axes, offset = views.any_element(node.dims)
        chain: list[Node] = []
        for array, address in views.addresses(node, offset):
            if accept(address, axes):
                step.bases[node], starts = array, [x for view in chain for x in view.operands[1:]]
            if array.opcode != "reshape" and array not in self.estimates.fusible:
                break
            chain.append(array)
        self.read_whole(step.bases[node], step)
        for start in starts:
            self.read_value(start, step, in_registers=True)

    def seed(self, step: Step, output: Node, value: Node) -> None:
        step.seeds[output] = value
        self.read(value, step, SEED, Use(value.size))

    def generate(self, node: Node, step: Step, path: int, use: Use) -> None:
        """The node is computed in this place, so its operands are read there."""
        keeps_offset = node.opcode in ELEMENTWISE or node.opcode in ("store", "map")
        frames = 1 if keeps_offset or node.opcode in VIEWS else cost.GENERATOR_DEPTH
        use = use._replace(depth=use.depth + frames, is_turned=use.is_turned != cost.turns_rows(node))
        self.work[step] += cost.operation(node.opcode, node.type) * use.copies
        for number, x in enumerate(node.operands):
            if keeps_offset or path == SEED:
                self.read(x, step, path, use)
                continue
            attributes = frozenset(node.attributes.items())
            onward = self.path(path, node.opcode, attributes, node.dims, node.operands[1:], number)
            repeats = cost.terms(node) if node.opcode == "reduce" and x.rank else 1
            share = x.size / node.size if node.opcode in ("concatenate", "pad") else 1
            self.read(
                x,
                step,
                onward,
                use._replace(evaluations=use.evaluations * repeats * share, copies=use.copies * repeats),
            )

    def path(self, *key: Hashable) -> int:
        return self._paths.setdefault(key, SEED + 1 + len(self._paths))

    def settle(self, node: Node) -> bool:
        """The node is stored or in locals, so that is what its users read. Returns whether it has any."""
        uses = self.places.get(node, {})
        for step, path in uses:
            if path == SEED:
                step.seed_reads.add(node)
            else:
                step.reads[node] = step.reads.get(node, True) and path == SAME
        return bool(uses)
