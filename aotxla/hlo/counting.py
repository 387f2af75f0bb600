"""Loops that count, and the arrays in which they stack a row on each trip, as a scan's outputs are."""

from __future__ import annotations

from collections import Counter

from aotxla.hlo.graph import Node, postorder
from aotxla.hlo.patterns import is_splat, splat


def trip_count(loop: Node) -> int | None:
    """For a loop that counts up by one from one constant to another."""
    match loop["condition"].root:
        case Node("constant") as never if is_splat(never, 0):
            return 0
        case Node("compare", [Node("parameter") as counter, end]) as test if test["direction"] == "LT":
            first, limit = _first_count(loop, counter["number"]), splat(end)
            return None if first is None or limit is None else max(0, int(limit) - first)
    return None


def counters(loop: Node) -> dict[int, range]:
    """The carries that count a loop's trips, each with the values that it has in the body."""
    trips = trip_count(loop) or 0
    firsts = ((n, x, _first_count(loop, n)) for n, x in enumerate(loop.operands) if trips and x.rank == 0)
    return {
        n: range(first, first + trips)
        for n, x, first in firsts
        if first is not None and first + trips - 1 <= x.type.limits.max
    }


def _first_count(loop: Node, number: int) -> int | None:
    """Of a carry that starts as a constant, and grows by one on each trip."""
    before, first = loop["body"].parameters[number], splat(loop.operands[number])
    match loop["body"].results[number]:
        case Node("add", [same, step]) if same is before and before.type.is_integer and is_splat(step, 1):
            return None if first is None else int(first)
    return None


def stacks(loop: Node) -> dict[int, int]:
    """The carries that the loop never reads and writes whole, each with the dimension of its rows."""
    counts, body = counters(loop), loop["body"]
    if not counts:
        return {}
    readers = Counter(x for node in body.nodes for x in node.operands)
    tested = {x["number"] for x in postorder([loop["condition"].root]) if x.opcode == "parameter"}
    found = {}
    for number, (before, after) in enumerate(zip(body.parameters, body.results)):
        is_update = after.opcode == "dynamic-update-slice" and after.operands[0] is before
        if not is_update or readers[before] > 1 or readers[after] > 1 or number in tested:
            continue
        _, row, *starts = after.operands
        match [d for d in range(after.rank) if row.dims[d] != after.dims[d]]:
            case [d] if row.dims[d] == 1 and (rows := _values(starts[d], counts)):
                if {rows[0], rows[-1]} == {0, after.dims[d] - 1}:
                    found[number] = d
    return found


def _values(x: Node, counts: dict[int, range]) -> range | None:
    """Of a counter, trip by trip, after constants have been added to it or it has been taken from them."""
    match x:
        case Node("parameter"):
            return counts.get(x["number"])
        case Node("add" | "subtract", [a, b]) if splat(b) is not None and (values := _values(a, counts)):
            by = int(splat(b)) * (1 if x.opcode == "add" else -1)
            moved = range(values.start + by, values.stop + by, values.step)
        case Node("subtract", [a, b]) if splat(a) is not None and (values := _values(b, counts)):
            moved = range(int(splat(a)) - values.start, int(splat(a)) - values.stop, -values.step)
        case _:
            return None
    return moved if all(x.type.limits.min <= n <= x.type.limits.max for n in (moved[0], moved[-1])) else None
