"""Control flow: a loop is one C loop, a switch a chain of ifs, and a tiling a loop that threads share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from aotxla.emitters import tuple as tuples
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.places import Argument, Memory, Place, Registers, Tile, Window
from aotxla.emitters.tuple import Slot
from aotxla.hlo import internal
from aotxla.hlo.counting import counters
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.types import PRED, S64, U32
from aotxla.loops import ir
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Share
from aotxla.plan.steps import Home, Plan, Step


class Run(Protocol):
    def __call__(
        self,
        plan: Plan,
        arguments: Sequence[Place],
        destinations: Sequence[Memory | None],
        loans: Mapping[Home, Memory] | None = None,
    ) -> list[Place]:
        """Emits a computation, and returns where its results are. `loans` are some of its temporaries."""


def _argument(e: Elemental, node: Node, callee: Plan, number: int) -> Place:
    place = e.place(node)
    if number not in callee.interface.register_parameters:
        return place if isinstance(place, Argument) else e.stored(node)
    memory = place if isinstance(place, Memory) else None
    return place if isinstance(place, Registers) else Registers(e.elements(node), node.title, memory)


def _slot(e: Elemental, step: Step, output: Node) -> Slot:
    return Slot(e.b, output, output.title, [e.stored(x) for x in step.choices.get(output, ())])


def loop(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    """The outputs that have homes hold their initial values already, and are updated there."""
    b, (condition, body) = e.b, step.callees
    initial = [
        output or _argument(e, step.owned.get(number, x), body, number)
        for number, (x, output) in enumerate(zip(step.node.operands, outputs))
    ]
    slots = {
        number: _slot(e, step, output)
        for number, output in enumerate(step.outputs)
        if not outputs[number] and body.interface.results[number] != "unchanged"
    }
    for number, slot in slots.items():
        slot.assign(initial[number])

    def current() -> list[Place]:
        return [slots[number].snapshot() if number in slots else x for number, x in enumerate(initial)]

    with b.nested() as header:
        [keep_going] = run(condition, current(), [None])
        test = keep_going.read(b, 0)
    with b.nested() as block:
        carries, loans = current(), {}
        for number, values in counters(step.node).items():
            count = carries[number].read(b, 0)
            if values.start >= 0 and values.stop < 1 << 31:  # it is an index then, and needs no clamps
                carries[number] = Registers([b.integer(b.name(count, values[0], values[-1]), count.type)])
        for pool in step.pools:
            taken = [carries[number].stored(b) for number in pool.carries]
            for home in pool.spares:
                loans[home] = tuples.first_free(b, [e.stored(x) for x in pool.arrays], taken, "spare")
                taken.append(loans[home])
        by_value = [
            x if delivery == "memory" else None for x, delivery in zip(outputs, body.interface.results)
        ]
        results = run(body, carries, by_value, loans)
        for number, slot in slots.items():
            slot.assign(results[number])
    b.add(ir.While(header, test, block))
    return current()


def switch(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    b, selector = e.b, e.value(step.node.operands[0])
    arguments = [
        _argument(e, step.owned.get(n, x), step.callees[0], n) for n, x in enumerate(step.node.operands[1:])
    ]
    loans = {home: e.stored(x) for home, x in step.loans.items()}
    results = [output or _slot(e, step, node) for node, output in zip(step.outputs, outputs)]

    def choose(first: int, limit: int) -> None:
        if limit - first == 1:
            for slot, result in zip(
                results, run(step.callees[first], arguments, [None] * len(results), loans)
            ):
                if isinstance(slot, Slot):
                    slot.assign(result)
            return
        middle = (first + limit) // 2
        # Compared without its sign, a negative index is past the end, and takes the last branch too.
        is_first = selector if selector.type is PRED else b.compare("LT", b.convert(selector, U32), middle)
        b.branch(is_first, lambda: choose(first, middle), lambda: choose(middle, limit))

    choose(0, len(step.callees))
    return [x.snapshot() if isinstance(x, Slot) else x for x in results]


def tiled(e: Elemental, step: Step, outputs: Sequence[Memory | None], run: Run) -> list[Place]:
    b, [body], label = e.b, step.callees, Label.of(step.node, step=step)
    grid: internal.Grid = step.node["grid"]
    arguments = [_argument(e, x, body, n) for n, x in enumerate(step.node.operands, 1)]
    arrays = [output for output in outputs if output]
    rows = step.node.shape.elements[0].real_dims[grid.result_dims[0]]

    def run_tile(number: Index) -> None:
        start = b.clamp(number * grid.rows, 0, grid.extent - grid.rows)
        if grid.start:
            b.define_symbol(grid.start, start)
        else:
            b.note_at_most(start, rows - 1)
        parts: list[Memory] = []
        for n, (array, node, cut) in enumerate(zip(arrays, step.outputs, grid.result_dims)):
            first, dims = start * math.prod(node.dims[cut + 1 :]), body.computation.results[n].dims
            if isinstance(array, Window):
                parts.append(Tile(array.buffer, first, dims=dims, outer_dims=node.dims, whole=array))
            elif body.interface.results[n] == "window":
                parts.append(Window(array.buffer, array.base + first, dims=dims, outer_dims=node.dims))
            else:
                parts.append(Memory(array.buffer, array.base + first))
        run(body, [Registers([b.integer(start, S64)]), *arguments], parts)

    assert isinstance(step.schedule, Share)
    whole, rest = divmod(grid.extent, grid.rows)
    with b.kernel("tiles", label, step.schedule) as (start, limit):
        # A last tile that overlaps goes to the thread that has the one before.
        is_last = b.clamp(limit - (whole - 1), 0, 1) if rest else 0
        for number in b.loop(start, limit + b.times(is_last, b.size(rows - whole * grid.rows, 0, 1))):
            run_tile(number)
    return list(arrays)


EMITTERS = {"loop": loop, "switch": switch, "tiled": tiled}
