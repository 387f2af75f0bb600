"""The loops of a reduction.

Along a row, each lane of a vector accumulates its own share, and the lanes are combined as a tree. Down
columns, each lane is one result. Either way the accumulators are a few vectors, which stay in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from aotxla.emitters.axes import Axis, Point, choose_loops
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import Cursor, Lane, Nest
from aotxla.hlo import build, types
from aotxla.hlo.graph import Computation
from aotxla.hlo.index import Index
from aotxla.hlo.patterns import is_arg_extreme, monoids
from aotxla.loops.ir import Buffer, Value
from aotxla.targets import cost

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
        self.lane_combiner = _keeping_first_nan(self.combiner)

    def emit(
        self, dims: Sequence[int], reduced: Collection[int], label: str, may_repeat: bool, in_order: bool
    ) -> None:
        may_reorder = not in_order and (bool(self.opcodes) or is_arg_extreme(self.combiner))
        loops = choose_loops(self.b, dims, reduced, self._sample, may_reorder)
        along_rows = loops.vector is not None and loops.vector.is_reduced
        chains = cost.accumulators(loops.trace.cost, loops.copies) if loops.vector else 1
        nest = Nest(self.b, loops, may_repeat or along_rows, chains)
        inner = [axis for axis in loops.axes if axis.is_reduced]
        for kernel in nest.kernels("reduce", label):
            for cursor in kernel.over([axis for axis in loops.axes if not axis.is_reduced]):
                (self._row if along_rows else self._columns)(cursor, inner)

    def _sample(self, at: Point) -> None:
        totals = [self.b.load(self.b.local(x.type, 1, "total")) for x in self.initial]
        self.step(at.offset, totals)

    def _accumulators(self, copies: int, vectors: int, width: int, start: Values) -> list[list[list[Buffer]]]:
        """For each result that is computed side by side, and each vector of a strip."""
        accumulators = [
            [[self.b.local(x.type, width, "total") for x in start] for _ in range(vectors)]
            for _ in range(copies)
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
            cursor.nest.loops.copies, len(cursor.strip.vectors), cursor.strip.width, self.initial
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
        nest = cursor.nest
        assert nest.loops.vector is not None
        extent = nest.loops.vector.extent
        width = cost.vector_width(extent, nest.pace.lanes)
        identities = [
            self.b.constant(build.identity(op, x.type), x.type) for op, x in zip(self.opcodes, self.initial)
        ]
        start = identities or self.initial
        vectors = min(nest.pace.group, math.ceil(extent / width))
        accumulators = self._accumulators(nest.loops.copies, vectors, width, start)
        for inner in cursor.over(axes):
            for lane in inner.lanes():
                # A stretch between the edges of a pad may take more vectors, and narrower, than the row.
                vector = accumulators[lane.copy][lane.vector % vectors]
                old = self._load(vector, lane.number)
                self._store(
                    vector, lane.number, self._unless_repeated(lane, self.step(lane.point.offset, old), old)
                )
        for lane in cursor.lanes():
            totals = self._combine_lanes(accumulators[lane.copy], width)
            self.finish(lane.point.result, self._tree([self.initial, totals]) if identities else totals)

    def _unless_repeated(self, lane: Lane, new: Values, old: Values) -> Values:
        if lane.repeated == 0 or {"add", "multiply", "xor"}.isdisjoint(self.opcodes):
            return new
        # As wide as a lane, so that the mask needs no packing.
        counter = types.signed(8 * min(8, old[0].type.bytes))
        is_new = self.b.compare(
            "GE", self.b.integer(lane.number, counter), self.b.integer(lane.repeated, counter)
        )
        return [self.b.select(is_new, *pair) for pair in zip(new, old)]

    def _combine_lanes(self, vectors: list[list[Buffer]], width: int) -> Values:
        parts = [(vector, 0) for vector in vectors]
        while width > cost.SCALAR_TREE_LANES or len(parts) > 1 < width:
            if len(parts) == 1:
                width //= 2
                parts.append((parts[0][0], width))
            halved = [self.b.local(buffer.type, width, "partial") for buffer in vectors[0]]
            for lane in self.b.lanes(width):
                self._store(
                    halved, lane, self._tree([self._load(vector, first + lane) for vector, first in parts])
                )
            parts = [(halved, 0)]
        return self._tree([self._load(parts[0][0], lane) for lane in range(width)])

    def _tree(self, terms: Sequence[Values]) -> Values:
        return self.elemental.combine_as_tree(self.lane_combiner, terms)


def _keeping_first_nan(combiner: Computation) -> Computation:
    """Of two NaNs an argmax keeps the one on the left, but lanes are not in the order of their indices."""
    if not is_arg_extreme(combiner) or combiner.results[0].type.kind != "float":
        return combiner
    (a, i, b, j), (value, position) = combiner.parameters, combiner.results
    both_nan = build.and_(build.compare("NE", a, a), build.compare("NE", b, b))
    position = build.select(both_nan, build.minimum(i, j), position)
    return Computation(combiner.name, combiner.parameters, build.tuple_of([value, position]))
