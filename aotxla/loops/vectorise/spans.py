"""Values that differ from lane to lane, held in as many registers as their type needs.

A loop may have more lanes than a register has for its wider types, and C compilers handle a vector badly once
it outgrows a register. So each op is done span by span, at the width of its own types. A span that is not a
power of two fills the next one, and its spare lanes are never stored.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from aotxla.hlo.types import ElementType
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Value
from aotxla.loops.types import with_lanes
from aotxla.loops.vectorise.shuffles import Pick, assemble, parts_of, splat


@dataclass(eq=False)
class Varying:
    type: ElementType  # of a lane
    pieces: dict[range, Value]  # by the lanes that each holds
    regrouped: dict[range, Value] = field(default_factory=dict)

    @property
    def picks(self) -> list[Pick]:
        return [Pick(piece, n) for span, piece in self.pieces.items() for n in range(len(span))]


def lanes_for(span: range) -> int:
    return max(2, 1 << (len(span) - 1).bit_length())


class Spans:
    """Those of a loop of `count` lanes. A scalar stands for itself in every lane."""

    def __init__(self, b: Builder, count: int) -> None:
        self.b, self.count = b, count

    def of(self, *types: ElementType) -> list[range]:
        length = max(2, self.b.target.vector_bytes // max(type.real.bytes for type in types))
        return [range(start, min(start + length, self.count)) for start in range(0, self.count, length)]

    def get(self, x: Varying | Value, span: range) -> Value:
        if isinstance(x, Value):
            return splat(self.b, x, lanes_for(span))
        if span not in x.pieces and span not in x.regrouped:
            x.regrouped[span] = assemble(self.b, x.picks[span.start : span.stop], lanes_for(span))
        return x.pieces.get(span) or x.regrouped[span]

    def define(
        self, type: ElementType, op: str, *operands: Varying | Value, detail: Hashable = ()
    ) -> Varying:
        pieces = {}
        for span in self.of(type, *(x.type for x in operands)):
            vectors = tuple(self.get(x, span) for x in operands)
            pieces[span] = self.b.define(with_lanes(type, lanes_for(span)), op, vectors, detail)
        return Varying(type, pieces)

    def convert(self, x: Varying, type: ElementType) -> Varying:
        return x if x.type is type else self.define(type, "convert", x)

    def parts(self, x: Varying | Value) -> list[Varying]:
        """A real number itself, or the two parts of a complex one."""
        spans = self.of(x.type)
        each = [parts_of(self.b, self.get(x, span)) for span in spans]
        return [Varying(x.type.real, dict(zip(spans, pieces))) for pieces in zip(*each)]

    def assemble(self, picks: Sequence[Pick]) -> Varying:
        type = picks[0].source.type.element
        return Varying(
            type, {s: assemble(self.b, picks[s.start : s.stop], lanes_for(s)) for s in self.of(type)}
        )

    def pack(self, scalars: Sequence[Value]) -> Varying:
        type = scalars[0].type
        return Varying(type, {span: self.packed(scalars[span.start : span.stop]) for span in self.of(type)})

    def packed(self, scalars: Sequence[Value]) -> Value:
        """One vector, whose spare lanes repeat the last."""
        lanes = lanes_for(range(len(scalars)))
        if len(set(scalars)) == 1:
            return splat(self.b, scalars[0], lanes)
        filled = (*scalars, *[scalars[-1]] * (lanes - len(scalars)))
        return self.b.define(with_lanes(scalars[0].type, lanes), "pack", filled)

    def constants(self, numbers: Sequence[int], type: ElementType) -> list[Value]:
        """They wrap, as indices do in a narrow type."""
        return [self.b.constant(n, type) for n in np.array(numbers).astype(type.dtype)]
