"""Builds the loop IR. A scalar is defined once, in the outermost block that has its operands.

Loops are generators: `for i in builder.loop(n)` runs its Python body once, on a variable, or n times, on
integers, if the loop is unrolled. So one emitter serves both.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from aotxla.hlo.index import Index, Sum, Variable, bounds, variables
from aotxla.hlo.types import PRED, ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Value
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Share
from aotxla.targets.processors import Target


class Builder:
    def __init__(self, target: Target, root: Block | None = None) -> None:
        self.target = target
        self.root = root or Block()
        self.open = [self.root] * (self.root.level + 1)  # by level
        self._known: dict[Hashable, Value] = {}
        self._bound: dict[Hashable, Variable] = {}
        self._blocks: dict[Variable, Block] = {}
        self._from_data: set[Variable] = set()

    @property
    def block(self) -> Block:
        return self.open[-1]

    def add(self, statement: ir.Statement) -> None:
        self.open[-1].statements.append(statement)

    # Scalars

    def constant(self, value: Any, type: ElementType) -> Value:
        scalar = np.asarray(value, type.dtype)
        key = (type, scalar.tobytes())
        if key not in self._known:
            self._known[key] = Value(type, "constant", (), scalar[()], self.root)
        return self._known[key]

    def define(self, type: ElementType, op: str, operands: tuple[Any, ...], detail: Hashable = ()) -> Value:
        """A pure operation, as it stands."""
        key = (type, op, operands, detail)
        value = self._known.get(key)
        if value is None or not value.block.is_open:
            block = self.open[self.level_of(operands)]
            value = self._known[key] = Value(type, op, operands, detail, block)
            block.statements.append(value)
        return value

    def level_of(self, operands: tuple[Any, ...]) -> int:
        level = self.block.floor
        for operand in operands:
            if type(operand) is Value:
                level = max(level, operand.block.level)
            else:
                level = max([level, *(self._blocks.get(x, self.root).level for x in variables(operand))])
        return level

    # Indices

    def variable(self, low: int, high: int, block: Block) -> Variable:
        variable = Variable(low, high)
        self._blocks[variable] = block
        return variable

    def counts_loop(self, index: Index) -> bool:
        """Whether the index moves with a loop, as opposed to being computed from data."""
        return any(variable not in self._from_data for variable in variables(index))

    def varies_by_lane(self, value: Value) -> bool:
        return self.block.lane_level is not None and value.block.level >= self.block.lane_level

    def integer(self, index: Index, type: ElementType) -> Value:
        if isinstance(index, int):
            return self.constant(np.asarray(index).astype(type.dtype), type)
        return self.define(type, "index", (index,))

    def index_range(self, value: Value) -> tuple[int, int] | None:
        """For a value that is an index, and holds it without wrapping."""
        low, high = bounds(value.operands[0]) if value.op == "index" else (-1, -1)
        return (low, high) if low >= 0 and high < 1 << value.type.bits - 1 else None

    def is_nonnegative(self, index: Index, is_seam: bool = False) -> Value:
        """A seam is where a loop had better be split, whichever loop it is."""
        low, high = bounds(index)
        if low >= 0 or high < 0:
            return self.constant(low >= 0, PRED)
        return self.define(PRED, "is_nonnegative", (index,), is_seam)

    def is_zero(self, index: Index) -> Value:
        low, high = bounds(index)
        if low > 0 or high < 0 or low == high:
            return self.constant(low == 0 == high, PRED)
        assert isinstance(index, Sum)
        common = math.gcd(index.constant, *(factor for _, factor in index.terms))
        index //= common  # so that the elements of one row share a test
        return self.define(PRED, "is_zero", (index,))

    def clamp(self, source: Value | Index, low: int, high: int) -> Index:
        """An index or an integer value as an index, moved into [low, high]."""
        if isinstance(source, Value) and source.op == "constant":
            source = int(source.detail)
        elif isinstance(source, Value) and self.index_range(source):
            source = source.operands[0]
        if not isinstance(source, Value):
            least, most = bounds(source)
            if low <= least and most <= high:
                return source
            low, high = (min(max(end, low), high) for end in (least, most))
        return low if low == high or isinstance(source, int) else self._bind(source, low, high, False)

    def name(self, index: Index, low: int, high: int) -> Index:
        """A variable for an index whose range is known better than its terms tell."""
        if isinstance(index, int) or (low <= index.low and index.high <= high):
            return index
        return low if low == high else self._bind(index, low, high, True)

    def _bind(self, source: Value | Sum, low: int, high: int, is_exact: bool) -> Index:
        variable = self._bound.get((source, low, high))
        if variable is None or not self._blocks[variable].is_open:
            block = self.open[self.level_of((source,))]
            variable = self._bound[source, low, high] = self.variable(low, high, block)
            block.statements.append(ir.Bind(variable, source, is_exact))
            if isinstance(source, Value):
                self._from_data.add(variable)
        return variable.index

    # Memory

    def temporary(self, type: ElementType, size: int, name: str, block: Block | None = None) -> Buffer:
        """Emission moves it to the worker's scratch if its block is inside a kernel."""
        return Buffer(type, size, "workspace", name, block or self.block)

    def local(self, type: ElementType, size: int, name: str) -> Buffer:
        return Buffer(type, size, "local" if size > 1 else "variable", name, self.block)

    def load(self, buffer: Buffer, offset: Index = 0) -> Value:
        """Reads what the buffer holds at this point."""
        return self.read(buffer.type, "load", Pointer(buffer, offset))

    def read(self, type: ElementType, op: str, *operands: Any, detail: Hashable = ()) -> Value:
        """An operation that stays where it is."""
        value = Value(type, op, operands, detail, self.block)
        self.add(value)
        return value

    def load_unchanging(self, buffer: Buffer, offset: Index) -> Value:
        """Reads an element that the current step does not change."""
        declared = buffer.block.level if buffer.block else 0
        block = self.open[max(self.block.load_floor, declared, self.level_of((offset,)))]
        value = Value(buffer.type, "load", (Pointer(buffer, offset),), (), block)
        block.statements.append(value)
        return value

    def store(self, buffer: Buffer, offset: Index, value: Value) -> None:
        self.add(ir.Store(Pointer(buffer, offset, True), value))

    def call(self, macro: str, *operands: Pointer, **arguments: Hashable) -> None:
        self.add(ir.Call(macro, arguments, operands))

    # Blocks

    @contextmanager
    def _inside(self, **changes: Any) -> Iterator[Block]:
        self.open.append(replace(self.block, level=len(self.open), statements=[], **changes))
        yield self.block
        self.open.pop().is_open = False

    def nested(self, is_barrier: bool = False) -> AbstractContextManager[Block]:
        """No load that is built inside moves out, and for a barrier nothing at all."""
        level = len(self.open)
        return self._inside(load_floor=level, floor=level if is_barrier else self.block.floor)

    def loop(self, start: Index, limit: Index, is_unrolled: bool = False, rows: int = 0) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(limit, int) and (is_unrolled or limit - start <= 1):
            yield from range(start, limit)
            return
        with self._inside() as body:
            variable = self.variable(bounds(start)[0], bounds(limit)[1] - 1, body)
            yield variable.index
        self.add(ir.For(variable, start, limit, body, rows=rows))

    def lanes(self, count: int) -> Iterator[Index]:
        """A vector loop."""
        if count == 1:
            yield 0
            return
        with self._inside(lane_level=len(self.open)) as body:
            variable = self.variable(0, count - 1, body)
            yield variable.index
        self.add(ir.For(variable, 0, count, body, is_vector=True))

    def only_if(self, condition: Value) -> Iterator[None]:
        if condition.op == "constant":
            yield from [None] * bool(condition.detail)
            return
        with self.nested(is_barrier=True) as then:
            yield
        self.add(ir.If(condition, then))

    def branch(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self.nested(is_barrier=True) as first:
            then()
        with self.nested(is_barrier=True) as second:
            otherwise()
        self.add(ir.If(condition, first, second))

    @contextmanager
    def kernel(self, kind: str, label: Label, share: Share) -> Iterator[tuple[Index, Index]]:
        """Gives the range of items that one call covers, which is all of them unless threads share it."""
        with self._inside(floor=len(self.open), is_in_kernel=True) as body:
            start, limit = self.variable(0, share.items - 1, body), self.variable(1, share.items, body)
            yield (start.index, limit.index) if share.is_forked else (0, share.items)
        partition = ir.Partition(start, limit, share.items) if share.is_forked else None
        self.add(ir.Kernel(kind, label, body, share.work, partition))
