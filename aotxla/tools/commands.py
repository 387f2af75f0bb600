"""The tools' part of the command line."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.calls.pool import usable_cores
from aotxla.calls.settings import MAX_THREADS
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape
from aotxla.options import Options
from aotxla.toolchain import output, signals
from aotxla.tools import arrays, bench, compare, page, references, report, text, xla
from aotxla.tools.check import Search
from aotxla.tools.excerpts import excerpt, for_reference
from aotxla.tools.subject import Subject

Handler = Callable[[argparse.Namespace], None]
Tool = Callable[[Subject, argparse.Namespace], None]


def register(
    command: Callable[[str, Handler, str], argparse.ArgumentParser],
    add_compiler_arguments: Callable[[argparse.ArgumentParser], None],
    load: Callable[[argparse.Namespace], tuple[Program, Options]],
) -> None:
    """The tools take a model and the compiler's options as `aotxla compile` does, and `load` reads those."""

    def tool(name: str, run: Tool, help: str, threads: int | None = None) -> argparse.ArgumentParser:
        def handle(flags: argparse.Namespace) -> None:
            run(Subject(*load(flags), flags.link, flags.threads or usable_cores()), flags)

        parser = command(name, handle, help)
        add_compiler_arguments(parser)
        add = parser.add_argument
        _add_input_arguments(add)
        default = threads or "every core"
        add(
            "--threads", type=_threads, default=threads, metavar="N", help=f"for one run (default: {default})"
        )
        add("--link", action="append", default=[], metavar="FILE", help="C or a library with custom calls")
        return parser

    add = tool("run", _run, "run a model, and print its results or save them").add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="the .npz file to write")
    add = tool("check", _check, "compare a model's results with the evaluator's or XLA's").add_argument
    _add_reference_arguments(add)
    add = tool("bench", _bench, "measure a model's latency, beside XLA's if JAX is installed").add_argument
    add("--seconds", type=_amount, default=1.0, help="how long to measure each (default: 1)")
    add = tool(
        "inspect", _inspect, "show a model's signature, memory and FLOPs, and each kernel's time"
    ).add_argument
    add(
        "--html",
        type=Path,
        metavar="FILE",
        help="also write a page with the workspace and each kernel's code",
    )
    add("--kernels", type=_whole_number, default=20, metavar="N", help="how many to list (default: 20)")
    add("--seconds", type=_amount, default=0.5, help="how long to measure (default: 0.5)")
    add("--no-run", action="store_true", help="measure no times, which needs no C compiler")


def add_self_test_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("self-test").add_argument
    add("--self-test", action="store_true", help="also write NAME_self_test.c, to run on the target")
    _add_input_arguments(add)
    _add_reference_arguments(add)


def _run(subject: Subject, flags: argparse.Namespace) -> None:
    if subject.program.has_open_sizes and flags.inputs and flags.random is None:
        arguments, origin = arrays.read_arguments(flags.inputs, {"": subject.program})[""], flags.inputs
    else:
        arguments, origin = _arguments(flags, subject.program, "aotxla run without --inputs")
    with signals.fatal():
        results = subject.build().call_flat(*arguments)
    if arguments and not flags.inputs:
        print(f"note: ran on {origin}; --inputs gives your own", file=sys.stderr)
    if flags.output:
        arrays.write_results(flags.output, subject.program.result_names, results)
        return
    for (name, shape), result in zip(arrays.result_shapes(subject.program).items(), results):
        real = Shape(shape.type, result.shape)
        print(f"{name}: {real} ={chr(10) if len(shape.dims) > 1 else ' '}{result!s}")


@signals.fatal()
def _check(subject: Subject, flags: argparse.Namespace) -> None:
    program = subject.program
    arguments, origin = _arguments(flags, program, "aotxla check")
    actual = subject.build().call_flat(*arguments)
    entry = for_reference(program.module)
    reference, expected = references.expected_results(entry, arguments, flags.against)
    leaves = zip(program.result_names, actual, expected)
    differences = [found for leaf in leaves if (found := compare.difference(*leaf, flags.tolerance))]
    if not differences:
        references.warn_of_nans(program, expected, origin)
        print(f"{subject.options.name} agrees with {reference.title} on {origin}")
        return

    lines = [f"error: {subject.options.name} differs from {reference.title} on {origin}"]
    lines += [f"  {difference}" for difference in differences]
    search = Search(subject.build_excerpt, reference, flags.tolerance)
    if finding := search.first_difference(entry, arguments):
        node = finding.node
        detail = "\n".join([finding.difference, *(f"in {context}" for context in finding.context)])
        lines.append(describe(node.origin, f"%{node.name} ({node.opcode}) is the first that differs", detail))
    else:
        lines.append(
            "  no one instruction is at fault: the model agrees without its checks, logs and aliases"
        )
    raise Error("\n".join(lines))


@signals.fatal()
def _bench(subject: Subject, flags: argparse.Namespace) -> None:
    arguments, origin = _arguments(flags, subject.program, "aotxla bench")
    timings = {"aotxla": bench.latencies(partial(subject.build().call_flat, *arguments), flags.seconds)}
    if not xla.is_installed():
        verdict = "Install JAX to see XLA beside it."
    else:
        entry = for_reference(subject.program.module)
        try:
            timings["XLA"] = xla.latencies(excerpt(entry, [entry.root]), arguments, flags.seconds)
            ratio = np.median(timings["XLA"]) / np.median(timings["aotxla"])
            verdict = f"At the median, XLA on {usable_cores()} core(s) takes {ratio:.2f} times as long."
        except Error as error:
            verdict = str(error).removeprefix("error: ")

    print(f"{subject.options.name} on {origin}, called from Python with {subject.threads} thread(s)")
    rows = [["", "calls", *bench.PERCENTILES]]
    for title, durations in timings.items():
        rows.append([title, str(len(durations)), *map(text.duration, bench.percentiles(durations))])
    print(text.table(rows, "<" + ">" * (len(rows[0]) - 1)))
    print(verdict)


def _inspect(subject: Subject, flags: argparse.Namespace) -> None:
    if subject.options.variants:
        raise Error("error: each variant has kernels of its own\n  inspect one target at a time")
    feature = "aotxla inspect without --no-run"
    arguments = None if flags.no_run else _arguments(flags, subject.program, feature)[0]
    with signals.fatal():
        findings = report.examine(subject, arguments, flags.seconds)
    if flags.html:
        with output.staged_file(flags.html, "report.html") as file:
            file.write_bytes(page.render(findings).encode(errors="replace"))
    print(report.as_text(findings, flags.kernels))


def _arguments(flags: argparse.Namespace, program: Program, feature: str) -> tuple[list[Array], str]:
    return arrays.chosen_arguments({"": program}, flags.inputs, flags.random, feature)[""]


def _add_input_arguments(add: Callable[..., object]) -> None:
    help = "a .npz file of arguments (default: the script's examples, or else random ones)"
    add("--inputs", type=Path, metavar="FILE", help=help)
    add("--random", type=_whole_number, metavar="SEED", help="use random arguments")


def _add_reference_arguments(add: Callable[..., object]) -> None:
    help = "the reference (default: the evaluator, or XLA where that cannot run the model)"
    add("--against", choices=references.REFERENCES, help=help)
    add(
        "--tolerance",
        type=_amount,
        metavar="X",
        help="the relative error (default: half of the type's digits)",
    )


def _threads(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {MAX_THREADS}")
    return int(text)


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 10")
    return int(text)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of at least 0")
