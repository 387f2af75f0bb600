"""Chooses the values that need no name in C, because they can be written where they are used."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from aotxla.codegen.kernels import Call
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Statement, Value

# C evaluates every operand of these, whatever their values. A load under a `?` would need a branch.
_STRICT_OPS = frozenset(
    ("add", "compare", "fma", "maximum", "minimum", "multiply", "rounded-multiply", "subtract", "xor")
)


@dataclass
class _Moment:
    time: int  # counts statements in the order of the text


@dataclass
class _Life:
    block: Block
    defined: int
    users: list[Statement] = field(default_factory=list)
    is_used_inside: bool = False  # a statement of a block within its own uses it
    needed_until: _Moment | None = None


def written_at_use(body: Block, calls: Mapping[ir.Kernel, Call], results: Iterable[Value] = ()) -> set[Value]:
    """Of one function. No store comes between such a value's statement and its uses that could change it."""
    walk = _Walk(calls)
    walk.block(body)
    kept = set(results)
    return {value for value, life in walk.lives.items() if value not in kept and walk.may_move(value, life)}


class _Walk:
    def __init__(self, calls: Mapping[ir.Kernel, Call]) -> None:
        self.calls = calls
        self.clock = itertools.count()
        self.lives: dict[Value, _Life] = {}
        self.ends: dict[Block, _Moment] = {}  # of the statement that each open block is running
        self.stores: dict[Buffer, list[int]] = defaultdict(list)  # to each variable
        self.assignments: list[int] = []  # to any variable
        self.writes: list[int] = []  # of whatever may write to memory

    def block(self, block: Block, loop: ir.While | None = None) -> None:
        """A loop tests its condition at the end of its header."""
        for statement in block.statements:
            self.statement(statement, block)
        if loop:
            self.use(loop.condition, loop, block, next(self.clock))
        self.ends.pop(block, None)

    def statement(self, statement: Statement, block: Block) -> None:
        time = next(self.clock)
        end = self.ends[block] = _Moment(time)
        used = self.calls[statement].arguments if isinstance(statement, ir.Kernel) else ir.parts(statement)
        for x in () if isinstance(statement, ir.While) else used:
            if type(x) is Value:
                self.use(x, statement, block, time)
        if type(statement) is Value:
            self.lives[statement] = _Life(block, time)
            return
        if isinstance(statement, ir.Store) and statement.pointer.buffer.storage == "variable":
            self.assignments.append(next(self.clock))
            self.stores[statement.pointer.buffer].append(self.assignments[-1])
        elif not isinstance(statement, ir.Bind | ir.Refer | ir.Restore):
            self.writes.append(next(self.clock))
        if isinstance(statement, ir.While):
            self.block(statement.header, statement)
            self.block(statement.body)
        elif not isinstance(statement, ir.Kernel | ir.Part):
            for inner in ir.blocks(statement):
                self.block(inner)
        end.time = next(self.clock)

    def use(self, value: Value, user: Statement, block: Block, time: int) -> None:
        if life := self.lives.get(value):
            life.users.append(user)
            if block is life.block:
                life.needed_until = _Moment(time)
            else:
                life.is_used_inside, life.needed_until = True, self.ends.get(life.block)

    def may_move(self, value: Value, life: _Life) -> bool:
        if value.op == "address":
            return True
        if life.needed_until is None:
            return False
        during = life.defined, life.needed_until.time
        if value.op == "load" and (buffer := value.operands[0].buffer).storage == "variable":
            return not _any_between(self.stores[buffer], *during)
        if len(life.users) > 1 or life.is_used_inside or _any_between(self.writes, *during):
            return False
        if value.op != "load" and _any_between(self.assignments, *during):
            return False
        [user] = life.users
        if isinstance(user, ir.Store | ir.Refer | ir.If | ir.While):
            return True
        is_load = value.op == "load" and value.type.kind != "complex"
        return is_load and (isinstance(user, ir.Kernel) or (isinstance(user, Value) and _is_strict(user)))


def _is_strict(user: Value) -> bool:
    return (
        len(user.operands) == 1 or user.op in _STRICT_OPS or (user.op, user.type.kind) == ("divide", "float")
    )


def _any_between(times: list[int], start: int, end: int) -> bool:
    return bisect_right(times, start) < bisect_right(times, end)
