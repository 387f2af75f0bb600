"""From a model's sources to its library in this process, by way of the module that cffi builds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from aotxla.calls import fast_path
from aotxla.calls.library import Library, extension_of, open_cached
from aotxla.library.sources import Sources
from aotxla.toolchain import build
from aotxla.toolchain.jobs import Command


def open_built(
    sources: Sources, entries: Iterable[str], flags: Command, link: Sequence[str | os.PathLike[str]]
) -> Library:
    files = build.cached_library(sources, flags, link, extension_of(sources.name, entries))
    if files.module and not fast_path.is_available():
        build.cached_module(fast_path.extension())
    return open_cached(files.library, files.module)
