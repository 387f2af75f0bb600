"""From a program to its library in this process, by way of the module that cffi builds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from aotxla import pipeline
from aotxla.calls import fast_path
from aotxla.calls.leaves import Array, aligned_array
from aotxla.calls.library import MODULE, Library, function_types, functions_of, open_cached
from aotxla.codegen import templates
from aotxla.frontends.program import Program
from aotxla.library.sources import Constants, Sources
from aotxla.options import Options
from aotxla.toolchain import build
from aotxla.toolchain.extension import Extension


def open_built(
    programs: Program | Mapping[str, Program], options: Options, link: Sequence[str | os.PathLike[str]]
) -> tuple[Library, Sources]:
    """Separate weights are left to the caller."""
    options = replace(options, is_transient=not options.dump)
    with building(programs, options) as (builder, sources):
        weights = _in_memory(sources.weights) if sources.weights and options.is_private else None
        sources, wrapper = _with_module(sources, programs if isinstance(programs, Mapping) else [""])
        files = builder.library(sources, link, wrapper)
    if files.module and not fast_path.is_available():
        build.cached_module(fast_path.extension(), meanwhile=templates.compile_ahead())
    library = open_cached(files.library, files.module)
    library.weights = weights
    return library, sources


@contextmanager
def building(
    programs: Program | Mapping[str, Program], options: Options
) -> Iterator[tuple[build.Builder, Sources]]:
    """Sources for the cache, whose first files compile while the rest are generated."""
    kept_in = options.dump if options.debug_info else None
    with build.Builder.open(
        options.name, options.compiler_flags, options.mpi, kept_in, is_awaited=True
    ) as builder:
        # A dump shows the sources as they are shipped, and a file of weights has their fingerprint.
        as_shipped = options.dump or options.separate_weights
        has_one_width = not options.variants
        if not as_shipped and has_one_width and builder.has_vectors(options.target.vector_bytes):
            options = replace(options, needs_plain_c=False)
        yield builder, pipeline.generate(programs, options, on_file=builder.begin)


def _in_memory(weights: Constants) -> Array:
    memory = aligned_array((weights.bytes,))
    start = 0
    for chunk in weights.chunks():
        memory[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
        start += len(chunk)
    return memory


def _with_module(sources: Sources, entries: Iterable[str]) -> tuple[Sources, Extension]:
    """The module gives the functions' own addresses, so that a call passes through no wrapper."""
    functions, spell = functions_of(sources.name, entries), templates.macros("library/module.c.j2")
    declarations, source = (
        function_types() + x(functions.values()) for x in (spell.declarations, spell.source)
    )
    interface = f"{sources.name}_interface.c"
    model = {**sources.model, interface: sources.model[interface] + spell.table(functions)}
    return replace(sources, model=model), Extension(MODULE, declarations, source, ("-O0",))
