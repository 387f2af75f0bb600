"""Elementwise ops on vectors. A pred becomes a mask, as wide as the data that it came from or selects."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from aotxla.hlo import types
from aotxla.hlo.types import PRED, S8, U8, ElementType
from aotxla.loops import ir
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Value
from aotxla.loops.vectorise.spans import Spans, Varying

_LOGIC = {
    "and": "and", "minimum": "and", "multiply": "and",
    "or": "or", "maximum": "or", "add": "or",
    "xor": "xor", "subtract": "xor",
    "not": "not", "select": "select",
}  # fmt: skip


@dataclass(eq=False)
class Mask:
    """A pred in each lane, which is built once its user says how wide a lane should be."""

    build: Callable[[ElementType], Varying]
    natural: ElementType | None = None  # the only width that it can be built at, if it has one
    built: dict[ElementType, Varying] = field(default_factory=dict)


Operand = Value | Varying | Mask


class Operations:
    def __init__(self, spans: Spans) -> None:
        self.b, self.spans = spans.b, spans

    def apply(self, op: str, operands: Sequence[Operand], type: ElementType, detail: Hashable) -> Operand:
        first = operands[0]
        if type is PRED and op in _LOGIC:
            return self._logic(_LOGIC[op], operands)
        if op == "select":
            return self.spans.define(
                type, op, self.mask(first, _mask_for(type)), *map(self.data, operands[1:])
            )
        if op == "convert" and isinstance(first, Mask):
            return self.apply("select", (first, self.b.constant(1, type), self.b.constant(0, type)), type, ())
        inputs = [self.data(x) for x in operands]
        if type is not PRED:
            return self.spans.define(type, op, *inputs, detail=detail)
        if op in ("compare", "is-finite"):
            return of_mask(self.spans.define(_mask_for(inputs[0].type), op, *inputs, detail=detail))
        if op == "convert":
            assert isinstance(first, Varying)
            return of_mask(self._nonzero(self.spans.convert(first, first.type.compute)))
        return of_mask(self._nonzero(self.spans.define(U8, op, *inputs, detail=detail)))

    def data(self, x: Operand) -> Varying | Value:
        """A pred is a byte of 0 or 1 here, as it is in memory."""
        if isinstance(x, Mask):
            ones = self.mask(x, x.natural or S8)
            return self.spans.convert(self.spans.define(ones.type, "negate", ones), U8)
        return _scalar_as(self.b, x, U8) if isinstance(x, Value) and x.type is PRED else x

    def mask(self, x: Operand, type: ElementType) -> Varying | Value:
        if not isinstance(x, Mask):
            assert isinstance(x, Value)
            return scalar_mask(self.b, x, type)
        source = x.natural or type
        if source not in x.built:
            x.built[source] = x.build(source)
        if type not in x.built:
            x.built[type] = self.spans.convert(x.built[source], type)
        return x.built[type]

    def of_bytes(self, stored: Varying) -> Mask:
        """Widened first and compared after, which processors with mask registers prefer."""
        return Mask(lambda type: self._nonzero(self.spans.convert(stored, type)))

    def _nonzero(self, x: Varying) -> Varying:
        zero = self.b.constant(0, x.type)
        return self.spans.define(_mask_for(x.type), "compare", x, zero, detail=ir.comparing("NE"))

    def _logic(self, op: str, operands: Sequence[Operand]) -> Mask:
        def build(type: ElementType) -> Varying:
            return self.spans.define(type, op, *(self.mask(x, type) for x in operands))

        widths = [x.natural for x in operands if isinstance(x, Mask) and x.natural]
        return of_mask(build(max(widths, key=lambda type: type.bits))) if widths else Mask(build)


def of_mask(mask: Varying) -> Mask:
    return Mask(lambda _: mask, mask.type)


def scalar_mask(b: Builder, pred: Value, type: ElementType) -> Value:
    one = _scalar_as(b, pred, type)
    return b.constant(-one.detail, type) if one.op == "constant" else b.define(type, "negate", (one,))


def _scalar_as(b: Builder, pred: Value, type: ElementType) -> Value:
    return b.constant(pred.detail, type) if pred.op == "constant" else b.define(type, "convert", (pred,))


def _mask_for(type: ElementType) -> ElementType:
    return types.signed(8 * type.real.bytes)
