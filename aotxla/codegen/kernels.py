"""Finds the distinct kernels of a compute function, and what each takes from outside."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, get_args

import numpy as np

from aotxla.hlo.index import Quotient, Sum, Variable
from aotxla.loops import ir
from aotxla.loops.captures import Captured, captures
from aotxla.loops.ir import Block, Buffer, Pointer, Value

# Fields of the IR that do not change what a function does.
_INCIDENTAL = frozenset({"block", "kind", "label", "name", "origin", "work"})
_TUPLES = frozenset({tuple, Pointer, Quotient, ir.Partition})
_RECORDS = frozenset({*get_args(ir.Statement), ir.Function})


@dataclass(eq=False)
class Distinct:
    """Kernels that differ only in their arguments, and so are one C function."""

    kernel: ir.Kernel  # the first of them
    parameters: dict[Captured, bool]  # what that one takes, with whether it writes it
    needs_scratch: bool
    arguments: list[list[Captured]] = field(default_factory=list)  # those of each of them


class Call(NamedTuple):
    callee: Distinct
    arguments: list[Captured]


def find_calls(root: Block) -> dict[ir.Kernel, Call]:
    calls: dict[ir.Kernel, Call] = {}
    distinct: dict[object, Distinct] = {}

    def visit(statement: ir.Statement) -> None:
        if statement in calls:
            return
        for block in ir.blocks(statement):
            for inner in block.statements:
                if type(inner) is not Value:
                    visit(inner)
        if isinstance(statement, ir.Kernel):
            calls[statement] = call = call_of(statement)
            call.callee.arguments.append(call.arguments)

    def call_of(kernel: ir.Kernel) -> Call:
        match kernel.body.statements:
            case [ir.Repeat(original, parameters) as repeat]:
                visit(original)
                given = dict(zip(parameters, ir.operands(repeat), strict=True))
                callee, arguments = calls[original]
                return Call(
                    callee,
                    [x.buffer if isinstance(x, Pointer) else x for x in map(given.__getitem__, arguments)],
                )
        captured, needs_scratch = captures(kernel)
        form = _Form(captured, calls).of_function(kernel)
        return Call(distinct.setdefault(form, Distinct(kernel, captured, needs_scratch)), list(captured))

    visit(ir.Part(root))
    return calls


class _Form:
    """A function's statements as nested tuples, in which whatever has an identity is a number."""

    def __init__(self, captured: Mapping[Captured, bool], calls: Mapping[ir.Kernel, Call]) -> None:
        self.captured, self.calls = captured, calls
        self.numbers: dict[object, int] = {x: number for number, x in enumerate(captured)}

    def of_function(self, kernel: ir.Kernel) -> object:
        parameters = [
            (x.low, x.high) if isinstance(x, Variable) else (type(x), x.type, is_written)
            for x, is_written in self.captured.items()
        ]
        return (*parameters, self.of_fields(kernel))

    def of_fields(self, record: Any) -> object:
        kind: type = type(record)
        return (kind, *[self.of(getattr(record, name)) for name in _fields(kind)])

    def of(self, x: Any) -> object:
        kind = type(x)
        if kind is Value and x.op == "constant":
            return x.type, np.asarray(x.detail).tobytes()
        if kind is Value or kind is Variable or kind is Buffer:
            if x in self.numbers:
                return self.numbers[x]
            self.numbers[x] = len(self.numbers)
            return (x.low, x.high) if kind is Variable else self.of_fields(x)
        if kind in _TUPLES:
            return (kind, *map(self.of, x))
        if kind is Sum:
            return Sum, self.of(x.terms), x.constant
        if kind is Block:
            return tuple(map(self.of, x.statements))
        if kind is ir.Forms:  # the other is made from this one
            return kind, self.of(x.plain)
        if kind is ir.Kernel:
            return self.calls[x].callee, *map(self.of, self.calls[x].arguments)
        if kind is dict:
            return self.of(tuple(x.items()))
        return self.of_fields(x) if kind in _RECORDS else (kind, x)


@cache
def _fields(record: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(record) if field.name not in _INCIDENTAL)
