"""The loops of a reduction.

Along a row, each lane of a vector accumulates its own share, and the lanes are combined as a tree. Down
columns, each lane is one result. Either way the accumulators are a few vectors, which stay in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import Cursor, kernels
from aotxla.hlo import build
from aotxla.hlo.graph import Computation
from aotxla.hlo.index import Index
from aotxla.hlo.patterns import monoids
from aotxla.loops.ir import Buffer, Value
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Axis, Nest

Values = Sequence[Value]


@dataclass
class Reduction:
    elemental: Elemental
    combiner: Computation
    initial: Values
    step: Callable[[Index, Values], Values]  # the totals after the element at an offset
    finish: Callable[[Index, Values], None]  # takes the totals for an offset of the result

    def __post_init__(self) -> None:
        self.b = self.elemental.b
        self.opcodes = monoids(self.combiner)

    def emit(self, nest: Nest, label: Label) -> None:
        inner = [axis for axis in nest.axes if axis.is_reduced]
        for kernel in kernels(self.b, nest, "reduce", label):
            for cursor in kernel.over([axis for axis in nest.axes if not axis.is_reduced]):
                (self._row if nest.vector in inner else self._columns)(cursor, inner)

    def _accumulators(self, nest: Nest, vectors: int, width: int, start: Values) -> list[list[list[Buffer]]]:
        """For each result that is computed side by side, and each vector of a strip."""
        accumulators = [
            [[self.b.local(x.type, width, "total") for x in start] for _ in range(vectors)]
            for _ in range(math.prod(axis.extent for axis in nest.unrolled))
        ]
        for lane in self.b.lanes(width):
            for vector in itertools.chain(*accumulators):
                self._store(vector, lane, start)
        return accumulators

    def _load(self, vector: Sequence[Buffer], lane: Index) -> list[Value]:
        return [self.b.load(buffer, lane) for buffer in vector]

    def _store(self, vector: Sequence[Buffer], lane: Index, values: Values) -> None:
        for buffer, value in zip(vector, values):
            self.b.store(buffer, lane, value)

    def _columns(self, cursor: Cursor, axes: Sequence[Axis]) -> None:
        accumulators = self._accumulators(
            cursor.nest, len(cursor.strip.firsts), cursor.strip.width, self.initial
        )
        for inner in cursor.over(axes):
            for lane in inner.lanes():
                vector = accumulators[lane.copy][lane.vector]
                self._store(
                    vector, lane.number, self.step(lane.point.offset, self._load(vector, lane.number))
                )
        for lane in cursor.lanes():
            self.finish(lane.point.result, self._load(accumulators[lane.copy][lane.vector], lane.number))

    def _row(self, cursor: Cursor, axes: Sequence[Axis]) -> None:
        nest, stretches = cursor.nest, cursor.box.stretches
        width = max(2, 1 << (max(stretch.width for stretch in stretches) - 1).bit_length())
        vectors = max(min(x.group, math.ceil((x.limit - x.start) / x.width)) for x in stretches)
        identities = [
            self.b.constant(build.identity(op, x.type), x.type) for op, x in zip(self.opcodes, self.initial)
        ]
        accumulators = self._accumulators(nest, vectors, width, identities or self.initial)
        for inner in cursor.over(axes):
            for lane in inner.lanes():
                vector = accumulators[lane.copy][lane.vector]
                before = self._load(vector, lane.number)
                after = self.step(lane.point.offset, before)
                if live := inner.strip.live:
                    tests = lane.number - live[0], live[1] - 1 - lane.number
                    counts = self.b.all_of([*map(self.b.is_nonnegative, tests)])
                    after = [self.b.select(counts, *pair) for pair in zip(after, before)]
                self._store(vector, lane.number, after)
        for lane in cursor.lanes():
            totals = self._combine_lanes(nest, accumulators[lane.copy], width)
            self.finish(lane.point.result, self._tree(nest, [self.initial, totals]) if identities else totals)

    def _combine_lanes(self, nest: Nest, vectors: list[list[Buffer]], width: int) -> Values:
        parts = [(vector, 0) for vector in vectors]
        while width > 2 or len(parts) > 1:
            if len(parts) == 1:
                width //= 2
                parts.append((parts[0][0], width))
            halved = [self.b.local(buffer.type, width, "partial") for buffer in vectors[0]]
            for lane in self.b.lanes(width):
                self._store(
                    halved,
                    lane,
                    self._tree(nest, [self._load(vector, first + lane) for vector, first in parts]),
                )
            parts = [(halved, 0)]
        return self._tree(nest, [self._load(parts[0][0], lane) for lane in range(width)])

    def _tree(self, nest: Nest, terms: Sequence[Values]) -> Values:
        return self.elemental.combine_as_tree(nest.lane_combiner or self.combiner, terms)
