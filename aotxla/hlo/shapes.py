"""Shapes of arrays and tuples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from aotxla.hlo.types import TOKEN, TUPLE, ElementType


@dataclass(frozen=True, slots=True)
class Shape:
    """An array, a token or a tuple. Values are logical, so layouts and bounds take no part in equality."""

    type: ElementType
    dims: tuple[int, ...] = ()
    elements: tuple[Shape, ...] = ()
    layout: tuple[int, ...] | None = field(default=None, compare=False)  # minor to major; None is row-major
    bounded: frozenset[int] = field(default=frozenset(), compare=False)  # the dimensions written <=n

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


def row_major_strides(dims: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(dims[d + 1 :]) for d in range(len(dims)))


def other_dims(rank: int, *taken: Sequence[int]) -> tuple[int, ...]:
    """The dimensions that none of the lists names, in order."""
    return tuple(d for d in range(rank) if not any(d in dims for dims in taken))
