"""Looks at the body of a loop nest before its loops are chosen: what it touches, tests and costs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aotxla.hlo import index
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.types import PRED
from aotxla.loops import ir
from aotxla.loops.builder import Builder
from aotxla.targets import cost


class Access(NamedTuple):
    offset: Index
    through_data: frozenset[Variable]  # the axes that also move it by way of a loaded index
    is_store: bool
    bytes: int

    def stride(self, axis: Variable) -> int | None:
        return None if axis in self.through_data else index.stride(self.offset, axis)


@dataclass
class Trace:
    axes: list[Variable]
    accesses: list[Access] = field(default_factory=list)
    indices: list[Index] = field(default_factory=list)  # the accesses' offsets, and all others
    # The indices that are tested for being nonnegative, and whether each test is a seam.
    tests: list[tuple[Index, bool]] = field(default_factory=list)
    cost: int = 1
    narrowest: int = 8  # bytes
    widest: int = 1
    is_straight: bool = True  # no control flow or calls, so it can be vectorised
    has_angles: bool = False


def probe(b: Builder, extents: Sequence[int], body: Callable[[Sequence[Index]], object]) -> Trace:
    """Builds the body once, at a position made of variables, in a block that is then dropped."""
    with b.nested(is_barrier=True) as block:
        trace = Trace([b.variable(0, extent - 1, block) for extent in extents])
        block.lane_level = block.level
        body([axis.index for axis in trace.axes])

    unclamped: dict[Variable, Index] = {}
    depends: dict[object, frozenset[Variable]] = {axis: frozenset([axis]) for axis in trace.axes}
    for statement in ir.walk(block):
        sources = frozenset().union(*(depends.get(x, ()) for x in ir.operands(statement)))
        depends |= dict.fromkeys(ir.defined(statement), sources)
        match statement:
            case ir.Bind(variable, index.Sum() as source):
                unclamped[variable] = index.substitute(source, unclamped)
                trace.indices.append(unclamped[variable])
            case ir.Store(pointer) | ir.Value(op="load", operands=[pointer]):
                if pointer.buffer.storage != "variable":
                    offset = index.substitute(pointer.offset, unclamped)
                    hidden = (depends.get(v, ()) for v in index.variables(offset) if v not in trace.axes)
                    _record(
                        trace,
                        Access(
                            offset, frozenset().union(*hidden), pointer.is_written, pointer.buffer.type.bytes
                        ),
                    )
            case ir.Value(op="index" | "is_nonnegative" | "is_zero", operands=[source]):
                trace.indices.append(index.substitute(source, unclamped))
                if statement.op == "is_nonnegative":
                    trace.tests.append((trace.indices[-1], statement.detail))
            case ir.Value(type, op):
                trace.cost += cost.operation(op, type) if sources else 0
                if type is not PRED and sources:
                    _widths(trace, type.real.bytes)
            case ir.Bind():
                trace.cost += 1
            case _:
                trace.is_straight = False
    return trace


def _record(trace: Trace, access: Access) -> None:
    trace.accesses.append(access)
    trace.indices.append(access.offset)
    if not isinstance(access.offset, int):
        trace.cost += 1
        _widths(trace, min(access.bytes, 8))


def _widths(trace: Trace, size: int) -> None:
    trace.narrowest, trace.widest = min(trace.narrowest, size), max(trace.widest, size)
