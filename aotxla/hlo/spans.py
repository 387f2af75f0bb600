"""The range of an integer array, from how it is computed. No weight's values are read."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import monoid, splat
from aotxla.hlo.types import PRED, ElementType
from aotxla.hlo.views import VIEWS

ARITHMETIC = frozenset({
    "add", "and", "divide", "maximum", "minimum", "multiply", "or", "remainder", "shift-left",
    "shift-right-arithmetic", "shift-right-logical", "subtract", "xor",
})  # fmt: skip
_DEEPEST = 10


class Span(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def fits(self, type: ElementType) -> bool:
        """Whether the type holds every integer in it exactly."""
        if type.is_integer:
            return bool(type.limits.min <= self.low and self.high <= type.limits.max)
        return bool(max(-self.low, self.high) <= 2 << type.limits.nmant)


def span(node: Node, depth: int = _DEEPEST) -> Span:
    while node.opcode in VIEWS or node.opcode in ("gather", "store"):
        node = node.operands[0]
    whole = Span(int(node.type.limits.min), int(node.type.limits.max))
    found = unwrapped_span(node, depth) if depth else None
    return found if found and found.fits(node.type) else whole


def unwrapped_span(node: Node, depth: int = _DEEPEST) -> Span | None:
    """That of the exact result, which may overflow the type."""
    if (value := splat(node)) is not None:
        return Span(int(value), int(value))
    if node.opcode == "constant":
        return node.literal.known_span and Span(*node.literal.known_span)
    if node.opcode == "iota":
        return Span(0, node.dims[node["iota_dimension"]] - 1)
    if node.opcode == "convert":
        [x] = node.operands
        return Span(0, 1) if x.type is PRED else span(x, depth - 1) if x.type.is_integer else None
    if node.opcode in ("concatenate", "pad", "select"):
        lows, highs = zip(*(span(x, depth - 1) for x in node.operands if x.type is node.type))
        return Span(min(lows), max(highs))
    if node.opcode == "reduce" and monoid(node["to_apply"]) == "add":  # and of every partial sum
        term, initial = (span(x, depth - 1) for x in node.operands)
        count = node.operands[0].size // max(1, node.size)
        return Span(
            min(0, initial.low) + count * min(0, term.low), max(0, initial.high) + count * max(0, term.high)
        )
    if node.opcode in ARITHMETIC:
        return _combined(node.opcode, *(span(x, depth - 1) for x in node.operands), bits=node.type.bits)
    return None


def _combined(opcode: str, a: Span, b: Span, *, bits: int) -> Span | None:
    match opcode:
        case "add":
            return Span(a.low + b.low, a.high + b.high)
        case "subtract":
            return Span(a.low - b.high, a.high - b.low)
        case "multiply":
            return Span(*(end(x * y for x in a for y in b) for end in (min, max)))
        case "maximum" | "minimum":
            return Span(*map(max if opcode == "maximum" else min, a, b))
        case "shift-left" if a.low >= 0 and 0 <= b.low <= b.high < bits:
            return Span(a.low << b.low, a.high << b.high)
        case "and" if a.low >= 0 or b.low >= 0:
            return Span(0, min(x.high for x in (a, b) if x.low >= 0))
        case "or" | "xor" if a.low >= 0 and b.low >= 0:
            return Span(0, (1 << max(a.high, b.high).bit_length()) - 1)
        case "divide" if a.low >= 0 and b.low > 0:
            return Span(0, a.high // b.low)
        case "remainder" if a.low >= 0 and b.low > 0:
            return Span(0, b.high - 1)
        case "shift-right-logical" if b.low >= 0:
            return Span(0, (a.high if a.low >= 0 else (1 << bits) - 1) >> min(b.low, bits))
        case "shift-right-arithmetic" if b.low >= 0 and a.high < 1 << bits - 1:
            return Span(min(a.low, 0) >> min(b.low, bits), max(a.high, 0) >> min(b.low, bits))
    return None
