"""Turns the loop IR into C functions: the compute function, its parts, and each distinct kernel once."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from aotxla import cost
from aotxla.emit.compute import ExternalFunction
from aotxla.emit.literals import can_initialise
from aotxla.emit.statements import Printer
from aotxla.emit.support import Support, macros
from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.index import Variable
from aotxla.hlo.types import ElementType
from aotxla.lower import ir
from aotxla.lower.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.lower.prune import prune
from aotxla.lower.workspace import Sizes, round_up
from aotxla.options import Options

_INITIALISER_BYTES = 1024  # a larger constant is linked in as bytes, which takes no time to compile


class Parameter(NamedTuple):
    kind: Literal["index", "scalar", "input", "output"]
    type: ElementType | None
    name: str


class KernelText(NamedTuple):
    parameters: tuple[Parameter, ...]
    body: str
    items: int  # that threads share, or 0
    needs_scratch: bool
    label: str = ""


@dataclass(eq=False)
class CFunction:
    name: str
    kernel: KernelText | None = None  # or else it has the compute function's signature
    body: str = ""
    may_inline: bool = False
    length: int = 0  # stands for the time that it takes to compile
    callees: dict[CFunction, None] = field(default_factory=dict)
    support: set[str] = field(default_factory=set)
    types: set[ElementType] = field(default_factory=set)


class Functions:
    """Collects the functions, callees first, and all that the interface needs to know about them."""

    def __init__(self, options: Options, sizes: Sizes, support: Support) -> None:
        self.options, self.sizes, self.support = options, sizes, support
        self.spell = macros("function.c.j2")
        self.functions: list[CFunction] = []
        self.constants: dict[int, np.ndarray[Any, Any]] = {}
        self.failures: list[str] = []
        self.externals: dict[str, ExternalFunction] = {}
        self.counters: list[str] = []
        self._kernels: dict[KernelText, CFunction] = {}
        self._linked: set[Buffer] = set()
        self._constant_bytes = 0
        self._nested: dict[ir.Function, str] = {}

    def compute(self, block: Block, name: str | None = None) -> CFunction:
        function = CFunction("")
        function.body = self._print(function, self._printer(function, is_kernel=False), block)
        function.name = name or f"{self.options.name}_part_{len(self.functions)}"
        self.functions.append(function)
        return function

    def _printer(self, function: CFunction, is_kernel: bool) -> Printer:
        return Printer(partial(self._statement, function, is_kernel), self._declare)

    def _print(self, function: CFunction, printer: Printer, block: Block) -> str:
        with self.support.recording() as used:
            text = printer.function_body(block)
        function.support |= used
        function.types |= printer.types
        function.length += text.count("\n") + cost.LOOP_STATEMENTS * text.count("XLA_SIMD")
        return text

    def _declare(self, name: str, buffer: Buffer) -> str:
        if buffer.storage == "constant":
            if buffer.bytes <= _INITIALISER_BYTES and (not buffer.size or can_initialise(buffer.data)):
                return str(self.spell.table(name, buffer))
            if buffer not in self._linked:
                self._linked.add(buffer)
                buffer.place = self._constant_bytes
                self.constants[buffer.place] = buffer.data
                self._constant_bytes = round_up(buffer.place + buffer.bytes)
        return str(self.spell.buffer(name, buffer, self.options.name))

    def _statement(self, caller: CFunction, is_kernel: bool, printer: Printer, statement: Statement) -> str:
        match statement:
            case ir.Kernel():
                return self._call_kernel(caller, is_kernel, printer, statement)
            case ir.Part(body):
                part = self.compute(body)
                caller.callees[part] = None
                return str(self.spell.call_part(part.name))
            case ir.Call(macro, arguments, operands):
                keywords = {key: self._macro_argument(caller, value) for key, value in arguments.items()}
                return str(
                    printer.loops.call(
                        self.support.use(macro, **keywords), list(map(printer.pointer, operands))
                    )
                )
        assert isinstance(statement, ir.Effect)
        return self._effect(statement, list(map(printer.pointer, statement.operands)))

    def _call_kernel(self, caller: CFunction, is_nested: bool, outer: Printer, kernel: ir.Kernel) -> str:
        captured, needs_scratch = _captures(kernel)
        function = CFunction("", may_inline=kernel.work <= cost.INLINED_KERNEL_WORK and kernel.body.level > 1)
        printer = self._printer(function, is_kernel=True)
        if kernel.partition:
            printer.names |= {kernel.partition.start: "start", kernel.partition.limit: "limit"}
        parameters = tuple(_parameter(printer, thing, is_written) for thing, is_written in captured.items())
        body = self._print(function, printer, kernel.body)
        text = KernelText(parameters, body, kernel.partition.total if kernel.partition else 0, needs_scratch)
        if text not in self._kernels:
            function.name = f"{self.options.name}_{kernel.kind}_{len(self.functions)}"
            function.kernel = text._replace(label=kernel.label)
            self.functions.append(self._kernels.setdefault(text, function))
        function = self._kernels[text]
        caller.callees[function] = None

        counter = len(self.counters) if self.options.profile and not is_nested else None
        self.counters += [f"{function.name}: {kernel.label}"] * (counter is not None)
        arguments = [outer.buffer(x) if isinstance(x, Buffer) else outer.names[x] for x in captured]
        scratch_offset = None if is_nested else self.sizes.shared
        return str(
            self.spell.call_kernel(function.name, text, arguments, kernel.label, scratch_offset, counter)
        )

    def _macro_argument(self, caller: CFunction, value: Hashable) -> Hashable:
        if not isinstance(value, ir.Function):
            return value
        prune(value.body, [value.result])
        if any(isinstance(s, ir.Kernel | ir.Call) or _uses_workspace(s) for s in ir.walk(value.body)):
            raise Error(
                f"error: the comparator %{value.name} works on whole arrays\n  compute keys first, and sort those"
            )
        printer = self._printer(caller, is_kernel=True)
        parameters = tuple(_parameter(printer, parameter, False) for parameter in value.parameters)
        body = self._print(caller, printer, value.body)
        return self.support.use(
            "nested.computation", parameters, body, value.result.type, printer.value(value.result)
        )

    def _effect(self, effect: ir.Effect, pointers: list[str]) -> str:
        spell = macros("effects.c.j2")
        match effect.action:
            case internal.Fail(messages):
                self.failures += messages
                return str(spell.fail(len(self.failures) - len(messages), len(messages), pointers[0]))
            case internal.Log(format):
                return str(spell.log(format, effect.shapes, pointers))
            case internal.Draw(blocks):
                return str(spell.draw(blocks, pointers[0]))
            case internal.CallExternal(symbol):
                count = sum(not pointer.is_written for pointer in effect.operands)
                external = ExternalFunction(symbol, effect.shapes[:count], effect.shapes[count:])
                if self.externals.setdefault(symbol, external) != external:
                    raise Error(
                        f"error: the C function {symbol} is called with different shapes in different places\n"
                        "  it is told no sizes, so bind each shape of call to a function of its own"
                    )
                return str(spell.call_external(symbol, pointers))


def _uses_workspace(statement: Statement) -> bool:
    return any(isinstance(x, Pointer) and x.buffer.storage == "workspace" for x in ir.parts(statement))


def _parameter(printer: Printer, thing: Value | Variable | Buffer, is_written: bool) -> Parameter:
    if isinstance(thing, Variable):
        return Parameter("index", None, printer.define(thing, "at"))
    if isinstance(thing, Value):
        return Parameter("scalar", thing.type, printer.define(thing, "x"))
    kind: Literal["input", "output"] = "output" if is_written else "input"
    return Parameter(kind, thing.type, printer.define(thing, "out" if is_written else "in"))


def _captures(kernel: ir.Kernel) -> tuple[dict[Value | Variable | Buffer, bool], bool]:
    """What a kernel uses from outside, with whether it writes it; and whether it has temporaries."""
    inside: set[object] = {kernel.body, *ir.defined(kernel)}
    captured: dict[Value | Variable | Buffer, bool] = {}
    needs_scratch = False
    statements = list(ir.walk(kernel.body))
    for statement in statements:
        inside.update(ir.defined(statement), ir.blocks(statement))
    for x in (x for statement in statements for x in ir.operands(statement)):
        if not isinstance(x, Pointer):
            captured |= {} if x in inside else {x: False}
        elif x.buffer.block in inside:
            needs_scratch |= x.buffer.storage == "scratch"
        else:
            captured[x.buffer] = captured.get(x.buffer, False) or x.is_written
    return captured, needs_scratch
