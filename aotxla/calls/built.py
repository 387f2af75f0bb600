"""From a model's sources to its library in this process, by way of the module that cffi builds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from aotxla.calls import fast_path
from aotxla.calls.library import MODULE, Library, function_types, functions_of, open_cached
from aotxla.codegen import templates
from aotxla.library.sources import Sources
from aotxla.toolchain import build
from aotxla.toolchain.extension import Extension
from aotxla.toolchain.jobs import Command


def open_built(
    sources: Sources, entries: Iterable[str], flags: Command, link: Sequence[str | os.PathLike[str]]
) -> Library:
    """The module gives the functions' own addresses, so that a call passes through no wrapper."""
    functions, spell = functions_of(sources.name, entries), templates.macros("library/module.c.j2")
    declarations, source = (
        function_types() + x(functions.values()) for x in (spell.declarations, spell.source)
    )
    interface = f"{sources.name}_interface.c"
    model = {**sources.model, interface: sources.model[interface] + spell.table(functions)}
    wrapper = Extension(MODULE, declarations, source, ("-O0",))
    files = build.cached_library(replace(sources, model=model), flags, link, wrapper)
    if files.module and not fast_path.is_available():
        build.cached_module(fast_path.extension())
    return open_cached(files.library, files.module)
