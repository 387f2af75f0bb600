"""Grows a group of ops in which row r needs only row r, and makes it the body of a `tiled` op."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from aotxla.hlo import build, internal, views
from aotxla.hlo.dimensions import Role, along
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.restate import on_rows, resized
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.sizes import Symbol
from aotxla.hlo.types import S64
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import Pass, map_nodes
from aotxla.targets import cost

Cuts = Sequence[int | None]


@dataclass
class Group:
    cuts: dict[Node, int]  # the dimension of each member that the rows run along, from the last member back
    extent: int
    rows: int = 1  # in a tile
    start: Symbol | None = None  # stands for a tile's first row, if its body has sizes that need that


class Grouper:
    """Of one computation's nodes, in the order given. It takes no control flow, unless a subclass does."""

    def __init__(self, computation: Computation, nodes: Sequence[Node]) -> None:
        self.computation, self.nodes, self.users = computation, nodes, users_of(nodes)
        self.positions = {node: position for position, node in enumerate(nodes)}
        self.taken: set[Node] = set()

    def operand_cuts(self, node: Node, d: int) -> Cuts | None:
        """Where each operand has the same rows, if a tile can run the op on its rows alone."""
        if not node.operands or node.opcode in ("loop", "straight", "switch"):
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


class Tile:
    """A group's members on so many rows from `start`. `whole` gives what stands for an array from outside."""

    def __init__(
        self, group: Group, grouper: Grouper, start: Node, rows: int, whole: Callable[[Node], Node]
    ) -> None:
        self.start, self.rows, self.whole = start, rows, whole
        self.parts: dict[tuple[Node, int | None], Node] = {}
        for node, d in reversed(group.cuts.items()):
            operands = list(map(self.part, node.operands, grouper.operand_cuts(node, d) or ()))
            self.parts[node, d] = grouper.on_rows(node, operands, d, rows)

    def part(self, node: Node, d: int | None) -> Node:
        if (node, d) not in self.parts:
            x = self.whole(node)
            if d is not None:
                starts = (self.start if e == d else build.constant(0, S64) for e in range(node.rank))
                x = build.dynamic_slice(x, starts, resized(node.dims, d, self.rows))
            self.parts[node, d] = x
        return self.parts[node, d]


class Body:
    """That of a `tiled` op, while it is built."""

    def __init__(self) -> None:
        self.start = build.parameter(0, Shape(S64), "start")
        self._parameters: dict[Node, Node] = {}
        self._inside: dict[Node, Node] = {}

    def imported(self, node: Node) -> Node:
        """Views are taken along, so that the body reads what they are views of."""
        inside, taken = self._inside, list(views.chain(node))
        source = taken[-1].operands[0] if taken else node
        if source not in inside:
            inside[source] = source
            if source.operands or source.opcode == "parameter":
                number = 1 + len(self._parameters)
                inside[source] = self._parameters[source] = build.parameter(number, source.shape, source.name)
        for view in reversed(taken):
            if view not in inside:
                starts = map(self.imported, view.operands[1:])
                inside[view] = view.with_operands([inside[view.operands[0]], *starts])
        return inside[node]

    def run(
        self, results: Sequence[Node], grid: internal.Grid, work: int, new: Mapping[Node, Node], finish: Pass
    ) -> list[Node]:
        """The results of all the tiles. `new` has what replaces the arrays that were imported."""
        body = Computation("tile", (self.start, *self._parameters.values()), build.tuple_of(results))
        shapes = (Shape(x.type, resized(x.dims, d, grid.extent)) for x, d in zip(results, grid.result_dims))
        attributes = {"body": finish(body), "grid": grid, "work": work}
        operands, first = tuple(new[x] for x in self._parameters), views.unreshaped(results[0])
        tiled = Node("tiled", operands, tuple_shape(shapes), attributes, first.name, first.origin)
        return build.elements(tiled)


def _outline(group: Group, grouper: Grouper, new: dict[Node, Node], finish: Pass) -> dict[Node, Node]:
    """The results of a `tiled` op that stands for the group, by the members that they replace."""
    body, users = Body(), grouper.users
    tile = Tile(group, grouper, body.start, group.rows, body.imported)
    outputs = {x: d for x, d in group.cuts.items() if not users[x] or not group.cuts.keys() >= {*users[x]}}
    grid = internal.Grid(group.extent, group.rows, tuple(outputs.values()), group.start)
    results, work = [tile.parts[output] for output in outputs.items()], sum(map(grouper.work, group.cuts))
    return dict(zip(outputs, body.run(results, grid, work, new, finish)))
