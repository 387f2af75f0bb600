"""A matrix multiply of which a call needs only some batches, rows or columns.

Its rows are numbered without gaps, so that a tile may have rows of several short sequences.
"""

from __future__ import annotations

from collections.abc import Iterator

from aotxla.emitters.dot import MatrixMultiply, Rows
from aotxla.emitters.extents import spread
from aotxla.emitters.places import Memory
from aotxla.hlo import sizes
from aotxla.hlo.index import Index
from aotxla.hlo.shapes import Segment
from aotxla.loops.ir import Pointer
from aotxla.plan.schedule.records import Panel


class OpenMatrixMultiply(MatrixMultiply):
    @property
    def segments(self) -> list[Segment]:
        return self.node.shape.segments(self.node["batch_rank"], -1)

    def _rows_of(self, batch: Index, tile: Index) -> Rows:
        b, first = self.b, tile * self.tile_rows
        total = b.size(sizes.product(x.clamped for x in self.segments), 0, self.rows)
        # Rows that follow one another are read from one address, so the last tile moves back to fit.
        top = b.clamp(first, 0, self.rows - self.tile_rows) if len(self.segments) == 1 else first
        return Rows(batch, first, top, b.clamp(total - top, 1, self.tile_rows), total)

    def _heights(self, rows: Rows, form: Panel) -> Iterator[tuple[Panel, list[Pointer]]]:
        """The lowest tile that covers the rows that are left."""
        b, below = self.b, 0
        for height, lower in (*form.lower, (self.tile_rows, form)):
            fits = b.all_of(
                [b.is_nonnegative(rows.height - below - 1), b.is_nonnegative(height - rows.height)]
            )
            for _ in b.only_if(fits):
                places = (self._place(rows.top + r, rows.total) for r in range(height))
                yield lower, [self._row(rows.batch, x) for x in places]
            below = height

    def _place(self, number: Index, total: Index) -> Index:
        b, segments = self.b, self.segments
        if len(segments) == 1:
            return number
        return spread(b, b.name(b.minimum(number, total - 1), 0, self.rows - 1), segments)

    def _finish(self, products: Memory, rows: Rows, column: Index, form: Panel) -> None:
        b, width = self.b, form.width
        end = None if form.epilogue.end is None else b.clamp(b.size(form.epilogue.end) - column, 0, width)
        for number in b.loop(rows.first, b.name(rows.top + rows.height, 1, self.rows)):
            source = b.name(number - rows.top, 0, self.tile_rows - 1) * width
            offset = (rows.batch * self.rows + spread(b, number, self.segments)) * self.columns + column
            self._finish_row(products, source, offset, form.epilogue, end)
