"""Makes loops carry less: nothing that is never read, and no array that only repeats a smaller one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from aotxla.hlo import build, internal
from aotxla.hlo.counting import stacks
from aotxla.hlo.graph import Computation, Node, postorder
from aotxla.hlo.patterns import is_invariant, is_literal
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import TOKEN
from aotxla.passes.rewrite import Rules, inline, map_bodies, map_nodes, with_parameters
from aotxla.targets import cost

RULES = Rules()


@RULES("loop")
def repeat_outside(node: Node) -> Node | None:
    """A stack of one invariant row is a broadcast of it. A gradient's scan saves such rows."""
    body, repeated = node["body"], {}
    for number, d in stacks(node).items():
        row = body.results[number].operands[1]
        sources = [x["number"] for x in postorder([row]) if x.opcode == "parameter"]
        if all(is_invariant(node, source) for source in sources):
            [outside] = inline(Computation(body.name, body.parameters, row), node.operands)
            dims, kept = node.operands[number].dims, other_dims(row.rank, [d])
            repeated[number] = build.broadcast(build.reshape(outside, [dims[e] for e in kept]), dims, kept)
    if not repeated:
        return None
    results = _keeping(node, [n for n in range(len(node.operands)) if n not in repeated]) | repeated
    return build.tuple_of(results[n] for n in range(len(node.operands)))


@RULES("loop")
def repeat_inside(node: Node) -> Node | None:
    """An invariant that is a broadcast is passed as its operand, or it would be stored whole."""
    broadcasts = {
        number: x
        for number, x in enumerate(node.operands)
        if x.opcode == "broadcast" and is_invariant(node, number)
        if not is_literal(x) and not cost.fits_registers(x)
    }
    if not broadcasts:
        return None
    results = _keeping(node, range(len(node.operands)), broadcasts) | broadcasts
    return build.tuple_of(results[n] for n in range(len(node.operands)))


def drop_unread(computation: Computation) -> Computation:
    """Removes the carries on which nothing depends, in a computation's loops and in those within them."""
    live, read = {computation.root}, defaultdict[Node, set[int]](set)
    kept: dict[Node, list[int]] = {}
    for node in reversed(computation.nodes):
        if node in live and node.opcode == "loop":
            kept[node] = _needed(node, read[node])
            live.update(node.operands[number] for number in kept[node])
        elif node in live:
            live.update(node.operands)
            if node.opcode == "get-tuple-element":
                read[node.operands[0]].add(node["index"])
    results: dict[Node, dict[int, Node]] = {}

    def shrink(node: Node, new: dict[Node, Node]) -> Node:
        if node in kept and len(kept[node]) < len(node.operands):
            results[node] = _keeping(new[node], kept[node])
        if node in live and node.opcode == "get-tuple-element" and node.operands[0] in results:
            element = results[node.operands[0]][node["index"]]
            return node.with_operands(element.operands, index=element["index"])
        return new[node]

    return map_bodies(map_nodes(computation, shrink), drop_unread)


def _needed(loop: Node, read: set[int]) -> list[int]:
    """The carries that those which are read, the effects and the number of trips depend on."""
    results = loop["body"].results
    wanted = read | {n for n, x in enumerate(loop.operands) if x.type is TOKEN}
    pending = [loop["condition"].root, *(results[n] for n in wanted)]
    seen = set(pending)
    for node in pending:
        sources = node.operands
        if node.opcode == "parameter":
            wanted.add(node["number"])
            sources = (results[node["number"]],)
        fresh = [x for x in dict.fromkeys(sources) if x not in seen]
        seen.update(fresh)
        pending += fresh
    return sorted(wanted)


def _keeping(loop: Node, kept: Sequence[int], views: Mapping[int, Node] | None = None) -> dict[int, Node]:
    """The results of the loop with only some carries. For `views`, what they are views of is carried."""
    views = views or {}
    state = [views[n].operands[0] if n in views else loop.operands[n] for n in kept]

    def remade(old: Computation, root: Node) -> Computation:
        parameters = dict(zip(kept, build.parameters_for(state)))
        inside = parameters | {n: view.with_operands([parameters[n]]) for n, view in views.items()}
        new = with_parameters(old, parameters.values(), {old.parameters[n]: inside[n] for n in kept}, root)
        if old is condition:
            return new
        results = (parameters[n] if n in views else x for n, x in zip(kept, new.results))
        return Computation(new.name, new.parameters, build.tuple_of(results))

    condition, body = loop["condition"], loop["body"]
    after = build.tuple_of(body.results[n] for n in kept)
    smaller = internal.loop(state, remade(condition, condition.root), remade(body, after))
    smaller.name, smaller.origin = loop.name, loop.origin
    return {number: build.element(smaller, new) for new, number in enumerate(kept)}
