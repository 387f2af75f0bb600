"""The dot emitter's matrix multiply: loops round a register tile, with an epilogue on each finished tile.

`passes.dots` has chosen this route and packed the columns. The rows are read where they lie, each from an
address of its own, which is all that a convolution needs besides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.nest import Pace, strips
from aotxla.emitters.places import Memory
from aotxla.emitters.probe import probe
from aotxla.hlo import index, types, views
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.loops.ir import Pointer, Value
from aotxla.plan.steps import Step
from aotxla.targets import cost

Epilogue = Callable[[Index, Value], None]


class DepthLoop(NamedTuple):
    steps: int
    a_stride: int
    b_stride: int


class Columns(NamedTuple):
    """One vector of a tile's row."""

    first: int
    lanes: int


class MatrixMultiply:
    def __init__(self, elemental: Elemental, step: Step, epilogue: Epilogue) -> None:
        assert step.hero is not None
        self.elemental, self.b, self.step, self.epilogue = elemental, elemental.b, step, epilogue
        self.node = node = step.hero
        self.lhs = node.operands[0]
        self.depth_dims = self.lhs.dims[self.lhs.rank - node["depth_rank"] :]
        self.depth, self.columns, self.panel = math.prod(self.depth_dims), node.dims[-1], node["panel"]
        self.batch = math.prod(node.dims[: node["batch_rank"]])
        self.rows = node.size // self.batch // self.columns
        self.panels = math.ceil(self.columns / self.panel)
        self.lanes = self.b.target.lanes(node.type)
        self.prefetched = 0  # elements for each step along the depth
        vectors = math.ceil(self.panel / self.lanes)
        self.tile_rows = cost.register_tile(self.b.target, node.type, self.rows, self.columns, vectors).rows

    def emit(self, label: str, destination: Memory | None) -> None:
        """With a `destination`, the product has no epilogue and is stored there as it is."""
        b, tiles = self.b, math.ceil(self.rows / self.tile_rows)
        for base in self.step.bases.values():
            self.elemental.stored(base)  # C locals are stored now, outside the kernel
        trace = probe(
            b, [self.node.size], lambda at: self.epilogue(at[0], b.load(b.local(self.node.type, 1, "")))
        )
        lanes = max(1, b.target.vector_bytes // trace.widest) if trace.is_straight else 1
        pace = Pace(lanes, not self.step.in_place, trace.cost <= cost.CHEAP_BODY)
        # The operand that the inner loop runs over is read again and again, so it should stay in cache.
        panel_bytes = self.depth * self.columns * self.node.type.bytes
        panels_inside = panel_bytes <= b.target.l2_bytes * cost.PANELS_SHARE_OF_L2
        has_cold_panels = not panels_inside and self.batch == 1 and self.node["fixed"]
        if has_cold_panels and self.node["packed"] and self.panels > 2 and tiles > 1:
            self.prefetched = self.panel // tiles
        counts = [self.batch, *([tiles, self.panels] if panels_inside else [self.panels, tiles])]
        work, items = cost.work(self.node) + self.node.size * trace.cost, math.prod(counts)
        if self.rows % self.tile_rows:
            destination = None  # the last two tiles overlap, and threads would both store what they share
        with b.shared_kernel("matmul", label, work, items) as share:
            for batch, outer, inner in self._positions(counts, share):
                tile, panel = (outer, inner) if panels_inside else (inner, outer)
                for number, width in self._widths(panel):
                    self._tile(batch, tile, number, width, pace, destination)

    def _positions(self, counts: list[int], share: tuple[Index, Index]) -> Iterator[list[Index]]:
        b = self.b
        if share == (0, math.prod(counts)):
            for batch in b.loop(0, counts[0]):
                for outer in b.loop(0, counts[1]):
                    yield from ([batch, outer, inner] for inner in b.loop(0, counts[2]))
        else:
            for item in b.loop(*share):
                yield [b.name(i, 0, count - 1) for i, count in zip(index.unflatten(item, counts), counts)]

    def _widths(self, panel: Index) -> Iterator[tuple[Index, int]]:
        """The last panel may be narrower, and then has code of its own."""
        whole, rest = divmod(self.columns, self.panel)
        if not rest:
            yield panel, self.panel
            return
        for _ in self.b.only_if(self.b.is_nonnegative(whole - 1 - panel)):
            yield self.b.name(panel, 0, whole - 1), self.panel
        for _ in self.b.only_if(self.b.is_nonnegative(panel - whole)):
            yield whole, rest

    def _tile(
        self, batch: Index, tile: Index, panel: Index, width: int, pace: Pace, destination: Memory | None
    ) -> None:
        """The last tile of rows overlaps the one before, and its epilogue skips what they share."""
        b, type = self.b, self.node.type
        first_row = b.clamp(tile * self.tile_rows, 0, self.rows - self.tile_rows)
        row, column = batch * self.rows + first_row, panel * self.panel
        rows = [self._pointer(self.lhs, (row + r) * self.depth) for r in range(self.tile_rows)]
        row_offsets = tuple(pointer.offset - rows[0].offset for pointer in rows)
        is_strided = all(isinstance(offset, int) for offset in row_offsets)
        rhs = self.node.operands[1 if width == self.panel else -1]
        columns, loops = self._columns(rhs, batch, panel, width), self._depth_loops(rhs)
        prefetches = self.prefetched > 0 and width == self.panel
        products = destination or Memory(b.local(type, max(2, self.tile_rows * width), "tile"))
        b.call(
            "matmul.tile",
            products.pointer(row * self.columns + column if destination else 0, is_written=True),
            columns,
            *([self._ahead(rhs, panel, tile)] if prefetches else []),
            *(rows[:1] if is_strided else rows),
            type=types.U32 if type.is_integer else type,
            rows=self.tile_rows,
            width=width,
            stored_type=type,
            b_type=rhs.type,
            is_paired=self.node["paired"],
            vectors=self._vectors(width),
            row_offsets=row_offsets if is_strided else None,
            result_stride=self.columns if destination else width,
            loops=loops,
            chains=self._chains(width, loops),
            prefetch_bytes=self.prefetched * rhs.type.bytes if prefetches else 0,
        )
        if destination is None:
            shared = b.name(tile * self.tile_rows - first_row, 0, -self.rows % self.tile_rows)
            for r in b.loop(shared, self.tile_rows):
                self._finish_row(products, r * width, (row + r) * self.columns + column, width, pace)

    def _finish_row(self, products: Memory, source: Index, offset: Index, width: int, pace: Pace) -> None:
        for strip in strips(self.b, 0, width, pace):
            for lane in self.b.lanes(strip.width):
                for column in (vector.first + lane for vector in strip.vectors):
                    self.epilogue(offset + column, products.current(self.b, source + column))

    def _columns(self, rhs: Node, batch: Index, panel: Index, width: int) -> Pointer:
        matrix = batch * (rhs.size // self.batch)
        if not self.node["packed"]:
            return self._pointer(rhs, matrix + panel * self.panel)
        return self._pointer(rhs, matrix + (panel * self.depth * width if width == self.panel else 0))

    def _ahead(self, weights: Node, panel: Index, tile: Index) -> Pointer:
        """Each tile fetches its share of the next panel, or that panel's first tile would wait for memory."""
        following = self.b.clamp(panel + 1, 0, self.columns // self.panel - 1)
        return self._pointer(weights, (following * self.panel + tile * self.prefetched) * self.depth)

    def _address(self, operand: Node, offset: Index, start: views.Starts) -> Index:
        """In the array that the plan has chosen to read the operand from."""
        addresses = views.addresses(operand, offset, start)
        return next(address for array, address in addresses if array is self.step.bases[operand])

    def _pointer(self, operand: Node, offset: Index) -> Pointer:
        memory = self.elemental.stored(self.step.bases[operand])
        return memory.pointer(self._address(operand, offset, self.elemental.start))

    def _vectors(self, width: int) -> tuple[Columns, ...]:
        """Whole vectors, then the narrowest that covers the rest, overlapping the one before."""
        lanes = cost.vector_width(width, self.lanes)
        vectors = [Columns(first, lanes) for first in range(0, width - lanes + 1, lanes)]
        if rest := width % lanes:
            narrow = 1 << (rest - 1).bit_length()
            vectors.append(Columns(width - narrow, narrow))
        return tuple(vectors)

    def _strides(self, operand: Node, first: int) -> list[int]:
        axes, offset = views.any_element(operand.dims)
        address = self._address(operand, offset, views.unknown_start)
        return [index.stride(address, axis) or 0 for axis in axes[first : first + len(self.depth_dims)]]

    def _depth_loops(self, rhs: Node) -> tuple[DepthLoop, ...]:
        rank = len(self.depth_dims)
        strides = (
            self._strides(self.lhs, self.lhs.rank - rank),
            self._strides(rhs, rhs.rank - rank - 1),
        )
        loops: list[DepthLoop] = []
        for loop in map(DepthLoop, self.depth_dims, *strides):
            if loops and loops[-1][1:] == (loop.a_stride * loop.steps, loop.b_stride * loop.steps):
                loop = loop._replace(steps=loop.steps * loops.pop().steps)
            if loop.steps > 1:
                loops.append(loop)
        return tuple(loops) or (DepthLoop(1, 0, 0),)

    def _chains(self, width: int, loops: tuple[DepthLoop, ...]) -> int:
        """A small tile alternates between several sets of sums, or each step would wait for the last."""
        sums = self.tile_rows * len(self._vectors(width))
        return max(1, min(cost.FMA_CHAINS // sums, loops[-1].steps // 4))
