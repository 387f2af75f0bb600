"""Emits a `straight` op: one kernel, with the terms that all lanes share and then a loop over the others.

Each part of a long listing is a kernel inside that one. Terms wait for later parts in a small array.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import kernels
from aotxla.emitters.places import Memory, Place, Registers
from aotxla.hlo import views
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.internal import Listing, Term
from aotxla.hlo.types import ElementType
from aotxla.loops.ir import Buffer, Value
from aotxla.loops.label import Label
from aotxla.loops.scalars import Scalars
from aotxla.plan.schedule.records import Nest, Share
from aotxla.plan.steps import Step
from aotxla.targets import cost

Shelf = tuple[ElementType, int]  # the type of the terms that wait in one array, and the lanes of each


def emit_straight(e: Elemental, step: Step, places: Sequence[Place], label: Label) -> None:
    assert isinstance(step.schedule, Nest)
    nest, listing = step.schedule, step.node["listing"]
    ends = sorted({0, listing.shared, *listing.cuts, len(listing.terms)})
    parts = [range(*pair) for pair in itertools.pairwise(ends)]
    spilled = _spilled(e, step)
    for cursor in kernels(e.b, nest, "straight", label):
        writer = _Writer(e, step, places, _slots(listing, parts, nest.lanes) if listing.cuts else {}, spilled)
        for part in (part for part in parts if part.start < listing.shared):
            with writer.function(label):
                writer.write(part, 0, 0)
        for inner in cursor.over(nest.axes):
            for part in (part for part in parts if part.start >= listing.shared):
                with writer.function(label):
                    for lane in inner.lanes():
                        writer.write(part, lane.point.offset, lane.number)


def _spilled(e: Elemental, step: Step) -> dict[Node, Memory]:
    """Operands in C locals are parameters of the kernel, of which a C compiler need take only 127."""
    in_locals = [x for x in dict.fromkeys(step.bases.values()) if isinstance(e.place(x), Registers)]
    if sum(x.size for x in in_locals) <= cost.SCALAR_PARAMETERS:
        return {}
    spilled: dict[Node, Memory] = {}
    for type in dict.fromkeys(x.type for x in in_locals):
        alike = [x for x in in_locals if x.type is type]
        buffer = Registers([value for x in alike for value in e.elements(x)], "operands").stored(e.b).buffer
        starts = itertools.accumulate((x.size for x in alike), initial=0)
        spilled |= {x: Memory(buffer, start) for x, start in zip(alike, starts)}
    return spilled


def _is_made_anew(term: Term) -> bool:
    return term.opcode == "constant" or (term.opcode == "load" and not term.operands and term.detail[2] <= 1)


def _slots(listing: Listing, parts: Sequence[range], lanes: int) -> dict[int, tuple[Shelf, int]]:
    """Where each term waits that a later part reads. Its place is free again after the last such part."""
    last = {x: part for part in parts for line in part for x in listing.terms[line].operands}
    slots: dict[int, tuple[Shelf, int]] = {}
    counts: Counter[Shelf] = Counter()
    free: dict[Shelf, list[int]] = defaultdict(list)
    ending: dict[range, list[int]] = defaultdict(list)
    for part in parts:
        for line in part:
            if last.get(line, part) != part and not _is_made_anew(listing.terms[line]):
                shelf = listing.terms[line].type, 1 if line < listing.shared else lanes
                slots[line] = shelf, free[shelf].pop() if free[shelf] else counts[shelf]
                counts[shelf] = max(counts[shelf], slots[line][1] + 1)
                ending[last[line]].append(line)
        for line in ending[part]:
            if part.start < listing.shared or line >= listing.shared:
                free[slots[line][0]].append(slots[line][1])
    return slots


class _Writer:
    def __init__(
        self,
        e: Elemental,
        step: Step,
        places: Sequence[Place],
        slots: dict[int, tuple[Shelf, int]],
        spilled: dict[Node, Memory],
    ) -> None:
        self.spilled = spilled
        self.e, self.b, self.step, self.places, self.slots = e, e.b, step, places, slots
        self.listing: Listing = step.node["listing"]
        self.bundles = {start: range(start, limit) for start, limit in self.listing.bundles}
        self.values: dict[int, Value] = {}
        counts = {shelf: slot + 1 for shelf, slot in sorted(slots.values(), key=lambda place: place[1])}
        self.shelves: dict[Shelf, Buffer] = {
            (type, lanes): e.b.temporary(type, count * lanes, "terms")
            for (type, lanes), count in counts.items()
        }

    @contextmanager
    def function(self, label: Label) -> Iterator[None]:
        if not self.listing.cuts:
            yield
            return
        with self.b.kernel("terms", label, Share(cost.LISTING_PART * cost.SCALAR_SLOWDOWN)):
            yield

    def write(self, part: range, row: Index, lane: Index) -> None:
        terms = self.listing.terms
        values = self.values = {} if self.listing.cuts else self.values

        def waiting(line: int) -> tuple[Buffer, Index]:
            shelf, slot = self.slots[line]
            return self.shelves[shelf], slot * shelf[1] + (lane if line >= self.listing.shared else 0)

        def value(line: int) -> Value:
            if line not in values:
                is_stored = line in self.slots
                values[line] = self.b.load(*waiting(line)) if is_stored else self._term(terms[line], [], row)
            return values[line]

        bundled = range(0)
        for line in sorted(part, key=lambda line: self.step.in_place and terms[line].opcode == "store"):
            term = terms[line]
            if line in self.bundles:
                bundled = self.bundles[line]
                columns = zip(*(terms[n].operands for n in bundled))
                values.update(zip(bundled, _side_by_side(self.b, term, [[*map(value, x)] for x in columns])))
            elif term.opcode == "store":
                number, offset, stride = term.detail
                self.places[number].write(self.b, offset + stride * row, value(term.operands[0]))
            elif line not in bundled:
                values[line] = self._term(term, list(map(value, term.operands)), row)
            if line in self.slots:
                self.b.store(*waiting(line), values[line])

    def _term(self, term: Term, operands: Sequence[Value], row: Index) -> Value:
        b = self.b
        if term.opcode == "constant":
            return b.constant(term.value, term.type)
        if term.opcode != "load":
            return b.apply(term.opcode, operands, term.type, dict(term.detail))
        number, offset, stride, *moves = term.detail
        for start, (limit, step) in zip(operands, moves):
            offset += b.clamp(b.convert(start, start.type.compute), 0, limit) * step
        x = self.step.node.operands[number]
        base = self.step.bases[x]
        at = views.address_in(base, x, offset + stride * row, self.e.start)
        # An element that an earlier step has loaded is loaded again, or it too would be a parameter.
        place = self.spilled.get(base) or self.e.place(base)
        return place.read(b, at) if place else self.e.value(base, at)


def _side_by_side(b: Scalars, call: Term, arguments: Sequence[Sequence[Value]]) -> list[Value]:
    """One function of several values, each in a lane."""
    count = len(arguments[0])
    inputs = [b.local(call.type, count, "arguments") for _ in arguments]
    results = b.local(call.type, count, call.opcode)
    for array, values in zip(inputs, arguments):
        for n, value in enumerate(values):
            b.store(array, n, value)
    for lane in b.lanes(count):
        operands = [b.load(array, lane) for array in inputs]
        b.store(results, lane, b.apply(call.opcode, operands, call.type, {}))
    return [b.load(results, n) for n in range(count)]
