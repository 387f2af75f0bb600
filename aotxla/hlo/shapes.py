"""Shapes of arrays and tuples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aotxla.hlo.sizes import Extent, Extents, Symbol, clamp, symbols
from aotxla.hlo.types import TOKEN, TUPLE, ElementType


class Segment(NamedTuple):
    """Neighbouring dimensions as one, of which only the first so many elements are there."""

    bound: int
    real: Extent

    @property
    def clamped(self) -> Extent:
        return clamp(self.real, 0, self.bound)


@dataclass(frozen=True, slots=True)
class Shape:
    """An array, a token or a tuple. Values are logical, so layouts and bounds take no part in equality."""

    type: ElementType
    dims: tuple[int, ...] = ()
    elements: tuple[Shape, ...] = ()
    layout: tuple[int, ...] | None = field(default=None, compare=False)  # minor to major; None is row-major
    bounded: frozenset[int] = field(default=frozenset(), compare=False)  # the dimensions written <=n
    # How much of each dimension is there in one call, or empty if all is. The rest holds anything.
    # The entry's parameters and root have these in flat form, and all arrays after the last pass.
    extents: Extents = field(default=(), compare=False)

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.elements))})"
        sizes = (f"<={size}" if d in self.bounded else str(size) for d, size in enumerate(self.dims))
        return f"{self.type}[{','.join(sizes)}]"

    @property
    def is_tuple(self) -> bool:
        return self.type is TUPLE

    @property
    def is_array(self) -> bool:
        return self.type is not TUPLE and self.type is not TOKEN

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        return self.size * self.type.bytes

    @property
    def real_dims(self) -> tuple[Extent, ...]:
        return tuple(extent or size for extent, size in zip(self.extents, self.dims)) or self.dims

    def segments(self, start: int = 0, stop: int | None = None) -> list[Segment]:
        """Of these dimensions. Arrays with the same segments have the same elements, whatever their rank."""
        found = [Segment(1, 1)]
        for size, real in [*zip(self.dims, self.real_dims)][start:stop]:
            if isinstance(real, int) or found[-1] == (1, 1):
                found[-1] = Segment(found[-1].bound * size, found[-1].real * real)
            else:
                found.append(Segment(size, real))
        return found

    def within(self, extents: Iterable[Extent | None]) -> Shape:
        real = tuple(None if isinstance(x, int) else x for x in extents)
        return Shape(self.type, self.dims, extents=real if any(real) else ())

    @property
    def major_to_minor(self) -> tuple[int, ...]:
        return tuple(range(len(self.dims))) if self.layout is None else self.layout[::-1]

    def leaves(self) -> Iterator[Shape]:
        """The arrays and tokens, depth first."""
        if self.is_tuple:
            for element in self.elements:
                yield from element.leaves()
        else:
            yield self

    def array_paths(self) -> Iterator[tuple[int, ...]]:
        """The tuple indices that lead to each array, depth first."""
        if self.is_array:
            yield ()
        for i, element in enumerate(self.elements):
            yield from ((i, *path) for path in element.array_paths())


def tuple_shape(elements: Iterable[Shape]) -> Shape:
    return Shape(TUPLE, elements=tuple(elements))


def open_sizes(shapes: Iterable[Shape]) -> list[Symbol]:
    """In the order in which C takes them."""
    return symbols(*(extent for shape in shapes for extent in shape.extents))


def row_major_strides(dims: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(dims[d + 1 :]) for d in range(len(dims)))


def other_dims(rank: int, *taken: Sequence[int]) -> tuple[int, ...]:
    """The dimensions that none of the lists names, in order."""
    return tuple(d for d in range(rank) if not any(d in dims for dims in taken))
