"""Turns the loop IR into C functions: the compute function, its parts, and each distinct kernel once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from aotxla.codegen import stack
from aotxla.codegen.commons import Commons
from aotxla.codegen.compute import ExternalFunction
from aotxla.codegen.expressions import written_at_use
from aotxla.codegen.kernels import Distinct, find_calls
from aotxla.codegen.literals import can_initialise
from aotxla.codegen.locals import Locals, Vocabulary, kernel_name
from aotxla.codegen.messages import spell_message
from aotxla.codegen.statements import Printer
from aotxla.codegen.support import Support
from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.index import Variable
from aotxla.hlo.origin import Origin, describe
from aotxla.hlo.types import ElementType
from aotxla.loops import ir
from aotxla.loops.captures import Captured
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value
from aotxla.loops.label import Label
from aotxla.loops.prune import prune
from aotxla.options import Options
from aotxla.targets import cost

_INITIALISER_BYTES = 1024  # a larger constant is linked in as bytes, which takes no time to compile


@dataclass(frozen=True)
class Scope:
    """Which of a library's compute functions is being written."""

    options: Options
    entry: str  # the entry point's name, which is empty if the library has only one
    prefix: str  # of its files and functions
    commons: Commons
    leaves: Sequence[str]  # the names of the arguments and then of the results


class Parameter(NamedTuple):
    kind: Literal["index", "scalar", "input", "output"]
    type: ElementType | None
    name: str


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    items: str  # how many the threads share, or nothing
    needs_scratch: bool
    forks_within: bool  # it hands the run's options to a routine


@dataclass(eq=False)
class CFunction:
    name: str = ""
    kernel: Signature | None = None  # or else it has the compute function's
    label: Label | None = None
    body: str = ""
    stands_at: tuple[str, int] | None = None  # it only calls its callee, from this line of this file
    may_inline: bool = False
    length: int = 0  # stands for the time that it takes to compile
    frame_bytes: int = 0
    callees: dict[CFunction, None] = field(default_factory=dict)
    support: set[str] = field(default_factory=set)
    types: set[ElementType] = field(default_factory=set)


class Functions:
    """Collects the functions, callees first, and all that the interface needs to know about them."""

    def __init__(
        self, root: Block, scope: Scope, support: Support, on_added: Callable[[CFunction], None]
    ) -> None:
        self._on_added = on_added
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self.functions: list[CFunction] = []
        self.top_level_calls: list[tuple[ir.Kernel, CFunction]] = []
        self.constants: dict[int, np.ndarray[Any, Any]] = {}
        self.weights: dict[int, np.ndarray[Any, Any]] = {}
        self.failures: dict[int, str] = {}
        self.externals: dict[str, ExternalFunction] = {}
        self.actions: list[internal.Action] = []
        self._scope, self._options = scope, scope.options
        self._support = support
        self._vocabulary = Vocabulary(scope.options.name, scope.leaves, scope.options.custom_calls.values())
        self._spell = support.macros("function/function.c.j2")
        self._calls = find_calls(root)
        self._kernels: dict[Distinct, CFunction] = {}
        self._frames: dict[tuple[CFunction, str, int], CFunction] = {}
        self._places: dict[tuple[Buffer, str], int] = {}
        distinct = {call.callee for call in self._calls.values()}
        self.kernels_left = len(distinct)
        parts = (x.body for x in ir.walk(root) if isinstance(x, ir.Part))
        self.length = sum(map(_length, (root, *parts, *(x.kernel.body for x in distinct))))

    def compute(self, block: Block, is_part: bool = False) -> CFunction:
        function = CFunction()
        function.body = self._print(function, self._printer(function, is_kernel=False), block)
        return self._add(function, self._numbered("part") if is_part else "compute")

    def _add(self, function: CFunction, suffix: str) -> CFunction:
        function.name = f"{self._scope.prefix}_{suffix}"
        self.functions.append(function)
        self._on_added(function)
        return function

    def _numbered(self, stem: str) -> str:
        """It ends in a digit, as no public symbol does."""
        name = stem
        while name in self._taken or not name[-1].isdigit():
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + stem[-1].isdigit()}"
        self._taken.add(name)
        return name

    def _printer(self, function: CFunction, is_kernel: bool) -> Printer:
        others, declare = partial(self._statement, function, is_kernel), partial(self._declare, is_kernel)
        return Printer(self._support, Locals(self._vocabulary), others, declare)

    def _print(self, function: CFunction, printer: Printer, block: Block, *results: Value) -> str:
        with self._support.recording() as used:
            text = printer.function_body(block, written_at_use(block, self._calls, results))
        function.support |= used
        function.types |= printer.types
        function.length += _length(block)
        buffers = [thing for thing in printer.names if isinstance(thing, Buffer)]
        function.frame_bytes += stack.frame_bytes(block, buffers, self._options.target)
        return text

    def _declare(self, is_kernel: bool, name: str, buffer: Buffer) -> str:
        if (literal := buffer.literal) is None:
            return str(self._spell.buffer(name, buffer))
        is_weight = literal.is_weight and buffer.size > 0
        is_small = buffer.bytes <= _INITIALISER_BYTES
        if not is_weight and is_small and (not buffer.size or can_initialise(literal.array)):
            return str(self._spell.table(name, buffer))
        # A comparator is handed no table, unlike a kernel's caller.
        kind = "weight" if is_weight or (self._options.is_private and not is_kernel) else "constant"
        if (buffer, kind) not in self._places:
            commons = self._scope.commons
            section, taken = (
                (commons.weights, self.weights) if kind == "weight" else (commons.constants, self.constants)
            )
            self._places[buffer, kind] = section.place(literal.array, taken)
        buffer.place = self._places[buffer, kind]
        if is_kernel:
            return str(self._spell.linked_constant(name, buffer, self._options.name))
        return str(self._spell.from_table(name, buffer, kind))

    def _statement(self, caller: CFunction, is_kernel: bool, printer: Printer, statement: Statement) -> str:
        match statement:
            case ir.Kernel():
                return self._call_kernel(caller, printer, statement, is_nested=is_kernel)
            case ir.Part(body):
                part = self.compute(body, is_part=True)
                caller.callees[part] = None
                return str(self._spell.call_part(part.name))
            case ir.Call(macro, arguments, operands, forks):
                keywords = {key: self._macro_argument(caller, value) for key, value in arguments.items()}
                routine = self._support.use(macro, **keywords)
                passed = [
                    printer.pointer(x) if isinstance(x, Pointer) else printer.index(x) for x in operands
                ]
                return str(printer.loops.call(routine, passed, forks))
        assert isinstance(statement, ir.Effect)
        return self._effect(statement, [printer.pointer(x) for x in statement.operands])

    def _call_kernel(self, caller: CFunction, printer: Printer, kernel: ir.Kernel, is_nested: bool) -> str:
        distinct, captured = self._calls[kernel]
        if distinct not in self._kernels:
            self._kernels[distinct] = self._kernel(distinct)
        function = callee = self._kernels[distinct]
        if self._options.debug_info and (origin := kernel.label.origin):
            callee = self._frame(function, *_file_and_line(origin))
        caller.callees[callee] = None
        arguments = [printer.buffer(x) if isinstance(x, Buffer) else printer.names[x] for x in captured]
        call = self._spell.call_kernel(
            callee, arguments, not is_nested, None if is_nested else self._shown(kernel)
        )
        if not is_nested:
            if self._options.profile:
                call = self._spell.timed(call, len(self.top_level_calls))
            self.top_level_calls.append((kernel, function))
        return str(call)

    def _shown(self, kernel: ir.Kernel) -> Label | None:
        return None if self._options.is_private else kernel.label

    def _kernel(self, distinct: Distinct) -> CFunction:
        kernel = distinct.kernel
        is_short = kernel.work <= cost.INLINED_KERNEL_WORK and kernel.body.level > 1
        keeps_frame = self._options.debug_info or self._options.optimize_size
        copies = len(distinct.arguments) - 1
        may_inline = (
            is_short and not keeps_frame and copies * _length(kernel.body) <= cost.INLINED_COPIES_STATEMENTS
        )
        function = CFunction(label=self._shown(kernel), may_inline=may_inline)
        function.length = cost.FORK_STATEMENTS if kernel.partition else 0
        function.frame_bytes = stack.call_bytes(len(distinct.parameters))
        printer = self._printer(function, is_kernel=True)
        if kernel.partition:
            printer.names |= {kernel.partition.start: "start", kernel.partition.limit: "limit"}
        parameters = tuple(
            _parameter(printer, thing, is_written, self._vocabulary.common(arguments))
            for (thing, is_written), arguments in zip(distinct.parameters.items(), zip(*distinct.arguments))
        )
        items = printer.index(kernel.partition.total) if kernel.partition else ""
        forks_within = any(isinstance(x, ir.Call) and x.forks for x in ir.walk(kernel.body))
        function.kernel = Signature(parameters, items, distinct.needs_scratch, forks_within)
        function.body = self._print(function, printer, kernel.body)
        self.kernels_left -= 1
        return self._add(function, self._numbered(kernel_name(kernel)))

    def _frame(self, kernel: CFunction, file: str, line: int) -> CFunction:
        """A function that calls the kernel, so that a backtrace shows the user's line."""
        if (kernel, file, line) not in self._frames:
            assert kernel.kernel
            frame = CFunction(kernel=kernel.kernel, stands_at=(file, line), may_inline=True)
            frame.callees[kernel], frame.types = None, kernel.types
            frame.frame_bytes = stack.call_bytes(len(kernel.kernel.parameters))
            self._frames[kernel, file, line] = self._add(frame, self._numbered("step"))
        return self._frames[kernel, file, line]

    def _macro_argument(self, caller: CFunction, value: Hashable) -> Hashable:
        if not isinstance(value, ir.Function):
            return value
        prune(value.body, [value.result])
        if any(map(_needs_arrays, ir.walk(value.body))):
            problem = f"the comparator %{value.name} works on whole arrays"
            raise Error(describe(value.origin, problem, "compute keys first, and sort those"))
        printer = self._printer(caller, is_kernel=True)
        parameters = tuple(_parameter(printer, x, False, None) for x in value.parameters)
        body = self._print(caller, printer, value.body, value.result)
        result = printer.value(value.result)
        return self._support.use("nested.computation", parameters, body, value.result.type, result)

    def _effect(self, effect: ir.Effect, pointers: list[str]) -> str:
        spell = self._support.macros("function/effects.c.j2")
        self.actions.append(effect.action)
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
            case message:
                macros, patterns = self._support.macros("mpi/calls.c.j2"), self._scope.commons.patterns
                return spell_message(macros, self._options.name, message, effect.shapes, pointers, patterns)


def _length(block: Block) -> int:
    """Without what is in other functions, or what the C compiler is not expected to see."""
    total = len(block.statements)
    for statement in block.statements:
        if type(statement) is Value:
            total += cost.LONG_OP_STATEMENTS * (statement.op in cost.TRANSCENDENTAL)
        elif not isinstance(statement, ir.Kernel | ir.Part):
            total += cost.LOOP_STATEMENTS * isinstance(statement, ir.For | ir.While)
            total += sum(map(_length, ir.blocks(statement)[: 1 if isinstance(statement, ir.Forms) else None]))
    return total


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


def _parameter(printer: Printer, thing: Captured, is_written: bool, name: str | None) -> Parameter:
    def define(stem: str) -> str:
        return printer.define(thing, printer.locals.fresh(name or stem))

    if isinstance(thing, Variable):
        return Parameter("index", None, define("at"))
    if isinstance(thing, Value):
        return Parameter("scalar", thing.type, define("scalar"))
    if is_written:
        return Parameter("output", thing.type, define("output"))
    return Parameter("input", thing.type, define("input"))
