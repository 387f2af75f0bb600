"""The whole compiler: from what a front end made to C files."""

from __future__ import annotations

from aotxla.backend import compile_module
from aotxla.emit import library, names
from aotxla.emit.sources import Sources
from aotxla.options import Options
from aotxla.program import Program


def generate(program: Program, options: Options, portable: bool = False) -> Sources:
    names.check_library_name(options.name)
    for symbol in options.custom_calls.values():
        names.check_symbol(symbol)
    return library.generate(program, options, compile_module(program.module, options), portable)
