"""Rewrites that change results, which only options allow.

They see the user's own instructions, before any is expanded. So our expansions and math functions, which
rely on exact rounding, NaN and infinity, are never touched as they would be by the C compiler's flags.
Only `ZEROS` runs again later, on the zeros that folding has found.
"""

from __future__ import annotations

import numpy as np

from aotxla.hlo import build, views
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import is_splat, splat
from aotxla.hlo.types import F32, F64, PRED
from aotxla.options import Options
from aotxla.passes.rewrite import Rules

_INEXACT = Rules()
_NO_NANS = Rules()
_NO_INFINITIES = Rules()
_FINITE_AND_INEXACT = Rules()
ZEROS = Rules()  # for finite math


def rules(options: Options) -> Rules:
    allowed = [
        (_INEXACT, options.fast_math),
        (_NO_NANS, options.no_nans),
        (_NO_INFINITIES, options.no_infinities),
        (_FINITE_AND_INEXACT, options.finite_math),
    ]
    return Rules(*(table for table, is_allowed in allowed if is_allowed))


@_INEXACT("divide")
def divide_by_reciprocal(node: Node) -> Node | None:
    """x / broadcast(y) -> x * broadcast(1 / y), and x / constant -> x * (1 / constant)"""
    if node.type not in (F32, F64):
        return None
    match node.operands:
        case [x, Node("broadcast", [y]) as spread] if y.size < spread.size:
            return build.multiply(x, spread.with_operands([build.elementwise("divide", 1, y)]))
        case [x, Node("constant") as y] if x.opcode != "constant" and splat(x) is None:
            return build.multiply(x, build.elementwise("divide", 1, y))
    return None


@_INEXACT("add", "multiply")
def gather_constants(node: Node) -> Node | None:
    """(x + a) + b -> x + (a + b), and the same for products"""
    inner, b = node.operands
    if node.type not in (F32, F64) or inner.opcode != node.opcode or splat(b) is None:
        return None
    x, a = inner.operands
    if splat(a) is None:
        return None
    with np.errstate(all="ignore"):
        both = splat(a) + splat(b) if node.opcode == "add" else splat(a) * splat(b)
    return node.with_operands([x, build.full(node.dims, both, node.type)]) if np.isfinite(both) else None


@ZEROS("add", "subtract")
@_INEXACT("add", "subtract")
def drop_zero(node: Node) -> Node | None:
    """x + 0 -> x, whatever the signs of zeros"""
    x, y = node.operands
    return x if is_splat(y, 0) else y if node.opcode == "add" and is_splat(x, 0) else None


@_NO_NANS("compare")
def compare_with_itself(node: Node) -> Node | None:
    """x != x -> false, which is how programs ask for NaN"""
    x, y = node.operands
    return build.full(node.dims, node["direction"] in ("EQ", "GE", "LE"), PRED) if x is y else None


@_NO_NANS("select")
def never_choose_nan(node: Node) -> Node | None:
    """select(p, x, NaN) -> x, which is how programs report a failure"""
    _, x, y = node.operands
    for kept, other in ((x, y), (y, x)):
        if node.type.kind == "float" and (value := splat(views.source(other))) is not None and value != value:
            return kept
    return None


@_NO_INFINITIES("compare")
def compare_with_infinity(node: Node) -> Node | None:
    """x == inf -> false"""
    if node["direction"] not in ("EQ", "NE") or node.operands[0].type.kind != "float":
        return None
    if any(splat(x) is not None and np.isinf(float(splat(x))) for x in node.operands):
        return build.full(node.dims, node["direction"] == "NE", PRED)
    return None


@_NO_INFINITIES("is-finite")
def finite_unless_nan(node: Node) -> Node:
    """is-finite(x) -> x == x"""
    [x] = node.operands
    return build.compare("EQ", x, x)


@ZEROS("dot", "multiply")
@_FINITE_AND_INEXACT("multiply")
def multiply_by_zero(node: Node) -> Node | None:
    """x * 0 -> 0"""
    return build.full(node.dims, 0, node.type) if any(is_splat(x, 0) for x in node.operands) else None


@_FINITE_AND_INEXACT("subtract")
def cancel(node: Node) -> Node | None:
    """x - x -> 0"""
    return build.full(node.dims, 0, node.type) if node.operands[0] is node.operands[1] else None
