"""Lowers equal fusions once. Each later one calls the first one's kernels, on its own arrays.

Two are equal if they fuse the same ops under the same schedule, and read and write the same kinds of place.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.places import Memory, Place, Registers, Window
from aotxla.hlo import views
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index, Quotient, Variable
from aotxla.loops import ir
from aotxla.loops.captures import Captured, captures
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.loops.label import Label
from aotxla.loops.rounding import is_really_stored
from aotxla.plan.schedule.records import Axis, Nest, Product
from aotxla.plan.steps import Step


class _Pattern:
    """All that the emitters can see of a fusion, with a number in place of each thing that it is handed."""

    def __init__(self, e: Elemental, step: Step, places: Sequence[Memory]) -> None:
        self.handed: dict[Captured, int] = {}
        self._e, self._numbers = e, dict[Node, int]()
        self._rows: list[Hashable] = []
        self._in_place = {view for x in step.bases for view in _views_down_to(x, step.bases[x])}
        roles = [step.hero] if step.hero else [], step.outputs, step.side_outputs, step.bases.values()
        numbers = [tuple(map(self._node, nodes)) for nodes in roles]
        self.key = (_by_value(step.schedule), *numbers, *map(self._place, places), *self._rows)

    def _node(self, node: Node) -> int:
        if node not in self._numbers:
            place = None if node.opcode == "reshape" else self._e.place(node)
            row: Hashable = place and self._place(place)
            if not place or node in self._in_place:
                row = row, node.opcode, *node.attributes.items(), *map(self._node, node.operands)
            self._numbers[node] = len(self._rows)
            self._rows.append((node.shape, row))
        return self._numbers[node]

    def _place(self, place: Place) -> Hashable:
        if isinstance(place, Registers):
            return tuple(map(self._value, place.values))
        if not isinstance(place, Memory) or type(place) not in (Memory, Window):
            return place
        buffer = place.buffer
        box = (place.dims, place.outer_dims) if isinstance(place, Window) else ()
        return (
            self._number(buffer),
            buffer.type,
            buffer.size,
            is_really_stored(buffer),
            self._index(place.base),
            box,
        )

    def _value(self, value: Value) -> Hashable:
        """Arithmetic is simplified by how its operands were made, unless they were only loaded."""
        if value.op == "index":
            return self._number(value), value.type, self._index(value.operands[0])
        return (self._number(value), value.type) if value.op == "load" else value

    def _index(self, index: Index) -> Hashable:
        if isinstance(index, int):
            return index
        return index.constant, *((self._atom(atom), factor) for atom, factor in index.terms)

    def _atom(self, atom: Variable | Quotient) -> Hashable:
        if isinstance(atom, Quotient):
            return self._index(atom.dividend), atom.divisor
        return self._number(atom), atom.low, atom.high

    def _number(self, thing: Captured) -> int:
        return self.handed.setdefault(thing, len(self.handed))


def _by_value(record: Any) -> Hashable:
    """Of a schedule, whose axes compare by identity."""
    if isinstance(record, Axis | Nest | Product):
        record = tuple(vars(record).values())
    elif isinstance(record, dict):
        record = tuple(record.items())
    return tuple(map(_by_value, record)) if isinstance(record, tuple) else record


def _views_down_to(operand: Node, base: Node) -> list[Node]:
    """A product finds its way through these, even if one is stored too."""
    chain = [*views.chain(operand), base]
    return chain[: chain.index(base)]


@dataclass
class _Lowered:
    statements: Sequence[Statement]
    handed: Mapping[Captured, int]

    @cached_property
    def kernels(self) -> dict[ir.Kernel, dict[Captured, bool]]:
        """With their parameters. None, if it made anything else, or used what it was not handed."""
        found = {}
        for statement in self.statements:
            if not isinstance(statement, ir.Kernel):
                return {}
            found[statement], has_temporaries = captures(statement)
            if has_temporaries or not found[statement].keys() <= self.handed.keys():
                return {}
        return found


class Repeats:
    """The fusions of one compute function so far."""

    def __init__(self) -> None:
        self._lowered: dict[Hashable, _Lowered] = {}

    def emit(
        self, e: Elemental, step: Step, places: Sequence[Memory], label: Label, lower: Callable[[], None]
    ) -> None:
        b = e.b
        if b.symbols:  # what is known of open sizes differs from place to place
            return lower()
        pattern = _Pattern(e, step, places)
        first, handed = self._lowered.get(pattern.key), list(pattern.handed)
        if first and first.kernels and all(x is y or x not in b.folded for x, y in zip(first.handed, handed)):
            for kernel, parameters in first.kernels.items():
                arguments = (
                    _as_part(handed[first.handed[x]], is_written) for x, is_written in parameters.items()
                )
                repeat = ir.Repeat(kernel, tuple(parameters), tuple(arguments))
                b.add(ir.Kernel(kernel.kind, label, Block(b.block.level + 1, [repeat]), kernel.work))
            return None
        start = len(b.block.statements)
        lower()
        self._lowered[pattern.key] = _Lowered(b.block.statements[start:], pattern.handed)
        return None


def _as_part(thing: Captured, is_written: bool) -> Pointer | Value | Index:
    if isinstance(thing, Buffer):
        return Pointer(thing, 0, is_written)
    return thing.index if isinstance(thing, Variable) else thing
