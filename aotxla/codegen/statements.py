"""Prints the statements of one C function, through the templates."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

from aotxla.codegen.locals import Locals
from aotxla.codegen.support import Support
from aotxla.hlo.index import Index, Quotient, Sum, Variable
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.targets import cost

_ATTRIBUTE_KEYWORDS = {"type": "total_order"}
_INDEX_TESTS = {"is_nonnegative": ("GE", "LE"), "is_zero": ("EQ", "EQ")}  # and with both sides negated
_LONGEST_UNNAMED = 60  # characters: a longer expression reads better on a line of its own
_VECTOR_OPS = ("gather", "gather-run", "lane", "load", "load-clamped", "pack", "shuffle", "splat")


def _macro(support: Support, op: str) -> Any:
    name = op.replace("-", "_") + "_" * (op in ("and", "or", "not"))
    return getattr(support.macros("elemental/ops.c.j2"), name)


def _is_cast(pointer: Pointer, value: Value) -> bool:
    """Whether an access is to something other than one element of the buffer."""
    return pointer.buffer.storage != "variable" and value.type is not pointer.buffer.type


def _is_long(value: Value) -> bool:
    """Whether it is inlined, and then costs the C compiler as much as dozens of other statements."""
    if value.type.kind != "float":
        return False
    if value.type.lanes > 1:
        return value.op in cost.TRANSCENDENTAL
    is_branch = value.op in ("maximum", "minimum") and not value.detail and value.operands[1].op != "constant"
    return is_branch and value.block.lane_level is None


def _renamed(bind: ir.Bind) -> Variable | None:
    """The variable of which it only knows a narrower range."""
    match bind.source:
        case Sum(terms=[(Variable() as variable, 1)], constant=0) if bind.is_exact:
            return variable
    return None


class Printer:
    def __init__(
        self,
        support: Support,
        locals: Locals,
        others: Callable[[Printer, Statement], str],
        declare: Callable[[str, Buffer], str],
    ) -> None:
        self.support, self.locals = support, locals
        self.loops = support.macros("function/loops.c.j2")
        self.tuples = support.macros("tuple/pointers.c.j2")
        self.names: dict[Value | Variable | Buffer, str] = {}
        self.types: set[Any] = set()
        self._others, self._declare = others, declare
        self._temporaries: list[str] = []  # together, so that the C compiler sees that they do not overlap
        self._open: dict[Block | None, list[str]] = {}  # the lines so far of each block, outermost first
        self._depth = 0  # of loops
        self._at_use: Container[Value] = ()
        self._inlined = 0  # long ops
        self._literals: dict[Value, str] = {}

    def define(self, thing: Value | Variable | Buffer, name: str) -> str:
        self.names[thing] = name
        if not isinstance(thing, Variable):
            self.types.add(thing.type.element)
        return name

    def function_body(self, block: Block, at_use: Container[Value]) -> str:
        self._at_use = at_use
        text = self.block(block)
        return "\n".join([*self._temporaries, text])

    def block(self, block: Block) -> str:
        lines = self._open[block] = []
        renamed: dict[Value, str] = {}  # addresses that go by a reference's name, as far as that is in scope
        for statement in block.statements:
            if type(statement) is ir.Refer and statement.address.op != "constant":
                renamed.setdefault(statement.address, self.names[statement.address])
            if type(statement) is Value:
                expression = self.expression(statement)
                if statement in self._at_use and len(expression) <= _LONGEST_UNNAMED:
                    self.define(statement, expression)
                else:
                    lines.append(self.let(statement, expression))
            elif type(statement) is ir.Bind and (other := _renamed(statement)):
                self.define(statement.variable, self.names[other])
            else:
                lines.append(self.statement(statement, block))  # after what it declares
        for address, name in renamed.items():
            self.names[address] = name
        return "\n".join(self._open.pop(block))

    def scope(self, block: Block) -> str:
        with self.locals.scope():
            return self.block(block)

    def statement(self, statement: Statement, block: Block) -> str:
        text: str
        match statement:
            case ir.Store(Pointer(Buffer(storage="variable") as variable), value) if (
                variable not in self.names and self._home(variable) is block
            ):
                spelled = self.value(value)
                text = self.loops.variable(variable.type, self._name(variable), spelled)
            case ir.Store(pointer, value) if _is_cast(pointer, value):
                text = self.loops.store_through(value.type, self.address(pointer), self.value(value))
            case ir.Scatter(pointer, offsets, value, count):
                where = self.address(pointer), self.value(offsets), offsets.type
                text = self.loops.scatter(value.type, *where, self.value(value), count)
            case ir.Forms(vector, plain):
                with self.locals.form():
                    with_vectors = self.block(vector)
                text = self.loops.forms(with_vectors, self.block(plain))
            case ir.Store(pointer, value):
                text = self.loops.store(self.element(pointer), self.value(value))
            case ir.Restore(value, pointer):
                text = self.let(value, self.element(pointer))
            case ir.Refer(reference, address):
                text = self.tuples.refer(self._name(reference), reference, self.value(address))
                self.names[address] = self.tuples.address([self.names[reference]])
            case ir.Bind():
                text = self.bind(statement)
            case ir.For(variable, start, limit, body, is_vector):
                ends = self.index(start), self.index(limit)
                with self.locals.scope():
                    name = self.define(variable, self.locals.counter(self._depth, is_vector))
                    self._depth += 1
                    text = self.loops.for_loop(name, *ends, self.block(body), is_vector)
                    self._depth -= 1
            case ir.While(header, condition, body):
                with self.locals.scope():
                    tested = self.block(header), self.value(condition), condition in self._at_use
                    text = self.loops.while_loop(*tested, self.block(body))
            case ir.If(condition, then, otherwise):
                text = self.loops.conditional(
                    self.value(condition), self.scope(then), otherwise and self.scope(otherwise)
                )
            case _:
                text = self._others(self, statement)
        return text

    def let(self, value: Value, expression: str) -> str:
        source = self.names.get(value.operands[0].buffer) if value.op == "load" else None
        name = self.define(value, self.locals.of_value(value, source))
        return str(self.loops.let(value.type, name, expression))

    def _name(self, buffer: Buffer) -> str:
        is_here = self._home(buffer) is next(reversed(self._open))
        return self.define(buffer, self.locals.of_buffer(buffer, is_here))

    def expression(self, value: Value) -> str:
        if value.op == "load" and not _is_cast(value.operands[0], value):
            return self.element(value.operands[0])
        if value.op in _VECTOR_OPS:
            return self.vector_expression(value)
        if value.op in ir.ON_POINTERS:
            spell = getattr(self.tuples, value.op.replace("-", "_"))
            return str(spell([self.pointer(x) for x in value.operands], *value.detail))
        if value.op in _INDEX_TESTS:
            return self.test(value.operands[0], _INDEX_TESTS[value.op])
        if value.op == "index":
            return str(self.loops.index_value(value.type, self.index(value.operands[0])))
        if self._exceeds_budget(value):
            return str(
                self.loops.outlined(
                    value.op.replace("-", "_"), value.type, [*map(self.value, value.operands)]
                )
            )
        operands, types = [self.value(x) for x in value.operands], [x.type for x in value.operands]
        key = value.op, value.type, value.detail, value.block.lane_level is None, *types, *operands
        return self.support.remembered(key, partial(self._operation, value, operands))

    def _exceeds_budget(self, value: Value) -> bool:
        """A function inlines so many long ops, and more as it grows. It calls one copy of the rest."""
        if not _is_long(value):
            return False
        if self._inlined >= cost.INLINED_OPS + len(self.names) // cost.STATEMENTS_PER_INLINED_OP:
            return True
        self._inlined += 1
        return False

    def _operation(self, value: Value, operands: Sequence[str]) -> str:
        first, last = value.operands[0], value.operands[-1]
        keywords = {_ATTRIBUTE_KEYWORDS.get(name, name): setting for name, setting in value.detail}
        if value.op.endswith("convert"):
            keywords["to"] = value.type
        macro = (
            self.loops.rounded_multiply if value.op == "rounded-multiply" else _macro(self.support, value.op)
        )
        if "known" in macro.arguments and last.op == "constant":
            keywords["known"] = last.detail
        if "scalar" in macro.arguments:
            keywords["scalar"] = value.type.lanes == 1 and value.block.lane_level is None
        type = last.type if value.op == "select" else first.type
        return str(macro(type, *operands, **keywords))

    def vector_expression(self, value: Value) -> str:
        spell, type = self.support.macros("elemental/vector.c.j2"), value.type
        text: str
        match value.op, value.operands:
            case "splat", [x]:
                text = spell.splat(type, self.value(x))
            case "pack", [*scalars]:
                text = spell.pack(type, [self.value(x) for x in scalars])
            case "lane", [x]:
                text = spell.lane(x.type, self.value(x), value.detail)
            case "shuffle", [a, b]:
                text = spell.shuffle(a.type, self.value(a), self.value(b), value.detail)
            case "load", [pointer]:
                text = self.loops.load_through(type, self.address(pointer))
            case "load-clamped", [pointer, first, last]:
                text = self.loops.load_clamped(
                    type, self.address(pointer), self.index(first), self.index(last)
                )
            case "gather" | "gather-run" as op, [pointer, offsets]:
                text = spell.gather(
                    type, self.address(pointer), self.value(offsets), offsets.type, op != "gather"
                )
        return text

    def test(self, index: Sum, directions: tuple[str, str]) -> str:
        """With the variables on the left, and the constant on the right."""
        is_negated = all(factor < 0 for _, factor in index.terms)
        sign = -1 if is_negated else 1
        left = self.index((index - index.constant) * sign)
        return str(self.loops.test(left, directions[is_negated], -index.constant * sign))

    def bind(self, bind: ir.Bind) -> str:
        variable, source = bind.variable, bind.source
        if isinstance(source, Value):
            spelled = self.value(source)
            if bind.is_exact:
                return str(self.loops.bind_known(self.define(variable, self.locals.fresh("trip")), spelled))
            name = self.define(variable, self.locals.numbered("start"))
            return str(self.loops.bind_value(name, source.type, spelled, variable.high))
        low = None if bind.is_exact or source.low >= variable.low else variable.low
        high = None if bind.is_exact or source.high <= variable.high else variable.high
        spelled = self.index(source)
        return str(self.loops.bind(self.define(variable, self.locals.numbered("at")), spelled, low, high))

    def value(self, value: Value) -> str:
        if value.op != "constant":
            return self.names[value]
        if value not in self._literals:
            self._literals[value] = _macro(self.support, "literal")(value.type, value.detail)
        return self._literals[value]

    def index(self, index: Index) -> str:
        if isinstance(index, int):
            return str(index)
        terms = [
            (
                self.loops.quotient(self.index(atom.dividend), atom.divisor)
                if isinstance(atom, Quotient)
                else self.names[atom],
                n,
            )
            for atom, n in index.terms
        ]
        return str(self.loops.index(terms, index.constant))

    def buffer(self, buffer: Buffer) -> str:
        """The first use declares it, just ahead of the statement that holds that use."""
        if buffer not in self.names:
            name, lines = self._name(buffer), self._open[self._home(buffer)]
            if buffer.storage == "variable":
                lines.append(self.loops.variable(buffer.type, name))
            elif buffer.storage == "local":
                lines.append(self.loops.local_array(buffer.type, name, buffer.size))
            elif buffer.storage in ("workspace", "scratch"):
                self._temporaries.append(self._declare(name, buffer))
            else:
                lines.append(self._declare(name, buffer))
        return self.names[buffer]

    def _home(self, buffer: Buffer) -> Block | None:
        """Its own block, or else the function's: a part of a long function has been cut from that block."""
        return buffer.block if buffer.block in self._open else next(iter(self._open))

    def element(self, pointer: Pointer) -> str:
        name = self.buffer(pointer.buffer)
        return (
            name
            if pointer.buffer.storage == "variable"
            else self.loops.element(name, self.index(pointer.offset))
        )

    def address(self, pointer: Pointer) -> str:
        """Of a real, even in a complex array."""
        array = self.buffer(pointer.buffer)
        if pointer.buffer.type.kind == "complex":
            array = self.loops.as_reals(pointer.buffer.type, array, pointer.is_written)
        return str(self.loops.pointer(array, self.index(pointer.offset)))

    def pointer(self, pointer: Pointer) -> str:
        return str(self.loops.pointer(self.buffer(pointer.buffer), self.index(pointer.offset)))
