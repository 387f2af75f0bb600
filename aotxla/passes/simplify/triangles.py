"""Lets a substitution read its matrix where it lies, as both of those after a Cholesky do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aotxla.hlo import internal
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import is_known
from aotxla.passes.rewrite import Rules

RULES = Rules()


@RULES("routine")
def substitute_in_place(node: Node) -> Node | None:
    """It takes a transposed matrix too, and needs no mask on the triangle that it does not read."""
    function: internal.Routine = node["routine"]
    if function.macro != "linalg/triangular.trsv":
        return None
    (a, b), given = node.operands, dict(function.arguments)
    if a.opcode == "transpose" and a["dimensions"] == (*range(a.rank - 2), a.rank - 1, a.rank - 2):
        given["transposed"] = not given["transposed"]
        function = replace(function, arguments=tuple(given.items()))
        return internal.routine(function, [a.operands[0], b], node.shape.elements, node["batch_rank"])
    if a.opcode == "select" and (mask := a.operands[0]).opcode == "constant" and is_known(mask):
        triangle = np.tril if given["lower"] != given["transposed"] else np.triu
        for is_kept, choice in zip((mask.literal.array, ~mask.literal.array), a.operands[1:]):
            if mask.rank and not triangle(~is_kept).any():
                return node.with_operands([choice, b])
    return None
