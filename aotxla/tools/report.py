"""What `aotxla inspect` finds out about a model."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from aotxla.calls.leaves import Array
from aotxla.codegen.compute import Compute, KernelCall
from aotxla.hlo.graph import Computation
from aotxla.passes.pipeline import optimise
from aotxla.pipeline import compile_module
from aotxla.toolchain import folders
from aotxla.tools import arrays, bench, flops, kernels, text
from aotxla.tools.subject import Subject

_CALIBRATION_SECONDS = 0.02


@dataclass(frozen=True)
class Kernel:
    number: int  # from 1, in the program's order
    call: KernelCall
    seconds: float  # in one run, over all of its calls

    @cached_property
    def computation(self) -> Computation | None:
        return kernels.fused(self.call.step) if self.call.step else None

    @cached_property
    def places(self) -> list[kernels.Place]:
        return kernels.places(self.computation) if self.computation else []

    @property
    def flops(self) -> int:
        return flops.Counter().total(self.computation.nodes) if self.computation else 0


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
    module, options = subject.program.module, subject.options
    compute = compile_module(module, options)
    counter = flops.Counter()
    total = counter.total(optimise(module, options).nodes)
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
    run_seconds, kernel_seconds = None, [0.0] * len(compute.kernels)
    if arguments is not None:
        run_seconds, kernel_seconds = _profile(subject, arguments, seconds)
        figures.append(("Time", text.duration(run_seconds), "the mean, with the counters on"))
        conditions += f", {subject.threads} thread(s)"
    rows = [Kernel(n, *row) for n, row in enumerate(zip(compute.kernels, kernel_seconds, strict=True), 1)]
    rows.sort(key=lambda kernel: (-kernel.seconds, -kernel.call.work))
    return Report(options.name, conditions, _signature(subject), figures, compute, rows, run_seconds)


def as_text(report: Report, most_kernels: int) -> str:
    rows = [["", "time", "share", "FLOPs/call", "kernel", "Python", "HLO"]]
    for kernel in report.kernels[:most_kernels]:
        place = str(kernel.places[0]) if kernel.places else ""
        computed = " ".join(f"%{name}" for name in kernel.call.instructions[:3])
        timing = _timing(report, kernel.seconds)
        rows.append(
            [str(kernel.number), *timing, text.count(kernel.flops), kernel.call.name, place, computed]
        )
    if rest := report.kernels[most_kernels:]:
        rows.append(["", *_timing(report, sum(k.seconds for k in rest)), "", f"{len(rest)} more", "", ""])
    if report.seconds:
        rows.append(["", *_timing(report, report.seconds_elsewhere), "", "outside kernels", "", ""])
    tables = (
        text.table(report.signature, "<<<<"),
        text.table(report.figures, "<><"),
        text.table(rows, ">>>><<<"),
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


def _profile(subject: Subject, arguments: Sequence[Array], seconds: float) -> tuple[float, list[float]]:
    """The mean time of a run, and of each kernel in it."""
    clock = str(folders.TEMPLATES / "tools" / "ticks.c")
    subject = replace(subject, options=replace(subject.options, profile=True), link=[*subject.link, clock])
    executable = subject.build()
    call = partial(executable.call_flat, *arguments)
    bench.warm_up(call, seconds)
    executable.profile(reset=True)
    durations = bench.durations(call, seconds)
    scale = _tick_seconds(ctypes.CDLL(str(subject.library.path))) / len(durations)
    return sum(durations) / len(durations), [kernel.ticks * scale for kernel in executable.profile()]


def _tick_seconds(library: ctypes.CDLL) -> float:
    read = library.aotxla_read_ticks
    read.restype = ctypes.c_uint64
    began, first = time.perf_counter(), read()
    time.sleep(_CALIBRATION_SECONDS)
    ended, last = time.perf_counter(), read()
    return float((ended - began) / (last - first)) if last > first else 0  # some processors have no counter
