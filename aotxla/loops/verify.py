"""Checks the loop IR: scopes, types and bounds, and that vector loops are straight."""

from __future__ import annotations

from aotxla.hlo import index
from aotxla.hlo.index import Variable
from aotxla.hlo.types import PRED, U8, ElementType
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
    if problem := _mistyped_value(statement) if type(statement) is Value else _mistyped(statement):
        require(False, problem)
    match statement:
        case Value():
            scope.add(statement)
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


def _mistyped_value(value: Value) -> str:
    type, op = value.type, value.op
    if op in _SAME_TYPES:
        return "" if {x.type for x in value.operands} == {type} else "the operands' types differ"
    if op == "load":
        return _bad_access(value.operands[0], type)
    if op == "select":
        fits = [x.type for x in value.operands] == [type.mask, type, type]
        return "" if fits else "a select's types do not fit"
    if op == "compare":
        a, b = value.operands
        return "" if a.type is b.type and type is a.type.mask else "a comparison's types do not fit"
    if op == "shuffle":
        (a, b), picks = value.operands, value.detail
        fits = a.type is b.type and type is with_lanes(a.type, len(picks)) and max(picks) < 2 * a.type.lanes
        return "" if fits else "a shuffle's lanes do not fit"
    return ""


def _mistyped(statement: Statement) -> str:
    if isinstance(statement, ir.Store):
        return _bad_access(statement.pointer, statement.value.type)
    is_wrong = isinstance(statement, ir.If | ir.While) and statement.condition.type is not PRED
    return "a condition is not a pred" if is_wrong else ""


def _bad_access(pointer: Pointer, type: ElementType) -> str:
    """An index's bounds can be loose, so this finds the accesses that must miss, or at a fixed place do."""
    held = pointer.buffer.type
    if type is not held and type.element is not (U8 if held is PRED else held.real):
        return "the buffer holds another type"
    low, high = index.bounds(pointer.offset)
    is_outside = high < 0 or low + type.lanes > pointer.buffer.bytes // type.bytes
    return "an access is outside its buffer" if is_outside and pointer.buffer.storage != "variable" else ""
