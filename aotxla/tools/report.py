"""What `aotxla inspect` finds out about a model."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from aotxla.calls.leaves import Array
from aotxla.codegen.compute import Compute, KernelCall
from aotxla.hlo.graph import Computation
from aotxla.pipeline import compile_program
from aotxla.plan.schedule.records import Nest
from aotxla.toolchain import folders
from aotxla.tools import arrays, bench, flops, kernels, machine, text, usage
from aotxla.tools.subject import Subject

_CALIBRATION_SECONDS = 0.02
_FIGURES = ("time", "share", "FLOPs/call", "lanes", "threads", "of limit")


@dataclass(frozen=True)
class Kernel:
    number: int  # from 1, in the program's order
    call: KernelCall
    seconds: float  # in one run, over all of its calls
    part: float  # of its step's work, which seams may divide among several kernels
    calls: int | None  # in one run, unless that depends on the data
    workers: int
    core: machine.Core | None

    @cached_property
    def computation(self) -> Computation | None:
        return kernels.fused(self.call.step) if self.call.step else None

    @cached_property
    def places(self) -> list[kernels.Place]:
        return kernels.places(self.computation) if self.computation else []

    @property
    def flops(self) -> int:
        return round(self.part * self._step_flops)

    @cached_property
    def _step_flops(self) -> int:
        total = flops.Counter().total(self.computation.nodes) if self.computation else 0
        # A loop nest computes only the elements that it reads, which may be a small part of an array.
        is_nest = self.call.step is not None and isinstance(self.call.step.schedule, Nest)
        return min(total, round(self.call.work / self.part)) if is_nest and self.part else total

    @property
    def usage(self) -> tuple[str, str, str]:
        """Its lanes, its threads, and how near it comes to what all the workers could do."""
        step, limit = self.call.step, "-"
        if step is None or self.computation is None:
            return "-", "-", "-"
        if self.core and self.calls and self.seconds:
            least = usage.least_seconds(self.computation, self._step_flops, self.core, self.workers)
            limit = f"{self.part * self.calls * least / self.seconds:.0%}"
        return str(usage.lanes(step) or "-"), str(usage.threads(step, self.workers)), limit

    @property
    def within(self) -> str:
        return kernels.within(self.computation) if self.computation else ""


@dataclass(frozen=True)
class Report:
    name: str
    conditions: str
    signature: list[tuple[str, str, str, str]]  # the role, name, shape and a remark
    figures: list[tuple[str, str, str]]  # the title, value and a remark
    compute: Compute
    kernels: list[Kernel]  # the slowest first
    seconds: float | None  # of one run, if there was any

    @property
    def seconds_elsewhere(self) -> float:
        """In scalar code between the kernels, and in the call itself."""
        return max(0.0, (self.seconds or 0) - sum(kernel.seconds for kernel in self.kernels))

    def share(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else 0


def examine(subject: Subject, arguments: Sequence[Array] | None, seconds: float) -> Report:
    """Without arguments, nothing is built or run."""
    options = subject.options
    compute = compile_program(subject.program, options)
    counter = flops.Counter()
    assert compute.plan is not None
    total = counter.total(compute.plan.computation.nodes)
    weights = sum(array.nbytes for array in compute.constants.values())
    scratch = f"and {text.size(compute.worker_bytes)} for each worker" if compute.worker_bytes else ""
    figures = [
        ("Workspace", text.size(compute.shared_bytes), scratch),
        ("Stack", text.size(compute.stack_bytes), "at most"),
        ("Weights", text.size(weights), "besides small tables"),
        (
            "FLOPs",
            text.count(total),
            "with one trip of each open-ended loop" if counter.has_open_loop else "",
        ),
    ]
    conditions = f"target {options.target.name}"
    run_seconds, kernel_seconds, core = None, [0.0] * len(compute.kernels), None
    if arguments is not None:
        run_seconds, kernel_seconds, core = _profile(subject, arguments, seconds)
        figures.append(("Time", text.duration(run_seconds), "the mean, with the counters on"))
        conditions += f", {subject.threads} thread(s)"
    runs, works = dict[object, int | None](usage.runs(compute.plan)), Counter[object]()
    for call in compute.kernels:
        works[call.step] += call.work
    rows = [
        Kernel(n, x, spent, x.work / (works[x.step] or 1), runs.get(x.step), subject.threads, core)
        for n, (x, spent) in enumerate(zip(compute.kernels, kernel_seconds, strict=True), 1)
    ]
    rows.sort(key=lambda kernel: (-kernel.seconds, -kernel.call.work))
    return Report(options.name, conditions, _signature(subject), figures, compute, rows, run_seconds)


def as_text(report: Report, most_kernels: int) -> str:
    rows = [["", *_FIGURES, "kernel", "Python", "within", "HLO"]]
    for kernel in report.kernels[:most_kernels]:
        place = str(kernel.places[0]) if kernel.places else ""
        computed = " ".join(f"%{name}" for name in kernel.call.instructions[:3])
        figures = *_timing(report, kernel.seconds), text.count(kernel.flops), *kernel.usage
        rows.append([str(kernel.number), *figures, kernel.call.name, place, kernel.within, computed])

    def add_row(title: str, seconds: float) -> None:
        rows.append(["", *_timing(report, seconds), *[""] * 4, title, *[""] * 3])

    if rest := report.kernels[most_kernels:]:
        add_row(f"{len(rest)} more", sum(kernel.seconds for kernel in rest))
    if report.seconds:
        add_row("outside kernels", report.seconds_elsewhere)
    tables = (
        text.table(report.signature, "<<<<"),
        text.table(report.figures, "<><"),
        text.table(rows, ">>>>>>><<<<"),
    )
    return "\n\n".join([f"{report.name} ({report.conditions})", *tables])


def _timing(report: Report, seconds: float) -> tuple[str, str]:
    return (text.duration(seconds), f"{report.share(seconds):.1%}") if report.seconds else ("-", "-")


def _signature(subject: Subject) -> list[tuple[str, str, str, str]]:
    program = subject.program
    donors = {program.result_names[r]: program.argument_names[a] for r, a in program.module.aliases}
    rows = [("argument", name, str(shape), "") for name, shape in arrays.argument_shapes(program).items()]
    for name, shape in arrays.result_shapes(program).items():
        rows.append(("result", name, str(shape), f"may overwrite {donors[name]}" if name in donors else ""))
    return rows


def _profile(
    subject: Subject, arguments: Sequence[Array], seconds: float
) -> tuple[float, list[float], machine.Core]:
    """The mean time of a run and of each kernel in it, and what to compare them with."""
    link = [*subject.link, str(folders.TEMPLATES / "tools" / "ticks.c"), str(machine.SOURCE)]
    subject = replace(subject, options=replace(subject.options, profile=True), link=link)
    executable = subject.build()
    call = partial(executable.call_flat, *arguments)
    bench.warm_up(call, seconds)
    executable.profile(reset=True)
    durations = bench.durations(call, seconds)
    library = ctypes.CDLL(str(subject.library.path))
    scale = _tick_seconds(library) / len(durations)
    spent = [kernel.ticks * scale for kernel in executable.profile()]
    return sum(durations) / len(durations), spent, machine.Core(library)


def _tick_seconds(library: ctypes.CDLL) -> float:
    read = library.aotxla_read_ticks
    read.restype = ctypes.c_uint64
    began, first = time.perf_counter(), read()
    time.sleep(_CALIBRATION_SECONDS)
    ended, last = time.perf_counter(), read()
    return float((ended - began) / (last - first)) if last > first else 0  # some processors have no counter
