"""Writes a library's files to the user's folder, for the command line and for Python alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from math import inf
from pathlib import Path
from typing import Any

from aotxla import pipeline
from aotxla.errors import Error
from aotxla.frontends.optional import require
from aotxla.frontends.program import Program
from aotxla.library import casadi
from aotxla.options import Options, path, wrong
from aotxla.packages import javascript
from aotxla.targets.processors import WASM
from aotxla.toolchain import build, depfile, output, stack
from aotxla.tools import arrays, self_test
from aotxla.tools.references import REFERENCES


@dataclass(frozen=True)
class Delivery:
    """The options that `aotxla compile` and `aotxla generate` have besides the compiler's."""

    output: Path
    portable: bool = False
    with_examples: bool = False
    casadi: bool = False
    depfile: Path | None = None

    self_test: bool = False
    inputs: Path | None = None
    random: int | None = None
    against: str | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if not self.self_test:
            if self.against or self.random is not None or self.tolerance is not None:
                raise Error("error: --random, --against and --tolerance need --self-test")
            if self.inputs and not self.with_examples:
                raise Error("error: --inputs and its arguments need --self-test or --with-examples")


NAMES = tuple(field.name for field in fields(Delivery))

# What each option that is no path may be.
_VALUES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **{f.name: (lambda x: type(x) is bool, "True or False") for f in fields(Delivery) if f.default is False},
    "random": (lambda x: x is None or (type(x) is int and x >= 0), "a whole number"),
    "against": (lambda x: x in (None, *REFERENCES), " or ".join(map(repr, REFERENCES))),
    "tolerance": (
        lambda x: x is None or (isinstance(x, int | float) and 0 <= x < inf),
        "finite and at least 0",
    ),
}


def checked(chosen: Mapping[str, Any]) -> Delivery:
    """From Python's keywords, which no parser has read."""
    for name, value in chosen.items():
        if name in _VALUES and not _VALUES[name][0](value):
            raise wrong(name, value, _VALUES[name][1])
    values: dict[str, Any] = {name: x if name in _VALUES else path(name, x) for name, x in chosen.items()}
    return Delivery(**values)


def deliver(
    programs: Program | Mapping[str, Program],
    options: Options,
    delivery: Delivery,
    dependencies: set[Path],
    builds: bool,
) -> None:
    """Libraries if it `builds`, or else sources. `dependencies` are the files that the programs came from."""
    by_entry = {"": programs} if isinstance(programs, Program) else programs
    if options.mpi and (delivery.with_examples or delivery.self_test):
        raise Error("error: each rank has arguments of its own\n  leave out --with-examples and --self-test")
    if delivery.with_examples:
        by_entry = _with_examples(by_entry, delivery.inputs)
        options = replace(options, with_examples=True)
    if delivery.casadi:
        by_entry = _with_derivatives(by_entry, options)
        options = replace(options, casadi=True)
    sources = pipeline.generate(
        by_entry[""] if isinstance(programs, Program) else by_entry, options, delivery.portable
    )
    test = _self_test(by_entry, options, delivery) if delivery.self_test else None
    keeps_sources = options.debug_info or not builds
    with ExitStack() as files:
        if delivery.depfile:
            rule = depfile.rule(delivery.output / f"{sources.name}.h", dependencies)
            files.enter_context(output.staged_file(delivery.depfile, "model.d")).write_bytes(rule)
        folder = files.enter_context(output.staged(delivery.output, sources.name if keeps_sources else None))
        if keeps_sources:
            sources = replace(sources, kept_in=delivery.output)
            sources.write(folder)
        if not builds:
            (folder / f"{sources.name}.calls").write_bytes(stack.to_text(sources.call_graphs).encode())
        if test:
            (folder / f"{sources.name}_self_test.c").write_bytes(test.encode())
        if sources.weights:
            sources.weights.write(folder / f"{sources.name}.weights")
        if builds and options.target is WASM:
            javascript.write(sources, options, by_entry, folder)
        elif builds:
            build.write_libraries(sources, options.compiler_flags, folder)


def _with_examples(programs: Mapping[str, Program], inputs: Path | None) -> dict[str, Program]:
    """Each then has an array of the right type for every argument."""
    arrays.refuse_open_sizes(programs, "--with-examples or with_examples=True")
    stored = arrays.read_arguments(inputs, programs) if inputs else {}
    completed = {}
    for entry, program in programs.items():
        values = stored[entry] if inputs else arrays.example_arguments(program)
        if values is None:
            raise Error(
                f"error: {entry or program.module.name} has no example values to write\n"
                "  compile a function with arrays as its examples, or name a .npz file with --inputs"
            )
        completed[entry] = replace(program, examples=dict(zip(program.argument_names, values)))
    return completed


def _with_derivatives(programs: Mapping[str, Program], options: Options) -> dict[str, Program]:
    arrays.refuse_open_sizes(programs, "CasADi")
    for entry, program in programs.items():
        casadi.check(entry, program, options)
    require("jax", "differentiating a model for CasADi")
    from aotxla.sparsity.programs import derivative_programs

    return {entry: replace(p, derivatives=derivative_programs(p)) for entry, p in programs.items()}


def _self_test(programs: Mapping[str, Program], options: Options, delivery: Delivery) -> str:
    chosen = arrays.chosen_arguments(programs, delivery.inputs, delivery.random, "a self-test")
    runs = [
        self_test.record(entry, programs[entry], arguments, origin, delivery.against, delivery.tolerance)
        for entry, (arguments, origin) in chosen.items()
    ]
    return self_test.source(options.name, runs, options.separate_weights)
