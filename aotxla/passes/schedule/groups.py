"""Grows a group of ops in which row r needs only row r, and makes it the body of a `tiled` op."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from aotxla.hlo import build, internal, views
from aotxla.hlo.dimensions import Role, along
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.restate import on_rows, resized
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S64
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import Pass, map_nodes
from aotxla.targets import cost

Cuts = Sequence[int | None]


@dataclass
class Group:
    cuts: dict[Node, int]  # the dimension of each member that the rows run along, from the last member back
    extent: int
    is_vectorised: bool = False
    rows: int = 1  # in a tile


class Grouper:
    """Of one computation's nodes, in the order given. It takes no control flow, unless a subclass does."""

    def __init__(self, computation: Computation, nodes: Sequence[Node]) -> None:
        self.computation, self.nodes, self.users = computation, nodes, users_of(nodes)
        self.positions = {node: position for position, node in enumerate(nodes)}
        self.taken: set[Node] = set()

    def operand_cuts(self, node: Node, d: int) -> Cuts | None:
        """Where each operand has the same rows, if a tile can run the op on its rows alone."""
        if not node.operands or node.opcode in ("loop", "switch"):
            return None
        axis = along(node, d)
        return axis.operands if axis and axis.role is Role.PARALLEL else None

    def on_rows(self, node: Node, operands: Sequence[Node], d: int, rows: int) -> Node:
        return on_rows(node, operands, d, rows)

    def work(self, node: Node) -> int:
        return cost.work(node)

    def grow(self, group: Group, seed: Node, d: int, admits: Callable[[Node, int, Cuts], bool]) -> None:
        """Takes in producers, last first, so that each is judged after all its users."""
        wanted: dict[Node, set[int | None]] = {seed: {d}}
        frontier = [-self.positions[seed]]
        while frontier:
            node = self.nodes[-heapq.heappop(frontier)]
            [cut, *others] = wanted[node]
            cuts = None if cut is None or others or node in self.taken else self.operand_cuts(node, cut)
            if cut is None or cuts is None or not admits(node, cut, cuts):
                continue
            group.cuts[node] = cut
            for x, operand_cut in zip(node.operands, cuts):
                if x not in wanted:
                    heapq.heappush(frontier, -self.positions[x])
                wanted.setdefault(x, set()).add(operand_cut)

    def may_join(self, node: Node, seed: Node, group: Group) -> bool:
        """A member may have users outside, if they come later than the whole group."""
        outside = [user for user in self.users[node] if user not in group.cuts]
        if outside and (node.shape.is_tuple or (node.opcode in VIEWS and node is not seed)):
            return False
        return all(self.positions[user] > self.positions[seed] for user in outside)

    def outlined(self, groups: Iterable[tuple[Node, Group]], finish: Pass) -> Computation:
        """The computation with each group, given by its seed, as one op. `finish` changes their bodies."""
        by_seed = dict(groups)

        def outline(node: Node, new: dict[Node, Node]) -> Node:
            if node in by_seed:
                new |= _outline(by_seed[node], self, new, finish)
            return new[node]

        return map_nodes(self.computation, outline, order=self.nodes)


def drop_lone_elements(group: Group) -> None:
    """Those of tuples that stayed outside."""
    elements = [node for node in group.cuts if node.opcode == "get-tuple-element"]
    for node in elements:
        if node.operands[0] not in group.cuts:
            del group.cuts[node]


def _outline(group: Group, grouper: Grouper, new: dict[Node, Node], finish: Pass) -> dict[Node, Node]:
    """The results of a `tiled` op that stands for the group, by the members that they replace."""
    start = build.parameter(0, Shape(S64), "start")
    parameters: dict[Node, Node] = {}
    whole: dict[Node, Node] = {}
    parts: dict[tuple[Node, int | None], Node] = {}

    def import_whole(node: Node) -> Node:
        """Views are taken along, so that the body reads what they are views of."""
        taken = list(views.chain(node))
        source = taken[-1].operands[0] if taken else node
        if source not in whole:
            whole[source] = source
            if source.operands or source.opcode == "parameter":
                whole[source] = parameters[source] = build.parameter(
                    1 + len(parameters), source.shape, source.name
                )
        for view in reversed(taken):
            if view not in whole:
                whole[view] = view.with_operands(
                    [whole[view.operands[0]], *map(import_whole, view.operands[1:])]
                )
        return whole[node]

    def part(node: Node, d: int | None) -> Node:
        if (node, d) not in parts:
            parts[node, d] = import_whole(node)
            if d is not None:
                starts = (start if e == d else build.constant(0, S64) for e in range(node.rank))
                parts[node, d] = build.dynamic_slice(whole[node], starts, resized(node.dims, d, group.rows))
        return parts[node, d]

    for node, d in reversed(group.cuts.items()):
        operands = list(map(part, node.operands, grouper.operand_cuts(node, d) or ()))
        parts[node, d] = grouper.on_rows(node, operands, d, group.rows)

    users = grouper.users
    outputs = [x for x in group.cuts if not users[x] or any(user not in group.cuts for user in users[x])]
    body = Computation(
        "tile", (start, *parameters.values()), build.tuple_of(parts[x, group.cuts[x]] for x in outputs)
    )
    attributes = {
        "body": finish(body),
        "grid": internal.Grid(
            group.extent, group.rows, tuple(group.cuts[x] for x in outputs), group.is_vectorised
        ),
        "work": sum(map(grouper.work, group.cuts)),
    }
    shape = tuple_shape(x.shape for x in outputs)
    tiled = Node(
        "tiled", tuple(new[x] for x in parameters), shape, attributes, outputs[0].name, outputs[0].origin
    )
    return dict(zip(outputs, build.elements(tiled)))
