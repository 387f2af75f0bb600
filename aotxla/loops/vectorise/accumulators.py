"""Local arrays with an element for each lane, such as a reduction's totals, become vector variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aotxla.hlo import index, types
from aotxla.hlo.types import PRED
from aotxla.loops import ir
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Block, Buffer, Pointer, Value
from aotxla.loops.types import with_lanes
from aotxla.loops.vectorise.memory import part_count
from aotxla.loops.vectorise.shuffles import Pick, assemble
from aotxla.loops.vectorise.spans import Spans, lanes_for


def find_accumulators(body: Block) -> set[Buffer]:
    """The local arrays that are indexed by nothing but constants and lanes."""
    lanes = {x.variable for x in ir.walk(body) if isinstance(x, ir.For) and x.is_vector}
    fit: dict[Buffer, bool] = {}
    for statement in ir.walk(body):
        for part in ir.parts(statement):
            if isinstance(part, Pointer) and part.buffer.storage == "local":
                is_plain = isinstance(statement, Value | ir.Store) and lanes >= {
                    *index.variables(part.offset)
                }
                fit[part.buffer] = fit.get(part.buffer, True) and is_plain
    return {buffer for buffer, fits in fit.items() if fits}


class Accumulator:
    """A variable for each span of each part of the array's numbers. Preds are kept as a mask."""

    def __init__(self, b: Builder, array: Buffer, block: Block) -> None:
        mask_bytes = max(1, min(8, b.target.vector_bytes // lanes_for(range(array.size))))
        self.b, self.type = b, types.signed(8 * mask_bytes) if array.type is PRED else array.type.real
        self.parts = [
            {
                span: Buffer(with_lanes(self.type, lanes_for(span)), 1, "variable", array.name, block)
                for span in Spans(b, array.size).of(self.type)
            }
            for _ in range(part_count(array))
        ]

    def load(self, part: int, offsets: Sequence[int]) -> list[Pick]:
        spans = {span: self.b.load(variable) for span, variable in self.parts[part].items()}
        return [next(Pick(x, n - span.start) for span, x in spans.items() if n in span) for n in offsets]

    def store(self, part: int, picks: Mapping[int, Pick]) -> None:
        for span, variable in self.parts[part].items():
            if any(n in picks for n in span):
                kept = dict(zip(span, self.load(part, span)))
                value = assemble(self.b, [picks.get(n) or kept[n] for n in span], variable.type.lanes)
                self.b.store(variable, 0, value)
