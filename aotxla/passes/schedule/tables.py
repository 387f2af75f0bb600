"""Keeps one copy of a weight that is both looked up and multiplied, as a tied embedding is.

Folding would store it twice, once packed. Marked as a table, it is not folded, but read where it lies.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import islice, permutations

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.literal import Literal
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost

_MOST_ORDERS = 24  # all those of four dimensions


def rules(entry: Computation) -> Rules:
    lookups = (
        n
        for c in Module("", entry).computations()
        for n in c.nodes
        if n.opcode in ("dynamic-slice", "gather")
    )
    sources = dict.fromkeys(lookup.operands[0] for lookup in lookups)
    # A transpose has been folded by now, so each of a table's transposes is looked for.
    views: dict[Literal, tuple[Node, tuple[int, ...]]] = {}
    for x in sources:
        if x.opcode == "constant" and x.shape.bytes >= cost.TABLE_BYTES:
            table = x.with_operands((), value=replace(x.literal, is_table=True))
            for order in islice(permutations(range(x.rank)), _MOST_ORDERS):
                views.setdefault(replace(x.literal, array=x.literal.array.transpose(order)), (table, order))
    table_rules = Rules()

    @table_rules("constant")
    def read_from_table(node: Node) -> Node | None:
        if node.literal not in views:
            return None
        table, order = views[node.literal]
        return build.transpose(table.with_operands(()), order)

    return table_rules
