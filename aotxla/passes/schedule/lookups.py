"""Rows that are looked up and then worked on, as nibbles are unpacked, are the rows of another table."""

from __future__ import annotations

import math
from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import splat
from aotxla.hlo.shapes import Shape

_DEEPEST = 6


class Lookup(NamedTuple):
    """An array that is some rows of `table`, those that `original` takes from its own."""

    table: Node
    original: Node

    def of(self, table: Node) -> Node:
        """The same rows of another table."""
        (old, start, *_), row = self.original.operands, table.dims[1:]
        outer = self.original.dims[: self.original.rank - old.rank + 1]
        if self.original.opcode == "dynamic-slice":
            return build.dynamic_slice(
                table, [start, *(build.constant(0, start.type) for _ in row)], outer + row
            )
        offsets = (*self.original["offset_dims"][: 1 - old.rank], *range(len(outer), len(outer + row)))
        sizes = (self.original["slice_sizes"][0], *row)
        return self.original.with_operands(
            [table, start], Shape(table.type, outer + row), offset_dims=offsets, slice_sizes=sizes
        )


def as_lookup(node: Node, depth: int = _DEEPEST) -> Lookup | None:
    if _takes_rows(node):
        return Lookup(node.operands[0], node)
    if not depth or node.opcode not in (*ELEMENTWISE, "concatenate", "reshape"):
        return None
    found = [as_lookup(x, depth - 1) for x in node.operands if splat(x) is None]
    if len({x and x.original for x in found}) != 1 or found[0] is None:
        return None
    original, tables = found[0].original, (x.table for x in found if x)
    [count, *row] = original.operands[0].dims
    taken = original.size // math.prod(row)
    rank = next((d for d in range(node.rank) if math.prod(node.dims[:d]) == taken), None)
    if rank is None or (node.opcode == "concatenate" and node["dimensions"][0] < rank):
        return None

    def whole(x: Node) -> Node:
        dims = (count, *(node if node.opcode == "reshape" else x).dims[rank:])
        return build.reshape(next(tables), dims) if splat(x) is None else build.full(dims, splat(x), x.type)

    operands = list(map(whole, node.operands))
    if node.opcode == "concatenate":
        return Lookup(build.concatenate(operands, node["dimensions"][0] - rank + 1), original)
    return Lookup(node.with_operands(operands, Shape(node.type, operands[0].dims)), original)


def _takes_rows(node: Node) -> bool:
    """Whether it takes whole rows of a constant, which keep their dimensions last."""
    if node.opcode not in ("dynamic-slice", "gather") or node.operands[0].opcode != "constant":
        return False
    row = node.operands[0].dims[1:]
    if node.opcode == "dynamic-slice":
        return bool(row) and node.dims[1:] == row
    is_last = node["offset_dims"][-len(row) :] == tuple(range(node.rank - len(row), node.rank))
    is_whole = node["slice_sizes"][1:] == row and node["start_index_map"] == (0,)
    return bool(row) and is_last and is_whole and not any(node["collapsed_slice_dims"])
