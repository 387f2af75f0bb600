"""Cuts a long compute function into parts, since a C compiler's time grows faster than a function's length.

Scalars that cross from one part to another go through the workspace.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from aotxla.hlo.index import Variable
from aotxla.hlo.types import ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Part, Pointer, Statement, Value
from aotxla.targets import cost

Name = Value | Variable | Buffer


def split(root: Block) -> None:
    if _length(root) > cost.FUNCTION_STATEMENTS:
        _cut(root)
        _Crossings(root).connect()


def _length(block: Block) -> int:
    return sum(map(_statement_length, block.statements))


def _statement_length(statement: Statement) -> int:
    if isinstance(statement, (ir.While, ir.If)):
        return 1 + sum(map(_length, ir.blocks(statement)))
    return cost.CALL_STATEMENTS if isinstance(statement, ir.Kernel) else 1


def _cut(block: Block) -> None:
    """Groups statements into parts of about equal length, after cutting up any that is itself too long."""
    for statement in block.statements:
        if _statement_length(statement) > cost.FUNCTION_STATEMENTS:
            for inner in ir.blocks(statement):
                if _length(inner) > cost.FUNCTION_STATEMENTS // 2:
                    _cut(inner)
    total = _length(block)
    count = math.ceil(total / cost.FUNCTION_STATEMENTS)
    parts = [Part(Block(block.level)) for _ in range(count)]
    done = 0
    for statement in block.statements:
        parts[done * count // total].body.statements.append(statement)
        done += _statement_length(statement)
    block.statements = [part for part in parts if part.body.statements]


class _Crossings:
    def __init__(self, root: Block) -> None:
        self.root = root
        self.definitions: dict[Name, tuple[Block, Statement]] = {}  # with the function's body
        self.saved: dict[Value, Pointer] = {}
        self.frames: dict[tuple[Block, Block, ElementType], Buffer] = {}
        self.variable_users: dict[Buffer, Block] = {}

    def connect(self) -> None:
        self.restore(self.root, self.root, set())
        self.save(self.root)

    def restore(self, block: Block, function: Block, in_scope: set[Name]) -> None:
        statements: list[Statement] = []
        for statement in block.statements:
            if isinstance(statement, Part):
                self.restore(statement.body, statement.body, set())
            elif isinstance(statement, ir.While):
                header_scope = set(in_scope)
                self.restore(statement.header, function, header_scope)
                statement.header.statements += self.fetch(statement.condition, header_scope)
                self.restore(statement.body, function, set(in_scope))
            elif isinstance(statement, ir.If):
                statements += self.fetch(statement.condition, in_scope)
                for inner in ir.blocks(statement):
                    self.restore(inner, function, set(in_scope))
            elif isinstance(statement, ir.Bind | ir.Refer):  # it moves to where it is used, in any parts
                self.definitions[ir.defined(statement)[0]] = function, statement
                continue
            else:
                for x in _used(statement):
                    if not isinstance(x, Pointer):
                        statements += self.fetch(x, in_scope)
                    elif x.buffer.storage == "variable":
                        self.note_variable(x.buffer, function)
                    else:
                        statements += self.fetch(x.buffer, in_scope)
                if isinstance(statement, Value):
                    in_scope.add(statement)
                    self.definitions[statement] = function, statement
            statements.append(statement)
        block.statements = statements

    def note_variable(self, variable: Buffer, function: Block) -> None:
        if self.variable_users.setdefault(variable, function) is not function:
            variable.storage = "workspace"

    def fetch(self, name: Name, in_scope: set[Name]) -> list[Statement]:
        """The statements that bring a name into scope. An index or a reference is simply defined again."""
        if name in in_scope or name not in self.definitions:
            return []
        in_scope.add(name)
        function, definition = self.definitions[name]
        if not isinstance(name, Value):
            sources = (x for x in ir.operands(definition) if not isinstance(x, Pointer))
            return [*(fetched for x in sources for fetched in self.fetch(x, in_scope)), definition]
        if name not in self.saved:
            frame = self.frames.setdefault(
                (function, name.block, name.type), Buffer(name.type, 0, "workspace", "saved", name.block)
            )
            self.saved[name] = Pointer(frame, frame.size)
            frame.size += 1
        return [ir.Restore(name, self.saved[name])]

    def save(self, block: Block) -> None:
        statements: list[Statement] = []
        for statement in block.statements:
            statements.append(statement)
            if isinstance(statement, Value) and statement in self.saved:
                statements.append(ir.Store(self.saved[statement]._replace(is_written=True), statement))
            elif isinstance(statement, (Part, ir.While, ir.If)):
                for inner in ir.blocks(statement):
                    self.save(inner)
        block.statements = statements


def _used(statement: Statement) -> Iterator[ir.Operand]:
    yield from ir.operands(statement)
    for block in ir.blocks(statement):
        for inner in ir.walk(block):
            yield from ir.operands(inner)
