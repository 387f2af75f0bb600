"""Tiles a stretch of the graph along a dimension that it sums over, by a reduce or by a scatter.

Each tile gives a partial sum, and those are added in order, so the bits do not depend on the threads. Forces
between all pairs are summed along both rows and columns, and this spares storing the pairs. It is also how
threads share a segment sum.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from aotxla.hlo import build, internal
from aotxla.hlo.dimensions import Role, axes
from aotxla.hlo.graph import Computation, Node, postorder
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import monoid
from aotxla.hlo.sizes import Symbol, ceil_divide
from aotxla.hlo.types import S64
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import map_bodies, map_nodes
from aotxla.passes.schedule.groups import Body, Cuts, Group, Grouper, Tile, drop_lone_elements
from aotxla.passes.schedule.masks import first_rows, masked_terms
from aotxla.targets import cost
from aotxla.targets.processors import Target

_SUMS = ("reduce", "scatter")


def sweep(computation: Computation, target: Target) -> Computation:
    computation = map_bodies(computation, partial(sweep, target=target), ("loop", "switch"))
    tried: set[Node] = set()
    while any(node not in tried and _is_seed(node, target) for node in computation.nodes):
        computation = _Sweeper(computation, target).one_more(tried)
    return computation


def _is_seed(node: Node, target: Target) -> bool:
    if node.opcode not in _SUMS or not _can_be_partial(node):
        return False
    if node.opcode == "scatter":
        return _terms(node).size >= max(cost.SCATTERED_TERMS, 2 * _terms_per_partial(node) * node.size)
    return _is_large(_terms(node), target) and _terms(node).opcode in ELEMENTWISE


def _terms_per_partial(node: Node) -> int:
    return cost.SCATTERED_PER_PARTIAL_SUM if node.opcode == "scatter" else cost.TERMS_PER_PARTIAL_SUM


def _is_large(x: Node, target: Target) -> bool:
    return x.shape.bytes > target.l2_bytes


def _can_be_partial(node: Node) -> bool:
    """A narrow float would be rounded more often."""
    return bool(monoid(node["to_apply"])) and node.type.compute is node.type


def _terms(node: Node) -> Node:
    return node.operands[-1 if node.opcode == "scatter" else 0]


def _summed(node: Node) -> dict[int, int]:
    """The dimension of its terms that each summed axis runs along."""
    number = -1 if node.opcode == "scatter" else 0
    along = {n: axis.operands[number] for n, axis in enumerate(axes(node)) if axis.role is Role.REDUCED}
    return {n: d for n, d in along.items() if d is not None}


def _longest_sum(node: Node) -> int | None:
    summed = _summed(node)
    return max(summed, key=lambda n: _terms(node).dims[summed[n]], default=None)


def _is_summed(node: Node, cut: int) -> bool:
    return node.opcode in _SUMS and axes(node)[cut].role is Role.REDUCED


class _Sweeper(Grouper):
    """A cut is the number of an axis, which for one that the result has is its dimension."""

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, computation.nodes)
        self.target = target

    def operand_cuts(self, node: Node, d: int) -> Cuts | None:
        if _is_summed(node, d):
            return axes(node)[d].operands if _can_be_partial(node) else None
        is_taken = cost.may_fuse(node) or node.opcode in ("get-tuple-element", "reduce")
        return super().operand_cuts(node, d) if is_taken else None

    def on_rows(self, node: Node, operands: Sequence[Node], d: int, rows: int) -> Node:
        if not _is_summed(node, d):
            return super().on_rows(node, operands, d, rows)
        nothing = build.constant(build.identity(node["to_apply"].root.opcode, node.type))
        if node.opcode == "reduce":
            return node.with_operands([operands[0], nothing])
        return node.with_operands([build.broadcast(nothing, node.dims, ()), *operands[1:]])

    def one_more(self, tried: set[Node]) -> Computation:
        """The computation with the first sweep that pays, among seeds that have not been tried."""
        for seed in reversed(self.nodes):
            if seed in tried or not _is_seed(seed, self.target):
                continue
            tried.add(seed)
            group = self.grown(seed)
            tried.update(x for x, cut in group.cuts.items() if x.opcode in _SUMS and _longest_sum(x) == cut)
            if (outputs := self.outputs(group)) and self.pays(seed, group, outputs):
                return self.swept(group, outputs, tried)
        return self.computation

    def grown(self, seed: Node) -> Group:
        """Along its longest summed axis: what it is computed from, and the other sums of that."""
        if (cut := _longest_sum(seed)) is None:
            return Group({}, 0)
        group, ahead = Group({}, _terms(seed).dims[_summed(seed)[cut]]), set(postorder([seed]))

        def admits(node: Node, *_: object) -> bool:
            return node is seed or all(x in group.cuts or x not in ahead for x in self.users[node])

        self.grow(group, seed, cut, admits)
        drop_lone_elements(group)
        self.take_users(group, ahead)
        return group

    def take_users(self, group: Group, ahead: set[Node]) -> None:
        """Those that lead to a reduce or a scatter, and need nothing that must wait for the whole group."""
        cuts, later, taken = group.cuts, set[Node](), []
        last = max((self.positions[user] for x in cuts for user in self.users[x]), default=0)
        for node in self.nodes[min(map(self.positions.__getitem__, cuts), default=0) :]:
            if self.positions[node] > last:
                break
            if node in cuts or node in ahead:
                continue
            if not later.isdisjoint(node.operands):
                later.add(node)
                continue
            inside = {n: cuts[x] for n, x in enumerate(node.operands) if x in cuts}
            if not inside:
                continue
            waits = any(x in cuts and _is_summed(x, cuts[x]) for x in node.operands)
            along = (n for n, axis in enumerate(axes(node)) if inside.items() <= {*enumerate(axis.operands)})
            cut = None if waits or node.shape.is_tuple else next(along, None)
            if cut is not None and self.operand_cuts(node, cut):
                cuts[node] = cut
                taken.append(node)
                last = max([last, *(self.positions[user] for user in self.users[node])])
            else:
                later.add(node)
        for node in reversed(taken):
            if node.opcode not in _SUMS and cuts.keys().isdisjoint(self.users[node]):
                del cuts[node]
        group.cuts = dict(sorted(cuts.items(), key=lambda member: -self.positions[member[0]]))

    def outputs(self, group: Group) -> list[Node]:
        """A view that is read outside is made there anew."""
        wanted = {x for x in group.cuts if not group.cuts.keys() >= {*self.users[x]}}
        for node in group.cuts:
            if node in wanted and node.opcode in VIEWS:
                wanted.remove(node)
                wanted.update(node.operands)
        return [node for node in group.cuts if node in wanted]

    def pays(self, seed: Node, group: Group, outputs: Sequence[Node]) -> bool:
        """Chooses the rows of a tile too."""
        sums = [node for node, cut in group.cuts.items() if _is_summed(node, cut)]
        computed = [x for x in group.cuts if x.opcode not in VIEWS and not x.shape.is_tuple]
        largest = max(x.shape.bytes for x in (*computed, *map(_terms, sums)))
        # Partial sums must stay small beside their terms.
        most = min(_terms(node).size // (_terms_per_partial(node) * node.size) for node in sums)
        if seed.opcode == "scatter":
            tiles = min(1 << max(most, 1).bit_length() - 1, cost.FEW_PARTITIONS)
        else:
            shared = [x for x in computed if len(self.users[x]) > 1 and x not in outputs]
            saved, written = (sum(x.shape.bytes for x in xs) for xs in (shared, outputs))
            passes = sum(_is_large(_terms(x), self.target) for x in group.cuts if x.opcode in _SUMS)
            if passes < 2 or saved < max(2 * written, self.target.l2_bytes):
                return False
            tiles = min(most, math.ceil(largest / (self.target.l2_bytes * cost.SWEEP_SHARE_OF_L2)))
        if min(tiles, group.extent) < 2 or any(x.shape.is_tuple for x in outputs):
            return False
        wanted = max(1, group.extent // tiles)
        group.rows = cost.divisor_near(group.extent, wanted, range(wanted // 2 + 1, 2 * wanted)) or wanted
        is_minor = _summed(seed)[group.cuts[seed]] == _terms(seed).rank - 1 > 0
        return not is_minor or group.rows >= cost.SWEPT_COLUMNS

    def swept(self, group: Group, outputs: Sequence[Node], tried: set[Node]) -> Computation:
        later = set(group.cuts)
        for node in self.nodes:
            if not later.isdisjoint(node.operands):
                later.add(node)
        order = sorted(self.nodes, key=lambda x: (x in later) + (x in later and x not in outputs))
        results: dict[Node, Node] = {}

        def replace(node: Node, new: dict[Node, Node]) -> Node:
            if node in outputs and not results:
                results.update(zip(outputs, self.results(group, outputs, new)))
                tried.update(postorder(list(results.values())))
            elif node in tried:
                tried.add(new[node])
            return results.get(node, new[node])

        return map_nodes(self.computation, replace, order=order)

    def results(self, group: Group, outputs: Sequence[Node], new: dict[Node, Node]) -> Iterator[Node]:
        """Each tile's part has a dimension that counts the tiles. The rows that are left over come after."""
        body, rows, (tiles, rest) = Body(), group.rows, divmod(group.extent, group.rows)
        cuts = [(x, group.cuts[x]) for x in outputs]
        tile = Tile(group, self, build.multiply(body.start, rows), rows, body.imported)
        places = tuple(0 if _is_summed(*cut) else cut[1] for cut in cuts)
        parts = (tile.parts[cut] for cut in cuts)
        counted = [build.reshape(x, (*x.dims[:d], 1, *x.dims[d:])) for x, d in zip(parts, places)]
        work = max(cost.FORK_WORK, sum(map(self.work, group.cuts)))
        grid = internal.Grid(tiles, 1, places, Symbol(".tile", 0, tiles - 1))
        stacks = body.run(counted, grid, work, new, lambda same: same)
        last = Tile(group, self, build.constant(tiles * rows, S64), rest, new.__getitem__) if rest else None
        for (node, d), stack in zip(cuts, stacks):
            leftover = [last.parts[node, d]] if last else []
            if _is_summed(node, d):
                opcode = node["to_apply"].root.opcode
                total = new[node.operands[0 if node.opcode == "scatter" else 1]]
                number, cut = next(x for x in enumerate(axes(node)[d].operands) if x[1] is not None)
                if cut is not None and (real := masked_terms(node, cut, number)) is not None:
                    nothing = build.constant(build.identity(opcode, node.type))
                    stack = first_rows(stack, 0, ceil_divide(real, rows), nothing)
                for part in (build.fold(opcode, stack, [0]), *leftover):
                    total = build.elementwise(opcode, part, total)
                total.name, total.origin = node.name, node.origin
                yield total
            else:
                whole = build.reshape(stack, (*node.dims[:d], tiles * rows, *node.dims[d + 1 :]))
                yield build.concatenate([whole, *leftover], d)
