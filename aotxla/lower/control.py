"""Control flow: a loop is one C loop, a switch a chain of ifs, and a tiling a loop that threads share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from aotxla.hlo import index, internal
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.types import PRED, S64, TOKEN, U32
from aotxla.lower import ir
from aotxla.lower.elemental import Elemental
from aotxla.lower.ir import Buffer
from aotxla.lower.nest import for_each_element
from aotxla.lower.places import Memory, Place, Registers, Window
from aotxla.lower.scalars import Scalars
from aotxla.plan.registers import is_carried_in_registers
from aotxla.plan.steps import Plan, Step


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


def _argument(e: Elemental, node: Node) -> Place:
    if not is_carried_in_registers(node):
        return Memory(e.stored(node))
    place = e.place(node)
    if isinstance(place, Registers):
        return place
    return Registers(e.elements(node), node.name, place.buffer if place else None)


def loop(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    """The outputs that are in memory hold their initial values already."""
    b, (condition, body) = e.b, step.callees
    state: list[Place | _Variables] = []
    for initial, output, delivery in zip(step.node.operands, outputs, body.interface.results):
        if delivery == "registers":
            state.append(carried := _Variables(b, initial))
            carried.assign(_argument(e, initial))
        else:
            state.append(output or _argument(e, initial))

    def current() -> list[Place]:
        return [x.snapshot() if isinstance(x, _Variables) else x for x in state]

    with b.nested() as header:
        [keep_going] = run(condition, current(), [None])
        test = keep_going.read(b, 0)
    with b.nested() as block:
        for carry, result in zip(state, run(body, current(), outputs)):
            if isinstance(carry, _Variables):
                carry.assign(result)
    b.add(ir.While(header, test, block))
    return current()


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
    b, [body], label = e.b, step.callees, step.node["label"]
    grid: internal.Grid = step.node["grid"]
    arguments = [_argument(e, x) for x in step.node.operands]
    counts = [math.ceil(extent / size) for extent, size in zip(grid.extents, grid.tile)]

    def run_tile(number: Index) -> None:
        at = (b.name(i, 0, count - 1) for i, count in zip(index.unflatten(number, counts), counts))
        starts = [b.clamp(i * size, 0, extent - size) for i, size, extent in zip(at, grid.tile, grid.extents)]
        windows = []
        for output, node, part, cut in zip(outputs, step.outputs, body.computation.results, grid.result_dims):
            assert output is not None
            corner = tuple(starts[cut.index(d)] if d in cut else 0 for d in range(node.rank))
            windows.append(Window(output.buffer, part.dims, node.dims, corner))
        run(body, [*arguments, *(Registers([b.integer(start, S64)]) for start in starts)], windows)

    if all(inner.kind == "unrolled" for inner in body.steps) and set(grid.tile) == {1}:
        for_each_element(b, counts, run_tile, label)  # vectorised across the tiles
    else:
        for number in _tiles(b, counts, grid.extents[-1] % grid.tile[-1] != 0, label, step.node["work"]):
            run_tile(number)
    return [output for output in outputs if output]


def _tiles(b: Scalars, counts: list[int], last_overlaps: bool, label: str, work: int) -> Iterator[Index]:
    """Tiles that overlap go to one thread, as a pair."""
    items_across = counts[-1] - last_overlaps
    items = math.prod(counts[:-1]) * items_across
    is_shared = items > 1 and b.should_fork(work)
    with b.kernel("tiles", label, work, items * is_shared) as share:
        for item in b.loop(*(share if is_shared else (0, items))):
            outer, inner = item // items_across, b.name(item % items_across, 0, items_across - 1)
            extra = b.clamp(inner - (items_across - 2), 0, 1) if last_overlaps else 0
            for i in b.loop(inner, inner + 1 + extra) if last_overlaps else [inner]:
                yield outer * counts[-1] + i


EMITTERS = {"loop": loop, "switch": switch, "tiled": tiled}
