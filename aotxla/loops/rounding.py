"""Keeps the C compiler from fusing a product into a sum, whatever flags it is given.

Those that are to be fused are `fma` already. Any other must be rounded for every use alike.
"""

from __future__ import annotations

from aotxla.loops import ir
from aotxla.loops.ir import Block, Statement, Value
from aotxla.targets import cost

_NEVER_ADD = ("compare", "divide", "fma", "multiply", "rounded", "rounded-multiply")


def pin_products(root: Block) -> None:
    for statement in ir.walk(root):
        if isinstance(statement, ir.Call):
            for function in statement.arguments.values():
                if isinstance(function, ir.Function):
                    pin_products(function.body)
        elif not _is_harmless(statement):
            for x in ir.parts(statement):
                if type(x) is Value and x.op == "multiply" and x.type.kind == "float":
                    x.op = "rounded-multiply"


def _is_harmless(user: Statement) -> bool:
    """A product that has to be stored is not fused elsewhere, but a small array may be optimised away."""
    if isinstance(user, Value):
        return user.op in _NEVER_ADD
    if not isinstance(user, ir.Store):
        return False
    array = user.pointer.buffer
    return array.storage == "result" or (array.storage != "local" and array.size > cost.REGISTER_ELEMENTS)
