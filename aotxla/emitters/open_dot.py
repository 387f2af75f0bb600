"""A matrix multiply of which a call needs only some batches, rows or columns.

Its rows are numbered without gaps, so that a tile may have rows of several short sequences.
"""

from __future__ import annotations

from collections.abc import Iterator

from aotxla.emitters.dot import MatrixMultiply, Operands
from aotxla.emitters.extents import spread
from aotxla.emitters.nest import strips
from aotxla.emitters.places import Memory
from aotxla.hlo import sizes
from aotxla.hlo.index import Index
from aotxla.hlo.shapes import Segment
from aotxla.plan.schedule.records import Panel


class OpenMatrixMultiply(MatrixMultiply):
    def _tile(
        self,
        batch: Index,
        tile: Index,
        panel: Index,
        form: Panel,
        operands: Operands,
        destination: Memory | None,
    ) -> None:
        b, width, segments = self.b, form.width, self.node.shape.segments(self.node["batch_rank"], -1)
        count = b.size(sizes.product(x.clamped for x in segments), 0, self.rows)
        first, column = tile * self.tile_rows, panel * self.panel
        # Rows that follow one another are read from one address, so the last tile moves back to fit.
        top = b.clamp(first, 0, self.rows - self.tile_rows) if len(segments) == 1 else first
        left = b.clamp(count - top, 1, self.tile_rows)

        def with_rows(height: int) -> Operands:
            rows = (self._row(top + r, count, segments) for r in range(height))
            return operands._replace(
                rows=[self._pointer(self.lhs, (batch * self.rows + x) * self.row_length) for x in rows]
            )

        if destination and len(segments) == 1 and not form.summing and form.epilogue.limit == width:
            corner = destination.pointer((batch * self.rows + top) * self.columns + column, is_written=True)
            for height, lower in self._heights(left, form):
                self._multiply(corner, self.columns, with_rows(height), lower, lower.passes[0])
            return
        products = self._local("tile", width)
        for height, lower in self._heights(left, form):
            if lower.summing:
                self._sum_chunks(products, with_rows(height), lower, lower.summing)
            else:
                self._multiply(
                    products.pointer(is_written=True), width, with_rows(height), lower, lower.passes[0]
                )
        end = None if form.epilogue.end is None else b.clamp(b.size(form.epilogue.end) - column, 0, width)
        for number in b.loop(first, b.name(top + left, 1, self.rows)):
            source = b.name(number - top, 0, self.tile_rows - 1) * width
            offset = (batch * self.rows + spread(b, number, segments)) * self.columns + column
            for strip in strips(b, form.epilogue, end=end):
                for lane in b.lanes(strip.width):
                    for at in strip.firsts:
                        self.epilogue(offset + at + lane, products.current(b, source + at + lane))

    def _row(self, number: Index, count: Index, segments: list[Segment]) -> Index:
        if len(segments) == 1:
            return number
        return spread(self.b, self.b.name(self.b.minimum(number, count - 1), 0, self.rows - 1), segments)

    def _heights(self, left: Index, form: Panel) -> Iterator[tuple[int, Panel]]:
        """The lowest tile that covers the rows that are left."""
        b, below = self.b, 0
        for height, lower in (*form.lower, (self.tile_rows, form)):
            fits = b.all_of([b.is_nonnegative(left - below - 1), b.is_nonnegative(height - left)])
            for _ in b.only_if(fits):
                yield height, lower
            below = height
