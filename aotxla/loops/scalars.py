"""Arithmetic on scalars: folds what is known, and computes narrow types in wider ones."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from aotxla.hlo import build, types
from aotxla.hlo.evaluator import evaluate_elementwise
from aotxla.hlo.index import bounds
from aotxla.hlo.types import PRED, S8, U8, ElementType
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Block, Value
from aotxla.targets.processors import Target

_ON_BITS = ("bitcast-convert", "convert", "select")
_TAKE_NARROW_TYPES = (*_ON_BITS, "reduce-precision", "stochastic-convert")
_ON_INDICES = {"add": operator.add, "multiply": operator.mul, "subtract": operator.sub}
_COMMUTATIVE = ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
_SPELLING_ATTRIBUTES = {
    "compare": ("direction", "type"),
    "reduce-precision": ("exponent_bits", "mantissa_bits"),
}


def is_additive_identity(x: Value) -> bool:
    """For a float that is -0, since -0 + 0 is 0."""
    is_zero = x.op == "constant" and x.type.kind == "float" and float(x.detail) == 0
    return is_zero and bool(np.signbit(float(x.detail)))


class Scalars(Builder):
    def __init__(self, target: Target, root: Block | None = None) -> None:
        super().__init__(target, root)
        self._ranges: dict[Value, tuple[int, int]] = {}

    def op(self, opcode: str, *operands: Value, type: ElementType | None = None, **attributes: Any) -> Value:
        """An elementwise op. The result has the type of the last operand, unless another is given."""
        return self.apply(opcode, operands, type or operands[-1].type, attributes)

    def apply(self, opcode: str, operands: Sequence[Value], type: ElementType, attributes: Any) -> Value:
        known = [x.detail for x in operands if x.op == "constant"]
        if len(known) == len(operands):
            return self.constant(evaluate_elementwise(opcode, known, type, attributes), type)
        if known and opcode in _COMMUTATIVE and operands[0].op == "constant" and type.kind != "complex":
            operands = operands[::-1]
        if opcode == "compare" and (decided := self._decide(attributes["direction"], *operands)):
            return decided
        if known and opcode in _ON_INDICES and (moved := self._move_index(opcode, *operands)):
            return moved
        if (known or opcode in _ON_BITS) and (simpler := self._simplify(opcode, operands, type)):
            return simpler
        if opcode not in _TAKE_NARROW_TYPES and operands[0].type.compute is not operands[0].type:
            return self._narrow(opcode, operands, type, attributes)
        detail = tuple([(name, attributes[name]) for name in _SPELLING_ATTRIBUTES.get(opcode, ())])
        value = self.define(type, opcode, tuple(operands), detail)
        if (
            opcode == "select"
            and (first := self._range(operands[1]))
            and (second := self._range(operands[2]))
        ):
            self._ranges[value] = min(first[0], second[0]), max(first[1], second[1])
        return value

    def _move_index(self, opcode: str, *operands: Value) -> Value | None:
        """An index and a constant make an index, if it cannot wrap."""
        if not any(map(self.index_range, operands)):
            return None
        a, b = (int(x.detail) if x.op == "constant" else x.operands[0] for x in operands)
        result, type = _ON_INDICES[opcode](a, b), operands[0].type
        low, high = bounds(result)
        return self.integer(result, type) if low >= 0 and high < 1 << min(31, type.bits - 1) else None

    def _range(self, value: Value) -> tuple[int, int] | None:
        """For an integer that is a constant, an index, or selected from such."""
        if not value.type.is_integer:
            return None
        if value.op == "constant":
            return int(value.detail), int(value.detail)
        return self.index_range(value) or self._ranges.get(value)

    def _decide(self, direction: str, a: Value, b: Value) -> Value | None:
        left, right = self._range(a), self._range(b)
        if left is None or right is None or (left[1] >= right[0] and right[1] >= left[0]):
            return None
        holds = ("LE", "LT", "NE") if left[1] < right[0] else ("GE", "GT", "NE")
        return self.constant(direction in holds, PRED)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.op("select", condition, if_true, if_false)

    def convert(self, x: Value, type: ElementType) -> Value:
        return self.op("convert", x, type=type)

    def compare(self, direction: str, a: Value, b: Value | float) -> Value:
        other = b if isinstance(b, Value) else self.constant(b, a.type)
        return self.apply("compare", (a, other), PRED, {"direction": direction, "type": None})

    def all_of(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda a, b: self.op("and", a, b), conditions, self.constant(True, PRED))

    def _simplify(self, opcode: str, operands: Sequence[Value], type: ElementType) -> Value | None:
        """Only identities that hold for every bit, so x + 0.0 and x * 0.0 stay."""
        first, last = operands[0], operands[-1]
        if opcode == "select":
            if first.op == "constant" or operands[1] is last:
                return operands[1] if first.detail and first.op == "constant" else last
        elif opcode in _ON_BITS:
            return first if first.type is type else None
        elif last.op != "constant" or type.kind == "complex":
            return None
        elif type is PRED and opcode in ("and", "or"):
            return first if bool(last.detail) == (opcode == "and") else last
        elif opcode in ("maximum", "minimum"):
            return first if last.detail == build.identity(opcode, type) else None
        elif opcode in ("divide", "multiply") and float(last.detail) == 1:
            return first
        elif opcode in ("add", "subtract") and type.kind == "float":
            return (
                first
                if float(last.detail) == 0 and np.signbit(float(last.detail)) == (opcode == "add")
                else None
            )
        elif type.is_integer and int(last.detail) == 0:
            if opcode in ("add", "or", "subtract", "xor") or opcode.startswith("shift"):
                return first
            return last if opcode in ("and", "multiply") else None
        return None

    def _narrow(self, opcode: str, operands: Sequence[Value], type: ElementType, attributes: Any) -> Value:
        narrow, x = operands[0].type, operands[0]
        if narrow.kind == "float" and opcode in ("abs", "negate") and narrow.name in ("bf16", "f16"):
            bits = self.op("bitcast-convert", x, type=types.U16)  # a NaN keeps its payload
            change = ("and", 0x7FFF) if opcode == "abs" else ("xor", 0x8000)
            return self.op(
                "bitcast-convert", self.op(change[0], bits, self.constant(change[1], types.U16)), type=narrow
            )
        if opcode in ("count-leading-zeros", "mulhi", "popcnt") or opcode.startswith("shift"):
            return self.convert(self._narrow_bits(opcode, operands), type)
        wide = [self.convert(x, x.type.compute) for x in operands]
        return self.convert(self.apply(opcode, wide, type.compute, attributes), type)

    def _narrow_bits(self, opcode: str, operands: Sequence[Value]) -> Value:
        """The ops that depend on an integer's width, for those narrower than a byte."""
        narrow = operands[0].type

        def widened(x: Value, is_signed: bool) -> Value:
            same_width = types.signed(narrow.bits) if is_signed else types.unsigned(narrow.bits)
            return self.convert(self.convert(self.convert(x, same_width), S8), U8)

        if opcode == "mulhi":
            product = self.op("multiply", *(widened(x, narrow.kind == "signed") for x in operands))
            return self.op("shift-right-logical", product, self.constant(narrow.bits, U8))
        first = widened(operands[0], opcode == "shift-right-arithmetic")
        result = self.op(opcode, first, *(widened(x, False) for x in operands[1:]))
        return self.op(
            "subtract", result, self.constant((8 - narrow.bits) * (opcode == "count-leading-zeros"), U8)
        )
