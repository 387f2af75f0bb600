"""For passes that cut a sum into parts: how many terms a call has, and how to drop the parts beyond them."""

from __future__ import annotations

from aotxla.hlo import build, internal, views
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.sizes import Extent
from aotxla.passes.schedule.tails import Tails
from aotxla.targets import cost


def masked_terms(node: Node, d: int, number: int = 0) -> Extent | None:
    """How many terms along a dimension of an operand can change a reduce or a scatter, if a mask says so."""
    if not _is_masked(node.operands[number]):
        return None
    tails = Tails(Computation("terms", (), node), [])
    count = 1 if node.opcode == "scatter" else len(node.operands) // 2
    if not all(tails.is_neutral(node, number + n, d) for n in range(count)):
        return None
    first, *others = (tails.of(x)[d].size for x in node.operands[number : number + count])
    return first if all(other == first for other in others) else None


def first_rows(x: Node, d: int, count: Extent, filler: Node) -> Node:
    if isinstance(count, int):
        mask = build.compare("LT", build.iota(x.dims, d), count)
    else:
        mask = build.broadcast(internal.prefix(count, x.dims[d]), x.dims, [d])
    return build.select(mask, x, filler)


def is_mask(node: Node) -> bool:
    """Whether it replaces the elements beyond an open size."""
    return node.opcode == "select" and views.source(node.operands[0]).opcode == "prefix"


def _is_masked(x: Node) -> bool:
    """A quick look, which spares programs of fixed sizes the analysis."""
    for _ in range(cost.CHEAP_BODY):
        if x.opcode == "select":
            return is_mask(x)
        if x.opcode not in ELEMENTWISE and x.opcode not in views.VIEWS:
            break
        x = x.operands[0]
    return False
