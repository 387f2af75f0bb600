"""Lets kernels share an outer loop: where row r needs only row r, a stretch of the graph runs tile by tile.

Its intermediates then shrink to one worker's scratch, which stays in cache, and threads fork once for all of
it. Softmax, normalisation and attention come out of this with no patterns of their own. A tile's body is a
computation like any other, so it is fused and planned, and perhaps tiled again. If a row is small enough to
be C locals, the loop over the rows is the one that is vectorised.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

from aotxla.hlo import build, internal, views
from aotxla.hlo.dimensions import Role, along
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.restate import on_rows, resized
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S64
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import map_bodies, map_nodes
from aotxla.targets import cost
from aotxla.targets.processors import Target


@dataclass
class _Group:
    cuts: dict[Node, int]  # the dimension of each member that the rows run along, from the last member back
    extent: int
    is_vectorised: bool
    rows: int = 1  # in a tile


def tile(computation: Computation, target: Target, is_nested: bool = False) -> Computation:
    """Tiles a computation, and the bodies and branches inside it."""
    computation = map_bodies(computation, lambda body: tile(body, target))
    finder = _Finder(computation, target, is_nested)
    groups = dict(finder.groups())

    def outline(node: Node, new: dict[Node, Node]) -> Node:
        if node in groups:
            new |= _outline(groups[node], finder, new)
        return new[node]

    return map_nodes(computation, outline)


class _Finder:
    def __init__(self, computation: Computation, target: Target, is_nested: bool) -> None:
        self.nodes, self.target, self.is_nested = computation.nodes, target, is_nested
        self.users = users_of(self.nodes)
        self.positions = {node: position for position, node in enumerate(self.nodes)}
        self.taken: set[Node] = set()
        self.tried: set[tuple[Node, int, bool]] = set()

    def groups(self) -> Iterator[tuple[Node, _Group]]:
        for seed in reversed(self.nodes):
            if seed.opcode in VIEWS or seed in self.taken or seed.size < cost.VECTORISED_ROWS:
                continue
            if group := next(self.candidates(seed), None):
                self.taken.update(group.cuts)
                yield seed, group

    def candidates(self, seed: Node) -> Iterator[_Group]:
        """Tries dimensions from the outermost, those with enough rows to share among threads first."""
        least = 2 if self.is_nested else cost.FEWEST_TILES
        long = [d for d, size in enumerate(seed.dims) if size >= least]
        for d in sorted(long, key=lambda d: not self.is_nested and not cost.shares_evenly(seed.dims[d])):
            if (group := self.grow(seed, d, in_registers=True)) and _mixes_within_rows(group):
                yield group
            if (
                not self.fuses_onward(seed)
                and (group := self.grow(seed, d, in_registers=False))
                and _has_several_passes(group)
                and not _cuts_columns(group)
            ):
                group.rows = self.tile_rows(group)
                if group.extent >= least * group.rows:
                    yield group

    def fuses_onward(self, node: Node) -> bool:
        """Whether its users would compute it themselves, so that ending a tile with it adds a store."""
        is_cheap = node.opcode in ELEMENTWISE and cost.operation(node.opcode, node.type) <= cost.MEMORY_COST
        return is_cheap and all(
            user.opcode in ELEMENTWISE or user.opcode == "reduce" for user in self.users[node]
        )

    def grow(self, seed: Node, d: int, in_registers: bool) -> _Group | None:
        """Takes in producers, last first, so that each is judged after all its users."""
        if (seed, d, in_registers) in self.tried or (in_registers and seed.dims[d] < cost.VECTORISED_ROWS):
            return None
        group = _Group({}, seed.dims[d], in_registers)
        wanted: dict[Node, set[int | None]] = {seed: {d}}
        frontier = [-self.positions[seed]]
        weight_bytes = waiting_bytes = 0
        while frontier:
            node = self.nodes[-heapq.heappop(frontier)]
            [cut, *others] = wanted[node]
            if cut is None or others or not self.may_join(node, seed, group):
                continue
            cuts = _operand_cuts(node, cut)
            if cuts is None or (in_registers and not self.fits_registers(node, group)):
                continue
            if node.opcode in ("dynamic-update-slice", "scatter") and not in_registers:
                continue  # it happens in place, where a tile would be a copy
            if node.opcode == "matmul" and cuts[1] is None:  # every tile reads all of the other operand
                if (
                    weight_bytes + node.operands[1].shape.bytes
                    > self.target.l2_bytes * cost.WEIGHTS_SHARE_OF_L2
                ):
                    continue
                weight_bytes += node.operands[1].shape.bytes
            if not in_registers and node is not seed and self.is_summed_outside(node, group):
                # A backward pass would otherwise hold the gradients of all its layers at once.
                if waiting_bytes + node.shape.bytes > self.target.l2_bytes // 2:
                    continue
                waiting_bytes += node.shape.bytes
            group.cuts[node] = cut
            for x, operand_cut in zip(node.operands, cuts):
                if x not in wanted:
                    heapq.heappush(frontier, -self.positions[x])
                wanted.setdefault(x, set()).add(operand_cut)
        self.tried.update((node, cut, in_registers) for node, cut in group.cuts.items())
        for node in [
            n for n in group.cuts if n.opcode == "get-tuple-element" and n.operands[0] not in group.cuts
        ]:
            del group.cuts[node]
        return group if group.cuts else None

    def may_join(self, node: Node, seed: Node, group: _Group) -> bool:
        """A member may have users outside, if they come later than the whole group."""
        outside = [user for user in self.users[node] if user not in group.cuts]
        if node in self.taken or (outside and (node.shape.is_tuple or node.opcode in VIEWS)):
            return False
        return all(self.positions[user] > self.positions[seed] for user in outside)

    def is_summed_outside(self, node: Node, group: _Group) -> bool:
        """Whether a product that would shrink the node, and so free it, has to wait for the whole group."""
        readers = [user for user in self.users[node] if user not in group.cuts]
        for reader in readers:
            if reader.opcode in VIEWS or reader.opcode == "store":
                readers += self.users[reader]
        return any(reader.opcode == "matmul" and reader.size < node.size for reader in readers)

    def fits_registers(self, node: Node, group: _Group) -> bool:
        if node.opcode == "reduce" and node.operands[0].size > cost.UNROLLED_WORK * group.extent:
            return False
        is_summed = all(user.opcode == "reduce" for user in self.users[node])
        limit = cost.UNROLLED_WORK if is_summed or node.opcode in VIEWS else cost.REGISTER_ELEMENTS
        return (
            node.opcode not in ("store", "matmul", "routine")
            and math.prod(_dims_of(node)) <= limit * group.extent
        )

    def tile_rows(self, group: _Group) -> int:
        stored = [n for n in group.cuts if n.opcode not in VIEWS and not n.shape.is_tuple]
        read = [
            n.operands[0] for n in group.cuts if n.opcode == "reduce" and n.operands[0].opcode != "windows"
        ]
        row_bytes = max(n.shape.bytes for n in stored + read) // group.extent
        wanted = int(self.target.l1_bytes * cost.TILE_SHARE_OF_L1) // row_bytes
        for node, d in group.cuts.items():
            if node.opcode == "matmul" and d >= node["batch_rank"]:
                product_rows = math.prod(node.dims[node["batch_rank"] : -1]) // group.extent
                wanted = max(wanted, math.ceil(cost.TILED_MATMUL_ROWS / product_rows))
        return cost.even_tile(group.extent, max(1, wanted))


def _dims_of(node: Node) -> tuple[int, ...]:
    return node.shape.elements[0].dims if node.shape.is_tuple else node.dims


def _operand_cuts(node: Node, d: int) -> tuple[int | None, ...] | None:
    """The dimension of each operand that has the same rows, if a tile can run the op on its rows alone."""
    if not node.operands or node.opcode in ("loop", "switch"):
        return None
    axis = along(node, d)
    return axis.operands if axis and axis.role is Role.PARALLEL else None


def _cuts_columns(group: _Group) -> bool:
    """Whether a tile would take a little of each row of a matrix, which suits no vector or cache."""

    def is_matrix_by_columns(x: Node, d: int | None) -> bool:
        is_last = d is not None and math.prod(_dims_of(x)[d:]) == group.extent
        return is_last and x.size // cost.UNROLLED_INNER_EXTENT > group.extent

    readers = ((node, d) for node, d in group.cuts.items() if node.opcode not in VIEWS)
    return any(any(map(is_matrix_by_columns, n.operands, _operand_cuts(n, d) or ())) for n, d in readers)


def _is_pass(node: Node) -> bool:
    if node.opcode == "reduce":
        return cost.terms(node) > cost.UNROLLED_ROW_TERMS and node.operands[0].opcode != "reduce"
    return node.opcode in ("cumulative", "matmul", "routine")


def _has_several_passes(group: _Group) -> bool:
    """Whether the members would make more than one kernel."""
    passes = [node for node in group.cuts if _is_pass(node)]
    if len(passes) != 1 or passes[0].opcode == "routine":
        return len(passes) > 1 or (bool(passes) and len(group.cuts) > 2)
    seed = next(iter(group.cuts))
    return seed.size > math.prod(_dims_of(passes[0]))


def _mixes_within_rows(group: _Group) -> bool:
    """Whether loops over whole arrays would do badly, each with a short inner loop or a pass of its own."""
    mixers = ("concatenate", "dynamic-update-slice", "gather", "scatter")
    mixing = [n for n in group.cuts if n.opcode in mixers or (n.opcode == "reduce" and not _is_pass(n))]
    return len(mixing) > 1


def _outline(group: _Group, finder: _Finder, new: dict[Node, Node]) -> dict[Node, Node]:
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
            if source.opcode not in ("constant", "iota"):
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
        parts[node, d] = on_rows(
            node, list(map(part, node.operands, _operand_cuts(node, d) or ())), d, group.rows
        )

    users = finder.users
    outputs = [x for x in group.cuts if not users[x] or any(user not in group.cuts for user in users[x])]
    body = Computation(
        "tile", (start, *parameters.values()), build.tuple_of(parts[x, group.cuts[x]] for x in outputs)
    )
    attributes = {
        "body": tile(body, finder.target, is_nested=True),
        "grid": internal.Grid(
            group.extent, group.rows, tuple(group.cuts[x] for x in outputs), group.is_vectorised
        ),
        "work": sum(map(cost.work, group.cuts)),
    }
    shape = tuple_shape(x.shape for x in outputs)
    tiled = Node(
        "tiled", tuple(new[x] for x in parameters), shape, attributes, outputs[0].name, outputs[0].origin
    )
    return dict(zip(outputs, build.elements(tiled)))
