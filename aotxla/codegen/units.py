"""Shares the functions among C files, each of which can compile while the next is being printed."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

from aotxla.codegen import stack
from aotxla.codegen.compute import Compute, KernelCall, Temporary
from aotxla.codegen.functions import CFunction, Functions, Scope
from aotxla.codegen.support import Definition, Support
from aotxla.loops import ir
from aotxla.loops.workspace import Layout
from aotxla.targets import cost

_STATEMENT_BYTES = 50  # about, in the text of a routine
_LINKED_STATEMENT_BYTES = 15  # those that are linked, and their callees, are mostly loops

Bytes = dict[CFunction, int]


def emit(root: ir.Block, layout: Layout, scope: Scope) -> Compute:
    support = Support(scope.options.target, scope.prefix)
    units = _Units(root, scope, support)
    functions = units.functions
    entry = functions.compute(root)
    units.end(exported=[entry])
    forks = any(f.kernel and (f.kernel.items or f.kernel.forks_within) for f in functions.functions)
    frames, below = _stack_estimates(functions.functions, support)
    interface = stack.interface_bytes(len(scope.leaves), forks)
    return Compute(
        symbol=entry.name,
        units=units.texts,
        shared_bytes=layout.shared,
        worker_bytes=layout.worker,
        stack_bytes=stack.run_bytes(frames[entry] + below[entry], interface),
        call_graph=stack.CallGraph(dict(_frames(frames, support)), entry.name, interface),
        forks=forks,
        constants=functions.constants,
        weights=functions.weights,
        failures=functions.failures,
        externals=tuple(functions.externals.values()),
        actions=tuple(functions.actions),
        kernels=tuple(units.describe(*call, layout) for call in functions.top_level_calls),
        temporaries=tuple(_temporaries(layout)),
    )


class _Units:
    """Takes functions as they are printed, callees first. One that may be inlined goes with each caller."""

    def __init__(self, root: ir.Block, scope: Scope, support: Support) -> None:
        self.functions = Functions(root, scope, support, self._add)
        self.texts: dict[str, str] = {}
        self._scope, self._support = scope, support
        self._spell = support.macros("function/function.c.j2")
        self._definitions: dict[CFunction, str] = {}
        self._exported: set[CFunction] = set()
        self._members: dict[CFunction, None] = {}  # of the next file, callees first
        self._held: list[Definition] = []  # the linked routines that it defines
        # It doubles only now and then, so that a small edit leaves it as it is.
        share = self.functions.length // (2 * cost.UNITS * cost.UNIT_STATEMENTS)
        self._least = cost.UNIT_STATEMENTS << share.bit_length()

    def _add(self, function: CFunction) -> None:
        for routine in self._support.take_linked():
            self._held.append(routine)
            self._end_if_long(routine.name)
        if function.may_inline:
            return
        self._include(function)
        is_last = not self.functions.kernels_left if function.kernel else function.name.endswith("_compute")
        if not is_last:
            self._end_if_long(function.name)

    def _end_if_long(self, last: str) -> None:
        if len(self.texts) + 1 == cost.UNITS:
            return
        linked = self._held_with_callees()
        length = sum(member.length for member in self._members) + sum(
            len(x.text) // (_LINKED_STATEMENT_BYTES if x.name in linked else _STATEMENT_BYTES)
            for x in self._routines()
            if not x.is_linked or x in self._held
        )
        # The name has a say, so that the files after an edit soon end where they did before it.
        if length >= self._least * (1 + zlib.crc32(last.encode()) % 2):
            self.end([member for member in self._members if not member.may_inline])

    def _include(self, function: CFunction) -> None:
        for callee in function.callees:
            if callee.may_inline and callee not in self._members:
                self._include(callee)
        self._members[function] = None

    def _routines(self) -> list[Definition]:
        called = (name for member in self._members for name in member.support)
        return self._support.definitions_of(self._held_with_callees().union(called))

    def _held_with_callees(self) -> set[str]:
        return {name for routine in self._held for name in (routine.name, *routine.callees)}

    def end(self, exported: Sequence[CFunction]) -> None:
        self._exported.update(exported)
        options, unit = self._scope.options, self._members
        mentioned = dict.fromkeys(f for caller in unit for f in (*caller.callees, caller))
        frames = [function for function in unit if function.stands_at]
        file = f"{self._scope.prefix}_kernels_{len(self.texts)}.c"
        self.texts[file] = self._spell.unit(
            library=options.name,
            target=options.target,
            is_variant=bool(options.variants),
            types=sorted({type for function in mentioned for type in function.types}, key=str),
            externals=list(self.functions.externals.values()),
            exported=[function for function in mentioned if function in self._exported],
            routines=self._routines(),
            held=self._held,
            frames=frames,
            definitions=[self._definition(f) for f in (*(f for f in unit if not f.stands_at), *frames)],
        )
        self._members, self._held = {}, []
        self._scope.commons.on_file(file, self.texts[file])

    def _definition(self, function: CFunction) -> str:
        if function not in self._definitions:
            if function.stands_at:
                text = self._spell.frame(function, *function.callees)
            else:
                linkage = self._spell.linkage(function in self._exported, function.may_inline)
                text = (self._spell.kernel if function.kernel else self._spell.compute)(function, linkage)
            self._definitions[function] = text
        return self._definitions[function]

    def describe(self, kernel: ir.Kernel, function: CFunction, layout: Layout) -> KernelCall:
        origin = kernel.label.origin
        return KernelCall(
            name=function.name,
            instructions=kernel.label.instructions,
            python_line=origin.python_line if origin else "",
            source=self._definition(function),
            work=kernel.work,
            span=layout.spans[kernel],
            step=kernel.label.step,
        )


def _stack_estimates(functions: Sequence[CFunction], support: Support) -> tuple[Bytes, Bytes]:
    """Each function's frame, with what may be inlined, and its deepest chain of other callees."""
    frames: Bytes = {}
    below: Bytes = {}
    for function in functions:
        routines = support.definitions_of(function.support)
        frames[function] = (
            function.frame_bytes
            + stack.routine_bytes(routines, support.target)
            + sum(frames[callee] for callee in function.callees if callee.may_inline)
        )
        below[function] = max(
            (below[callee] + (0 if callee.may_inline else frames[callee]) for callee in function.callees),
            default=0,
        )
    return frames, below


def _frames(estimates: Bytes, support: Support) -> Iterator[tuple[str, stack.Frame]]:
    """One for each function and routine in the C, callees first."""
    for name, definition in support.definitions.items():
        yield name, stack.Frame(sorted(definition.callees))
    for function, estimate in estimates.items():
        name, kernel = function.name, function.kernel
        callees = [*(callee.name for callee in function.callees), *sorted(function.support)]
        frame = stack.Frame(
            callees, len(kernel.parameters) if kernel else 0, 0 if function.may_inline else estimate
        )
        if kernel and kernel.items and not function.stands_at:
            yield f"{name}_range", frame._replace(estimate=estimate)
            yield f"{name}_partition", stack.Frame([f"{name}_range"])
            frame = stack.Frame([f"{name}_partition"], frame.arguments)
        yield name, frame


def _temporaries(layout: Layout) -> Iterator[Temporary]:
    for buffer, span in layout.spans.items():
        if isinstance(buffer, ir.Buffer):
            assert buffer.storage == "workspace" or buffer.storage == "scratch"
            yield Temporary(buffer.name, buffer.storage, buffer.place, buffer.bytes, span)
