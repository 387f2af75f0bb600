"""Makes C arrays of the small temporaries that loops use, so that the C compiler can keep them in registers.

In the workspace it must assume that any store may change them, and each trip would wait for memory.
"""

from __future__ import annotations

from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer
from aotxla.targets import cost


def localise(root: Block) -> None:
    statements = list(ir.walk(root))
    if any(isinstance(x, ir.Part) for x in statements):
        return  # a C array cannot pass from one part of a function to the next
    # A message may still be on its way into an array after the function has returned with a failure.
    escaping = {array for x in statements if isinstance(x, ir.Refer) for array in x.reference.targets}
    escaping |= {pointer.buffer for x in statements if isinstance(x, ir.Effect) for pointer in x.operands}
    spare = cost.LOCAL_ARRAY_BYTES
    for buffer in _used_in_loops(statements):
        is_small = 1 < buffer.size <= cost.REGISTER_ELEMENTS and buffer.bytes <= spare
        if is_small and buffer.storage == "workspace" and buffer not in escaping:
            buffer.storage, spare = "local", spare - buffer.bytes


def _used_in_loops(statements: list[ir.Statement]) -> dict[Buffer, None]:
    inside = (x for loop in statements if isinstance(loop, ir.While) for x in ir.walk(loop.body))
    used = (x for statement in inside for x in ir.parts(statement) if isinstance(x, Pointer))
    return dict.fromkeys(x.buffer for x in used)
