"""Bounds the stack that generated functions need, as an optimising C compiler builds them.

The bound assumes the worst of the compiler: that it keeps nothing in a register, that no two values share
a slot, and that it turns every value in a loop into a whole vector. Once the compiler has run, a call graph
takes the frames that it reports in their place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from aotxla.codegen.support import Definition
from aotxla.hlo.types import ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer
from aotxla.loops.workspace import ALIGNMENT, round_up
from aotxla.targets.processors import Target

_WORD = 8
_NARROWEST_VECTOR = 16  # the C compiler may vectorise sources that were not tuned for it
_FRAME = 160  # the return address, saved registers and realignment
_RUN_RECORDS = 128  # the whole options and the buffer table
_ROUTINE_VALUES = 24  # that a support function may spill without declaring it
_FORK_JOIN = 3072  # the runtime's record of shares, and the frames of its pool
_LIBC = 1024  # libm and memcpy, which are leaves
_LAZY_BINDING = 3072  # the dynamic linker saves every vector register at a function's first call
_UNREPORTED = 80  # clang leaves out a frame's return address and realignment, and pushed arguments


class Frame(NamedTuple):
    callees: list[str]
    arguments: int = 0
    estimate: int = 0  # serves if the compiler reports nothing; 0 if the function may have been inlined


class CallGraph(NamedTuple):
    frames: dict[str, Frame]  # by the C function's name, callees first
    root: str
    interface_bytes: int  # and the runtime's

    def bound(self, reported: Mapping[str, int], is_bare_metal: bool) -> int:
        owned: Counter[str] = Counter()  # a routine's helpers, such as its tasks, are named after it
        for name, size in reported.items():
            while name and name not in self.frames:
                name = name.rpartition("_")[0]
            owned[name] += size + _UNREPORTED
        depths: dict[str, int] = {}
        for name, (callees, arguments, estimate) in self.frames.items():
            own = owned[name] + (_WORD * arguments if name in reported else estimate)
            depths[name] = own + max((depths[callee] for callee in callees), default=0)
        return round_up(self.interface_bytes + depths[self.root] + _system_bytes(not is_bare_metal))


def frame_bytes(body: Block, buffers: Iterable[Buffer], target: Target) -> int:
    """Of the function that has this body and names these buffers, without those that it calls."""
    return _FRAME + _values_bytes(body, False, target) + sum(map(_buffer_bytes, buffers))


def _values_bytes(block: Block, is_in_loop: bool, target: Target) -> int:
    total = 0
    for statement in block.statements:
        if isinstance(statement, ir.Kernel | ir.Part):
            continue
        if isinstance(statement, ir.Effect):
            total += 4 * _WORD * len(statement.operands)  # an aotxla_array for each
        for name in ir.defined(statement):
            size = _slot_bytes(name.type) if isinstance(name, ir.Value) else 2 * _WORD
            total += max(size, _vector(target)) if is_in_loop else size
        loops = is_in_loop or type(statement) is ir.For
        inner = [_values_bytes(inner, loops, target) for inner in ir.blocks(statement)]
        total += max(inner) if isinstance(statement, ir.Forms) else sum(inner)  # only one form is compiled
    return total


def call_bytes(arguments: int) -> int:
    """The caller holds each argument, and passes a copy; a fork puts another in its closure."""
    return 3 * _WORD * arguments


def routine_bytes(routines: Collection[Definition], target: Target) -> int:
    """Of the support functions that one function uses. They run in turn, but most may be inlined into it."""
    depth = max((routine.depth for routine in routines), default=0)
    spills = depth * (_FRAME + _ROUTINE_VALUES * _vector(target))
    framed = max((routine.framed_bytes for routine in routines), default=0)
    return spills + framed + sum(routine.declared_bytes for routine in routines)


def interface_bytes(leaves: int, forks: bool) -> int:
    """Of the interface above the compute function, and the runtime below it."""
    return 3 * _FRAME + _RUN_RECORDS + call_bytes(leaves) + (_FORK_JOIN if forks else 0)


def run_bytes(compute: int, interface: int) -> int:
    return round_up(interface + compute + _system_bytes(has_dynamic_linker=True))


def _system_bytes(has_dynamic_linker: bool) -> int:
    return _LIBC + (_LAZY_BINDING if has_dynamic_linker else 0)


def _vector(target: Target) -> int:
    return max(target.vector_bytes, _NARROWEST_VECTOR)


def _buffer_bytes(buffer: Buffer) -> int:
    if buffer.storage == "local":
        return round_up(buffer.bytes * buffer.type.lanes) + ALIGNMENT
    return _slot_bytes(buffer.type) if buffer.storage == "variable" else _WORD


def _slot_bytes(type: ElementType) -> int:
    return max(type.bytes * type.lanes, _WORD)
