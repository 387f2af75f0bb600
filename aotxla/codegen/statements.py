"""Prints the statements of one C function, through the templates."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from aotxla.codegen.support import Support
from aotxla.hlo.index import Index, Quotient, Variable
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value

_ATTRIBUTE_KEYWORDS = {"type": "total_order"}
_INDEX_OPS = {"index": "index_value", "is_nonnegative": "is_nonnegative", "is_zero": "is_zero"}
_SHORT_NAMES = {
    "exponential": "exp",
    "multiply": "mul",
    "subtract": "sub",
    "is_nonnegative": "test",
    "is_zero": "test",
}


def _macro(support: Support, op: str) -> Callable[..., str]:
    name = op.replace("-", "_") + "_" * (op in ("and", "or", "not"))
    macro: Callable[..., str] = getattr(
        support.macros("function/loops.c.j2" if op == "is-huge-angle" else "elemental/ops.c.j2"), name
    )
    return macro


@cache
def _stem(name: str) -> str:
    """Lower-case letters only, which with a number after them are no keyword, macro or function."""
    return "_".join(re.findall("[a-z]+", name.lower()))[:24] or "value"


class Printer:
    """Names are numbered in the order of their definitions, so equal functions print as equal text."""

    def __init__(
        self,
        support: Support,
        others: Callable[[Printer, Statement], str],
        declare: Callable[[str, Buffer], str],
    ) -> None:
        self.support = support
        self.loops = support.macros("function/loops.c.j2")
        self.names: dict[Value | Variable | Buffer, str] = {}
        self.prologue: list[str] = []  # declares the buffers that live outside the function's own stack
        self.types: set[Any] = set()
        self._others, self._declare = others, declare
        self._numbers = itertools.count()
        self._locals: dict[Block | None, list[str]] = {}
        self._literals: dict[Value, str] = {}

    def define(self, thing: Value | Variable | Buffer, stem: str) -> str:
        self.names[thing] = f"{_stem(stem)}_{next(self._numbers)}"
        if not isinstance(thing, Variable):
            self.types.add(thing.type)
        return self.names[thing]

    def function_body(self, block: Block) -> str:
        text = self.block(block)
        # A part of a long function declares the variables of the block that it was cut from.
        strays = [line for lines in self._locals.values() for line in lines]
        return "\n".join([*self.prologue, *strays, text])

    def block(self, block: Block) -> str:
        lines = [self.statement(statement) for statement in block.statements]
        return "\n".join([*self._locals.pop(block, ()), *lines])

    def statement(self, statement: Statement) -> str:
        text: str
        match statement:
            case Value():
                expression = self.expression(statement)
                name = self.define(statement, _SHORT_NAMES.get(statement.op, statement.op))
                text = self.loops.let(statement.type, name, expression)
            case ir.Store(pointer, value):
                text = self.loops.store(self.element(pointer), self.value(value))
            case ir.Restore(value, pointer):
                text = self.loops.let(value.type, self.define(value, "restored"), self.element(pointer))
            case ir.Bind():
                text = self.bind(statement)
            case ir.For(variable, start, limit, body, is_vector):
                ends = self.index(start), self.index(limit)
                name = self.define(variable, "lane" if is_vector else "i")
                text = self.loops.for_loop(name, *ends, self.block(body), is_vector)
            case ir.While(header, condition, body):
                text = self.loops.while_loop(self.block(header), self.value(condition), self.block(body))
            case ir.If(condition, then, otherwise):
                text = self.loops.conditional(
                    self.value(condition), self.block(then), otherwise and self.block(otherwise)
                )
            case _:
                text = self._others(self, statement)
        return text

    def expression(self, value: Value) -> str:
        if value.op == "load":
            return self.element(value.operands[0])
        if value.op in _INDEX_OPS:
            return str(getattr(self.loops, _INDEX_OPS[value.op])(value.type, self.index(value.operands[0])))
        first, last = value.operands[0], value.operands[-1]
        keywords = {_ATTRIBUTE_KEYWORDS.get(name, name): setting for name, setting in value.detail}
        if value.op.endswith("convert"):
            keywords["to"] = value.type
        elif value.op in ("maximum", "minimum") and last.op == "constant":
            keywords["known"] = last.detail
        type = last.type if value.op == "select" else first.type
        return _macro(self.support, value.op)(type, *map(self.value, value.operands), **keywords)

    def bind(self, bind: ir.Bind) -> str:
        variable, source = bind.variable, bind.source
        if isinstance(source, Value):
            spelled = self.value(source)
            return str(
                self.loops.bind_value(self.define(variable, "start"), source.type, spelled, variable.high)
            )
        low = None if bind.is_exact or source.low >= variable.low else variable.low
        high = None if bind.is_exact or source.high <= variable.high else variable.high
        spelled = self.index(source)
        return str(self.loops.bind(self.define(variable, "at"), spelled, low, high))

    def value(self, value: Value) -> str:
        if value.op != "constant":
            return self.names[value]
        if value not in self._literals:
            self._literals[value] = _macro(self.support, "literal")(value.type, value.detail)
        return self._literals[value]

    def index(self, index: Index) -> str:
        if isinstance(index, int):
            return str(index)
        terms = [
            (
                self.loops.quotient(self.index(atom.dividend), atom.divisor)
                if isinstance(atom, Quotient)
                else self.names[atom],
                n,
            )
            for atom, n in index.terms
        ]
        return str(self.loops.index(terms, index.constant))

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            name = self.define(buffer, buffer.name)
            if buffer.storage == "variable":
                self._locals.setdefault(buffer.block, []).append(self.loops.variable(buffer.type, name))
            elif buffer.storage == "local":
                self._locals.setdefault(buffer.block, []).append(
                    self.loops.local_array(buffer.type, name, buffer.size)
                )
            else:
                self.prologue.append(self._declare(name, buffer))
        return self.names[buffer]

    def element(self, pointer: Pointer) -> str:
        name = self.buffer(pointer.buffer)
        return (
            name
            if pointer.buffer.storage == "variable"
            else self.loops.element(name, self.index(pointer.offset))
        )

    def pointer(self, pointer: Pointer) -> str:
        return str(self.loops.pointer(self.buffer(pointer.buffer), self.index(pointer.offset)))
