"""The whole compiler: from what a front end made to C files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from aotxla import dump
from aotxla.backend import compile_module
from aotxla.emit import library, names
from aotxla.emit.commons import Commons
from aotxla.emit.entries import Entry
from aotxla.emit.sources import Sources
from aotxla.errors import Error
from aotxla.options import Options
from aotxla.passes.annotate import add_logs, check_logged_names, mark_weights
from aotxla.program import Program
from aotxla.toolchain.targets import option_flags


def generate(programs: Program | Mapping[str, Program], options: Options, portable: bool = False) -> Sources:
    """A library of one function, or of several entry points by name."""
    if isinstance(programs, Program):
        programs = {"": programs}
    else:
        for name in programs:
            names.check_entry_name(name)
    _check(options)
    check_logged_names([program.module for program in programs.values()], options.log)
    commons = Commons()
    entries = [_compile_entry(name, program, options, commons) for name, program in programs.items()]
    sources = library.assemble(entries, options, portable)
    sources = replace(
        sources, flags=option_flags(options), kept_in=options.dump if options.debug_info else None
    )
    dump.write_sources(sources, options)
    return sources


def _check(options: Options) -> None:
    names.check_library_name(options.name)
    for symbol in options.custom_calls.values():
        names.check_symbol(symbol)
    if options.profile and options.variants:
        raise Error("error: each variant has kernels of its own to count\n  profile one target at a time")
    if options.dump_constants and options.dump is None:
        raise Error("error: there is no dump to put the constants in\n  name its folder with --dump or dump=")


def _compile_entry(name: str, program: Program, options: Options, commons: Commons) -> Entry:
    module = add_logs(program.module, options.log)
    if options.separate_weights:
        module = mark_weights(module, program.fixed)
    computes = [
        compile_module(module, replace(options, target=target), name, commons)
        for target in options.variants or [options.target]
    ]
    return Entry(options.name, name, program, tuple(computes))
