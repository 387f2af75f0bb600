"""Lowers a plan, step by step, into the loop IR."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aotxla.emitters import control, updates
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.fusion import emit_fusion
from aotxla.emitters.places import Memory, Place, Registers, constant_buffer
from aotxla.hlo import internal
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.types import PRED, S32, TOKEN
from aotxla.hlo.views import unreshaped
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Value
from aotxla.loops.scalars import Scalars
from aotxla.plan.planner import plan_scalar
from aotxla.plan.steps import Home, Plan, Step
from aotxla.targets import cost
from aotxla.targets.processors import Target


def lower(plan: Plan, target: Target) -> Block:
    """The body of the compute function."""
    entry, lowering = plan.computation, _Lowering(target, not _passes_masks(plan.computation))
    arguments = [
        Memory(Buffer(p.type, p.size, "argument", "argument", place=number))
        for number, p in enumerate(entry.parameters)
    ]
    results = [
        Memory(Buffer(x.type, x.size, "result", "result", place=number))
        for number, x in enumerate(entry.results[1:], len(arguments))
    ]
    lowering.run(plan, arguments, [None, *results])
    return lowering.b.root


def _passes_masks(entry: Computation) -> bool:
    """Whether a function that we do not generate is given an array of pred, which must then be bytes."""
    calls = (
        n for c in Module("", entry).computations() for n in c.nodes if n.opcode in ("effect", "routine")
    )
    return any(
        leaf.type is PRED for call in calls for x in (call, *call.operands) for leaf in x.shape.leaves()
    )


class _Lowering:
    """What all the computations of a module share."""

    def __init__(self, target: Target, may_widen_masks: bool) -> None:
        self.b, self.may_widen_masks = Scalars(target), may_widen_masks
        self.scalar_plans: dict[Computation, Plan] = {}
        self.functions: dict[Computation, ir.Function] = {}
        self.constants: dict[Literal, Buffer] = {}

    def run(
        self, plan: Plan, arguments: Sequence[Place], destinations: Sequence[Memory | None]
    ) -> list[Place]:
        outer_floor, self.b.load_floor = self.b.load_floor, self.b.block.level
        results = _Emitter(self, plan, arguments, destinations).emit()
        self.b.load_floor = outer_floor
        return results

    def call(self, computation: Computation, arguments: Sequence[Value]) -> list[Value]:
        """A nested computation on scalars, inlined."""
        if computation not in self.scalar_plans:
            self.scalar_plans[computation] = plan_scalar(computation)
        places = [Registers([argument]) for argument in arguments]
        results = self.run(self.scalar_plans[computation], places, [None] * len(computation.results))
        return [result.read(self.b, 0) for result in results]

    def function(self, computation: Computation) -> ir.Function:
        """A nested computation on scalars, as a C function for a routine to call."""
        if computation not in self.functions:
            outer, self.b = self.b, Scalars(self.b.target)
            self.b.kernel_depth = 1
            parameters = tuple(
                Value(p.type, "parameter", (), (), self.b.root) for p in computation.parameters
            )
            [result] = self.call(computation, parameters)
            self.functions[computation] = ir.Function(
                computation.name, parameters, self.b.root, result, computation.root.origin
            )
            self.b = outer
        return self.functions[computation]

    def constant(self, node: Node) -> Buffer:
        return self.constants.setdefault(node.literal, constant_buffer(node.literal, node.type, node.name))


class _Emitter:
    """Emits one run of one computation."""

    def __init__(
        self,
        lowering: _Lowering,
        plan: Plan,
        arguments: Sequence[Place],
        destinations: Sequence[Memory | None],
    ) -> None:
        self.lowering, self.b, self.plan, self.destinations = lowering, lowering.b, plan, destinations
        self.e = Elemental(self.b, lowering.call, lowering.constant)
        self.e.places.update(zip(plan.computation.parameters, arguments))
        self.temporaries: dict[Home, Memory] = {}

    def emit(self) -> list[Place]:
        outer_step = self.b.step
        for step in self.plan.steps:
            self.b.step = step
            places = self.unrolled(step) if step.kind == "unrolled" else self.stored(step)
            self.e.places.update(zip((*step.outputs, *step.side_outputs), places))
        self.b.step = outer_step
        return self.deliver_results()

    def memory(self, node: Node) -> Memory | None:
        if (whole := self.plan.wholes.get(node)) and (memory := self.memory(whole)):
            return updates.window_for(node, whole, memory)
        home = self.plan.homes.get(node)
        if home is None:
            return None
        if home.result is not None:
            return self.destinations[home.result]
        if home not in self.temporaries:
            type, size = home.shape.type, home.shape.size
            # A loop's vectors all have one size, so a few bytes would make those of floats as small.
            if type is PRED and size <= cost.SHORT_LOOP_ELEMENTS and self.lowering.may_widen_masks:
                type = S32
            self.temporaries[home] = Memory(self.b.temporary(type, size, home.name))
        return self.temporaries[home]

    def unrolled(self, step: Step) -> Sequence[Place]:
        e, node = self.e, step.node
        if node.opcode in ("cumulative", "scatter"):
            places = [Registers(list(e.elements(x)), node.name) for x in node.operands[: len(step.outputs)]]
            updates.EMITTERS[node.opcode](e, node, places, node.name)
            return places
        if node.shape.is_tuple:
            elements = [e.reduce(node, offset) for offset in range(step.outputs[0].size)]
            return [Registers(list(values), node.name) for values in zip(*elements)]
        count = node.size * (node.type is not TOKEN)
        return [Registers([e.generate(node, offset) for offset in range(count)], node.name)]

    def stored(self, step: Step) -> Sequence[Place]:
        node, nodes = step.node, (*step.outputs, *step.side_outputs)
        outputs = [self.memory(output) for output in nodes]
        label = ", ".join(dict.fromkeys(f"%{x.name}" for x in (step.hero or node, *nodes)))
        for output, memory in zip(nodes, outputs):
            if memory and output in step.seeds:
                self.fill(memory, step.seeds[output])
        if node.opcode in control.EMITTERS:
            return control.EMITTERS[node.opcode](self.e, step, outputs, self.lowering.run)
        places = [memory for memory in outputs if memory]
        if step.kind == "fusion":
            emit_fusion(self.e, step, dict(zip(nodes, places)), label)
        elif node.opcode == "routine":
            self.call_routine(node, places, label)
        elif node.opcode == "effect":
            self.perform(node, places)
            return [Registers([]), *places]
        else:
            updates.EMITTERS[node.opcode](self.e, node, places, label)
        return places

    def fill(self, destination: Memory, node: Node) -> None:
        source = self.e.place(node)
        if source == destination or node.size == 0:
            return
        if (
            type(source) is Memory
            and type(destination) is Memory
            and source.buffer.type is destination.buffer.type
        ):
            updates.copy(
                self.b, destination, source, node.size, may_coincide=bool(self.plan.interface.aliased)
            )
        else:
            updates.write(self.e, node, destination, lambda offset: offset, f"%{node.name}")

    def call_routine(self, node: Node, results: Sequence[Memory], label: str) -> None:
        b = self.b
        routine: internal.Routine = node["routine"]
        batch = math.prod(node.shape.elements[0].dims[: node["batch_rank"]])
        updated = {operand for _, operand in routine.updates}
        arrays = [
            (self.e.stored(x), 0 if number in routine.shared else x.size // batch, False)
            for number, x in enumerate(node.operands)
            if number not in updated
        ]
        arrays += [(memory, shape.size // batch, True) for memory, shape in zip(results, node.shape.elements)]
        callees = {
            k: self.lowering.function(v) for k, v in node.attributes.items() if isinstance(v, Computation)
        }
        with b.shared_kernel(routine.macro.rpartition(".")[2], label, cost.work(node), batch) as share:
            scratch = [Pointer(b.temporary(s.type, s.size, "scratch"), 0, True) for s in routine.scratch]
            for item in b.loop(*share):
                pointers = (
                    memory.pointer(item * stride, is_written) for memory, stride, is_written in arrays
                )
                b.call(routine.macro, *pointers, *scratch, **dict(routine.arguments), **callees)

    def perform(self, effect: Node, results: Sequence[Memory]) -> None:
        operands = effect.operands[1:]
        sources = [self.e.stored(x) for x in operands]
        if isinstance(action := effect["action"], internal.CallExternal):
            for result, operand in action.updates:
                updates.copy(self.b, results[result], sources[operand], operands[operand].size)
                sources[operand] = results[result]
        pointers = [memory.pointer() for memory in sources]
        pointers += [memory.pointer(is_written=True) for memory in results]
        shapes = (*(x.shape for x in operands), *effect.shape.elements[1:])
        self.b.add(ir.Effect(action, tuple(pointers), shapes))

    def deliver_results(self) -> list[Place]:
        """Moves each result to its destination, all as if at once: a loop may swap its arrays."""
        interface, nodes = self.plan.interface, self.plan.computation.results
        results: list[Place] = [
            Registers(self.e.elements(x) if delivery == "registers" else []) if to is None else to
            for x, delivery, to in zip(nodes, interface.results, self.destinations)
        ]
        moves = {n: to for n, to in enumerate(self.destinations) if to and self.e.place(nodes[n]) != to}
        at_risk: list[Place] = list(moves.values())
        at_risk += [
            self.e.places[self.plan.computation.parameters[p]]
            for n, p in interface.aliased.items()
            if n in moves
        ]
        for number in moves:
            source = self.e.place(nodes[number])
            if isinstance(source, Memory) and source in at_risk and not self.is_own_alias(number):
                saved = Memory(self.b.temporary(source.buffer.type, nodes[number].size, "saved"))
                self.fill(saved, nodes[number])
                self.e.places[unreshaped(nodes[number])] = saved
        for number, destination in moves.items():
            self.fill(destination, nodes[number])
        return results

    def is_own_alias(self, number: int) -> bool:
        """A donated argument that is returned as it is stays intact, wherever it is moved."""
        parameter = self.plan.interface.aliased.get(number)
        computation = self.plan.computation
        return parameter is not None and computation.parameters[parameter] is unreshaped(
            computation.results[number]
        )
