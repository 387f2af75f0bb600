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
from aotxla.loops.ir import Block, Buffer, Pointer, Value

Captured = Value | Variable | Buffer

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
        for block in ir.blocks(statement):
            for inner in block.statements:
                if type(inner) is not Value:
                    visit(inner)
        if isinstance(statement, ir.Kernel):
            captured, needs_scratch = _captures(statement)
            form = _Form(captured, calls).of_function(statement)
            callee = distinct.setdefault(form, Distinct(statement, captured, needs_scratch))
            calls[statement] = Call(callee, list(captured))
            callee.arguments.append(calls[statement].arguments)

    visit(ir.Part(root))
    return calls


def _captures(kernel: ir.Kernel) -> tuple[dict[Captured, bool], bool]:
    """What a kernel uses from outside, results first and scalars last; and whether it has temporaries."""
    statements = [statement for block in ir.blocks(kernel) for statement in ir.walk(block)]
    inside: set[object] = {*ir.blocks(kernel), *ir.defined(kernel)}
    for statement in statements:
        inside.update(ir.defined(statement), ir.blocks(statement))
    captured: dict[Captured, bool] = {}
    needs_scratch = False
    for x in (x for statement in (*statements, kernel) for x in ir.operands(statement)):
        if not isinstance(x, Pointer):
            if x not in inside:
                captured[x] = False
        elif x.buffer.block in inside:
            needs_scratch |= x.buffer.storage == "scratch"
        else:
            captured[x.buffer] = captured.get(x.buffer, False) or x.is_written
    order = sorted(captured, key=lambda x: (not captured[x], not isinstance(x, Buffer)))
    return {x: captured[x] for x in order}, needs_scratch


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
