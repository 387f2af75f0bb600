"""Shares the functions among C files of about equal length, so that several compile at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from aotxla.codegen import stack
from aotxla.codegen.compute import Compute, KernelCall, Temporary
from aotxla.codegen.functions import CFunction, Functions, Scope
from aotxla.codegen.support import Support
from aotxla.loops import ir
from aotxla.loops.workspace import Layout
from aotxla.targets import cost

_STATEMENT_BYTES = 50  # about, in the text of a routine

Unit = dict[CFunction, None]  # an ordered set, callees first
Bytes = dict[CFunction, int]


def emit(root: ir.Block, layout: Layout, scope: Scope) -> Compute:
    support = Support(scope.options.target)
    functions = Functions(root, scope, support)
    entry = functions.compute(root)
    units = _distribute(functions.functions, support)
    writer = _Writer(scope, support, functions, layout, _exported(units) | {entry})
    files = {f"{scope.prefix}_kernels_{number}.c": unit for number, unit in enumerate(units)}
    texts = {file: writer.unit(unit) for file, unit in files.items()}
    forks = any(f.kernel and (f.kernel.items or f.kernel.forks_within) for f in functions.functions)
    frames, below = _stack_estimates(functions.functions, support)
    interface = stack.interface_bytes(len(scope.leaves), forks)
    return Compute(
        symbol=entry.name,
        units=texts,
        shared_bytes=layout.shared,
        worker_bytes=layout.worker,
        stack_bytes=stack.run_bytes(frames[entry] + below[entry], interface, scope.options.target),
        call_graph=stack.CallGraph(dict(_frames(frames, support)), entry.name, interface),
        forks=forks,
        constants=functions.constants,
        weights=functions.weights,
        failures=functions.failures,
        externals=tuple(functions.externals.values()),
        actions=tuple(functions.actions),
        kernels=tuple(writer.describe(*call) for call in functions.top_level_calls),
        temporaries=tuple(_temporaries(layout)),
    )


def _distribute(functions: Sequence[CFunction], support: Support) -> list[Unit]:
    """The longest goes first, each to the shortest file, together with the callees that it may inline."""
    bundles: dict[CFunction, set[CFunction]] = {}
    for function in functions:
        inlined = (bundles[callee] for callee in function.callees if callee.may_inline)
        bundles[function] = {function}.union(*inlined)
    lengths = {
        function: sum(
            f.length + sum(len(d.text) // _STATEMENT_BYTES for d in support.definitions_of(f.support))
            for f in bundles[function]
        )
        for function in functions
        if not function.may_inline
    }
    count = max(1, min(cost.UNITS, len(lengths), sum(lengths.values()) // cost.UNIT_STATEMENTS))
    members: list[set[CFunction]] = [set() for _ in range(count)]
    totals = [0] * count
    for function in sorted(lengths, key=lambda function: -lengths[function]):
        shortest = totals.index(min(totals))
        members[shortest] |= bundles[function]
        totals[shortest] += lengths[function]
    return [{function: None for function in functions if function in unit} for unit in members]


def _exported(units: Sequence[Unit]) -> set[CFunction]:
    """The functions that another file calls."""
    return {callee for unit in units for caller in unit for callee in caller.callees if callee not in unit}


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


class _Writer:
    def __init__(
        self, scope: Scope, support: Support, functions: Functions, layout: Layout, exported: set[CFunction]
    ) -> None:
        self.scope, self.support, self.layout, self.exported = scope, support, layout, exported
        self.externals = list(functions.externals.values())
        self.spell = support.macros("function/function.c.j2")
        self.definitions = {function: self._definition(function) for function in functions.functions}

    def _definition(self, function: CFunction) -> str:
        if function.stands_at:
            return str(self.spell.frame(function, *function.callees))
        linkage = self.spell.linkage(function in self.exported, function.may_inline)
        return str((self.spell.kernel if function.kernel else self.spell.compute)(function, linkage))

    def unit(self, unit: Unit) -> str:
        options = self.scope.options
        mentioned = dict.fromkeys(f for caller in unit for f in (*caller.callees, caller))
        routines = self.support.definitions_of({name for function in unit for name in function.support})
        frames = [function for function in unit if function.stands_at]
        text: str = self.spell.unit(
            library=options.name,
            target=options.target,
            is_variant=bool(options.variants),
            types=sorted({type for function in mentioned for type in function.types}, key=str),
            externals=self.externals,
            exported=[function for function in mentioned if function in self.exported],
            routines=routines,
            frames=frames,
            definitions=[self.definitions[f] for f in (*(f for f in unit if not f.stands_at), *frames)],
        )
        return text

    def describe(self, kernel: ir.Kernel, function: CFunction) -> KernelCall:
        origin = kernel.label.origin
        return KernelCall(
            name=function.name,
            instructions=kernel.label.instructions,
            python_line=origin.python_line if origin else "",
            source=self.definitions[function],
            work=kernel.work,
            span=self.layout.spans[kernel],
            step=kernel.label.step,
        )
