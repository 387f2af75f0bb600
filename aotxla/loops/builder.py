"""Builds the loop IR. A scalar is defined once, in the outermost block that has its operands.

Loops are generators: `for i in builder.loop(n)` runs its Python body once, on a variable, or n times, on
integers, if the loop is unrolled. So one emitter serves both.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from aotxla.hlo import sizes
from aotxla.hlo.index import Index, Quotient, Sum, Variable, bounds, unflatten, variables
from aotxla.hlo.sizes import Extent, Floor, Size, Symbol
from aotxla.hlo.types import PRED, U32, U64, ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Value
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Share
from aotxla.targets import cost
from aotxla.targets.processors import Target


class Builder:
    def __init__(self, target: Target, root: Block | None = None) -> None:
        self.target = target
        self.root = root or Block()
        self.open = [self.root] * (self.root.level + 1)  # by level
        self._known: dict[Hashable, Value] = {}
        self._bound: dict[Hashable, Variable] = {}
        self._blocks: dict[Variable, Block] = {}
        self.folded: set[Buffer] = set()  # the constants of which some element is now part of the code
        self._from_data: set[Variable] = set()
        self.symbols: dict[Symbol, Index] = {}  # the value of each, where it is in scope
        self._at_most: dict[Variable, tuple[Extent, Block]] = {}  # what is known inside that block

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

    def clamp(self, source: Value | Index, low: int, high: int, *, is_inside: bool = False) -> Index:
        """An index or an integer value as an index, moved into [low, high] unless it is known to be there."""
        if isinstance(source, Value) and source.op == "constant":
            source = int(source.detail)
        elif isinstance(source, Value) and self.index_range(source):
            source = source.operands[0]
        if not isinstance(source, Value):
            least, most = bounds(source)
            if low <= least and most <= high:
                return source
            low, high = (min(max(end, low), high) for end in (least, most))
        return low if low == high or isinstance(source, int) else self._bind(source, low, high, is_inside)

    def name(self, index: Value | Index, low: int, high: int) -> Index:
        """A variable for an integer or an index whose range is known better than its terms tell."""
        if isinstance(index, int) or (isinstance(index, Sum) and low <= index.low and index.high <= high):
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

    # Indices that depend on the sizes of a call

    def size(self, extent: Extent, *ends: int) -> Index:
        """Its value, moved into [low, high] if those are given."""

        def of_atom(atom: sizes.Atom) -> Index:
            if isinstance(atom, Symbol):
                return self.symbols[atom]
            inner = self.size(atom.inner)
            return inner // atom.divisor if isinstance(atom, Floor) else self.clamp(inner, 0, atom.high)

        terms = () if isinstance(extent, int) else extent.terms
        products = (self.product(map(of_atom, atoms)) * factor for atoms, factor in terms)
        value = sum(products, extent if isinstance(extent, int) else 0)
        return self.clamp(value, *ends) if ends else value

    def product(self, factors: Iterable[Index]) -> Index:
        return reduce(self.times, [1, *factors])

    def times(self, a: Index, b: Index) -> Index:
        if isinstance(a, int):
            return b * a
        if isinstance(b, int):
            return a * b
        if a.low < 0 or b.low < 0:
            x, y = (a, b) if a.low < 0 else (b, a)
            return self.times(x - x.low, y) + y * x.low
        return self._arithmetic("multiply", a, b, a.high * b.high)

    def _arithmetic(self, op: str, a: Index, b: Index, high: int) -> Index:
        type = U32 if max(bounds(a)[1], bounds(b)[1], high) < 1 << 31 else U64
        return self.clamp(self.define(type, op, (self.integer(a, type), self.integer(b, type))), 0, high)

    def minimum(self, a: Index, b: Index) -> Index:
        return b - self.clamp(b - a, 0, max(0, bounds(b - a)[1]))

    def unflatten(self, offset: Index, counts: Sequence[Index]) -> list[Index]:
        """As `index.unflatten`, but a count may be known only at run time."""
        known = [count for count in counts[1:] if isinstance(count, int)]
        if len(known) == len(counts) - 1:
            return list(unflatten(offset, [bounds(counts[0])[1], *known]))
        last = counts[-1]
        above = (
            offset // last
            if isinstance(last, int)
            else self._arithmetic("divide", offset, last, bounds(offset)[1])
        )
        return [*self.unflatten(above, counts[:-1]), offset - self.times(above, last)]

    def note_at_most(self, index: Index, extent: Extent) -> None:
        """Records what holds of a variable in the rest of this block."""
        if isinstance(index, Sum) and isinstance(extent, Size) and len(index.terms) == 1:
            [(atom, factor)] = index.terms
            if (
                isinstance(atom, Variable)
                and factor == 1
                and self._blocks.get(atom, self.root) is not self.root
            ):
                self._at_most[atom] = extent - index.constant, self.block

    def define_symbol(self, symbol: Symbol, value: Index) -> None:
        self.symbols[symbol] = value
        if (
            isinstance(value, Sum)
            and len(value.terms) == 1
            and isinstance(atom := value.terms[0][0], Variable)
        ):
            self._at_most[atom] = (symbol.size - value.constant) // value.terms[0][1], self.block

    def is_at_most(self, index: Index, extent: Extent) -> bool:
        """Whether the loops that are open make sure of it."""
        return sizes.is_at_most(self._greatest(index), extent)

    def _greatest(self, index: Index) -> Extent:
        if isinstance(index, int):
            return index
        total: Extent = index.constant
        for atom, factor in index.terms:
            end: Extent = atom.high if factor > 0 else atom.low
            if factor > 0 and isinstance(atom, Quotient):
                end = self._greatest(atom.dividend) // atom.divisor
            elif factor > 0 and isinstance(atom, Variable) and atom in self._at_most:
                end = self._at_most[atom][0] if self._at_most[atom][1].is_open else end
            total += end * factor
        return total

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

    def call(self, macro: str, *operands: Pointer | Index, **arguments: Hashable) -> None:
        self.add(ir.Call(macro, arguments, operands))

    # Blocks

    @contextmanager
    def _inside(self, **changes: Any) -> Iterator[Block]:
        self.open.append(replace(self.block, level=len(self.open), statements=[], **changes))
        yield self.block
        self.open.pop().is_open = False

    @contextmanager
    def ahead_of_all(self) -> Iterator[None]:
        """Builds in the outermost block, before the statement that is being built there."""
        inner, self.open = self.open[1:], self.open[:1]
        for block in inner:
            block.is_open = False
        yield
        for block in inner:
            block.is_open = True
        self.open += inner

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
        work, items = share.real or (share.work, share.items)
        total = self._shared_items(work, items, share.items) if share.is_forked else 0
        with self._inside(floor=len(self.open), is_in_kernel=True) as body:
            start, limit = self.variable(0, share.items - 1, body), self.variable(1, share.items, body)
            count = self.size(items, 0, share.items)
            yield (
                (start.index, self.name(limit.index + count - total, 1, share.items))
                if share.is_forked
                else (0, count)
            )
        partition = ir.Partition(start, limit, total) if share.is_forked else None
        self.add(ir.Kernel(kind, label, body, share.work, partition))

    def _shared_items(self, work: Extent, items: Extent, bound: int) -> Index:
        """With too little work for threads, a call counts one item, which stands for all."""
        enough = self.size(work - cost.FORK_WORK + 1, 1, bound)
        if isinstance(work, int) or enough == bound:
            return self.size(items, 0, bound)
        return self.name(self.minimum(enough, self.size(items, 0, bound)), 0, bound)
