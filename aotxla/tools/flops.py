"""Counts the operations of optimised HLO on floats, and in products of integers. exp counts as one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from aotxla.hlo import ops
from aotxla.hlo.counting import trip_count
from aotxla.hlo.encoding import Encoding, depth_of
from aotxla.hlo.graph import Node
from aotxla.hlo.types import ElementType

_ARITHMETIC = ops.ELEMENTWISE - {"complex", "convert", "imag", "real", "select"}


@dataclass
class Counter:
    has_open_loop: bool = False  # whose trips depend on the data, and are counted as one

    def total(self, nodes: Iterable[Node]) -> int:
        return sum(map(self._count, nodes))

    def _count(self, node: Node) -> int:
        inner = [self.total(callee.nodes) for callee in node.callees()]
        match node.opcode:
            case "loop":
                trips = trip_count(node)
                self.has_open_loop |= trips is None
                return sum(inner) * (1 if trips is None else trips)
            case "switch":
                return max(inner)
            case "tiled":
                return sum(inner) * len(range(0, node["grid"].extent, node["grid"].rows))
            case "straight":
                listing = node["listing"]
                each = [_operations(term.opcode, term.type) for term in listing.terms]
                return sum(each[: listing.shared]) + sum(each[listing.shared :]) * int(listing.lanes)
            case "reduce" if node.operands[0].opcode == "multiply" and node.operands[0].type.is_integer:
                return 2 * node.operands[0].size  # a small dot
            case "reduce" | "cumulative":
                return sum(inner) * node.operands[0].size
            case "scatter":
                return sum(inner) * node.operands[-1].size
            case "matmul":
                return 2 * node.size * math.prod(depth_of(node)) * Encoding.of(node).group
            case "routine" if any(x.type.is_inexact for x in node.operands):
                return int(node["routine"].work) * math.prod(
                    node.shape.elements[0].dims[: node["batch_rank"]]
                )
            case opcode if opcode in _ARITHMETIC:
                return node.size * _operations(opcode, node.type)
        return sum(inner) * node.size


def _operations(opcode: str, type: ElementType) -> int:
    return (opcode in _ARITHMETIC and type.is_inexact) * (2 if opcode == "fma" else 1)
