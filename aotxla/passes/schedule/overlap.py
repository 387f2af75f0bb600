"""Lets a rank compute while its permutes are under way.

Each finish moves as far down the token's chain as its readers allow. An array of which only the borders
need what arrives, as a stencil's result does, is computed as an interior and those borders. `plan/order.py`
then runs whatever it can before it waits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node, postorder, users_of
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.messages import Rank, StartPermute
from aotxla.hlo.patterns import finishes_permute, splat
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S64, TOKEN
from aotxla.passes.rewrite import map_bodies, map_nodes
from aotxla.targets import cost

Box = tuple[range, ...]  # along each dimension


def overlap(computation: Computation) -> Computation:
    computation = map_bodies(computation, overlap)
    if not any(map(finishes_permute, computation.nodes)):
        return computation
    return _finish_late(_split_interiors(computation))


# The order of messages


def _finish_late(computation: Computation) -> Computation:
    first, *_ = tokens = [x for x in computation.nodes if _is_chained(x)]

    def unchain(old: Node, new: dict[Node, Node]) -> Node:
        is_link = old.type is TOKEN and old.opcode == "get-tuple-element"
        cut[old] = Node("after-all", (), Shape(TOKEN)) if is_link else new[old]
        return cut[old]

    cut: dict[Node, Node] = {}
    loose = map_nodes(computation, unchain)
    chain = dict(_reordered([cut[x] for x in tokens], loose))
    token = next(x for x in first.operands if x.type is TOKEN)

    def rechain(old: Node, new: dict[Node, Node]) -> Node:
        nonlocal token
        node = new[old]
        if old not in chain and old is not loose.root:
            return node
        changes = {} if chain.get(old) is None else {"action": replace(old["action"], slot=chain[old])}
        node = node.with_operands((token if x.type is TOKEN else x for x in node.operands), **changes)
        token = build.element(node, [x.type for x in node.shape.elements].index(TOKEN))
        return node

    return map_nodes(loose, rechain, order=postorder([*loose.parameters, *chain, loose.root]))


def _is_chained(node: Node) -> bool:
    if node.opcode == "effect":
        return not isinstance(node["action"], Rank)
    return node.opcode in ("loop", "switch") and any(x.type is TOKEN for x in node.operands)


def _reordered(chain: list[Node], computation: Computation) -> Iterator[tuple[Node, int | None]]:
    """With the slot of each start and finish. No permute is under way across control flow that talks."""
    awaited: dict[Node, frozenset[Node]] = {}  # the finishes whose results a node needs
    for node in postorder([*chain, computation.root]):
        awaited[node] = frozenset([node] * finishes_permute(node)).union(
            *map(awaited.__getitem__, node.operands)
        )
    slots: dict[Node, int] = {}  # by start
    pending: dict[Node, Node] = {}  # the start of each finish that has been put off
    for node in [*chain, computation.root]:
        if finishes_permute(node):
            pending[node] = node.operands[-1].operands[0]
            continue
        for finish in [x for x in pending if node.opcode != "effect" or x in awaited[node]]:
            yield finish, slots.pop(pending.pop(finish))
        if node.opcode == "effect" and isinstance(node["action"], StartPermute):
            slots[node] = next(n for n in itertools.count() if n not in slots.values())
        if node is not computation.root:
            yield node, slots.get(node)


# Interiors


def _split_interiors(computation: Computation) -> Computation:
    interiors: dict[Node, Box | None] = {}  # of the nodes that need a message: a box that does not, if any
    for node in computation.nodes:
        if finishes_permute(node):
            interiors[node] = None
        elif any(x in interiors and x.type is not TOKEN for x in node.operands):
            interiors[node] = _interior(node, interiors)
    users = users_of(computation.nodes)
    waiting: set[Node] = set()  # on an array that has been split, and so on its borders

    def split(old: Node, new: dict[Node, Node]) -> Node:
        node, box = new[old], interiors.get(old)
        if not waiting.isdisjoint(old.operands):
            waiting.add(old)
            return node
        # What only a reduce reads is never stored, and would be if it were split.
        is_last = any(interiors.get(x) is None and x.opcode != "reduce" for x in users[old])
        if box is None or old.opcode not in ELEMENTWISE or not is_last or not _is_most(box, old):
            return node
        waiting.add(old)
        return _in_pieces(node, box)

    return map_nodes(computation, split)


def _whole(node: Node) -> Box:
    return tuple(map(range, node.dims))


def _volume(box: Box) -> int:
    return math.prod(map(len, box))


def _is_most(box: Box, node: Node) -> bool:
    return max(cost.OVERLAPPED_ELEMENTS, node.size // 2) <= _volume(box) < node.size


def _meet(a: Box, b: Box) -> Box:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b))


def _moved(box: Box, corner: tuple[int, ...], sign: int = 1) -> Box:
    return tuple(range(x.start + sign * n, x.stop + sign * n) for x, n in zip(box, corner))


def _corners(node: Node) -> list[tuple[Node, tuple[int, ...]]] | None:
    """For an op that only moves its operands by fixed distances: each with the index of its first element."""
    origin = (0,) * node.rank
    match node.opcode, node.operands:
        case opcode, operands if opcode in ELEMENTWISE:
            return [(x, origin) for x in operands]
        case "slice", [x] if all(stride == 1 for _, _, stride in node["slice"]):
            return [(x, tuple(-start for start, _, _ in node["slice"]))]
        case "pad", [x, Node("constant")] if not any(gap for _, _, gap in node["padding"]):
            return [(x, tuple(low for low, _, _ in node["padding"]))]
        case "concatenate", parts:
            [d] = node["dimensions"]
            starts = itertools.accumulate((x.dims[d] for x in parts), initial=0)
            return [(x, (*origin[:d], start, *origin[d + 1 :])) for x, start in zip(parts, starts)]
        case "dynamic-update-slice", [x, update, *starts] if all(splat(n) is not None for n in starts):
            limits = (whole - part for whole, part in zip(x.dims, update.dims))
            return [
                (x, origin),
                (update, tuple(min(max(int(splat(n)), 0), m) for n, m in zip(starts, limits))),
            ]
    return None


def _around(outer: Box, inner: Box) -> Iterator[Box]:
    """Disjoint boxes that make up the rest of `outer`."""
    for d, (whole, part) in enumerate(zip(outer, inner)):
        for side in (range(whole.start, part.start), range(part.stop, whole.stop)):
            if side:
                yield (*inner[:d], side, *outer[d + 1 :])


def _interior(node: Node, interiors: dict[Node, Box | None]) -> Box | None:
    """Cuts off each stretch that needs a message, in the way that keeps the most."""
    if node.shape.is_tuple or (corners := _corners(node)) is None:
        return None
    box = _whole(node)
    for x, corner in corners:
        if x in interiors:
            own = interiors[x]
            for border in [_whole(x)] if own is None else _around(_whole(x), own):
                if _volume(lost := _meet(box, _moved(border, corner))):
                    sides = [
                        _meet(box, _beside(box, lost, d, after)) for d in range(node.rank) for after in (0, 1)
                    ]
                    if not sides or not _volume(box := max(sides, key=_volume)):
                        return None
    return box


def _beside(box: Box, lost: Box, d: int, after: int) -> Box:
    side = range(lost[d].stop, box[d].stop) if after else range(box[d].start, lost[d].start)
    return (*box[:d], side, *box[d + 1 :])


def _in_pieces(node: Node, interior: Box) -> Node:
    @cache
    def part(x: Node, box: Box) -> Node:
        """That box of x, from the same boxes of its operands, so that it depends on no others."""
        corners = _corners(x) or []
        met = [(y, at, inside) for y, at in corners if _volume(inside := _meet(box, _moved(_whole(y), at)))]
        if x.opcode in ELEMENTWISE and x in needy:
            return x.with_operands((part(y, box) for y in x.operands), Shape(x.type, tuple(map(len, box))))
        if x not in needy or not corners:
            return build.slice_of(x, ((r.start, r.stop, 1) for r in box))
        pieces = [part(y, _moved(inside, at, -1)) for y, at, inside in met]
        return _assembled(x, box, pieces, [inside for _, _, inside in met])

    needy = _needing_messages(node)
    margins = ((r.start, n - r.stop, 0) for r, n in zip(interior, node.dims))
    result = _named(build.pad(part(node, interior), 0, margins), node)
    for border in _around(_whole(node), interior):
        corner = [build.constant(r.start, S64) for r in border]
        result = _named(build.dynamic_update_slice(result, part(node, border), corner), node)
    return result


def _needing_messages(root: Node) -> set[Node]:
    needy: set[Node] = set()
    for node in postorder([root]):
        if finishes_permute(node) or any(x in needy and x.type is not TOKEN for x in node.operands):
            needy.add(node)
    return needy


def _assembled(node: Node, box: Box, pieces: list[Node], places: list[Box]) -> Node:
    """A box of a node that moves data, from the pieces of its operands that lie in it."""
    if places and places[-1] == box:
        return pieces[-1]
    if node.opcode == "concatenate":
        return build.concatenate(pieces, node["dimensions"][0])
    if node.opcode == "dynamic-update-slice":
        corner = [build.constant(inner.start - outer.start, S64) for inner, outer in zip(places[1], box)]
        return build.dynamic_update_slice(pieces[0], pieces[1], corner)
    if not pieces:
        return build.broadcast(node.operands[1], tuple(map(len, box)), ())
    margins = (
        (inner.start - outer.start, outer.stop - inner.stop, 0) for inner, outer in zip(places[0], box)
    )
    return build.pad(pieces[0], node.operands[1], margins)


def _named(node: Node, like: Node) -> Node:
    node.name, node.origin = like.name, like.origin
    return node
