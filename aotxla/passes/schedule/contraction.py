"""Decides which products are fused into sums, which the C compiler is not left to do.

A product is fused only if one sum is all that reads it. So no value is rounded for one use and exact for
another, however often it is recomputed, and `max(p) - p` is never negative.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.patterns import monoid
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32, F64
from aotxla.passes.rewrite import map_nodes

_EXACT = ("negate", "reshape", "transpose")  # they neither round an element nor repeat it


class _Term(NamedTuple):
    """An operand of a sum that is a product in disguise."""

    product: Node
    views: list[Node]  # from the product to the sum
    is_negated: bool


def contract(entry: Computation) -> Computation:
    """Turns a * b + c and its signed variants into `fma`, in the entry and all that it calls."""

    @cache
    def contracted(computation: Computation) -> Computation:
        return map_nodes(computation, _fuser(computation), contracted)

    return contracted(entry)


def fusions(computation: Computation) -> dict[Node, Node]:
    """What `contract` would make of each node that it changes, on the operands as they are."""
    fuse, same = _fuser(computation), {node: node for node in computation.nodes}
    return {node: fused for node in computation.nodes if (fused := fuse(node, same)) is not node}


def absorbed(computation: Computation) -> set[Node]:
    """The products that `contract` would fuse into a sum."""
    reads, nodes = _reads(computation), computation.nodes
    terms = (found[1].product for node in nodes if (found := _fused_term(node, reads)))
    return {*terms, *_open_products(computation)}


def _reads(computation: Computation) -> Counter[Hashable]:
    return Counter(_value(x) for node in computation.nodes for x in node.operands)


def _open_products(computation: Computation) -> set[Node]:
    return {x for x in _summed(computation) if x.opcode == "multiply" and x.type in (F32, F64)}


def _fuser(computation: Computation) -> Callable[[Node, dict[Node, Node]], Node]:
    reads, opened = _reads(computation), _open_products(computation)

    def replacement(node: Node, new: dict[Node, Node]) -> Node:
        return _open_sum(new[node]) if node in opened else _fused(node, reads, new) or new[node]

    return replacement


def _summed(computation: Computation) -> set[Node]:
    """The arrays that nothing reads but reduces that add them up."""
    users, summed = users_of(computation.nodes), set()

    def only_adds(user: Node) -> bool:
        if user.opcode == "reduce":
            return monoid(user["to_apply"]) == "add"
        return user.opcode in ("reshape", "slice", "transpose") and user in summed

    for node in reversed(computation.nodes):
        if node.rank and users[node] and all(map(only_adds, users[node])):
            summed.add(node)
    return summed


def _open_sum(product: Node) -> Node:
    """a * b + -0, which is the product. The reduce puts its running total in the place of that addend."""
    nothing = build.broadcast(build.constant(build.identity("add", product.type)), product.dims, ())
    return Node("fma", (*product.operands, nothing), product.shape, {}, product.name, product.origin)


def _value(node: Node) -> Hashable:
    """a * b and b * a are one value, so that their difference is zero."""
    return frozenset(node.operands) if node.opcode == "multiply" else node


def _term(x: Node, reads: Counter[Hashable]) -> _Term | None:
    views, is_negated = [], False
    while x.opcode in _EXACT and reads[x] == 1:
        if x.opcode == "negate":
            is_negated = not is_negated
        else:
            views.append(x)
        [x] = x.operands
    return _Term(x, views[::-1], is_negated) if x.opcode == "multiply" and reads[_value(x)] == 1 else None


def _fused_term(node: Node, reads: Counter[Hashable]) -> tuple[int, _Term] | None:
    """With the side of the sum that it is on. Of two products the first is fused, as in XLA."""
    if node.opcode not in ("add", "subtract") or node.type not in (F32, F64):
        return None
    return next(((side, term) for side, x in enumerate(node.operands) if (term := _term(x, reads))), None)


def _fused(node: Node, reads: Counter[Hashable], new: dict[Node, Node]) -> Node | None:
    def named(x: Node) -> Node:
        x.name, x.origin = node.name, node.origin
        return x

    if (found := _fused_term(node, reads)) is None:
        return None
    side, term = found
    a, b = (new[x] for x in term.product.operands)
    for view in term.views:
        a, b = (view.with_operands([x], Shape(x.type, view.dims)) for x in (a, b))
    c = new[node.operands[1 - side]]
    if term.is_negated != (node.opcode == "subtract" and side == 1):
        b = named(build.negate(b))
    if node.opcode == "subtract" and side == 0:
        c = named(build.negate(c))
    return named(build.elementwise("fma", a, b, c))
