"""Uses the ranges of integers. With 64-bit types on, JAX makes every index and count that wide."""

from __future__ import annotations

from aotxla.hlo import build, views
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import is_known, monoid
from aotxla.hlo.shapes import Shape
from aotxla.hlo.spans import ARITHMETIC, span, unwrapped_span
from aotxla.hlo.types import PRED, S32, S64, U64
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost

RULES = Rules()

_DEPTH = 6  # of the ops that are looked through


@RULES("compare")
def compare_apart(node: Node) -> Node | None:
    """Ranges that do not overlap decide it, as when JAX wraps an index that is never negative."""
    a, b = node.operands
    if not a.type.is_integer or not is_known(b) or node["direction"] in ("EQ", "NE"):
        return None
    left, right = span(a, _DEPTH), span(b, _DEPTH)
    below, above = (left, right) if node["direction"] in ("LT", "GE") else (right, left)
    if below.high >= above.low and below.low < above.high:
        return None
    return build.full(node.dims, (below.high < above.low) == (node["direction"] in ("LT", "GT")), PRED)


@RULES(*ARITHMETIC, "compare", "convert", "select")
def compute_in_32_bits(node: Node) -> Node | None:
    """op(widen(x), widen(y)) -> widen(op(x, y)), if that fits. Processors have few ops on 64-bit lanes."""
    is_wide = [x.type in (S64, U64) for x in node.operands]
    if not any(is_wide) or cost.fits_registers(node):
        return None
    operands = [_narrowed(x) if wide else x for x, wide in zip(node.operands, is_wide)]
    narrow = [x for x in operands if x is not None]
    if len(narrow) < len(operands):
        return None
    if node.opcode in ("compare", "convert"):
        return node.with_operands(narrow)
    if not _fits(node) or (node.opcode == "shift-right-logical" and span(node.operands[0], _DEPTH).low < 0):
        return None
    return build.convert(node.with_operands(narrow, Shape(S32, node.dims)), node.type)


@RULES("reduce")
def count_in_32_bits(node: Node) -> Node | None:
    if (
        monoid(node["to_apply"]) != "add"
        or node.type not in (S64, U64)
        or cost.fits_registers(node.operands[0])
    ):
        return None
    terms, initial = map(_narrowed, node.operands)
    if terms is None or initial is None or not _fits(node):
        return None
    count = node.with_operands([terms, initial], Shape(S32, node.dims), to_apply=build.combiner("add", S32))
    return build.convert(count, node.type)


def _fits(node: Node) -> bool:
    exact = unwrapped_span(node, _DEPTH)
    return exact is not None and exact.fits(S32) and exact.fits(node.type)


def _narrowed(node: Node) -> Node | None:
    """The same numbers in 32 bits, if that takes no more work."""
    chain = list(views.chain(node))
    source = chain[-1].operands[0] if chain else node
    is_widened = source.opcode == "convert" and source.operands[0].type.bits <= 32
    is_folded = is_known(source) and not (source.opcode == "constant" and source.literal.is_table)
    is_free = is_widened or is_folded or any(view.opcode == "broadcast" for view in chain)
    if not is_free or not span(source, _DEPTH).fits(S32):
        return None
    if source.opcode == "iota":
        narrow = source.with_operands((), Shape(S32, source.dims))
    else:
        narrow = build.convert(source.operands[0] if is_widened else source, S32)
    for view in reversed(chain):
        narrow = view.with_operands([narrow, *view.operands[1:]], Shape(S32, view.dims))
    return narrow
