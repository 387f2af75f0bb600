"""Transposes a block at a time, in registers, for a vector loop that would otherwise read down columns."""

from __future__ import annotations

from aotxla.hlo import index
from aotxla.hlo.index import Index, Sum
from aotxla.loops import ir
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Buffer, Pointer, Value


class TransposedBlock:
    """Serves the loads inside a loop over `row`, within `side` rows from `first`, round one vector loop."""

    def __init__(self, b: Builder, row: Sum, first: Index, side: int) -> None:
        self.b, self.row, self.first, self.side = b, row, first, side
        self.outside = b.open[-2]
        self.tiles: dict[Pointer, Buffer] = {}

    def load(self, buffer: Buffer, offset: Index) -> Value | None:
        """None for a load that does not run along the rows, and across the lanes."""
        b, lane = self.b, self.b.lane
        if lane is None or b.target.lanes(buffer.type) != self.side or buffer.type.kind == "complex":
            return None
        [row_variable], [lane_variable] = index.variables(self.row), index.variables(lane)
        stride = index.stride(offset, lane_variable) or 0
        if (
            index.stride(offset, row_variable) != 1
            or abs(stride) < self.side
            or lane_variable.high != self.side - 1
        ):
            return None
        corner = Pointer(buffer, offset - self.row + self.first - lane * stride)
        if b.level_of((corner.offset,)) > self.outside.level:
            return None
        if corner not in self.tiles:
            tile = self.tiles[corner] = Buffer(buffer.type, self.side**2, "local", "transposed", self.outside)
            arguments = {"type": buffer.type, "side": self.side, "stride": stride}
            self.outside.statements.append(
                ir.Call("memory.transpose", arguments, (Pointer(tile, 0, True), corner))
            )
        return b.load(self.tiles[corner], (self.row - self.first) * self.side + lane)
