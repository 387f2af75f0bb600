"""The shape of a product's register tile, which the packing and the schedule must agree on."""

from __future__ import annotations

import math
from typing import NamedTuple

from aotxla.hlo.types import ElementType
from aotxla.targets import cost
from aotxla.targets.processors import Target


class Tile(NamedTuple):
    """The part of a product that stays in registers."""

    rows: int
    vectors: int


def register_tile(
    target: Target,
    type: ElementType,
    rows: int,
    columns: int,
    vectors: int | None = None,
    strip: int = 0,
    is_decoded: bool = False,
    steps: int = 1,
) -> Tile:
    """The tile that covers a product in the fewest cycles. `vectors` is given once panels are packed.

    If the columns lie in strips, the tile has whole ones, or else an even share of one. It takes so many
    `steps` along the depth at once.
    """
    across = math.ceil(columns / target.lanes(type))
    in_strip = strip // target.lanes(type) if 0 < strip < columns else 1

    def step_cycles(tile_rows: int, width: int) -> float:
        # Loads overlap with arithmetic, but between equal tiles the one that loads less is better.
        multiplies, loads = tile_rows * width, tile_rows + width
        return max(multiplies, loads) + loads / 4 + 1 if width else 0

    def cycles(tile: Tile) -> float:
        panels, rest = divmod(across, tile.vectors)
        row_of_tiles = panels * step_cycles(*tile) + step_cycles(tile.rows, rest)
        return math.ceil(rows / tile.rows) * row_of_tiles

    widest = min(
        math.ceil(across / in_strip) * in_strip, cost.DECODED_VECTORS if is_decoded else cost.FMA_CHAINS
    )
    widths = (
        [vectors] if vectors else [v for v in range(1, widest + 1) if v % in_strip == 0 or in_strip % v == 0]
    )
    tiles = (Tile(r, v) for v in widths for r in range(1, min(rows, cost.TILE_ROWS) + 1))
    # Sums, a row of columns and a broadcast. A product of integers may need one more, before it is added.
    registers = target.vector_registers - steps * (1 + type.is_integer)
    fitting = (t for t in tiles if t.rows == 1 or (t.rows + steps) * t.vectors <= registers)
    return min((t for t in fitting if vectors or t.rows <= 3 or t.vectors <= 4), key=cycles)
