"""Loops that run while any row of a batch is unfinished, as `vmap` of a `while` does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node, postorder
from aotxla.hlo.patterns import is_splat, monoid
from aotxla.passes.rewrite import Rules, inline, rewrite
from aotxla.passes.schedule.masks import is_mask
from aotxla.passes.schedule.tails import is_undefined

_UNMARKED = Rules()


class Waiting(NamedTuple):
    test: Node  # the condition's reduce over the rows
    settled: set[int]  # the carries whose finished rows no further trip changes


def waiting(loop: Node) -> Waiting | None:
    """None unless a row that has finished stays so."""
    condition, body = loop["condition"], loop["body"]
    tests = [x for x in _conjuncts(condition.root) if x.opcode == "reduce" and monoid(x["to_apply"]) == "or"]
    if len(tests) != 1 or not is_splat(tests[0].operands[1], 0):
        return None
    [test] = tests
    if sum(test in x.operands for x in condition.nodes) > 1:
        return None
    # Merging common code finds the condition's own mask in the body.
    of_rows = inline(
        Computation(condition.name, condition.parameters, _unmasked(test.operands[0])), body.parameters
    )
    both = Computation(body.name, body.parameters, build.tuple_of([*of_rows, *body.results]))
    unfinished, *results = rewrite(both, _UNMARKED).results
    settled = {n for n, pair in enumerate(zip(body.parameters, results)) if _is_kept(*pair, unfinished)}
    sources = {x["number"] for x in postorder([unfinished]) if x.opcode == "parameter"}
    return Waiting(test, settled) if sources <= settled else None


def _unmasked(unfinished: Node) -> Node:
    """Rows beyond an open size count as finished, and nothing depends on what becomes of them."""
    while is_mask(unfinished) and is_splat(unfinished.operands[2], 0):
        unfinished = unfinished.operands[1]
    return unfinished


@_UNMARKED("select")
def _unmarked(node: Node) -> Node | None:
    return node.operands[1] if is_undefined(node.operands[2]) else None


def _conjuncts(mask: Node) -> Iterator[Node]:
    """What holds wherever the mask does."""
    pending, seen = [mask], {mask}
    for x in pending:
        yield x
        if x.opcode in ("and", "broadcast", "reshape"):
            pending += [operand for operand in x.operands if operand not in seen]
            seen.update(x.operands)


def _is_kept(before: Node, after: Node, unfinished: Node) -> bool:
    """Whether a trip leaves the finished rows of a carry as they are."""

    def chooses(select: Node, old: Node) -> bool:
        mask, if_true, if_false = select.operands
        if unfinished.opcode == "not" and if_true is old:
            finished = mask.operands[0] if mask.opcode == "broadcast" else mask
            return finished is unfinished.operands[0]
        return if_false is old and unfinished in _conjuncts(mask)

    match after:
        case Node("select"):
            return chooses(after, before)
        case Node("scatter", [same, Node("select", [_, *choices]) as indices, _]) if same is before:
            can_miss = indices.type.kind == "signed" and bool(after["scatter_dims_to_operand_dims"])
            return can_miss and any(is_splat(x, -1) and chooses(indices, x) for x in choices)
    return after is before or (before is unfinished and before in _conjuncts(after))
