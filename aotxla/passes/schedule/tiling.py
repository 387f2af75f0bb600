"""Lets kernels share an outer loop: where row r needs only row r, a stretch of the graph runs tile by tile.

Its intermediates then shrink to one worker's scratch, which stays in cache, and threads fork once for all of
it. Softmax, normalisation and attention come out of this with no patterns of their own. A tile's body is a
computation like any other, so it is fused and planned, and perhaps tiled again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from aotxla.hlo.dimensions import along
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import map_bodies
from aotxla.passes.schedule.groups import Cuts, Group, Grouper, drop_lone_elements
from aotxla.passes.schedule.tails import of_arguments
from aotxla.targets import cost
from aotxla.targets.processors import Target


def tile(computation: Computation, target: Target, is_nested: bool = False) -> Computation:
    """Tiles a computation, and the bodies and branches inside it."""
    finder = _Finder(map_bodies(computation, partial(tile, target=target)), target, is_nested)
    return finder.outlined(finder.groups(), partial(tile, target=target, is_nested=True))


class _Finder(Grouper):
    def __init__(self, computation: Computation, target: Target, is_nested: bool) -> None:
        super().__init__(computation, computation.nodes)
        self.target, self.is_nested = target, is_nested
        self.tails = None if is_nested else of_arguments(computation)
        self.tried: set[tuple[Node, int]] = set()

    def groups(self) -> Iterator[tuple[Node, Group]]:
        for seed in reversed(self.nodes):
            if seed.opcode in VIEWS or seed in self.taken or seed.size < cost.REGISTER_ELEMENTS:
                continue
            if group := next(self.candidates(seed), None):
                self.taken.update(group.cuts)
                yield seed, group

    def candidates(self, seed: Node) -> Iterator[Group]:
        """Tries dimensions from the outermost, those with enough rows to share among threads first."""
        least = 2 if self.is_nested else cost.FEWEST_TILES
        long = [d for d, size in enumerate(seed.dims) if size >= least]
        ending = self.open_dims(seed)

        def rank(d: int) -> tuple[bool, int]:
            """A call may have one row of an open dimension, which is the likelier if its bound is low."""
            is_uneven = not self.is_nested and not cost.shares_evenly(seed.dims[d])
            return d in ending, -seed.dims[d] if d in ending else is_uneven

        for d in sorted(long, key=rank):
            if (
                not self.fuses_onward(seed)
                and (group := self.grown(seed, d))
                and _has_several_passes(group)
                and not _cuts_columns(group)
            ):
                group.rows = self.tile_rows(group)
                if group.extent >= least * group.rows:
                    yield group

    def open_dims(self, node: Node) -> set[int]:
        return set(self.tails.of(node)) if self.tails else set()

    def fuses_onward(self, node: Node) -> bool:
        """Whether its users would compute it themselves, so that ending a tile with it adds a store."""
        is_cheap = node.opcode in ELEMENTWISE and cost.operation(node.opcode, node.type) <= cost.MEMORY_COST
        return is_cheap and all(
            user.opcode in ELEMENTWISE or user.opcode == "reduce" for user in self.users[node]
        )

    def grown(self, seed: Node, d: int) -> Group | None:
        if (seed, d) in self.tried:
            return None
        group, l2_bytes = Group({}, seed.dims[d]), self.target.l2_bytes
        weight_bytes = waiting_bytes = 0

        def admits(node: Node, cut: int, cuts: Cuts) -> bool:
            nonlocal weight_bytes, waiting_bytes
            if not self.may_join(node, seed, group):
                return False
            if node.opcode in ("dynamic-update-slice", "scatter"):
                return False  # it happens in place, where a tile would be a copy
            if node.opcode == "matmul" and self.open_dims(node) > {cut}:
                return False  # a tile might have all of a call's work, or too few rows for its weights
            if node.opcode == "matmul" and cuts[1] is None:  # every tile reads all of the other operand
                if weight_bytes + node.operands[1].shape.bytes > l2_bytes * cost.WEIGHTS_SHARE_OF_L2:
                    return False
                weight_bytes += node.operands[1].shape.bytes
            if node is not seed and self.is_summed_outside(node, group):
                # A backward pass would otherwise hold the gradients of all its layers at once.
                if waiting_bytes + node.shape.bytes > l2_bytes // 2:
                    return False
                waiting_bytes += node.shape.bytes
            return True

        self.grow(group, seed, d, admits)
        self.tried.update(group.cuts.items())
        drop_lone_elements(group)
        return group if group.cuts else None

    def is_summed_outside(self, node: Node, group: Group) -> bool:
        """Whether a product that would shrink the node, and so free it, has to wait for the whole group."""
        readers = [user for user in self.users[node] if user not in group.cuts]
        for reader in readers:
            if reader.opcode in VIEWS or reader.opcode == "store":
                readers += self.users[reader]
        return any(reader.opcode == "matmul" and reader.size < node.size for reader in readers)

    def tile_rows(self, group: Group) -> int:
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


def _cuts_columns(group: Group) -> bool:
    """Whether a tile would take a little of each row of a matrix, which suits no vector or cache."""

    def is_matrix_by_columns(x: Node, d: int | None) -> bool:
        is_last = d is not None and math.prod(_dims_of(x)[d:]) == group.extent
        return is_last and x.size // cost.UNROLLED_INNER_EXTENT > group.extent

    readers = ((node, along(node, d)) for node, d in group.cuts.items() if node.opcode not in VIEWS)
    return any(axis and any(map(is_matrix_by_columns, n.operands, axis.operands)) for n, axis in readers)


def _is_pass(node: Node) -> bool:
    if node.opcode == "reduce":
        return cost.terms(node) > cost.UNROLLED_ROW_TERMS and node.operands[0].opcode != "reduce"
    return node.opcode in ("cumulative", "matmul", "routine")


def _has_several_passes(group: Group) -> bool:
    """Whether the members would make more than one kernel."""
    passes = [node for node in group.cuts if _is_pass(node)]
    if len(passes) != 1 or passes[0].opcode == "routine":
        return len(passes) > 1 or (bool(passes) and len(group.cuts) > 2)
    seed = next(iter(group.cuts))
    return seed.size > math.prod(_dims_of(passes[0]))
