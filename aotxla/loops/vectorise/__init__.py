"""Turns vector loops into values of vector types.

The emitters write a vector loop as a loop over lanes, whose trips are independent. That is the plain C99
form. Each kernel with such loops gets a form here in which every one of them is straight-line code, beside
the plain one or in its place.

Any body can be turned, so no kernel's speed hangs on what a C compiler's vectoriser accepts.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from aotxla.hlo import index
from aotxla.hlo.index import Index, Sum, Variable
from aotxla.hlo.types import PRED
from aotxla.loops import ir
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.loops.vectorise.accumulators import Accumulator, find_accumulators
from aotxla.loops.vectorise.lanes import Lanes
from aotxla.loops.vectorise.memory import Arrays, part_count
from aotxla.loops.vectorise.operations import Mask, Operand, Operations, of_mask, scalar_mask
from aotxla.loops.vectorise.shuffles import Pick, assemble, joined, parts_of
from aotxla.loops.vectorise.spans import Spans
from aotxla.targets.processors import Target


def vectorise(root: Block, target: Target, keeps_plain: bool = True) -> None:
    for kernel in [x for x in ir.walk(root) if isinstance(x, ir.Kernel)]:
        own = [x for x in _own_statements(kernel.body) if type(x) is not Value]
        if not any(isinstance(x, ir.For) and x.is_vector for x in own):
            continue
        if keeps_plain or any(isinstance(x, ir.Kernel) for x in own):  # a repeat may refer to that kernel
            plain, kernel.body = kernel.body, Block(kernel.body.level)
            for buffer in _temporaries(plain):
                buffer.block = kernel.body  # both forms share it
            kernel.body.statements = [ir.Forms(_Copier(plain, target).b.root, plain)]
        else:
            kernel.body = _Copier(kernel.body, target).b.root


def _temporaries(body: Block) -> set[Buffer]:
    blocks = {body, *(block for statement in _own_statements(body) for block in ir.blocks(statement))}
    buffers = (x.buffer for statement in ir.walk(body) for x in ir.parts(statement) if isinstance(x, Pointer))
    return {buffer for buffer in buffers if buffer.storage == "workspace" and buffer.block in blocks}


def _own_statements(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        for inner in () if isinstance(statement, ir.Kernel) else ir.blocks(statement):
            yield from _own_statements(inner)


class _Copier:
    """Builds a kernel's body anew. All but its vector loops and accumulators stay as they are."""

    def __init__(self, body: Block, target: Target) -> None:
        self.b = Builder(target, Block(body.level, floor=body.level))
        self.copies: dict[object, Any] = {body: self.b.root}  # of values, blocks and buffers
        self.indices: dict[Variable, Index] = {}
        self._arrays = find_accumulators(body)
        self._accumulators: dict[Buffer, Accumulator] = {}
        for statement in body.statements:
            self.statement(statement)

    def accumulator(self, buffer: Buffer) -> Accumulator | None:
        if buffer in self._arrays and buffer not in self._accumulators:
            self._accumulators[buffer] = Accumulator(self.b, buffer, self.copies[buffer.block])
        return self._accumulators.get(buffer)

    def statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case ir.For(is_vector=True):
                _VectorLoop(self, statement).unfold()
            case Value(op="load", operands=[Pointer(buffer, int(at))]) if found := self.accumulator(buffer):
                number = joined(b, [assemble(b, found.load(n, [at])) for n in range(part_count(buffer))])
                self.copies[statement] = (
                    b.define(PRED, "convert", (number,)) if buffer.type is PRED else number
                )
            case ir.Store(Pointer(buffer, int(at)), value) if found := self.accumulator(buffer):
                x = self.copy(value)
                for n, part in enumerate(
                    [scalar_mask(b, x, found.type)] if x.type is PRED else parts_of(b, x)
                ):
                    found.store(n, {at: Pick(part, 0)})
            case Value(type, op, operands, detail):
                self.copies[statement] = b.read(type, op, *self.copy(operands), detail=detail)
            case ir.Repeat(original, parameters, operands):
                b.add(ir.Repeat(original, parameters, self.copy(operands)))
            case _:
                self._copy_structure(statement)

    def _copy_structure(self, statement: Statement) -> None:
        variables = [x for x in ir.defined(statement) if isinstance(x, Variable)]
        if not ir.blocks(statement):
            self.define(variables)
        for block in ir.blocks(statement):
            with self.b.nested(is_barrier=not isinstance(statement, ir.For)) as self.copies[block]:
                self.define(variables)
                for inner in block.statements:
                    self.statement(inner)
        fields = {
            field.name: self.copy(getattr(statement, field.name)) for field in dataclasses.fields(statement)
        }
        self.b.add(type(statement)(**fields))

    def define(self, variables: Sequence[Variable]) -> None:
        for variable in variables:
            self.copies[variable] = self.b.variable(variable.low, variable.high, self.b.block)
            self.indices[variable] = self.copies[variable].index

    def copy(self, part: Any) -> Any:
        match part:
            case Value() | Variable() | Block():
                return self.copies.get(part, part)
            case Sum():
                return index.substitute(part, self.indices)
            case Buffer() if part.block in self.copies and part not in self.copies:
                self.copies[part] = dataclasses.replace(
                    part, block=self.copies[part.block], targets=self.copy(part.targets)
                )
                return self.copies[part]
            case Buffer():
                return self.copies.get(part, part)
            case Pointer() | ir.Partition():
                return type(part)(*map(self.copy, part))
        return tuple(map(self.copy, part)) if type(part) is tuple else part


class _VectorLoop:
    def __init__(self, copier: _Copier, loop: ir.For) -> None:
        assert isinstance(loop.limit, int) and loop.start == 0
        self.copier, self.b, self.statements = copier, copier.b, loop.body.statements
        self.spans = Spans(self.b, loop.limit)
        self.lanes, self.operations = Lanes(self.spans, loop.variable), Operations(self.spans)
        self.arrays = Arrays(self.lanes)
        self.varying: dict[Value, Operand] = {}
        copier.copies[loop.body] = self.b.block

    def unfold(self) -> None:
        bound = {x.variable for x in self.statements if isinstance(x, ir.Bind)}
        for load in self.statements:
            if isinstance(load, Value) and load.op == "load":
                for buffer, at in self._reals(load.operands[0]):
                    if bound.isdisjoint(index.variables(at)):
                        self.arrays.expect(buffer, at)
        for statement in self.statements:
            self._statement(statement)
        self.arrays.flush()

    def _statement(self, statement: Statement) -> None:
        match statement:
            case _ if not any(map(self._varies, ir.parts(statement))):
                self.copier.statement(statement)
            case Value():
                self.varying[statement] = self._value(statement)
            case ir.Bind(variable, source, is_exact):
                self.lanes.bind(variable, self._operand(source), is_exact)
            case ir.Store(pointer, value):
                self._store(pointer, self._operand(value))
            case _:
                raise AssertionError(f"a vector loop holds a {type(statement).__name__}")

    def _varies(self, part: Value | Pointer | Index) -> bool:
        if isinstance(part, Value):
            return part in self.varying
        return self.lanes.varies(part.offset if isinstance(part, Pointer) else part)

    def _operand(self, part: Any) -> Any:
        return self.varying.get(part) or self.copier.copy(part)

    def _value(self, value: Value) -> Operand:
        if value.op == "load":
            return self._load(value.operands[0])
        operands = [self._operand(x) for x in value.operands]
        if value.op == "index":
            return self.lanes.vector(operands[0], value.type)
        if value.op in ("is_nonnegative", "is_zero"):
            return Mask(lambda type: self.lanes.test(value.op, operands[0], type))
        return self.operations.apply(value.op, operands, value.type, value.detail)

    def _load(self, pointer: Pointer) -> Operand:
        type, accumulator = pointer.buffer.type, self.copier.accumulator(pointer.buffer)
        if accumulator:
            picks = (accumulator.load(n, self._offsets(pointer)) for n in range(part_count(pointer.buffer)))
            parts = [self.spans.assemble(part) for part in picks]
        else:
            parts = [self.arrays.load(buffer, at) for buffer, at in self._reals(pointer)]
        if type is PRED:
            return of_mask(parts[0]) if accumulator else self.operations.of_bytes(parts[0])
        return self.spans.define(type, "complex", *parts) if parts[1:] else parts[0]

    def _store(self, pointer: Pointer, value: Operand) -> None:
        accumulator = self.copier.accumulator(pointer.buffer)
        is_mask = accumulator is not None and pointer.buffer.type is PRED
        data = (
            self.operations.mask(value, accumulator.type)
            if accumulator and is_mask
            else self.operations.data(value)
        )
        parts = self.spans.parts(data)
        if accumulator:
            for number, part in enumerate(parts):
                accumulator.store(number, dict(zip(self._offsets(pointer), part.picks)))
        else:
            for (buffer, at), part in zip(self._reals(pointer), parts):
                self.arrays.store(buffer, at, part)

    def _reals(self, pointer: Pointer) -> list[tuple[Buffer, Index]]:
        """Where each part of the element is."""
        buffer, offset, _ = self.copier.copy(pointer)
        return [(buffer, offset * part_count(buffer) + n) for n in range(part_count(buffer))]

    def _offsets(self, pointer: Pointer) -> Sequence[int]:
        pattern = self.lanes.pattern(pointer.offset)
        assert pattern is not None
        return pattern.offsets
