"""Comparisons in the order of a sort, which are what a binary search is made of."""

from __future__ import annotations

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import splat
from aotxla.passes.rewrite import Rules

RULES = Rules()


@RULES("compare")
def put_nan_last(node: Node) -> Node | None:
    """The total order of numbers with one zero and one NaN is the usual one, with NaN above all."""
    if node["type"] != "TOTALORDER" or node["direction"] not in ("LE", "LT"):
        return None
    a, b = map(_before_canonical, node.operands)
    if a is None or b is None:
        return None
    if node["direction"] == "LE":
        return build.or_(build.compare("LE", a, b), build.compare("NE", b, b))
    return build.and_(build.not_(build.compare("GE", a, b)), build.compare("EQ", a, a))


def _before_canonical(node: Node) -> Node | None:
    """x, if the node is `x != x ? NaN : x == 0 ? 0 : x`, or a constant that this would leave as it is."""
    match node:
        case Node("broadcast", [small]):
            return (x := _before_canonical(small)) and node.with_operands([x])
        case Node("constant") if (value := splat(node)) is not None:
            return node if abs(float(value)) > 0 or _is_positive(node, 0) else None
        case Node("select", [is_nan, nan, Node("select", [is_zero, zero, x])]):
            finds_both = _compares(is_nan, "NE", x, x) and _compares(is_zero, "EQ", x, zero)
            return x if finds_both and _is_positive(nan, np.nan) and _is_positive(zero, 0) else None
    return None


def _compares(test: Node, direction: str, *operands: Node) -> bool:
    is_usual = test.opcode == "compare" and test["type"] != "TOTALORDER"
    return is_usual and test["direction"] == direction and test.operands == operands


def _is_positive(node: Node, number: float) -> bool:
    value = splat(node)
    return value is not None and value.tobytes() == np.array(number, value.dtype).tobytes()
