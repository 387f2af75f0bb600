"""Producer fusion: groups a computation's nodes into steps, from the results back to the parameters.

By the time a node is reached, every place that reads it is known: the step, the path of index ops from
that step's loops, and how many elements it reads. The node is then computed in those places if that repeats
little work, or else stored, by a step that reads it anyway if there is one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from aotxla import cost
from aotxla.hlo import build, index, internal, views
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import VIEWS, unreshaped
from aotxla.plan.registers import Estimates
from aotxla.plan.steps import Interface, Kind, Step
from aotxla.plan.vectors import carried_in_registers

# Paths, of which the rest are numbered as they are met.
_SAME = 0  # the offset that the step is writing
_INNER = 1  # the offset of the element that its reduce is reading
_ELSEWHERE = 2
_SEED = 3  # any offset, but before the step starts


class _Use(NamedTuple):
    evaluations: float
    copies: int = 1  # of the code that computes an element
    depth: int = 0

    def merged(self, other: _Use) -> _Use:
        """Two reads along one path are one, since an element is generated only once."""
        return _Use(
            max(self.evaluations, other.evaluations),
            max(self.copies, other.copies),
            max(self.depth, other.depth),
        )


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
        self.uses: dict[Node, dict[tuple[Step, int], _Use]] = {}
        self.stored: set[Node] = set()  # some reader needs it whole
        self.paths: dict[Hashable, int] = {}
        self.steps: list[Step] = []
        self.last_loops: dict[tuple[int, ...], Step] = {}
        self.position = len(computation.nodes)

    def run(self) -> list[Step]:
        ending = self.step("special", self.computation.root, [])
        for result, delivery in zip(self.computation.results, self.interface.results):
            self.read_value(result, ending, in_registers=delivery == "registers")
        for node in reversed(self.computation.nodes):
            self.position -= 1
            if node.opcode == "get-tuple-element":
                if self.settle(node):
                    self.uses.setdefault(node.operands[0], {})
            elif node in self.uses:
                self.place(node)
        fused = {x for step in self.steps if step.kind == "fusion" for x in step.outputs}
        for step in self.steps:
            step.parts = [part for part in step.parts if part in fused]
        return self.steps[::-1]

    def step(self, kind: Kind, node: Node, outputs: list[Node]) -> Step:
        self.steps.append(Step(kind, node, outputs, self.position))
        return self.steps[-1]

    # Deciding

    def place(self, node: Node) -> None:
        uses = self.uses[node]
        if node.opcode in ("constant", "parameter"):
            self.settle(node)
        elif node in self.registers:
            self.unroll(node)
        elif node not in self.stored and self.is_worth_fusing(node):
            for (step, path), use in uses.items():
                self.generate(node, step, path, use)
        elif self.is_read_by_unrolled_code(node):
            self.registers.add(node)
            self.unroll(node)
        elif node.opcode in _SPECIAL and not (node in self.estimates.fusible and self.host(node)):
            self.settle(node)
            _SPECIAL[node.opcode](self, self.step("special", node, self.results(node)))
        elif self.surrounds_hero(node):
            self.settle(node)
            self.assemble(self.step("special", node, [node]))
        else:
            self.store(node)

    def is_worth_fusing(self, node: Node) -> bool:
        uses = self.uses[node]
        if node not in self.estimates.fusible or any(use.depth > cost.FUSION_DEPTH for use in uses.values()):
            return False
        if node.opcode in VIEWS or node.opcode == "iota":
            return True
        if node in self.estimates.vectors and any(
            step.kind != "fusion" and use.copies > 1 for (step, _), use in uses.items()
        ):
            return False
        evaluations = sum(use.evaluations for use in uses.values())
        copies = sum(use.copies for use in uses.values())
        if any(path == _SEED for _, path in uses):
            return False  # stored, it may be updated where it lies
        if copies == 1 and evaluations <= node.size:
            return True
        return cost.worth_recomputing(self.estimates.cone[node], node.size, evaluations, copies)

    def is_read_by_unrolled_code(self, node: Node) -> bool:
        if node not in self.estimates.fusible or node in self.stored or node.opcode in cost.TRANSCENDENTAL:
            return False
        small = node.size <= cost.SHARED_REGISTER_ELEMENTS and node not in self.estimates.vectors
        return small and all(step.kind == "unrolled" for step, _ in self.uses[node])

    def ends_hero(self, node: Node) -> bool:
        """Whether the node is a product or a long reduce, or the epilogue of one, with a single reader."""
        while len(self.users[node]) == 1 and node not in self.registers:
            if node.opcode in ("matmul", "reduce"):
                return node not in self.estimates.fusible
            if node.opcode not in ELEMENTWISE and node.opcode != "reshape":
                return False
            node = node.operands[0]
        return False

    def surrounds_hero(self, node: Node) -> bool:
        only_adds = node.opcode == "pad" and all(
            min(edges) >= 0 and not gap for *edges, gap in node["padding"]
        )
        return only_adds and self.ends_hero(node.operands[0])

    def host(self, node: Node) -> tuple[Step, int] | None:
        """The first step to read the node, if that reads each element once and so could store them too."""
        uses = self.uses[node]
        step = min((step for step, _ in uses), key=lambda step: step.position)
        [path, *others] = [path for reader, path in uses if reader is step]
        fits = step.kind == "fusion" and not others and path in (_SAME, _INNER)
        return (step, path) if fits and uses[step, path].depth <= cost.FUSION_DEPTH else None

    def sibling(self, node: Node) -> Step | None:
        """A loop over the same elements that runs before the node is read, and is short or reads the same."""
        step = self.last_loops.get(node.dims)
        if node.opcode not in ELEMENTWISE or step is None or step.hero or len(step.outputs) >= cost.SIBLINGS:
            return None
        if any(reader.position <= step.position for reader, _ in self.uses[node]):
            return None
        shares = any(
            (step, _SAME) in self.uses.get(unreshaped(x), ()) for x in node.operands if x.opcode not in VIEWS
        )
        return step if shares or node.size <= cost.SHORT_LOOP_ELEMENTS else None

    def store(self, node: Node) -> None:
        is_hero = node.opcode in ("matmul", "reduce") and node not in self.estimates.fusible
        host = None if node.shape.is_tuple else self.host(node)
        if host is None and (sibling := self.sibling(node)):
            self.settle(node)
            sibling.outputs.append(node)
            self.generate(node, sibling, _SAME, _Use(node.size))
            return
        if host is None or (is_hero and (host[0].hero or host[1] != _SAME)):
            step, path, use = self.step("fusion", node, self.results(node)), _SAME, _Use(node.size)
            self.settle(node)
            if node.opcode in ELEMENTWISE:
                self.last_loops[node.dims] = step
        else:
            step, path = host
            use = self.uses[node].pop(host)
            if self.settle(node):
                (step.outputs if path == _SAME else step.side_outputs).append(node)
        if not is_hero:
            self.generate(node, step, path, use)
            return
        step.hero = node
        if node.opcode == "matmul":
            self.multiply(step, node)
        else:
            for x in node.operands:
                self.read(x, step, _INNER if x.dims == node.operands[0].dims else _ELSEWHERE, _Use(x.size))

    def settle(self, node: Node) -> bool:
        """The node is stored or in locals, so that is what its users read. Returns whether it has any."""
        uses = self.uses.get(node, {})
        for step, path in uses:
            if path == _SEED:
                step.seed_reads.add(node)
            else:
                step.reads[node] = step.reads.get(node, True) and path == _SAME
        return bool(uses)

    def results(self, node: Node) -> list[Node]:
        if not node.shape.is_tuple:
            return [node]
        read = {user["index"]: user for user in self.users[node]}
        results = [read.get(n) or build.element(node, n) for n in range(len(node.shape.elements))]
        self.registers.update(
            x for n, x in enumerate(results) if n not in read and self.estimates.is_unrolled(x)
        )
        return results

    # Reading

    def read(self, node: Node, step: Step, path: int, use: _Use) -> None:
        uses = self.uses.setdefault(unreshaped(node), {})
        if views.merges_dimensions(node):
            use = use._replace(depth=use.depth + cost.MERGING_RESHAPE_DEPTH)
        uses[step, path] = use.merged(uses.get((step, path), use))

    def read_whole(self, node: Node, step: Step) -> None:
        self.stored.add(unreshaped(node))
        self.read(node, step, _ELSEWHERE, _Use(node.size))

    def read_value(self, node: Node, step: Step, in_registers: bool) -> None:
        if in_registers:
            self.read(node, step, _ELSEWHERE, _Use(node.size, node.size))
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
        self.read(value, step, _SEED, _Use(value.size))

    def generate(self, node: Node, step: Step, path: int, use: _Use) -> None:
        """The node is computed in this place, so its operands are read there."""
        keeps_offset = node.opcode in ELEMENTWISE or node.opcode in ("copy", "map")
        frames = 1 if keeps_offset or node.opcode in VIEWS else cost.GENERATOR_DEPTH
        use = use._replace(depth=use.depth + frames)
        step.repeats |= node.opcode in cost.TRIGONOMETRIC
        for number, x in enumerate(node.operands):
            if keeps_offset or path == _SEED:
                self.read(x, step, path, use)
                continue
            attributes = frozenset(node.attributes.items())
            onward = self.path(path, node.opcode, attributes, node.dims, node.operands[1:], number)
            repeats = cost.terms(node) if node.opcode == "reduce" and x.rank else 1
            share = x.size / node.size if node.opcode in ("concatenate", "pad") else 1
            self.read(
                x, step, onward, _Use(use.evaluations * repeats * share, use.copies * repeats, use.depth)
            )

    def path(self, *key: Hashable) -> int:
        return self.paths.setdefault(key, _SEED + 1 + len(self.paths))

    # Steps

    def unroll(self, node: Node) -> None:
        self.settle(node)
        step = self.step("unrolled", node, self.results(node))
        for x in node.operands:
            if x in self.registers:
                self.read(x, step, _ELSEWHERE, _Use(1))
            else:
                count = min(x.size, node.size) if node.opcode in VIEWS or node.opcode == "gather" else x.size
                self.read(x, step, _ELSEWHERE, _Use(count, count))

    def multiply(self, step: Step, node: Node) -> None:
        depth = node["depth_rank"]

        def is_rows(address: Index, axes: list[Variable]) -> bool:
            return all(index.stride(address, axis) is not None for axis in axes[-depth:])

        def is_columns(address: Index, axes: list[Variable]) -> bool:
            return is_rows(address, axes[:-1]) and (
                axes[-1].high == 0 or index.stride(address, axes[-1]) == 1
            )

        rows, *columns = node.operands
        for x in columns:
            self.read_in_place(x, step, is_columns)
        if rows not in columns:
            self.read_in_place(rows, step, is_rows)

    def read_elements(self, step: Step) -> None:
        for number, x in enumerate(step.node.operands):
            self.read(x, step, self.path(number), _Use(x.size))

    def assemble(self, step: Step) -> None:
        """An operand that has loops of its own is written where it belongs; the others are generated there."""
        for number, x in enumerate(step.node.operands):
            if self.ends_hero(x) and step.node.operands.count(x) == 1 and x.rank:
                self.read_whole(x, step)
                step.parts.append(unreshaped(x))
            else:
                self.read(x, step, self.path(number), _Use(x.size))

    def update(self, step: Step) -> None:
        count = len(step.outputs)
        for output, x in zip(step.outputs, step.node.operands):
            self.seed(step, output, x)
        for x in step.node.operands[count:]:
            self.read(x, step, _ELSEWHERE, _Use(x.size))

    def call_routine(self, step: Step) -> None:
        routine: internal.Routine = step.node["routine"]
        for result, operand in routine.updates:
            self.seed(step, step.outputs[result], step.node.operands[operand])
        for number, x in enumerate(step.node.operands):
            if all(number != operand for _, operand in routine.updates):
                self.read_whole(x, step)

    def run_loop(self, step: Step) -> None:
        loop = step.node
        state = zip(loop.operands, carried_in_registers(loop), loop["body"].parameters, step.outputs)
        for x, in_registers, parameter, output in state:
            if in_registers or "invariant" in parameter.attributes:
                self.read_value(x, step, in_registers)
            else:
                self.seed(step, output, x)

    def pass_operands(self, step: Step) -> None:
        for x, in_registers in zip(step.node.operands, carried_in_registers(step.node)):
            self.read_value(x, step, in_registers and step.node.opcode != "effect")


_SPECIAL: dict[str, Callable[[_Fuser, Step], None]] = {
    "concatenate": _Fuser.assemble,
    "cumulative": _Fuser.read_elements,
    "dynamic-update-slice": _Fuser.update,
    "effect": _Fuser.pass_operands,
    "loop": _Fuser.run_loop,
    "routine": _Fuser.call_routine,
    "scatter": _Fuser.update,
    "switch": _Fuser.pass_operands,
    "tiled": _Fuser.pass_operands,
}
