"""Keeps the C compiler from fusing a product into a sum, whatever flags it is given.

Those that are to be fused are `fma` already. Any other must be rounded for every use alike.
"""

from __future__ import annotations

from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Statement, Value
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
    """A product that has to be stored is not fused elsewhere."""
    if isinstance(user, Value):
        return user.op in _NEVER_ADD
    return isinstance(user, ir.Store) and is_really_stored(user.pointer.buffer)


def is_really_stored(array: Buffer) -> bool:
    """The C compiler may optimise a small temporary away."""
    return array.storage == "result" or (array.storage != "local" and array.size > cost.REGISTER_ELEMENTS)
