"""Loads and stores of vectors, for any way in which an address moves from lane to lane.

Addresses that lie close together are read and written as whole vectors, and shuffled. The rest are gathered
and scattered. A complex array is an array of reals here, and each access is one for each part.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aotxla.hlo import index
from aotxla.hlo.index import Index, Sum
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.types import PRED, U8, ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Buffer, Pointer, Value
from aotxla.loops.types import with_lanes
from aotxla.loops.vectorise.lanes import Lanes, holding
from aotxla.loops.vectorise.shuffles import Pick, assemble
from aotxla.loops.vectorise.spans import Varying, lanes_for

Stretch = tuple[Buffer, Index]  # the addresses that differ from this one by a constant

_COUNTING = ELEMENTWISE - {"divide", "multiply"} | {"constant", "pack", "shuffle", "splat"}
_LONGEST_COUNTING = 48  # ops


class _Store(NamedTuple):
    buffer: Buffer
    at: Index
    offsets: Sequence[int]
    value: Varying


def part_count(buffer: Buffer) -> int:
    return 2 if buffer.type.kind == "complex" else 1


class Arrays:
    """The accesses of one vector loop to arrays in memory. Indices count reals, and preds are bytes."""

    def __init__(self, lanes: Lanes) -> None:
        self.b, self.spans, self.lanes = lanes.b, lanes.spans, lanes
        self._read: dict[Stretch, range] = {}  # from the first element that the loop reads to the last
        self._chunks: dict[tuple[Buffer, Index, range], Value] = {}
        self._waiting: dict[Stretch, list[_Store]] = {}

    def expect(self, buffer: Buffer, at: Index) -> None:
        """Told of a load ahead of time, so that neighbouring ones share whole vectors."""
        if pattern := self.lanes.pattern(at):
            start, limit = min(pattern.offsets), max(pattern.offsets) + 1
            known = self._read.get((buffer, pattern.base), range(start, limit))
            self._read[buffer, pattern.base] = range(min(start, known.start), max(limit, known.stop))

    def load(self, buffer: Buffer, at: Index) -> Varying:
        self.flush(buffer)
        self.expect(buffer, at)
        type, pattern = U8 if buffer.type is PRED else buffer.type.real, self.lanes.pattern(at)
        pieces = {}
        for span in self.spans.of(type):
            vector = with_lanes(type, lanes_for(span))
            if pattern:
                piece = self._shuffled(buffer, pattern.base, pattern.offsets[span.start : span.stop], vector)
            else:
                piece = self._clamped_run(buffer, at, span, vector)
            if piece is None:
                op = "gather-run" if self._may_be_run(at) else "gather"
                places = self._places(buffer, at, type)
                gathered = {s: self.b.read(with_lanes(type, lanes_for(s)), op, *where) for s, where in places}
                return Varying(type, gathered)
            pieces[span] = piece
        return Varying(type, pieces)

    def _shuffled(
        self, buffer: Buffer, base: Index, offsets: Sequence[int], type: ElementType
    ) -> Value | None:
        touched = range(min(offsets), max(offsets) + 1)
        is_compact = len(touched) <= type.lanes
        chunks = [
            _chunk_of(n, touched if is_compact else self._read[buffer, base], type.lanes) for n in offsets
        ]
        if not is_compact and len(set(chunks)) > max(2, type.lanes // 2):
            return None
        for chunk in chunks:
            if (buffer, base, chunk) not in self._chunks:
                where = Pointer(buffer, base + chunk.start)
                self._chunks[buffer, base, chunk] = self.b.read(with_lanes(type, len(chunk)), "load", where)
        picks = [
            Pick(self._chunks[buffer, base, chunk], n - chunk.start) for n, chunk in zip(offsets, chunks)
        ]
        return assemble(self.b, picks, type.lanes)

    def _clamped_run(self, buffer: Buffer, at: Index, span: range, type: ElementType) -> Value | None:
        """Neighbours that may hang over an edge, as those of a pad or a roll at a moving offset do."""
        clamp = self.lanes.lone_clamp(at)
        if clamp is None or abs(clamp.factor) != 1 or not isinstance(clamp.source, Sum):
            return None
        atom, factor, source = clamp.variable, clamp.factor, clamp.source
        run = self.lanes.pattern(source * factor)
        if run is None or run.step not in (1, -1):
            return None
        same, varying = self.lanes.split(at)
        low, high = index.bounds(varying)
        first = run.base + run.offsets[span.start] - (type.lanes - 1) * (run.step < 0) - low
        base = same + low
        last: Index = high - low
        if factor < 0 and source.high <= atom.high and index.bounds(base)[0] < 0:  # only the last is an edge
            base, first, last = 0, first + base, last + base
        loaded = self.b.read(type, "load-clamped", Pointer(buffer, base), first, last)
        return assemble(self.b, [Pick(loaded, n) for n in range(type.lanes)[:: run.step]])

    def _may_be_run(self, at: Index) -> bool:
        """Whether the lanes' own numbers are all that moves it, as in x[(i + shift) % n]."""
        clamp = self.lanes.lone_clamp(at)
        if clamp is None or clamp.factor != 1 or not isinstance(clamp.source, Varying):
            return False
        cone = [next(iter(clamp.source.pieces.values()))]
        for value in cone:
            if value.op not in _COUNTING or len(cone) > _LONGEST_COUNTING:
                return False
            cone += [x for x in value.operands if x.type.lanes > 1 and x not in cone]
        return True

    def _places(
        self, buffer: Buffer, at: Index, type: ElementType
    ) -> Iterator[tuple[range, tuple[Pointer, Value]]]:
        """For each span, an address inside the buffer, and each lane's offset from it."""
        if pattern := self.lanes.pattern(at):
            for span in self.spans.of(type):
                offsets = pattern.offsets[span.start : span.stop]
                steps = [n - min(offsets) for n in offsets]
                vector = self.spans.packed(self.spans.constants(steps, holding(0, max(steps))))
                yield span, (Pointer(buffer, pattern.base + min(offsets)), vector)
            return
        same, varying = self.lanes.split(at)
        low, high = index.bounds(same)
        if low < 0 or high >= buffer.size * part_count(buffer):
            same, varying = 0, at
        each = self.lanes.vector(varying)
        for span in self.spans.of(type, each.type):
            picks = each.picks[span.start : span.stop]
            spare = picks[-1:] * (lanes_for(span) - len(span))  # they too must be inside the buffer
            yield span, (Pointer(buffer, same), assemble(self.b, picks + spare))

    def store(self, buffer: Buffer, at: Index, value: Varying) -> None:
        """Stores wait for one another, since those that interleave make whole vectors together."""
        self._chunks = {key: chunk for key, chunk in self._chunks.items() if key[0] is not buffer}
        pattern = self.lanes.pattern(at)
        if pattern is None:
            self._scatter(buffer, at, value)
            return
        self._waiting.setdefault((buffer, pattern.base), []).append(
            _Store(buffer, at, pattern.offsets, value)
        )
        if pattern.step in (1, -1):
            self.flush(buffer)

    def flush(self, only: Buffer | None = None) -> None:
        for buffer, base in [stretch for stretch in self._waiting if only in (None, stretch[0])]:
            stores = self._waiting.pop((buffer, base))
            picks = {n: pick for store in stores for n, pick in zip(store.offsets, store.value.picks)}
            starts = sorted(n for n in picks if n - 1 not in picks)
            if len(starts) == len(picks):
                for store in stores:
                    self._scatter(buffer, store.at, store.value)
                continue
            lanes = lanes_for(next(iter(stores[0].value.pieces)))
            for start in starts:
                limit = next(n for n in itertools.count(start) if n not in picks)
                for piece in _pieces(start, limit, lanes):
                    self.b.store(buffer, base + piece.start, assemble(self.b, [picks[n] for n in piece]))

    def _scatter(self, buffer: Buffer, at: Index, value: Varying) -> None:
        for span, (pointer, offsets) in self._places(buffer, at, value.type):
            written = pointer._replace(is_written=True)
            self.b.add(ir.Scatter(written, offsets, self.spans.get(value, span), len(span)))


def _chunk_of(offset: int, whole: range, lanes: int) -> range:
    """Whole vectors cover a stretch, and the last may overlap. A short stretch is covered by pieces."""
    if len(whole) < lanes:
        return next(piece for piece in _pieces(whole.start, whole.stop, lanes) if offset in piece)
    start = min(offset - (offset - whole.start) % lanes, whole.stop - lanes)
    return range(start, start + lanes)


def _pieces(start: int, limit: int, lanes: int) -> Iterator[range]:
    """Powers of two. They do not overlap, so that a later load of each finds one whole store to forward."""
    while start < limit:
        length = min(lanes, 1 << (limit - start).bit_length() - 1)
        yield range(start, start + length)
        start += length
