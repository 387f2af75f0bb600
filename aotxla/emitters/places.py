"""Where the elements of a value are, once it has been computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass

import numpy as np

from aotxla.emitters.extents import packed
from aotxla.hlo import index
from aotxla.hlo.index import Index
from aotxla.hlo.literal import Literal
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Buffer, Pointer, Value
from aotxla.loops.scalars import Scalars
from aotxla.targets import cost


@dataclass(frozen=True)
class Memory:
    """Row-major, from `base` on."""

    buffer: Buffer
    base: Index = 0

    def address(self, offset: Index) -> Index:
        return self.base + offset

    def pointer(self, offset: Index = 0, is_written: bool = False) -> Pointer:
        return Pointer(self.buffer, self.base + offset, is_written)

    def read(self, b: Scalars, offset: Index) -> Value:
        if (literal := self.buffer.literal) and isinstance(offset, int) and not literal.is_weight:
            b.folded.add(self.buffer)
            return b.constant(literal.array.flat[offset], self.buffer.type)
        return b.load_unchanging(self.buffer, self.address(offset))

    def current(self, b: Scalars, offset: Index) -> Value:
        """Reads an element of an array that is being updated."""
        return b.load(self.buffer, self.address(offset))

    def write(self, b: Scalars, offset: Index, value: Value) -> None:
        b.store(self.buffer, self.address(offset), value)

    def stored(self, b: Scalars) -> Memory:
        return self


@dataclass(frozen=True, kw_only=True)
class Window(Memory):
    """A box of `dims` inside a larger array, which is only ever written, element by element."""

    dims: tuple[int, ...]
    outer_dims: tuple[int, ...]

    def address(self, offset: Index) -> Index:
        return self.base + index.flatten(index.unflatten(offset, self.dims), self.outer_dims)


@dataclass(frozen=True, kw_only=True)
class Dense(Window):
    """A result with open sizes. The caller's array has only the elements within the extents."""

    shape: Shape

    def write(self, b: Scalars, offset: Index, value: Value) -> None:
        b.store(self.buffer, packed(b, offset, self.shape, may_be_outside=False), value)


@dataclass(frozen=True, kw_only=True)
class Tile(Window):
    """A box inside another window."""

    whole: Window

    def write(self, b: Scalars, offset: Index, value: Value) -> None:
        self.whole.write(b, self.address(offset), value)


class Argument:
    """An argument with open sizes. It is copied to its bounds only for what needs to point into it."""

    def __init__(self, buffer: Buffer, shape: Shape, spread: Callable[[Argument], Memory]) -> None:
        self.buffer, self.shape, self._spread = buffer, shape, spread
        self._memory: Memory | None = None

    def read(self, b: Scalars, offset: Index) -> Value:
        return b.load_unchanging(self.buffer, packed(b, offset, self.shape, may_be_outside=True))

    def stored(self, b: Scalars) -> Memory:
        if self._memory is None:
            with b.ahead_of_all():
                self._memory = self._spread(self)
        return self._memory


class Registers:
    """C locals. They are stored as well if a loop, a routine or a computed index needs an array."""

    def __init__(self, values: list[Value], name: str = "", memory: Memory | None = None) -> None:
        self.values, self.name, self._memory = values, name, memory

    def read(self, b: Scalars, offset: Index) -> Value:
        if isinstance(offset, int):
            return self.values[offset]
        values = {n: self.values[n] for n in _candidates(offset, len(self.values))}
        # Values that differ from lane to lane of a vector loop cannot be stored.
        cannot_store = any(map(b.varies_by_lane, values.values()))
        if cannot_store or len(set(values.values())) == 1 or _are_few(b, offset, values):
            return _selected(b, offset, values)
        return self.stored(b).read(b, offset)

    current = read

    def write(self, b: Scalars, offset: Index, value: Value) -> None:
        self._memory = None
        if isinstance(offset, int):
            self.values[offset] = value
            return
        for n in _candidates(offset, len(self.values)):
            self.values[n] = b.select(b.is_zero(offset - n), value, self.values[n])

    def stored(self, b: Scalars) -> Memory:
        if self._memory is None or not (self._memory.buffer.block or b.root).is_open:
            self._memory = Memory(self._spill(b))
        return self._memory

    def _spill(self, b: Scalars) -> Buffer:
        type = self.values[0].type
        if all(value.op == "constant" for value in self.values):
            array = np.array([value.detail for value in self.values], type.dtype)
            return constant_buffer(Literal(array), type, self.name)
        block = b.open[max(value.block.level for value in self.values)]
        buffer = b.temporary(type, len(self.values), self.name, block)
        block.statements += [ir.Store(Pointer(buffer, n, True), value) for n, value in enumerate(self.values)]
        return buffer


Writable = Memory | Registers
Place = Writable | Argument


def _candidates(offset: Index, size: int) -> range:
    """The values that an offset may take."""
    if isinstance(offset, int):
        return range(offset, offset + 1)
    step = math.gcd(*(factor for _, factor in offset.terms))
    return range(max(offset.low, offset.low % step), min(offset.high + 1, size), step)


def _are_few(b: Scalars, offset: Index, candidates: Sized) -> bool:
    return len(candidates) <= cost.SELECTED_CANDIDATES and not b.counts_loop(offset)


def _selected(b: Scalars, offset: Index, values: Mapping[int, Value]) -> Value:
    (_, value), *others = values.items()
    for n, other in others:
        value = b.select(b.is_zero(offset - n), other, value)
    return value


def constant_buffer(literal: Literal, type: ElementType, name: str) -> Buffer:
    return Buffer(type, literal.array.size, "constant", name, literal=literal)
