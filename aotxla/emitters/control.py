"""Control flow: a loop is one C loop, a switch a chain of ifs, and a tiling a loop that threads share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from aotxla.emitters import updates
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import for_each_element
from aotxla.emitters.places import Memory, Place, Registers, Window
from aotxla.hlo import internal
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.types import PRED, S32, S64, TOKEN, U32
from aotxla.loops import ir
from aotxla.loops.ir import Buffer
from aotxla.loops.scalars import Scalars
from aotxla.loops.workspace import ALIGNMENT
from aotxla.plan.steps import Plan, Step
from aotxla.targets import cost


class Run(Protocol):
    def __call__(
        self, plan: Plan, arguments: Sequence[Place], destinations: Sequence[Memory | None]
    ) -> list[Place]:
        """Emits a computation, and returns where its results are."""


class _Variables:
    """C variables that carry an array's elements across control flow."""

    def __init__(self, b: Scalars, node: Node) -> None:
        self.b, self.name = b, node.name
        self.variables: list[Buffer] = [
            b.local(node.type, 1, node.name) for _ in range(node.size * (node.type is not TOKEN))
        ]

    def assign(self, source: Place) -> None:
        assert isinstance(source, Registers)
        for variable, value in zip(self.variables, source.values):
            self.b.store(variable, 0, value)

    def snapshot(self) -> Registers:
        """Values do not change once read, so the assignments that follow are a parallel move."""
        return Registers([self.b.load(variable) for variable in self.variables], self.name)

    def finish(self) -> Place:
        return self.snapshot()


class _Halves:
    """Two arrays that take turns, for a value that a loop cannot update in place."""

    def __init__(self, b: Scalars, home: Memory, node: Node) -> None:
        self.b, self.home, self.size = b, home, node.size
        self.stride = math.ceil(node.size / ALIGNMENT) * ALIGNMENT
        self.both, self.turn = (
            b.temporary(home.buffer.type, 2 * self.stride, node.name),
            b.local(S32, 1, "turn"),
        )
        updates.copy(b, Memory(self.both), home, self.size)
        b.store(self.turn, 0, b.constant(0, S32))

    def snapshot(self, is_next: bool = False) -> Memory:
        half = self.b.clamp(self.b.load(self.turn), 0, 1)
        return Memory(self.both, (1 - half if is_next else half) * self.stride)

    def assign(self, source: Place) -> None:
        self.b.store(self.turn, 0, self.b.op("xor", self.b.load(self.turn), self.b.constant(1, S32)))

    def finish(self) -> Place:
        updates.copy(self.b, self.home, self.snapshot(), self.size)
        return self.home


def _argument(e: Elemental, node: Node) -> Place:
    if not cost.fits_registers(node):
        return e.stored(node)
    place = e.place(node)
    return place if isinstance(place, Registers) else Registers(e.elements(node), node.name, place)


def loop(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    """The outputs that are in memory hold their initial values already."""
    b, (condition, body) = e.b, step.callees
    fixed: dict[int, Place] = {}
    moving: dict[int, _Variables | _Halves] = {}
    for number, (initial, output) in enumerate(zip(step.node.operands, outputs)):
        if body.interface.results[number] == "registers":
            moving[number] = _Variables(b, initial)
            moving[number].assign(_argument(e, initial))
        elif output and number not in body.interface.shared:
            moving[number] = _Halves(b, output, initial)
        else:
            fixed[number] = output or _argument(e, initial)

    def current() -> list[Place]:
        return [fixed.get(number) or moving[number].snapshot() for number in range(len(outputs))]

    with b.nested() as header:
        [keep_going] = run(condition, current(), [None])
        test = keep_going.read(b, 0)
    with b.nested() as block:
        turns = {n: carry.snapshot(is_next=True) for n, carry in moving.items() if isinstance(carry, _Halves)}
        results = run(body, current(), [turns.get(number, output) for number, output in enumerate(outputs)])
        for number, carry in moving.items():
            carry.assign(results[number])
    b.add(ir.While(header, test, block))
    return [fixed.get(number) or moving[number].finish() for number in range(len(outputs))]


def switch(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    b, selector = e.b, e.value(step.node.operands[0])
    arguments = [_argument(e, x) for x in step.node.operands[1:]]
    results = [output or _Variables(b, node) for node, output in zip(step.outputs, outputs)]

    def choose(first: int, limit: int) -> None:
        if limit - first == 1:
            for variables, result in zip(results, run(step.callees[first], arguments, outputs)):
                if isinstance(variables, _Variables):
                    variables.assign(result)
            return
        middle = (first + limit) // 2
        # Compared without its sign, a negative index is past the end, and takes the last branch too.
        is_first = selector if selector.type is PRED else b.compare("LT", b.convert(selector, U32), middle)
        b.branch(is_first, lambda: choose(first, middle), lambda: choose(middle, limit))

    choose(0, len(step.callees))
    return [x.snapshot() if isinstance(x, _Variables) else x for x in results]


def tiled(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    b, [body], label = e.b, step.callees, f"%{step.node.name}"
    grid: internal.Grid = step.node["grid"]
    arguments = [_argument(e, x) for x in step.node.operands]
    arrays = [output for output in outputs if output]

    def run_tile(number: Index) -> None:
        start = b.clamp(number * grid.rows, 0, grid.extent - grid.rows)
        parts = []
        for n, (array, node, cut) in enumerate(zip(arrays, step.outputs, grid.result_dims)):
            base = array.base + start * math.prod(node.dims[cut + 1 :])
            window = Window(array.buffer, base, dims=body.computation.results[n].dims, outer_dims=node.dims)
            parts.append(window if body.interface.results[n] == "window" else Memory(array.buffer, base))
        run(body, [Registers([b.integer(start, S64)]), *arguments], parts)

    if grid.is_vectorised and all(inner.kind == "unrolled" for inner in body.steps):
        for_each_element(b, [grid.extent], run_tile, label)
        return list(arrays)
    whole, rest = divmod(grid.extent, grid.rows)
    with b.shared_kernel("tiles", label, step.node["work"], whole) as (start, limit):
        # A last tile that overlaps goes to the thread that has the one before.
        for number in b.loop(start, limit + (b.clamp(limit - (whole - 1), 0, 1) if rest else 0)):
            run_tile(number)
    return list(arrays)


EMITTERS = {"loop": loop, "switch": switch, "tiled": tiled}
