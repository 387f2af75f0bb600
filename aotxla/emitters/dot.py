"""The dot emitter's matrix multiply: loops round a register tile, with an epilogue on each finished tile.

The passes have chosen this route and packed the columns. The rows are read where they lie, each from an
address of its own, which is all that a convolution needs besides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.extents import spread
from aotxla.emitters.nest import Items, strips
from aotxla.emitters.places import Memory
from aotxla.hlo import types, views
from aotxla.hlo.encoding import Encoding, depth_of
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Pointer, Value
from aotxla.loops.label import Label
from aotxla.plan.schedule.records import Panel, Pass, Prefetch, Product, Stretch, Strips
from aotxla.plan.steps import Step

Epilogue = Callable[[Index, Value], None]


class Operands(NamedTuple):
    """Where a tile reads."""

    rows: list[Pointer]
    columns: Pointer
    parameters: list[Pointer]  # that decode the columns
    ahead: Pointer | None  # a panel before what it prefetches


class Rows(NamedTuple):
    """Those of a tile, by their numbers in one matrix."""

    batch: Index
    first: Index  # that no tile before has finished
    top: Index  # that it computes
    height: Index
    total: Index  # of the matrix


class MatrixMultiply:
    def __init__(self, elemental: Elemental, step: Step, schedule: Product, epilogue: Epilogue) -> None:
        assert step.hero is not None
        self.elemental, self.b, self.step, self.epilogue = elemental, elemental.b, step, epilogue
        self.node, self.lhs, self.schedule = step.hero, step.hero.operands[0], schedule
        self.batch, self.columns, self.panel = schedule.counts[0], self.node.dims[-1], self.node["panel"]
        self.rows, self.tile_rows = self.node.size // self.batch // self.columns, schedule.tile_rows
        self.depth, self.row_length = math.prod(depth_of(self.node)), self.lhs.size // self.batch // self.rows
        self.encoding = Encoding.of(self.node)
        self.b_depth = self.depth // self.encoding.parts

    def emit(self, label: Label, destination: Memory | None) -> None:
        """With a `destination`, the product has no epilogue and is stored there as it is."""
        for base in self.step.bases.values():
            self.elemental.stored(base)  # C locals are stored now, outside the kernel
        with self.b.kernel("matmul", label, self.schedule.share) as items:
            scratch = self._scratch()
            for batch, first_tile, panels, tiles in self._blocks(items):
                for panel, form in (x for number in panels for x in self._forms(number)):
                    operands = self._columns_of(batch, panel, form)
                    if scratch:
                        self._unpack(scratch.pointer(is_written=True), operands, form)
                        operands = Operands([], scratch.pointer(), [], None)
                    for n in self.b.loop(*tiles):
                        tile = self.b.name(first_tile + n, 0, (self.rows - 1) // self.tile_rows)
                        ahead = self._ahead(panel, n) if form.prefetch else None
                        self._tile(batch, tile, panel, form, operands._replace(ahead=ahead), destination)

    def _blocks(self, items: Items) -> Iterator[tuple[Index, Index, Iterable[Index], Items]]:
        """A batch, the first tile of a band, and the panels and that band's tiles that come next."""
        b, schedule, band = self.b, self.schedule, self.schedule.band
        counts = [b.size(real, 0, bound) for real, bound in zip(schedule.real_counts, schedule.counts)]
        batches = self.node.shape.segments(0, self.node["batch_rank"])
        # Threads share the innermost loop that there is, and take whole trips of the others.
        depth = 2 if band == 1 else 3
        for outer, inner in self._runs(items, counts[: depth + 1], schedule.counts):
            batch, first = spread(b, outer[0], batches), outer[1] * band
            if band == 1:
                yield batch, first, b.loop(*inner), (0, 1)
                continue
            is_whole = schedule.counts[1] == 1 or schedule.tiles == band * schedule.counts[1]
            limit = inner[1] if is_whole else b.minimum(inner[1], b.size(schedule.tiles) - first)
            for _ in b.only_if(b.is_nonnegative(0 if is_whole else limit - inner[0] - 1)):
                yield batch, first, outer[2:], (inner[0], b.name(limit, 0, band))

    def _runs(
        self, items: Items, counts: Sequence[Index], bounds: Sequence[int]
    ) -> Iterator[tuple[list[Index], Items]]:
        """The items of one call, as a position in the outer loops and a stretch of the innermost one."""
        b, (*outer, length), (start, limit) = self.b, counts, items
        if not self.schedule.share.is_forked:
            yield from ((at, (0, length)) for at in _nested(b, outer))
            return
        runs, most = math.prod(bounds[: len(outer)]), bounds[len(outer)]
        first, last = (b.name(b.unflatten(x, [runs, length])[0], 0, runs - 1) for x in (start, limit - 1))
        for run in b.loop(first, last + 1):
            at = [b.name(i, 0, n - 1) for i, n in zip(b.unflatten(run, outer), bounds)]
            before = b.times(run, length)
            yield (
                at,
                (b.clamp(start - before, 0, most - 1), b.name(b.minimum(limit - before, length), 1, most)),
            )

    def _forms(self, panel: Index) -> Iterator[tuple[Index, Panel]]:
        """The last panel may be narrower, and then has code of its own."""
        whole = self.columns // self.panel
        if self.schedule.last is None:
            yield panel, self.schedule.whole
            return
        for _ in self.b.only_if(self.b.is_nonnegative(whole - 1 - panel)):
            yield self.b.name(panel, 0, whole - 1), self.schedule.whole
        for _ in self.b.only_if(self.b.is_nonnegative(panel - whole)):
            yield whole, self.schedule.last

    def _scratch(self) -> Memory | None:
        whole = self.schedule.whole
        type = types.U32 if self.node.type.is_integer else self.node.type
        return whole.unpacking and Memory(self.b.temporary(type, self.depth * whole.width, "panel"))

    def _columns_of(self, batch: Index, panel: Index, form: Panel) -> Operands:
        rhs, parameters = self.node.operands[form.operand], self.node.operands[2:][: self.encoding.parameters]
        column = panel * self.panel
        return Operands(
            [],
            self._columns(rhs, batch, column if form.operand == 1 else 0),
            [self._columns(parameter, batch, column) for parameter in parameters],
            None,
        )

    def _unpack(self, scratch: Pointer, packed: Operands, form: Panel) -> None:
        assert form.unpacking is not None
        depth, strips, prefetch = form.unpacking
        layout = self._layout(packed, form, self.encoding, strips, prefetch)
        self.b.call("matmul.unpack", scratch, packed.columns, *packed.parameters, depth=depth, **layout)

    def _layout(
        self, operands: Operands, form: Panel, encoding: Encoding, strips: Strips, prefetch: Prefetch | None
    ) -> dict[str, Hashable]:
        """What a template must know to read the columns."""
        return {
            "type": types.U32 if self.node.type.is_integer else self.node.type,
            "width": form.width,
            "b_type": operands.columns.buffer.type,
            "encoding": encoding,
            "parameter_types": tuple(parameter.buffer.type for parameter in operands.parameters),
            "vectors": form.vectors,
            "strips": strips,
            "block_stride": self.node["strip"] if operands.parameters else 0,
            "prefetch": prefetch,
        }

    def _tile(
        self,
        batch: Index,
        tile: Index,
        panel: Index,
        form: Panel,
        operands: Operands,
        destination: Memory | None,
    ) -> None:
        rows, column = self._rows_of(batch, tile), panel * self.panel
        if destination and form.is_direct:
            first = (batch * self.rows + rows.top) * self.columns + column
            corner = destination.pointer(first, is_written=True)
            for lower, pointers in self._heights(rows, form):
                self._multiply(corner, self.columns, operands._replace(rows=pointers), lower, lower.passes[0])
            return
        products = self._local("tile", form.width)
        for lower, pointers in self._heights(rows, form):
            read = operands._replace(rows=pointers)
            if lower.summing:
                self._sum_chunks(products, read, lower, lower.summing)
            else:
                self._multiply(products.pointer(is_written=True), form.width, read, lower, lower.passes[0])
        self._finish(products, rows, column, form)

    def _rows_of(self, batch: Index, tile: Index) -> Rows:
        """The last tile overlaps the one before."""
        first = tile * self.tile_rows
        return Rows(
            batch, first, self.b.clamp(first, 0, self.rows - self.tile_rows), self.tile_rows, self.rows
        )

    def _heights(self, rows: Rows, form: Panel) -> Iterator[tuple[Panel, list[Pointer]]]:
        """Each form that the tile may take, with where its rows lie."""
        yield form, [self._row(rows.batch, rows.top + r) for r in range(self.tile_rows)]

    def _row(self, batch: Index, row: Index) -> Pointer:
        return self._pointer(self.lhs, (batch * self.rows + row) * self.row_length)

    def _finish(self, products: Memory, rows: Rows, column: Index, form: Panel) -> None:
        shared = self.b.name(rows.first - rows.top, 0, -self.rows % self.tile_rows)
        for r in self.b.loop(shared, self.tile_rows):
            offset = (rows.batch * self.rows + rows.top + r) * self.columns + column
            self._finish_row(products, r * form.width, offset, form.epilogue)

    def _local(self, name: str, width: int) -> Memory:
        return Memory(self.b.local(self.node.type, max(2, self.tile_rows * width), name))

    def _sum_chunks(self, totals: Memory, operands: Operands, form: Panel, summing: Stretch) -> None:
        b, chunk = self.b, self._local("chunk", form.width)
        for offset in _offsets(b, summing):
            totals.write(b, offset, b.constant(0, self.node.type))
        for part in form.passes:
            counts = [b.size(loop.end or loop.steps, 0, loop.steps) for loop in part.outer]
            for trip in b.loop(0, b.product(counts)):
                at = [
                    (b.name(i, 0, loop.steps - 1) if any(x.end for x in part.outer) else i, loop)
                    for i, loop in zip(b.unflatten(trip, counts) if counts else (), part.outer)
                ]
                if part.counter:
                    b.symbols[part.counter] = at[-1][0]
                down = sum((i * loop.b_stride for i, loop in at), part.b_offset)
                along = sum((i * loop.a_stride for i, loop in at), part.a_offset)
                moved = Operands(
                    [_moved(row, along) for row in operands.rows],
                    _moved(operands.columns, down),
                    operands.parameters,
                    operands.ahead
                    and _moved(operands.ahead, down // self.node["strip"] * self.schedule.prefetched),
                )
                self._multiply(chunk.pointer(is_written=True), form.width, moved, form, part)
                for offset in _offsets(b, summing):
                    totals.write(b, offset, b.op("add", totals.current(b, offset), chunk.current(b, offset)))

    def _multiply(self, result: Pointer, stride: int, operands: Operands, form: Panel, part: Pass) -> None:
        rows, columns, parameters, ahead = operands
        row_offsets = tuple(row.offset - rows[0].offset for row in rows)
        is_strided = all(isinstance(offset, int) for offset in row_offsets)
        encoding = self.encoding.unpacked if form.unpacking else self.encoding
        self.b.call(
            "bytes.tile" if encoding.is_hinted else "matmul.tile",
            result,
            columns,
            *parameters,
            *([ahead] if ahead else []),
            *(rows[:1] if is_strided else rows),
            *(self.b.size(loop.end, 0, loop.steps) for loop in part.inner if loop.end),
            rows=len(rows),
            **self._layout(operands, form, encoding, form.strips, form.prefetch),
            stored_type=self.node.type,
            a_type=self.lhs.type,
            row_offsets=row_offsets if is_strided else None,
            result_stride=stride,
            depth=part._replace(outer=(), a_offset=0, b_offset=0, counter=None),
        )

    def _finish_row(
        self, products: Memory, source: Index, offset: Index, stretch: Stretch, end: Index | None = None
    ) -> None:
        for column in _offsets(self.b, stretch, end):
            self.epilogue(offset + column, products.current(self.b, source + column))

    def _columns(self, packed: Node, batch: Index, column: Index) -> Pointer:
        matrix, strip = batch * (packed.size // self.batch), self.node["strip"]
        if not strip:
            return self._pointer(packed, matrix + column)
        one_strip = math.prod(packed.dims[self.node["batch_rank"] + 1 :])
        return self._pointer(packed, matrix + column // strip * one_strip + column % strip)

    def _ahead(self, panel: Index, tile: Index) -> Pointer:
        """Each tile fetches its share of the next panel, or that panel's first tile would wait for memory."""
        share = self.b.clamp(
            tile * self.schedule.prefetched, 0, self.node["strip"] - self.schedule.prefetched
        )
        return self._pointer(self.node.operands[1], (panel * self.panel + share) * self.b_depth)

    def _pointer(self, operand: Node, offset: Index) -> Pointer:
        """In the array that the plan has chosen to read the operand from."""
        base = self.step.bases[operand]
        return self.elemental.stored(base).pointer(
            views.address_in(base, operand, offset, self.elemental.start)
        )


def _offsets(b: Builder, stretch: Stretch, end: Index | None = None) -> Iterator[Index]:
    for strip in strips(b, stretch, end=end):
        for lane in b.lanes(strip.width):
            yield from (first + lane for first in strip.firsts)


def _nested(b: Builder, counts: Sequence[Index]) -> Iterator[list[Index]]:
    if not counts:
        yield []
        return
    for outer in _nested(b, counts[:-1]):
        yield from ([*outer, i] for i in b.loop(0, counts[-1]))


def _moved(pointer: Pointer, by: Index) -> Pointer:
    return pointer._replace(offset=pointer.offset + by)
