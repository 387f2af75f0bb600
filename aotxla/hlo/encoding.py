"""How the operands of a `matmul` stand for the numbers that it multiplies."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo.graph import Node
from aotxla.hlo.types import TYPES, ElementType

WORD_BITS = 32
ARITHMETIC = ("add", "subtract", "multiply")


class Encoding(NamedTuple):
    """With a `code`, an element of b is a word of codes, which are neighbours along the depth.

    With `factors`, an element of a is a word too: a `group` of the first type, whose products with as many of
    the second are summed by one instruction. A word of b yields several such groups, its `parts`.

    The `steps` make a weight of a code. Each is an arithmetic opcode, which takes the next of the operands
    after b, or the name of a type to round to. Those operands vary only with the depth's first dimension.
    """

    code: ElementType | None = None
    factors: tuple[ElementType, ...] = ()
    steps: tuple[str, ...] = ()

    @staticmethod
    def of(matmul: Node) -> Encoding:
        factors = tuple(TYPES[name] for name in matmul["factors"].split())
        return Encoding(TYPES.get(matmul["code"]), factors, tuple(matmul["steps"].split()))

    @property
    def attributes(self) -> dict[str, str]:
        code, factors = str(self.code or ""), " ".join(map(str, self.factors))
        return {"code": code, "factors": factors, "steps": " ".join(self.steps)}

    @property
    def group(self) -> int:
        return WORD_BITS // self.factors[0].bits if self.factors else 1

    @property
    def parts(self) -> int:
        return WORD_BITS // self.code.bits // self.group if self.code else 1

    @property
    def shifts(self) -> list[int]:
        """Where in a word each code lies. One shift of the word brings out a whole part."""
        bits, lane = self.code.bits if self.code else 0, WORD_BITS // self.group
        return [part * bits + n * lane for part in range(self.parts) for n in range(self.group)]

    @property
    def unpacked(self) -> Encoding:
        """That of b once each part has been made a weight, or a word of factors."""
        return Encoding(self.factors[1], self.factors) if self.factors else Encoding()

    @property
    def parameters(self) -> int:
        return sum(step in ARITHMETIC for step in self.steps)
