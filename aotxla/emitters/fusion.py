"""Emits a fusion: one loop nest, a reduce's or a matrix multiply's if it has one, that stores its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aotxla.emitters.dot import MatrixMultiply
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import for_each_element
from aotxla.emitters.places import Memory, Place
from aotxla.emitters.reduce import Reduction, Values
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.loops.ir import Value
from aotxla.plan.steps import Step
from aotxla.targets import cost


def emit_fusion(e: Elemental, step: Step, places: Mapping[Node, Place], label: str) -> None:
    b, hero = e.b, step.hero

    def store(outputs: Sequence[Node], offset: Index) -> None:
        # An output may be where an operand was, so every load comes before every store.
        for output, value in [(output, e.value(output, offset)) for output in outputs]:
            places[output].write(b, offset, value)

    if hero is None:
        for_each_element(
            b, step.node.dims, lambda offset: store(step.outputs, offset), label, not step.in_place
        )
        return

    def finish(offset: Index, values: Values) -> None:
        e.finished = dict(zip(step.outputs if hero.shape.is_tuple else [hero], values))
        store(step.outputs, offset)
        e.finished = {}

    if hero.opcode == "matmul":
        plain = places[hero] if step.outputs == [hero] else None
        multiply = MatrixMultiply(e, step, lambda offset, value: finish(offset, [value]))
        multiply.emit(label, plain if type(plain) is Memory else None)
        return

    if hero.shape.is_tuple and cost.is_expression(hero) and not step.side_outputs:
        for_each_element(
            b, step.outputs[0].dims, lambda i: finish(i, e.reduce(hero, i)), label, not step.in_place
        )
        return

    count = len(hero.operands) // 2

    def accumulate(offset: Index, totals: Values) -> list[Value]:
        elements = [e.value(x, offset) for x in hero.operands[:count]]
        store(step.side_outputs, offset)
        return e.combine(hero["to_apply"], totals, elements)

    reduction = Reduction(
        e, hero["to_apply"], [e.value(x) for x in hero.operands[count:]], accumulate, finish
    )
    reduction.emit(hero.operands[0].dims, hero["dimensions"], label, not step.in_place, in_order=False)
