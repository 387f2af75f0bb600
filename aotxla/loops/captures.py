"""What a kernel takes from outside, and so what its C function's parameters are."""

from __future__ import annotations

from aotxla.hlo.index import Variable
from aotxla.loops import ir
from aotxla.loops.ir import Buffer, Pointer, Value

Captured = Value | Variable | Buffer


def captures(kernel: ir.Kernel) -> tuple[dict[Captured, bool], bool]:
    """Each with whether it is written, results first and scalars last; and whether it has temporaries."""
    statements = list(ir.walk(kernel.body))
    inside: set[object] = {kernel.body, *ir.defined(kernel), *statements}
    for statement in statements:
        if type(statement) is not Value:
            inside.update(ir.defined(statement), ir.blocks(statement))
    captured: dict[Captured, bool] = {}
    has_temporaries = False
    for x in (x for statement in (*statements, kernel) for x in ir.operands(statement)):
        if not isinstance(x, Pointer):
            if x not in inside:
                captured[x] = False
        elif x.buffer.block in inside:
            has_temporaries |= x.buffer.storage in ("scratch", "workspace")
        else:
            captured[x.buffer] = captured.get(x.buffer, False) or x.is_written
    order = sorted(captured, key=lambda x: (not captured[x], not isinstance(x, Buffer)))
    return {x: captured[x] for x in order}, has_temporaries
