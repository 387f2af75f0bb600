"""Emits a `straight` op: one kernel, with the terms that all lanes share and then a loop over the others."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import kernels
from aotxla.emitters.places import Place
from aotxla.hlo import views
from aotxla.hlo.index import Index
from aotxla.hlo.internal import Listing, Term
from aotxla.loops.ir import Value
from aotxla.loops.label import Label
from aotxla.loops.scalars import Scalars
from aotxla.plan.schedule.records import Nest
from aotxla.plan.steps import Step


def emit_straight(e: Elemental, step: Step, places: Sequence[Place], label: Label) -> None:
    assert isinstance(step.schedule, Nest)
    b, nest = e.b, step.schedule
    listing: Listing = step.node["listing"]
    bundles = {start: range(start, limit) for start, limit in listing.bundles}
    values: dict[int, Value] = {}

    def emit(line: int, row: Index) -> None:
        term = listing.terms[line]
        operands = [values[x] for x in term.operands]
        match term.opcode, term.detail:
            case "constant", _:
                values[line] = b.constant(term.value, term.type)
            case "load", (number, offset, stride):
                x = step.node.operands[number]
                base = step.bases[x]
                values[line] = e.value(base, views.address_in(base, x, offset + stride * row, e.start))
            case "store", (number, offset, stride):
                places[number].write(b, offset + stride * row, operands[0])
            case _:
                values[line] = b.apply(term.opcode, operands, term.type, dict(term.detail))

    for cursor in kernels(b, nest, "straight", label):
        for line in range(listing.shared):
            if line in bundles:
                calls = [listing.terms[n] for n in bundles[line]]
                arguments = [[values[x] for x in column] for column in zip(*(x.operands for x in calls))]
                values.update(zip(bundles[line], _side_by_side(b, calls[0], arguments)))
            elif line not in values:
                emit(line, 0)
        for inner in cursor.over(nest.axes):
            for lane in inner.lanes():
                for line in range(listing.shared, len(listing.terms)):
                    emit(line, lane.point.offset)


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
