"""Keeps one copy of a weight that is both looked up and multiplied, as a tied embedding is.

Folding would store it twice, once packed. Marked as a table, it is not folded, but read where it lies.
"""

from __future__ import annotations

from dataclasses import replace

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost


def rules(entry: Computation) -> Rules:
    lookups = (
        n
        for c in Module("", entry).computations()
        for n in c.nodes
        if n.opcode in ("dynamic-slice", "gather")
    )
    sources = (lookup.operands[0] for lookup in lookups)
    tables = {
        x.literal.array.ctypes.data: x.with_operands((), value=replace(x.literal, is_table=True))
        for x in sources
        if x.opcode == "constant" and x.shape.bytes >= cost.TABLE_BYTES
    }
    table_rules = Rules()

    @table_rules("constant")
    def read_from_table(node: Node) -> Node | None:
        """A transpose has been folded by now, but only into a view of the same memory."""
        value = node.literal.array
        table = tables.get(value.ctypes.data) if not node.literal.is_table else None
        if table is None or table.type is not node.type:
            return None
        own, others = (list(zip(array.strides, array.shape)) for array in (value, table.literal.array))
        if sorted(own) != sorted(others) or len(set(own)) < len(own):
            return None
        return build.transpose(table.with_operands(()), map(others.index, own))

    return table_rules
