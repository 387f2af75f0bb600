"""Turns the loop IR into C functions: the compute function, its parts, and each distinct kernel once."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from aotxla.codegen import stack
from aotxla.codegen.commons import Commons
from aotxla.codegen.compute import ExternalFunction
from aotxla.codegen.literals import can_initialise
from aotxla.codegen.statements import Printer
from aotxla.codegen.support import Support
from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.index import Variable
from aotxla.hlo.origin import Origin, describe
from aotxla.hlo.types import ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.loops.prune import prune
from aotxla.options import Options
from aotxla.targets import cost

_INITIALISER_BYTES = 1024  # a larger constant is linked in as bytes, which takes no time to compile

Captured = Value | Variable | Buffer


@dataclass(frozen=True)
class Scope:
    """Which of a library's compute functions is being written."""

    options: Options
    entry: str  # the entry point's name, which is empty if the library has only one
    prefix: str  # of its files and functions
    commons: Commons
    origins: Mapping[str, Origin]  # by the name of an instruction

    def origin(self, kernel: ir.Kernel) -> Origin | None:
        """Of its first instruction that has a line of Python, or else of its first."""
        known = [self.origins[name] for name in instructions(kernel) if name in self.origins]
        return min(known, key=lambda origin: not origin.python_line, default=None)


class Parameter(NamedTuple):
    kind: Literal["index", "scalar", "input", "output"]
    type: ElementType | None
    name: str


class KernelText(NamedTuple):
    """Kernels for which this is equal are one function."""

    parameters: tuple[Parameter, ...]
    body: str
    items: int  # that threads share, or 0
    needs_scratch: bool


@dataclass(eq=False)
class CFunction:
    name: str = ""
    kernel: KernelText | None = None  # or else it has the compute function's signature
    label: str = ""
    body: str = ""
    may_inline: bool = False
    length: int = 0  # stands for the time that it takes to compile
    frame_bytes: int = 0
    callees: dict[CFunction, None] = field(default_factory=dict)
    support: set[str] = field(default_factory=set)
    types: set[ElementType] = field(default_factory=set)


class Functions:
    """Collects the functions, callees first, and all that the interface needs to know about them."""

    def __init__(self, scope: Scope, support: Support, scratch_offset: int) -> None:
        self.functions: list[CFunction] = []
        self.top_level_calls: list[tuple[ir.Kernel, CFunction]] = []
        self.constants: dict[int, np.ndarray[Any, Any]] = {}
        self.weights: dict[int, np.ndarray[Any, Any]] = {}
        self.failures: dict[int, str] = {}
        self.externals: dict[str, ExternalFunction] = {}
        self._scope, self._options = scope, scope.options
        self._support = support
        self._scratch_offset = scratch_offset
        self._spell = support.macros("function/function.c.j2")
        self._kernels: dict[KernelText, CFunction] = {}
        self._placed: set[Buffer] = set()

    def compute(self, block: Block, is_part: bool = False) -> CFunction:
        function = CFunction()
        function.body = self._print(function, self._printer(function, is_kernel=False), block)
        return self._add(function, f"part_{len(self.functions)}" if is_part else "compute")

    def _add(self, function: CFunction, suffix: str) -> CFunction:
        function.name = f"{self._scope.prefix}_{suffix}"
        self.functions.append(function)
        return function

    def _printer(self, function: CFunction, is_kernel: bool) -> Printer:
        return Printer(self._support, partial(self._statement, function, is_kernel), self._declare)

    def _print(self, function: CFunction, printer: Printer, block: Block) -> str:
        with self._support.recording() as used:
            text = printer.function_body(block)
        function.support |= used
        function.types |= printer.types
        function.length += text.count("\n") + cost.LOOP_STATEMENTS * text.count("XLA_SIMD")
        buffers = [thing for thing in printer.names if isinstance(thing, Buffer)]
        function.frame_bytes += stack.frame_bytes(block, buffers, self._options.target)
        return text

    def _declare(self, name: str, buffer: Buffer) -> str:
        if (literal := buffer.literal) is None:
            return str(self._spell.buffer(name, buffer))
        is_weight = literal.is_weight and buffer.size > 0
        is_small = buffer.bytes <= _INITIALISER_BYTES
        if not is_weight and is_small and (not buffer.size or can_initialise(literal.array)):
            return str(self._spell.table(name, buffer))
        if buffer not in self._placed:
            self._placed.add(buffer)
            if is_weight:
                buffer.place = self._scope.commons.weights.place(literal.array, self.weights)
            else:
                buffer.place = self._scope.commons.constants.place(literal.array, self.constants)
        if is_weight:
            return str(self._spell.weight(name, buffer))
        return str(self._spell.linked_constant(name, buffer, self._options.name))

    def _statement(self, caller: CFunction, is_kernel: bool, printer: Printer, statement: Statement) -> str:
        match statement:
            case ir.Kernel():
                return self._call_kernel(caller, printer, statement, is_nested=is_kernel)
            case ir.Part(body):
                part = self.compute(body, is_part=True)
                caller.callees[part] = None
                return str(self._spell.call_part(part.name))
            case ir.Call(macro, arguments, operands):
                keywords = {key: self._macro_argument(caller, value) for key, value in arguments.items()}
                routine = self._support.use(macro, **keywords)
                return str(printer.loops.call(routine, [printer.pointer(x) for x in operands]))
        assert isinstance(statement, ir.Effect)
        return self._effect(statement, [printer.pointer(x) for x in statement.operands])

    def _call_kernel(self, caller: CFunction, printer: Printer, kernel: ir.Kernel, is_nested: bool) -> str:
        captured, needs_scratch = _captures(kernel)
        function = self._kernel(kernel, captured, needs_scratch)
        caller.callees[function] = None
        arguments = [printer.buffer(x) if isinstance(x, Buffer) else printer.names[x] for x in captured]
        scratch_offset = None if is_nested else self._scratch_offset
        call = self._spell.call_kernel(function, arguments, kernel.label, scratch_offset)
        if self._options.debug_info and (origin := self._scope.origin(kernel)):
            call = self._spell.at_line(call, *_file_and_line(origin))
        if not is_nested:
            if self._options.profile:
                call = self._spell.timed(call, len(self.top_level_calls))
            self.top_level_calls.append((kernel, function))
        return str(call)

    def _kernel(self, kernel: ir.Kernel, captured: Mapping[Captured, bool], needs_scratch: bool) -> CFunction:
        is_short = kernel.work <= cost.INLINED_KERNEL_WORK and kernel.body.level > 1
        keeps_frame = self._options.debug_info or self._options.optimize_size
        function = CFunction(label=kernel.label, may_inline=is_short and not keeps_frame)
        function.frame_bytes = stack.call_bytes(len(captured))
        printer = self._printer(function, is_kernel=True)
        if kernel.partition:
            printer.names |= {kernel.partition.start: "start", kernel.partition.limit: "limit"}
        parameters = tuple(_parameter(printer, thing, is_written) for thing, is_written in captured.items())
        body = self._print(function, printer, kernel.body)
        items = kernel.partition.total if kernel.partition else 0
        text = function.kernel = KernelText(parameters, body, items, needs_scratch)
        if text not in self._kernels:
            self._kernels[text] = self._add(function, f"{kernel.kind}_{len(self.functions)}")
        return self._kernels[text]

    def _macro_argument(self, caller: CFunction, value: Hashable) -> Hashable:
        if not isinstance(value, ir.Function):
            return value
        prune(value.body, [value.result])
        if any(map(_needs_arrays, ir.walk(value.body))):
            problem = f"the comparator %{value.name} works on whole arrays"
            raise Error(describe(value.origin, problem, "compute keys first, and sort those"))
        printer = self._printer(caller, is_kernel=True)
        parameters = tuple(_parameter(printer, parameter, False) for parameter in value.parameters)
        body = self._print(caller, printer, value.body)
        result = printer.value(value.result)
        return self._support.use("nested.computation", parameters, body, value.result.type, result)

    def _effect(self, effect: ir.Effect, pointers: list[str]) -> str:
        spell = self._support.macros("function/effects.c.j2")
        match effect.action:
            case internal.Fail(messages):
                first = self._scope.commons.first_check((self._scope.entry, len(self.failures)), messages)
                self.failures.update(enumerate(messages, first))
                return str(spell.fail(first, len(messages), pointers[0]))
            case internal.Log(format):
                return str(spell.log(format, effect.shapes, pointers))
            case internal.Draw(blocks):
                return str(spell.draw(blocks, pointers[0]))
            case internal.CallExternal(symbol):
                count = sum(not pointer.is_written for pointer in effect.operands)
                self.externals[symbol] = ExternalFunction(
                    symbol, effect.shapes[:count], effect.shapes[count:]
                )
                self._scope.commons.declare(self.externals[symbol])
                return str(spell.call_external(symbol, pointers[:count], pointers[count:]))


def instructions(kernel: ir.Kernel) -> tuple[str, ...]:
    return tuple(name.removeprefix("%") for name in kernel.label.split(", "))


def _file_and_line(origin: Origin) -> tuple[str, int]:
    """In the user's Python, or else in the HLO."""
    file, _, number = origin.python_line.rpartition(":")
    line = int(number or 0)
    if line <= 0:
        file, line = origin.source.path, origin.source.text.count("\n", 0, origin.offset) + 1
    return os.path.abspath(file) if os.path.isfile(file) else file, line  # a debugger starts anywhere


def _needs_arrays(statement: Statement) -> bool:
    """Whether the statement needs what only the compute function and its kernels can reach."""
    buffers = [part.buffer for part in ir.parts(statement) if isinstance(part, Pointer)]
    is_out_of_reach = any(x.storage == "workspace" or (x.literal and x.literal.is_weight) for x in buffers)
    return is_out_of_reach or isinstance(statement, ir.Kernel | ir.Call)


def _parameter(printer: Printer, thing: Captured, is_written: bool) -> Parameter:
    if isinstance(thing, Variable):
        return Parameter("index", None, printer.define(thing, "at"))
    if isinstance(thing, Value):
        return Parameter("scalar", thing.type, printer.define(thing, "x"))
    if is_written:
        return Parameter("output", thing.type, printer.define(thing, "out"))
    return Parameter("input", thing.type, printer.define(thing, "in"))


def _captures(kernel: ir.Kernel) -> tuple[dict[Captured, bool], bool]:
    """What a kernel uses from outside, with whether it writes it; and whether it has temporaries."""
    statements = list(ir.walk(kernel.body))
    inside: set[object] = {kernel.body, *ir.defined(kernel)}
    for statement in statements:
        inside.update(ir.defined(statement), ir.blocks(statement))
    captured: dict[Captured, bool] = {}
    needs_scratch = False
    for x in (x for statement in statements for x in ir.operands(statement)):
        if not isinstance(x, Pointer):
            if x not in inside:
                captured[x] = False
        elif x.buffer.block in inside:
            needs_scratch |= x.buffer.storage == "scratch"
        else:
            captured[x.buffer] = captured.get(x.buffer, False) or x.is_written
    return captured, needs_scratch
