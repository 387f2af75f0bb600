"""Lets minimum and maximum be one comparison, which cares nothing for NaN or the sign of zero."""

from __future__ import annotations

from aotxla.loops import ir


def relax_min_max(root: ir.Block) -> None:
    for statement in ir.walk(root):
        if type(statement) is ir.Value and statement.op in ("clamp", "maximum", "minimum"):
            statement.detail = (*statement.detail, ("fast", True))
