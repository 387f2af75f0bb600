"""Checks the loop IR: scopes, types and bounds, and that vector loops are straight."""

from __future__ import annotations

from aotxla.hlo import index
from aotxla.hlo.index import Variable
from aotxla.hlo.types import PRED, U8
from aotxla.loops import ir
from aotxla.loops.dump import Names
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.loops.types import with_lanes

Scope = set[Value | Variable | Buffer | Block]

_SAME_TYPES = ("add", "and", "divide", "fma", "maximum", "minimum", "multiply", "or", "subtract", "xor")


def verify(root: Block) -> None:
    _block(root, set())


def _block(block: Block, outer: Scope) -> Scope:
    scope = outer | {block}
    for statement in block.statements:
        _statement(statement, scope)
    return scope


def _statement(statement: Statement, scope: Scope) -> None:
    def require(condition: bool, problem: str) -> None:
        if not condition:
            raise AssertionError(f"{problem}: {Names().line(statement)}")

    # A loop's condition comes from its header. A part is a function of its own, and sees only the buffers.
    visible = _block(statement.header, scope) if isinstance(statement, ir.While) else scope
    for x in ir.operands(statement):
        if isinstance(x, Pointer):
            require(x.buffer.block is None or x.buffer.block in visible, "a buffer is used outside its block")
            require(
                not x.buffer.targets or x.buffer in visible, "a reference is used where it is not defined"
            )
            require(not (x.is_written and x.buffer.is_read_only), "an argument or a constant is written")
        else:
            require(x in visible, "a name is used where it is not defined")
    for problem in (_mistyped(statement), _out_of_bounds(statement)):
        require(not problem, problem)
    match statement:
        case ir.Part(body):
            _block(body, {x for x in scope if isinstance(x, Block)})
        case ir.While():
            _block(statement.body, visible)
        case ir.For(is_vector=True) if not all(
            isinstance(x, Value | ir.Bind | ir.Store) for x in statement.body.statements
        ):
            require(False, "a vector loop has control flow")
        case _ if inner := ir.blocks(statement):
            for block in inner:
                _block(block, scope.union(ir.defined(statement)))
        case _:
            scope.update(ir.defined(statement))


def _mistyped(statement: Statement) -> str:
    match statement:
        case Value(type, op, operands) if op in _SAME_TYPES and any(x.type is not type for x in operands):
            return "the operands' types differ"
        case Value(type, "select", (p, a, b)) if (p.type, a.type, b.type) != (type.mask, type, type):
            return "a select's types do not fit"
        case Value(type, "compare", (a, b)) if a.type is not b.type or type is not a.type.mask:
            return "a comparison's types do not fit"
        case Value(type, "shuffle", (a, b), picks):
            fits = (
                a.type is b.type and type is with_lanes(a.type, len(picks)) and max(picks) < 2 * a.type.lanes
            )
            return "" if fits else "a shuffle's lanes do not fit"
        case Value(type, "load", (pointer,)) | ir.Store(pointer, Value(type)):
            held = pointer.buffer.type
            fits = type is held or type.element is (U8 if held is PRED else held.real)
            return "" if fits else "the buffer holds another type"
        case ir.If(condition) | ir.While(condition=condition) if condition.type is not PRED:
            return "a condition is not a pred"
    return ""


def _out_of_bounds(statement: Statement) -> str:
    """An index's bounds can be loose, so this finds the accesses that must miss, or at a fixed place do."""
    match statement:
        case Value(type, "load", (pointer,)) | ir.Store(pointer, Value(type)) if (
            pointer.buffer.storage != "variable"
        ):
            low, high = index.bounds(pointer.offset)
            size = pointer.buffer.bytes // type.bytes
            if high < 0 or low + type.lanes > size:
                return "an access is outside its buffer"
    return ""
