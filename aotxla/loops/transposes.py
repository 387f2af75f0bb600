"""Transposes a block at a time, in registers, for a vector loop that would otherwise read down columns."""

from __future__ import annotations

from aotxla.hlo import index
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value


def transpose_blocks(block: Block) -> None:
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, ir.For) and statement.rows:
            statements += _transposed_ahead(statement, block)
        for inner in ir.blocks(statement):
            transpose_blocks(inner)
        statements.append(statement)
    block.statements = statements


def _transposed_ahead(rows: ir.For, outside: Block) -> list[ir.Call]:
    """Points each load that runs along the rows and across the lanes at a tile, which the calls fill."""
    side, row = rows.rows, rows.variable.index - (rows.limit - rows.rows)  # counted within the block
    inside = {name for statement in ir.walk(rows.body) for name in ir.defined(statement)}
    tiles: dict[tuple[Pointer, int], Buffer] = {}
    for lanes in rows.body.statements:
        if not (isinstance(lanes, ir.For) and lanes.is_vector and lanes.limit == side):
            continue
        for load in lanes.body.statements:
            if not (isinstance(load, Value) and load.op == "load" and load.type.kind != "complex"):
                continue
            [(buffer, offset, _)] = load.operands
            stride = index.stride(offset, lanes.variable) or 0
            corner = offset - row - lanes.variable.index * stride
            is_across = index.stride(offset, rows.variable) == 1 and abs(stride) >= side
            if is_across and inside.isdisjoint(index.variables(corner)):
                fresh = Buffer(buffer.type, side**2, "local", "transposed", outside)
                tile = tiles.setdefault((Pointer(buffer, corner), stride), fresh)
                load.operands = (Pointer(tile, row * side + lanes.variable.index),)
    return [
        ir.Call(
            "memory.transpose",
            {"type": tile.type, "side": side, "stride": stride},
            (Pointer(tile, 0, True), corner),
        )
        for (corner, stride), tile in tiles.items()
    ]
