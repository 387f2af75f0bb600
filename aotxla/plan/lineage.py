"""Which arrays an array may simply be, or be an update of, as far as the graph tells before planning."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.views import unreshaped
from aotxla.targets import cost


class Lineage(NamedTuple):
    """Of a result, by the numbers of the parameters."""

    forwarded: frozenset[int]
    updated: frozenset[int]  # in place, if that is allowed
    is_computed: bool  # or else it is always one of those, or a constant

    @property
    def overwritten(self) -> list[int]:
        """Those in whose memory the result had best be built."""
        return [*sorted(self.updated), *(sorted(self.forwarded) if self.is_computed else ())]


_known: WeakKeyDictionary[Computation, dict[int, Lineage]] = WeakKeyDictionary()


def aliases(node: Node) -> list[Node]:
    """The node, and the values of its computation whose address it may have."""
    found = [unreshaped(node)]
    seen = set(found)
    for x in found:
        for parent in map(unreshaped, _parents(x)[0]):
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    return found


def of_switch(switch: Node, number: int) -> Lineage:
    """Of one result, in all the branches."""
    forwarded, updated, is_computed = zip(*(_of_result(b, number) for b in switch["branch_computations"]))
    return Lineage(frozenset().union(*forwarded), frozenset().union(*updated), any(is_computed))


def _of_result(computation: Computation, number: int) -> Lineage:
    known = _known.setdefault(computation, {})
    if number not in known:
        seen: set[tuple[Node, bool]] = set()
        pending, is_computed = [(unreshaped(computation.results[number]), False)], False
        while pending:
            node, is_updated = state = pending.pop()
            if state not in seen and node.opcode != "constant":
                seen.add(state)
                same, updated, computes = _parents(node)
                pending += [(unreshaped(x), is_updated) for x in same]
                pending += [(unreshaped(x), True) for x in updated]
                is_computed |= computes
        reached = [(x["number"], is_updated) for x, is_updated in seen if x.opcode == "parameter"]
        kept, changed = (frozenset(n for n, flag in reached if flag is wanted) for wanted in (False, True))
        known[number] = Lineage(kept, changed, is_computed)
    return known[number]


def _parents(node: Node) -> tuple[list[Node], list[Node], bool]:
    """The operands that the node may be, those that it may update, and whether it may be neither."""
    match node:
        case Node("parameter"):
            return [], [], False
        case Node("select", [_, *arms]) if cost.is_choice(node):
            return arms, [], False
        case Node("dynamic-update-slice" | "scatter", [first, *_]):
            return [], [first], False
        case Node("get-tuple-element", [Node("barrier", operands)]):
            return [operands[node["index"]]], [], False
        case Node("get-tuple-element", [Node("loop" | "scatter", operands)]):
            return [], [operands[node["index"]]], False
        case Node("get-tuple-element", [Node("switch", [_, *operands]) as switch]):
            forwarded, updated, is_computed = of_switch(switch, node["index"])
            return (
                [operands[n] for n in sorted(forwarded)],
                [operands[n] for n in sorted(updated)],
                is_computed,
            )
    return [], [], True
