"""The range of an integer array, from how it is computed. No weight's values are read."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import splat
from aotxla.hlo.types import ElementType
from aotxla.hlo.views import VIEWS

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
    while node.opcode in VIEWS or node.opcode == "store":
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
    if node.opcode == "convert":
        return span(node.operands[0], depth - 1) if node.operands[0].type.is_integer else None
    if node.opcode in ("concatenate", "select"):
        lows, highs = zip(*(span(x, depth - 1) for x in node.operands if x.type is node.type))
        return Span(min(lows), max(highs))
    if len(node.operands) == 2 and all(x.type is node.type for x in node.operands):
        return _combined(node.opcode, *(span(x, depth - 1) for x in node.operands), bits=node.type.bits)
    return None


def _combined(opcode: str, a: Span, b: Span, *, bits: int) -> Span | None:
    match opcode:
        case "add":
            return Span(a.low + b.low, a.high + b.high)
        case "subtract":
            return Span(a.low - b.high, a.high - b.low)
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
