"""The types that the loop IR has besides HLO's element types."""

from __future__ import annotations

from dataclasses import dataclass

from aotxla.hlo import types
from aotxla.hlo.types import ElementType, Kind


@dataclass(frozen=True, repr=False)
class Vector:
    """A power of two of elements, side by side. It answers the same questions as its element does.

    No vector holds preds: a comparison gives a `mask`, whose lanes are all ones or all zeros.
    """

    element: ElementType
    lanes: int

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"{self.element.name}x{self.lanes}"

    @property
    def kind(self) -> Kind:
        return self.element.kind

    @property
    def bits(self) -> int:
        """Of one lane, as `bytes` is."""
        return self.element.bits

    @property
    def bytes(self) -> int:
        return self.element.bytes

    @property
    def is_integer(self) -> bool:
        return self.element.is_integer

    @property
    def is_inexact(self) -> bool:
        return self.element.is_inexact

    @property
    def real(self) -> Vector:
        return self.like(self.element.real)

    @property
    def compute(self) -> Vector:
        return self.like(self.element.compute)

    @property
    def mask(self) -> Vector:
        return self.like(types.signed(8 * self.element.real.bytes))

    def like(self, element: ElementType) -> Vector:
        return Vector(element, self.lanes)

    def resized(self, lanes: int) -> Vector:
        return Vector(self.element, lanes)
