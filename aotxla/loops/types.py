"""The types that the loop IR has besides HLO's element types."""

from __future__ import annotations

from functools import cache
from typing import ClassVar

from aotxla.hlo import types
from aotxla.hlo.types import ElementType


class Vector(ElementType):
    """A power of two of elements, side by side. Its `bits`, `bytes` and `dtype` are those of one lane.

    No vector holds preds: a comparison gives a `mask`, whose lanes are all ones or all zeros.
    """

    _instances: ClassVar[dict[tuple[ElementType, int], Vector]] = {}  # so that types compare by identity

    def __new__(cls, element: ElementType, lanes: int) -> Vector:
        return cls._instances.setdefault((element, lanes), super().__new__(cls))

    def __init__(self, element: ElementType, lanes: int) -> None:
        super().__init__(f"{element.name}x{lanes}", element.kind, element.bits, element.dtype)
        self._element, self._lanes = element, lanes

    @property
    def lanes(self) -> int:
        return self._lanes

    @property
    def element(self) -> ElementType:
        return self._element

    @property
    def real(self) -> ElementType:
        return self.like(self.element.real)

    @property
    def compute(self) -> ElementType:
        return self.like(self.element.compute)

    @property
    def mask(self) -> ElementType:
        return self.like(types.signed(8 * self.element.real.bytes))

    def like(self, element: ElementType) -> ElementType:
        return with_lanes(element, self.lanes)

    def resized(self, lanes: int) -> ElementType:
        return with_lanes(self, lanes)


class Lane(ElementType):
    """A scalar in a loop that the C compiler may vectorise, so code on it is spelled without branches."""

    def __init__(self, element: ElementType) -> None:
        super().__init__(f"{element.name}_lane", element.kind, element.bits, element.dtype)
        self._element = element

    @property
    def element(self) -> ElementType:
        return self._element

    def like(self, element: ElementType) -> ElementType:
        return lane_of(element)


lane_of = cache(Lane)


@cache
def with_lanes(type: ElementType, lanes: int) -> ElementType:
    """The type with the same elements and that many of them."""
    return type.element if lanes == 1 else Vector(type.element, lanes)
