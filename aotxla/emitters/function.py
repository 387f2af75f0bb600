"""Lowers a plan, step by step, into the loop IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from aotxla.emitters import control, updates
from aotxla.emitters import tuple as tuples
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.extents import spread
from aotxla.emitters.fusion import emit_fusion
from aotxla.emitters.places import Argument, Dense, Memory, Place, Registers, Window, constant_buffer
from aotxla.emitters.repeats import Repeats
from aotxla.emitters.straight import emit_straight
from aotxla.hlo import internal, sizes
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.shapes import Shape, open_sizes
from aotxla.hlo.types import S64, TOKEN
from aotxla.hlo.views import unreshaped
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Value
from aotxla.loops.label import Label
from aotxla.loops.scalars import Scalars
from aotxla.plan.planner import plan_scalar
from aotxla.plan.schedule.records import Nest, Share
from aotxla.plan.schedule.scheduler import schedule
from aotxla.plan.steps import Delivery, Home, Plan, Step
from aotxla.targets.processors import Target


def lower(plan: Plan, target: Target) -> Block:
    """The body of the compute function."""
    entry, lowering = plan.computation, _Lowering(Scalars(target))
    b, shapes = lowering.b, leaf_shapes(entry)
    for number, symbol in enumerate(open_sizes(shapes), len(shapes)):
        size = b.load(Buffer(S64, 1, "argument", "argument", place=number))
        b.define_symbol(symbol, b.clamp(size, symbol.low, symbol.high))
    donated = set(plan.interface.aliased.values())
    arguments = [_argument(b, n, p.shape, n in donated) for n, p in enumerate(entry.parameters)]
    results = [_result(number, shapes[number]) for number in range(len(arguments), len(shapes))]
    lowering.run(plan, arguments, [None, *results])
    return lowering.b.root


def leaf_shapes(entry: Computation) -> tuple[Shape, ...]:
    """The arguments and then the results. The buffer table has these, and then the open sizes."""
    return (*(x.shape for x in entry.parameters), *entry.root.shape.elements[1:])


def _argument(b: Scalars, number: int, shape: Shape, is_donated: bool) -> Place:
    buffer = Buffer(shape.type, shape.size, "argument", "argument", place=number)
    if not shape.extents:
        return Memory(buffer)
    argument = Argument(buffer, shape, partial(updates.spread_argument, b))
    may_be_empty = any(sizes.least(size) < 1 for size in shape.real_dims)
    return argument.stored(b) if is_donated or may_be_empty else argument


def _result(number: int, shape: Shape) -> Memory:
    buffer = Buffer(shape.type, shape.size, "result", "result", place=number)
    return (
        Dense(buffer, dims=shape.dims, outer_dims=shape.dims, shape=shape)
        if shape.extents
        else Memory(buffer)
    )


@dataclass(frozen=True)
class _Lowering:
    """What all the computations of a module share."""

    b: Scalars
    scalar_plans: dict[Computation, Plan] = field(default_factory=dict)
    functions: dict[Computation, ir.Function] = field(default_factory=dict)
    constants: dict[Literal, Buffer] = field(default_factory=dict)
    repeats: Repeats = field(default_factory=Repeats)

    def run(
        self,
        plan: Plan,
        arguments: Sequence[Place],
        destinations: Sequence[Memory | None],
        loans: Mapping[Home, Memory] | None = None,
    ) -> list[Place]:
        return _Emitter(self, plan, arguments, destinations, loans or {}).emit()

    def call(self, computation: Computation, arguments: Sequence[Value]) -> list[Value]:
        """A nested computation on scalars, inlined."""
        if computation not in self.scalar_plans:
            self.scalar_plans[computation] = schedule(plan_scalar(computation), self.b.target, may_fork=False)
        places = [Registers([argument]) for argument in arguments]
        results = self.run(self.scalar_plans[computation], places, [None] * len(computation.results))
        return [result.read(self.b, 0) for result in results]

    def function(self, computation: Computation) -> ir.Function:
        """A nested computation on scalars, as a C function for a routine to call."""
        if computation not in self.functions:
            apart = replace(self, b=Scalars(self.b.target, Block(is_in_kernel=True)))
            body = apart.b.root
            parameters = tuple(Value(p.type, "parameter", (), (), body) for p in computation.parameters)
            [result] = apart.call(computation, parameters)
            self.functions[computation] = ir.Function(
                computation.name, parameters, body, result, computation.root.origin
            )
        return self.functions[computation]

    def constant(self, node: Node) -> Buffer:
        return self.constants.setdefault(node.literal, constant_buffer(node.literal, node.type, node.title))


class _Emitter:
    """Emits one run of one computation."""

    def __init__(
        self,
        lowering: _Lowering,
        plan: Plan,
        arguments: Sequence[Place],
        destinations: Sequence[Memory | None],
        loans: Mapping[Home, Memory],
    ) -> None:
        self.lowering, self.b, self.plan, self.destinations = lowering, lowering.b, plan, destinations
        self.e = Elemental(self.b, lowering.call, lowering.constant)
        self.e.places.update(zip(plan.computation.parameters, arguments))
        self.loans = loans
        self.memories: dict[Home, Memory] = {
            plan.homes[p]: x.stored(self.b)
            for p, x in zip(plan.computation.parameters, arguments)
            if p in plan.homes and plan.homes[p].is_writable
        }

    def emit(self) -> list[Place]:
        for step in self.plan.steps:
            if step.kind == "reference":
                places = tuples.EMITTERS[step.node.opcode](self.e, step)
            else:
                places = self.unrolled(step) if step.kind == "unrolled" else self.stored(step)
            self.e.places.update(zip((*step.outputs, *step.side_outputs), places))
        return self.deliver_results()

    def memory(self, node: Node) -> Memory | None:
        if (whole := self.plan.wholes.get(node)) and (memory := self.memory(whole)):
            return updates.window_for(node, whole, memory)
        home = self.plan.homes.get(node)
        if home and home not in self.memories:
            self.memories[home] = self.allocate(home)
        return self.memories[home] if home else None

    def allocate(self, home: Home) -> Memory:
        given = self.loans.get(home) if home.result is None else self.destinations[home.result]
        return given or Memory(self.b.temporary(home.shape.type, home.shape.size, home.name))

    def prepare(self, step: Step, node: Node) -> Memory | None:
        """The memory for one of a step's values, with its seed in it."""
        home, seed = self.plan.homes.get(node), step.seeds.get(node)
        if home and seed and home.claim and home not in self.memories:
            rivals = [self.e.stored(x) for x in home.claim.rivals]
            memory = self.e.stored(seed)
            if rivals:
                memory = tuples.first_free(self.b, [memory, self.allocate(home)], rivals, home.name)
            self.memories[home] = memory
        destination = self.memory(node)
        if destination and seed:
            self.fill(destination, seed, step.writes.get(seed))
        return destination

    def unrolled(self, step: Step) -> Sequence[Place]:
        e, node = self.e, step.node
        if node.opcode in ("cumulative", "scatter"):
            places = [Registers(list(e.elements(x)), node.title) for x in node.operands[: len(step.outputs)]]
            updates.EMITTERS[node.opcode](e, step, places, Label.of(node))
            return places
        if node.shape.is_tuple:
            elements = [e.reduce(node, offset) for offset in range(step.outputs[0].size)]
            return [Registers(list(values), node.title) for values in zip(*elements)]
        count = node.size * (node.type is not TOKEN)
        return [Registers([e.generate(node, offset) for offset in range(count)], node.title)]

    def stored(self, step: Step) -> Sequence[Place]:
        node, nodes = step.node, (*step.outputs, *step.side_outputs)
        self.e.places |= {x: memory for x in step.stand_ins if (memory := self.prepare(step, x))}
        outputs = [self.prepare(step, output) for output in nodes]
        label = Label.of(step.hero or node, *nodes, step=step)
        if node.opcode in control.EMITTERS:
            return control.EMITTERS[node.opcode](self.e, step, outputs, self.lowering.run)
        places = [memory for memory in outputs if memory]
        if step.kind == "fusion":
            lower = partial(emit_fusion, self.e, step, dict(zip(nodes, places)), label)
            self.lowering.repeats.emit(self.e, step, places, label, lower)
        elif node.opcode == "straight":
            emit_straight(self.e, step, places, label)
        elif node.opcode == "routine":
            self.call_routine(step, places, label)
        elif node.opcode == "effect":
            self.perform(node, places)
            return [Registers([]), *places]
        else:
            updates.EMITTERS[node.opcode](self.e, step, places, label)
        return places

    def fill(
        self, destination: Memory, node: Node, nest: Nest | None = None, box: Shape | None = None
    ) -> None:
        source, box = self.e.place(node), box or node.shape
        if source == destination or node.size == 0:
            return
        if source and box.extents and isinstance(destination, Window) and isinstance(source, Registers):
            source = source.stored(self.b)
        if isinstance(source, Argument):
            updates.copy(self.b, destination, source, box)
        elif isinstance(source, Memory):
            tuples.move(self.b, destination, source, box, bool(self.plan.interface.aliased))
        else:
            updates.write(self.e, node, destination, nest, lambda offset: offset, Label.of(node))

    def call_routine(self, step: Step, results: Sequence[Memory], label: Label) -> None:
        assert isinstance(step.schedule, Share)
        b, node, batch = self.b, step.node, step.schedule.items
        routine: internal.Routine = node["routine"]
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
        forks = step.schedule.forks_within if routine.forks else None
        owner = b.block if forks else None  # one scratch then serves all workers
        with b.kernel(routine.macro.rpartition(".")[2], label, step.schedule) as items:
            scratch = [
                Pointer(b.temporary(s.type, s.size, "scratch", owner), 0, True) for s in routine.scratch
            ]
            for number in b.loop(*items):
                item = spread(b, number, internal.routine_batch(node).segments())
                pointers = (
                    memory.pointer(item * stride, is_written) for memory, stride, is_written in arrays
                )
                b.add(ir.Call(routine.macro, dict(routine.arguments) | callees, (*pointers, *scratch), forks))

    def perform(self, effect: Node, results: Sequence[Memory]) -> None:
        operands = effect.operands[1:]
        sources = [self.e.stored(x) for x in operands]
        if isinstance(action := effect["action"], internal.CallExternal):
            for result, operand in action.updates:
                updates.copy(self.b, results[result], sources[operand], operands[operand].shape)
                sources[operand] = results[result]
        pointers = [memory.pointer() for memory in sources]
        pointers += [memory.pointer(is_written=True) for memory in results]
        shapes = (*(x.shape for x in operands), *effect.shape.elements[1:])
        self.b.add(ir.Effect(action, tuple(pointers), shapes))

    def deliver_results(self) -> list[Place]:
        """Moves each result that has a destination there, all as if at once."""
        computation, interface = self.plan.computation, self.plan.interface
        nodes = computation.results
        results = list(map(self.result, nodes, interface.results, self.destinations))
        moves = {n: to for n, to in enumerate(self.destinations) if to and self.e.place(nodes[n]) != to}
        overwriters = {to.buffer: n for n, to in moves.items()}
        for n, p in interface.aliased.items():
            if n in moves:
                overwriters[self.e.stored(computation.parameters[p]).buffer] = n
        for n in moves:
            source = self.e.place(nodes[n])
            if isinstance(source, Memory) and any(overwriters.get(x, n) != n for x in source.buffer.arrays):
                saved = Memory(self.b.temporary(source.buffer.type, nodes[n].size, "saved"))
                self.fill(saved, nodes[n])
                self.e.places[unreshaped(nodes[n])] = saved
        for n, destination in moves.items():
            self.fill(destination, nodes[n], box=(computation.root.shape.elements or [nodes[n].shape])[n])
        return results

    def result(self, node: Node, delivery: Delivery, destination: Memory | None) -> Place:
        if delivery == "reference":
            return self.e.stored(node)
        return destination or Registers(self.e.elements(node) if delivery == "registers" else [])
