"""Merges long reductions that read one array, as its sum and its sum of squares do, into one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from aotxla.hlo import build
from aotxla.hlo.dimensions import Links
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import monoid
from aotxla.hlo.shapes import Shape
from aotxla.passes.rewrite import map_bodies, map_nodes, rebuilt
from aotxla.targets import cost
from aotxla.targets.processors import Target


def merge_siblings(computation: Computation, target: Target) -> Computation:
    computation = map_bodies(computation, lambda body: merge_siblings(body, target))
    # A node's level counts the long reductions and barriers that lead to it. Reductions of one level are
    # independent, and no barrier lies between them.
    levels: dict[Node, int] = {}
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in computation.nodes:
        is_long = node.opcode == "reduce" and node.operands[0].shape.bytes > target.l1_bytes
        is_step = is_long or node.opcode == "barrier"
        levels[node] = max((levels[x] for x in node.operands), default=0) + is_step
        if is_long and monoid(node["to_apply"]):
            alike[levels[node], node.operands[0].dims, node["dimensions"]].append(node)
    families = (family for reduces in alike.values() if len(reduces) > 1 for family in _families(reduces))
    merged = {node: family for family in families if len(family) > 1 for node in family}
    if not merged:
        return computation

    results: dict[Node, Node] = {}

    def merge(node: Node, new: dict[Node, Node]) -> Node:
        if node in merged and node not in results:
            results.update(zip(merged[node], _as_one([rebuilt(x, new) for x in merged[node]])))
        return results.get(node, new[node])

    order = sorted(computation.nodes, key=lambda node: (levels[node], node not in merged))
    return map_nodes(computation, merge, order=order)


def _families(reduces: Sequence[Node]) -> Iterator[list[Node]]:
    """Groups those whose terms are made from the elements of a common array, as many as one loop takes."""
    links: Links[Node] = Links()
    readers: dict[Node, Node] = {}
    for reduce in reduces:
        stack = [reduce.operands[0]]
        while stack:
            node = stack.pop()
            if node in readers:
                links.join([readers[node], reduce])
            elif node.opcode not in ("broadcast", "iota"):  # these cost nothing to read twice
                readers[node] = reduce
                if node.opcode in ELEMENTWISE or node.opcode in ("reshape", "slice"):
                    stack += node.operands
    for group in links.groups():
        group.sort(key=reduces.index)
        yield from (group[first : first + cost.SIBLINGS] for first in range(0, len(group), cost.SIBLINGS))


def _as_one(reduces: Sequence[Node]) -> list[Node]:
    def combine(*scalars: Node) -> Node:
        pairs = zip(reduces, scalars, scalars[len(reduces) :])
        return build.tuple_of(build.elementwise(x["to_apply"].root.opcode, a, b) for x, a, b in pairs)

    combiner = build.function("siblings", [Shape(x.type) for x in reduces] * 2, combine)
    arrays, initial = zip(*(x.operands for x in reduces))
    together = build.reduce(arrays, initial, reduces[0]["dimensions"], combiner)
    together.name, together.origin = reduces[0].name, reduces[0].origin
    return build.elements(together)
