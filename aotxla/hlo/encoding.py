"""How the operands of a `matmul` stand for the numbers that it multiplies."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo.graph import Node
from aotxla.hlo.types import TYPES, ElementType

WORD_BITS = 32
ARITHMETIC = ("add", "subtract", "multiply", "divide")
SCALINGS = ("multiply", "divide")


class Encoding(NamedTuple):
    """With a `code`, an element of b is a word of codes, which are neighbours along the depth.

    With `factors`, an element of a is a word too: a `group` of the first type, whose products with as many of
    the second are summed by one instruction. A word of b yields several such groups, its `parts`.

    The `steps` make a weight of a code. Each is an arithmetic opcode, which takes the next of the operands
    after b, or the name of a type to round to. Those operands vary only with the depth's first dimension.

    If `is_hinted`, the second half of each row of a is no part of the product. It has the same numbers in the
    form of `templates/dot/bytes.c.j2`, which a tile may read instead.
    """

    code: ElementType | None = None
    factors: tuple[ElementType, ...] = ()
    steps: tuple[str, ...] = ()
    is_hinted: bool = False

    @staticmethod
    def of(matmul: Node) -> Encoding:
        factors = tuple(TYPES[name] for name in matmul["factors"].split())
        return Encoding(TYPES.get(matmul["code"]), factors, tuple(matmul["steps"].split()), matmul["hinted"])

    @property
    def attributes(self) -> dict[str, str | bool]:
        code, factors = str(self.code or ""), " ".join(map(str, self.factors))
        return {"code": code, "factors": factors, "steps": " ".join(self.steps), "hinted": self.is_hinted}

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


def depth_of(matmul: Node) -> tuple[int, ...]:
    """Those of a, without any hints."""
    *outer, last = matmul.operands[0].dims[-matmul["depth_rank"] :]
    return (*outer, last // 2 if matmul["hinted"] else last)
