"""A model's library, from this process if it has it, or else from the disk, or else from the compiler.

The build cache knows a library by its C. An index there also finds it by its HLO, which spares the back end.
"""

from __future__ import annotations

import tempfile
from functools import cache
from pathlib import Path

from aotxla import options
from aotxla.api import by_target
from aotxla.calls.built import building
from aotxla.calls.caller import Caller
from aotxla.calls.library import open_cached
from aotxla.frontends.model import Model
from aotxla.hlo import printer
from aotxla.hlo.graph import Module
from aotxla.in_jax import brief, handler
from aotxla.in_jax.callbacks import Callbacks
from aotxla.in_jax.settings import Settings
from aotxla.toolchain import build, folders
from aotxla.toolchain import cache as build_cache


def program(model: Model, callbacks: Callbacks, settings: Settings) -> handler.Program:
    bindings = by_target(settings.custom_calls, model.callbacks) | {name: name for name in callbacks.symbols}
    given = {**brief.default_options(model.module), **settings.compiler}
    chosen = options.resolve(model.module.name, settings.name, bindings, given)
    key = build_cache.key_of(
        _compilers_digest(),
        build.toolchain_identity(chosen.compiler_flags),
        repr(chosen),
        *_texts(model.module),
    )
    library = None
    if settings.link or chosen.dump:  # the key says nothing of the user's files, and a dump needs every stage
        library = _build(model, callbacks, settings, chosen)
        key = library.stem

    def load() -> Caller:
        path = library or _indexed(key) or _index(key, _build(model, callbacks, settings, chosen))
        return Caller(open_cached(path, None), model.signature, settings.threads, settings.seed, "")

    return handler.program(build_cache.key_of(key, repr((settings.threads, settings.seed))), load)


def _build(model: Model, callbacks: Callbacks, settings: Settings, chosen: options.Options) -> Path:
    with (
        building(model.program(), chosen) as (builder, sources),
        tempfile.TemporaryDirectory(prefix="aotxla-") as folder,
    ):
        link = list(settings.link)
        if callbacks.calls:
            link.append(stubs := Path(folder, "callbacks.c"))
            stubs.write_text(callbacks.stubs())
        return builder.library(sources, link, None).library


def _indexed(key: str) -> Path | None:
    entry = build_cache.find(key)
    return entry and build_cache.find(entry.read_text())


def _index(key: str, library: Path) -> Path:
    with tempfile.TemporaryDirectory(prefix="aotxla-") as folder:
        (entry := Path(folder, "index.txt")).write_text(library.stem.partition("-")[0])
        build_cache.store(key, entry)
    return library


def _texts(module: Module) -> list[str]:
    constants = (node.literal.digest.hex() for node in module.nodes() if node.opcode == "constant")
    return [printer.to_text(module, constants=False), *constants]


@cache
def _compilers_digest() -> str:
    """Of aotxla's own files: a version number would not notice a change in a checkout."""
    python = Path(__file__).parents[1].rglob("*.py")
    files = sorted({*python, *folders.TEMPLATES.rglob("*.j2"), *folders.RUNTIME.glob("*.[ch]")})
    return build_cache.key_of(*map(build_cache.checksum, files))
