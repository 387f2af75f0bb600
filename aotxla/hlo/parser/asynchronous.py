"""Asynchronous ops do their work at the start, whose value is then a plain tuple that holds the result."""

from __future__ import annotations

from aotxla.errors import Error
from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.ops import OPS
from aotxla.hlo.origin import describe
from aotxla.hlo.parser.spellings import made_for
from aotxla.hlo.shapes import Shape

START_ATTRIBUTES = ("async_execution_thread", "cross_program_prefetch_index", "output_to_operand_aliasing")


def split(opcode: str) -> tuple[str, str] | None:
    """The plain opcode and the phase. An async-start runs its `calls=` as a fusion does."""
    plain, _, phase = opcode.rpartition("-")
    plain = "fusion" if plain == "async" else plain
    known = plain in OPS and plain not in ("constant", "parameter")
    return (plain, phase) if known and phase in ("start", "update", "done") else None


def _result_index(opcode: str) -> int | None:
    """Where the start's tuple has the result. An all-reduce has nothing else, and no tuple."""
    return {"all-reduce": None, "copy": 0}.get(opcode, 1)


def _result_shape(node: Node, opcode: str, state: Shape) -> Shape:
    index = _result_index(opcode)
    if index is None:
        return state
    if len(state.elements) < 2:
        detail = f"It must be a tuple of the operands, the result and any context, but is {state}."
        raise Error(
            describe(node.origin, f"the state of an asynchronous {opcode} has the wrong shape", detail)
        )
    return state.elements[index]


def work(start: Node) -> Node:
    """The plain op, from a node that has its opcode but the shape of the start."""
    return start.with_operands(start.operands, _result_shape(start, start.opcode, start.shape))


def state(start: Node, result: Node) -> Node:
    """The start's value. Only the result is ever read from it, so the rest is zeros."""
    index = _result_index(start.opcode)
    if index is None:
        return result
    parts = [result if i == index else _zeros(start, shape) for i, shape in enumerate(start.shape.elements)]
    return made_for(start, build.tuple_of(parts))


def _zeros(start: Node, shape: Shape) -> Node:
    if shape.is_tuple:
        return made_for(start, build.tuple_of(_zeros(start, element) for element in shape.elements))
    return made_for(
        start, build.full(shape.dims, 0, shape.type) if shape.is_array else Node("after-all", (), shape)
    )


def done(node: Node, opcode: str) -> Node:
    """The result, from a copy of the start's value."""
    started, index = node.operands[0], _result_index(opcode)
    shape = _result_shape(node, opcode, started.shape)
    if index is None:
        return started
    if started.opcode == "tuple":
        return started.operands[index]
    return Node("get-tuple-element", (started,), shape, {"index": index}, node.name, node.origin)
