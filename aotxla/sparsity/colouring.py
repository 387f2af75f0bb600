"""Plans the few products with a matrix from which all its nonzeros can be read.

Multiplying by the indicator of some columns adds those columns up. They may share a colour, and so a product,
if that disturbs no element that is to be read from them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aotxla.calls.sparse import Indices, Pattern

_REVERSE_COST = 1.5  # of a product by reverse mode, which stores and reloads, against one by forward mode


class Plan(NamedTuple):
    column_colours: Indices  # -1 where a column, or a row, is in no product
    row_colours: Indices
    places: Indices  # of each nonzero, in the columns' products and then the rows', laid end to end

    @property
    def counts(self) -> tuple[int, int]:
        """Of forward and of reverse products."""
        return _count(self.column_colours), _count(self.row_colours)

    @property
    def cost(self) -> float:
        return self.counts[0] + _REVERSE_COST * self.counts[1]


def plan(pattern: Pattern, can_forward: bool = True, can_reverse: bool = True) -> Plan:
    """The longest rows go by reverse mode, since each element of one would need a colour of its own."""
    rows, columns = pattern.pairs
    lengths = np.bincount(rows)[rows]
    longest = int(lengths.max(initial=0))
    limits = [longest] * can_forward + [0] * can_reverse
    if can_forward and can_reverse:
        limits += [longest >> shift for shift in range(1, longest.bit_length())]
    best = None
    for limit in limits:
        by_row = lengths > limit
        fewest = lengths[~by_row].max(initial=0) + _REVERSE_COST * np.bincount(columns[by_row]).max(initial=0)
        if best is None or fewest < best.cost:
            found = _split(pattern, by_row)
            best = found if best is None or found.cost < best.cost else best
    assert best
    return best


def symmetric_plan(pattern: Pattern) -> Plan:
    """An element is read from the longer of its two columns, so a full row costs one product."""
    rows, columns = pattern.pairs
    size = pattern.shape[0]
    rank = np.argsort(np.argsort(-np.diff(pattern.starts), kind="stable"))
    is_read = rank[columns] <= rank[rows]
    colours = _colour(rows, columns, is_read, pattern.shape)
    places = np.where(is_read, colours[columns] * size + rows, colours[rows] * size + columns)
    return min(
        Plan(colours, np.full(size, -1), places), plan(pattern, can_reverse=False), key=lambda p: p.cost
    )


def _split(pattern: Pattern, by_row: NDArray[np.bool_]) -> Plan:
    (rows, columns), (height, width) = pattern.pairs, pattern.shape
    of_columns = _colour(rows, columns, ~by_row, (height, width))
    of_rows = _colour(columns, rows, by_row, (width, height))
    first = _count(of_columns) * height
    places = np.where(by_row, first + of_rows[rows] * width + columns, of_columns[columns] * height + rows)
    return Plan(of_columns, of_rows, places)


def _colour(rows: Indices, columns: Indices, is_read: NDArray[np.bool_], shape: tuple[int, int]) -> Indices:
    """Greedily. Each row has two sets of colours, as bits: those that add to it, and those read from it."""
    order = np.argsort(columns, kind="stable")
    starts = np.searchsorted(columns[order], np.arange(shape[1] + 1))
    added, read = [0] * shape[0], [0] * shape[0]
    colours = np.full(shape[1], -1)
    for column in np.unique(columns[is_read]):
        own = order[starts[column] : starts[column + 1]]
        adds_to, reads = rows[own].tolist(), rows[own[is_read[own]]].tolist()
        taken = 0
        for row in adds_to:
            taken |= read[row]
        for row in reads:
            taken |= added[row]
        lowest = ~taken & (taken + 1)
        for row in adds_to:
            added[row] |= lowest
        for row in reads:
            read[row] |= lowest
        colours[column] = lowest.bit_length() - 1
    return colours


def _count(colours: Indices) -> int:
    return int(colours.max(initial=-1)) + 1
