"""Merges long reductions of the same array, such as its sum and its sum of squares, into one pass over it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import monoid
from aotxla.hlo.shapes import Shape
from aotxla.passes.rewrite import map_bodies
from aotxla.targets.processors import Target


def merge_siblings(computation: Computation, target: Target) -> Computation:
    computation = map_bodies(computation, lambda body: merge_siblings(body, target))
    # A node's level counts the long reductions that lead to it, so those of one level are independent.
    levels: dict[Node, int] = {}
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in computation.nodes:
        is_long = node.opcode == "reduce" and node.operands[0].shape.bytes > target.l1_bytes
        levels[node] = max((levels[x] for x in node.operands), default=0) + is_long
        if is_long and monoid(node["to_apply"]):
            x = node.operands[0]
            families[levels[node], x.dims, node["dimensions"], _source(x)].append(node)
    merged = {node: family for family in families.values() if len(family) > 1 for node in family}
    if not merged:
        return computation

    new: dict[Node, Node] = {}
    for node in sorted(computation.nodes, key=lambda node: (levels[node], node not in merged)):
        if node in merged and node not in new:
            new |= zip(
                merged[node],
                _as_one([x.with_operands(map(new.__getitem__, x.operands)) for x in merged[node]]),
            )
        elif node not in new:
            new[node] = node.with_operands(new[x] for x in node.operands) if node.operands else node
    return Computation(computation.name, computation.parameters, new[computation.root])


def _source(node: Node) -> Node:
    while node.opcode in ELEMENTWISE or node.opcode in ("reshape", "slice"):
        node = node.operands[0]
    return node


def _as_one(reduces: Sequence[Node]) -> list[Node]:
    def combine(*scalars: Node) -> Node:
        pairs = zip(reduces, scalars, scalars[len(reduces) :])
        return build.tuple_of(build.elementwise(x["to_apply"].root.opcode, a, b) for x, a, b in pairs)

    combiner = build.function("siblings", [Shape(x.type) for x in reduces] * 2, combine)
    arrays, initial = zip(*(x.operands for x in reduces))
    together = build.reduce(arrays, initial, reduces[0]["dimensions"], combiner)
    together.name, together.origin = reduces[0].name, reduces[0].origin
    return build.elements(together)
