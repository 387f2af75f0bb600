"""Emits a fusion: one loop nest, a reduce's or a matrix multiply's if it has one, that stores its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from aotxla.emitters.dot import MatrixMultiply
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import for_each_element
from aotxla.emitters.open_dot import OpenMatrixMultiply
from aotxla.emitters.places import Memory
from aotxla.emitters.reduce import Reduction, Values
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.loops.ir import Value
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Nest, Product
from aotxla.plan.steps import Step


def emit_fusion(e: Elemental, step: Step, places: Mapping[Node, Memory], label: Label) -> None:
    b, hero, schedule = e.b, step.hero, step.schedule

    def store(outputs: Sequence[Node], offset: Index) -> None:
        # An output may be where an operand was, so every load comes before every store.
        for output, value in [(output, e.value(output, offset)) for output in outputs]:
            places[output].write(b, offset, value)

    def finish(offset: Index, values: Values) -> None:
        assert hero is not None
        e.give(step.outputs if hero.shape.is_tuple else [hero], offset, values)
        store(step.outputs, offset)

    if isinstance(schedule, Product):
        plain = places[step.outputs[0]] if step.outputs == [hero] else None
        emitter = OpenMatrixMultiply if hero and hero.shape.extents else MatrixMultiply
        multiply = emitter(e, step, schedule, lambda offset, value: finish(offset, [value]))
        multiply.emit(label, plain if type(plain) is Memory else None)
        return
    assert isinstance(schedule, Nest)
    if hero is None:
        for_each_element(b, schedule, partial(store, step.outputs), label)
        return
    if not schedule.is_reduction:
        for_each_element(b, schedule, lambda offset: finish(offset, e.reduce(hero, offset)), label)
        return

    count = len(hero.operands) // 2

    def accumulate(offset: Index, totals: Values) -> list[Value]:
        elements = [e.value(x, offset) for x in hero.operands[:count]]
        store(step.side_outputs, offset)
        return e.combine(hero["to_apply"], totals, elements)

    initial = [e.value(x) for x in hero.operands[count:]]
    Reduction(e, hero["to_apply"], initial, accumulate, finish).emit(schedule, label)
