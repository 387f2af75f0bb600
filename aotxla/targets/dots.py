"""The instructions that add a few products of narrow numbers to each sum of a vector.

A row here is a micro-kernel: the passes pack the operands for its types, and the register tile names it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from aotxla.hlo.types import BF16, F32, S8, S16, S32, U8, ElementType
from aotxla.targets.features import DOTPROD, FEATURES, Feature
from aotxla.targets.processors import Target


class DotInstruction(NamedTuple):
    mnemonic: str
    factors: tuple[ElementType, ElementType]
    sum: ElementType
    architecture: str
    feature: Feature | None  # None if every processor of the architecture has it
    vector_bytes: tuple[int, ...]
    is_swapped: bool = False  # it takes the columns first


DOT_INSTRUCTIONS = (  # best first
    DotInstruction("vpdpbusd", (U8, S8), S32, "x86_64", FEATURES["avx512vnni"], (16, 32, 64)),
    DotInstruction("vpdpbusd", (U8, S8), S32, "x86_64", FEATURES["avxvnni"], (16, 32)),
    DotInstruction("vpdpbusd", (S8, U8), S32, "x86_64", FEATURES["avx512vnni"], (16, 32, 64), True),
    DotInstruction("vpdpbusd", (S8, U8), S32, "x86_64", FEATURES["avxvnni"], (16, 32), True),
    DotInstruction("vpdpwssd", (S16, S16), S32, "x86_64", FEATURES["avx512vnni"], (16, 32, 64)),
    DotInstruction("vpdpwssd", (S16, S16), S32, "x86_64", FEATURES["avxvnni"], (16, 32)),
    DotInstruction("pmaddwd", (S16, S16), S32, "x86_64", None, (16, 32, 64)),
    # Its sums saturate, so it takes only the rows of a product that have been looked over for that.
    DotInstruction("vpmaddubsw", (U8, S8), S16, "x86_64", FEATURES["avx2"], (32, 64)),
    DotInstruction("vdpbf16ps", (BF16, BF16), F32, "x86_64", FEATURES["avx512bf16"], (16, 32, 64)),
    DotInstruction("sdot", (S8, S8), S32, "aarch64", DOTPROD, (16,)),
    DotInstruction("udot", (U8, U8), S32, "aarch64", DOTPROD, (16,)),
)


def dot_instructions(target: Target, sum: ElementType) -> Iterator[DotInstruction]:
    for row in DOT_INSTRUCTIONS:
        if (row.architecture, row.sum) == (target.architecture, sum) and row.feature in (
            None,
            *target.features,
        ):
            yield row
