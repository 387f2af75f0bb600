"""Control flow: a loop is one C loop, a switch a chain of ifs, and a tiling a loop that threads share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from aotxla import cost
from aotxla.hlo import internal
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.types import PRED, S64, TOKEN, U32
from aotxla.lower import ir
from aotxla.lower.elemental import Elemental
from aotxla.lower.ir import Buffer
from aotxla.lower.nest import for_each_element
from aotxla.lower.places import Memory, Place, Registers, Window
from aotxla.lower.scalars import Scalars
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
    if not cost.fits_registers(node):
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
    b, [body], label = e.b, step.callees, f"%{step.node.name}"
    grid: internal.Grid = step.node["grid"]
    arguments = [_argument(e, x) for x in step.node.operands]
    arrays = [output for output in outputs if output]

    def run_tile(number: Index) -> None:
        start = b.clamp(number * grid.rows, 0, grid.extent - grid.rows)
        windows = [
            Window(array.buffer, part.dims, node.dims, tuple(start * (d == cut) for d in range(node.rank)))
            for array, node, part, cut in zip(
                arrays, step.outputs, body.computation.results, grid.result_dims
            )
        ]
        run(body, [*arguments, Registers([b.integer(start, S64)])], windows)

    if grid.rows == 1 and all(inner.kind == "unrolled" for inner in body.steps):
        for_each_element(b, [grid.extent], run_tile, label)  # vectorised across the rows
        return list(arrays)
    whole, rest = divmod(grid.extent, grid.rows)
    is_shared = whole > 1 and b.should_fork(step.node["work"])
    with b.kernel("tiles", label, step.node["work"], whole * is_shared) as share:
        start, limit = share if is_shared else (0, whole)
        # A last tile that overlaps goes to the thread that has the one before.
        for number in b.loop(start, limit + (b.clamp(limit - (whole - 1), 0, 1) if rest else 0)):
            run_tile(number)
    return list(arrays)


EMITTERS = {"loop": loop, "switch": switch, "tiled": tiled}
