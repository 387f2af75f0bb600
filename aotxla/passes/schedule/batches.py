"""Runs a loop over a batch, such as `vmap` makes, from its first trip to its last in one tile at a time.

A tile's state stays in cache, threads fork once, and one loop stacks only a tile's worth for the next.
A `while` that waits for its slowest row ends as soon as the rows of its own tile have.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from aotxla.hlo import build, internal, restate
from aotxla.hlo.counting import trip_count
from aotxla.hlo.dimensions import Role, Thread, along, threads
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.sizes import Size, Symbol
from aotxla.hlo.types import TOKEN
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import map_bodies, map_nodes, rebuilt
from aotxla.passes.schedule.groups import Cuts, Group, Grouper, drop_lone_elements
from aotxla.passes.schedule.waiting import waiting
from aotxla.targets import cost
from aotxla.targets.processors import Target

_IN_PLACE = ("dynamic-update-slice", "scatter")


def tile_batches(computation: Computation, target: Target) -> Computation:
    """Tiles the outermost loops that can be."""
    if any(node.opcode == "loop" for node in computation.nodes):
        finder = _Finder(computation, target)
        computation = finder.outlined(finder.groups(), lambda body: body)
    return map_bodies(computation, partial(tile_batches, target=target), ("loop", "switch"))


class _Finder(Grouper):
    """The cut of a loop is the number of one of its batches."""

    def __init__(self, computation: Computation, target: Target) -> None:
        positions = {node: position for position, node in enumerate(computation.nodes)}
        # All the results of a loop come right after it, so that none has a user before the last.
        order = sorted(positions, key=lambda node: positions[_loop_of(node) or node])
        super().__init__(computation, order)
        self.target = target
        self.batches = {node: _batches(node) for node in order if node.opcode == "loop"}

    def operand_cuts(self, node: Node, d: int) -> Cuts | None:
        if node.opcode == "loop":
            return self.batches[node][d].axis.operands
        if loop := _loop_of(node):
            results = [batch.axis.results[node["index"]] for batch in self.batches[loop]]
            return [results.index(d)] if d in results else None
        return super().operand_cuts(node, d)

    def on_rows(self, node: Node, operands: Sequence[Node], d: int, rows: int) -> Node:
        if node.opcode == "loop":
            return _control_on_rows(node, operands, self.batches[node][d], rows)
        return super().on_rows(node, operands, d, rows)

    def work(self, node: Node) -> int:
        return _work(node)

    def groups(self) -> Iterator[tuple[Node, Group]]:
        for seed in reversed(self.nodes):
            # A result is transposed as it leaves its tile.
            loop = _loop_of(seed.operands[0] if seed.opcode == "transpose" else seed)
            if loop is None or seed in self.taken:
                continue
            if all(_shared_work(loop, batch) < cost.FORK_WORK for batch in self.batches[loop]):
                continue
            found = []
            for d in sorted(range(seed.rank), key=lambda d: -seed.dims[d]):
                group = Group({}, seed.dims[d])
                self.grow(group, seed, d, partial(self.admits, seed, group))
                drop_lone_elements(group)
                if loop in group.cuts and (rows := self.tile_rows(group)):
                    group.rows, group.start = rows, _start(group.extent, rows)
                    found.append(group)
            if found:
                group = max(found, key=lambda group: min(group.extent // group.rows, cost.FEW_PARTITIONS))
                self.taken.update(group.cuts)
                yield seed, group

    def admits(self, seed: Node, group: Group, node: Node, cut: int, _: Cuts) -> bool:
        if node.opcode != "loop":
            return node.opcode not in (*_IN_PLACE, "dot") and self.may_join(node, seed, group)
        # Its other results join with it.
        results = self.batches[node][cut].axis.results
        others = {x: results[x["index"]] for x in self.users[node] if x not in group.cuts}
        for x, d in others.items():
            users = [user for user in self.users[x] if self.positions[user] <= self.positions[seed]]
            if d is None or users or self.positions[x] > self.positions[seed]:
                return False
        group.cuts |= {x: d for x, d in others.items() if d is not None}
        return True

    def tile_rows(self, group: Group) -> int | None:
        """Enough to fill several vectors and a product's tiles, and beyond that as many as stay in cache."""
        target, extent = self.target, group.extent
        lanes, least, row_bytes, weight_bytes = 1, 1, 1, 0
        for loop, number in group.cuts.items():
            for node, d in _computed(self.batches[loop][number]) if loop.opcode == "loop" else ():
                row_bytes = max(row_bytes, node.shape.bytes // extent)
                if math.prod(node.dims[d + 1 :]) <= cost.REGISTER_ELEMENTS and node.type.bytes >= 4:
                    lanes = max(lanes, target.lanes(node.type))
                for weights in _shared_operands(node, d):
                    weight_bytes += weights.shape.bytes
                    least = max(least, cost.batched_product_rows(target, weights))
        least = max(least, lanes * cost.INTERLEAVED_VECTORS)
        if extent < 2 * least or weight_bytes > target.l2_bytes * cost.WEIGHTS_SHARE_OF_L2:
            return None
        cached = int(target.l1_bytes * cost.BATCH_SHARE_OF_L1) // row_bytes
        wanted = max(least, min(cached, extent // cost.FEW_PARTITIONS))
        return lanes * cost.even_tile(math.ceil(extent / lanes), wanted // lanes)


def _start(extent: int, rows: int) -> Symbol:
    return Symbol(".batch", 0, extent - rows)


def _loop_of(node: Node) -> Node | None:
    is_result = node.opcode == "get-tuple-element" and node.operands[0].opcode == "loop"
    return node.operands[0] if is_result else None


def _batches(loop: Node) -> list[Thread]:
    """Its parallel axes. A result that would depend on the size of a tile is on none of them."""
    if any(x.type is TOKEN for x in loop.operands) or all(map(cost.fits_registers, loop.operands)):
        return []
    wait = waiting(loop)
    found = [x for x in threads(loop, [wait.test] if wait else ()) if x.axis.role is Role.PARALLEL]
    if wait is None:
        return found

    def settled(thread: Thread) -> Thread:
        results = (d if n in wait.settled else None for n, d in enumerate(thread.axis.results))
        return thread._replace(axis=thread.axis._replace(results=tuple(results)))

    return list(map(settled, found))


def _computed(batch: Thread) -> Iterator[tuple[Node, int]]:
    """The arrays that each trip makes anew, with the batch's dimension in each."""
    for (node, _), d in batch.inside.items():
        if node.opcode in ("loop", "switch"):
            yield from _computed(_continued(node, batch))
        elif node.opcode not in (*VIEWS, *_IN_PLACE, "parameter", "prefix") and not node.shape.is_tuple:
            yield node, d


def _shared_operands(node: Node, d: int) -> list[Node]:
    """What of a product every tile reads whole."""
    axis = along(node, d) if node.opcode == "dot" else None
    return [x for x, cut in zip(node.operands, axis.operands) if cut is None] if axis else []


def _continued(inner: Node, outer: Thread) -> Thread:
    """The same axis in a loop or a switch that lies within another."""
    cut = {(number, d) for (node, number), d in outer.inside.items() if node is inner}
    parts = [x for x in threads(inner) if not cut.isdisjoint(enumerate(x.axis.results))]
    return Thread(parts[0].axis, {key: d for part in parts for key, d in part.inside.items()})


def _trips(control: Node) -> int:
    return (trip_count(control) or cost.ASSUMED_TRIPS) if control.opcode == "loop" else 1


def _shared_work(control: Node, batch: Thread) -> int:
    """What tiles would divide among them. Each would repeat the rest, and every move of a pointer."""
    return _trips(control) * sum(
        _shared_work(x, _continued(x, batch)) if x.opcode in ("loop", "switch") else _work(x)
        for x in {x for x, _ in batch.inside}
        if not cost.is_choice(x)
    )


def _work(node: Node) -> int:
    if node.opcode in ("loop", "switch"):
        return _trips(node) * sum(_work(x) for callee in node.callees() for x in callee.nodes)
    if node.opcode == "dot":
        depth = math.prod(node.operands[0].dims[d] for d in node["lhs_contracting_dims"])
        return node.size * depth // cost.MATMUL_SPEEDUP
    if node.opcode in _IN_PLACE:
        return node.operands[-1 if node.opcode == "scatter" else 1].size
    return 0 if node.opcode in ("constant", "get-tuple-element", "parameter", "tuple") else cost.work(node)


def _control_on_rows(control: Node, operands: Sequence[Node], batch: Thread, rows: int) -> Node:
    def cut(old: Node, new: dict[Node, Node]) -> Node:
        node, d = new[old], batch.inside.get((old, 0))
        if old.opcode == "tuple":
            return build.tuple_of(node.operands)
        if old.opcode == "get-tuple-element":
            return node.with_operands(node.operands, node.operands[0].shape.elements[old["index"]])
        if old.opcode in ("loop", "switch"):
            is_cut = any((old, n) in batch.inside for n in range(len(old.shape.elements)))
            return _control_on_rows(old, node.operands, _continued(old, batch), rows) if is_cut else node
        if old.opcode == "prefix" and d is not None:
            count = internal.size_of(old) - _start(old.size, rows).size
            assert isinstance(count, Size)
            return internal.prefix(count, rows)
        return node if d is None else restate.on_rows(old, node.operands, d, rows)

    node = rebuilt(control, {}, lambda callee: map_nodes(callee, cut))
    callee = node["body"] if node.opcode == "loop" else node["branch_computations"][0]
    return node.with_operands(operands, callee.root.shape)
