"""Builds a model's sources into libraries."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from aotxla.errors import Error
from aotxla.library.assemble import runtime_files
from aotxla.library.sources import Sources
from aotxla.toolchain import cache, extension, folders, stack
from aotxla.toolchain.cc import SYSTEM_LIBRARIES, Toolchain
from aotxla.toolchain.extension import Extension
from aotxla.toolchain.jobs import Command, Jobs
from aotxla.toolchain.objects import Objects

# A shared library hides the runtime's symbols, so one compiled runtime serves every cached model.
_SHARED_RUNTIME = "-DAOTXLA_RUNTIME(symbol)=aotxla_runtime_##symbol"


class Cached(NamedTuple):
    """Files of the cache, which the caller must not change. The same objects are in both."""

    library: Path  # free of Python
    module: Path | None  # cffi's, if it was asked for and this Python can build one


def cached_library(
    sources: Sources,
    flags: Command,
    link: Sequence[str | os.PathLike[str]] = (),
    wrapper: Extension | None = None,
) -> Cached:
    """The sources are compiled in parallel, and cffi takes them as the `extra_objects` of `wrapper`.

    `link` has the files that define the custom calls (C sources, objects and libraries), and linker flags.
    """
    with Builder.open(sources.name, flags, sources.needs_mpi, sources.kept_in) as builder:
        return builder.library(sources, link, wrapper)


class Builder:
    """One build through the cache. It may be given files while the others are still being generated."""

    def __init__(self, toolchain: Toolchain, jobs: Jobs, kept_in: Path | None, is_awaited: bool) -> None:
        self._toolchain, self._jobs = toolchain, jobs
        quick = toolchain.quick_flags(jobs) if is_awaited else ()
        flags = [_SHARED_RUNTIME, *quick, *_debug_flags(kept_in, jobs.folder)]
        self._objects = Objects(toolchain, jobs, flags)

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, name: str, flags: Command, mpi: bool, kept_in: Path | None, is_awaited: bool = False
    ) -> Iterator[Builder]:
        """One that `is_awaited` is for a program that is running, and will not be shipped."""
        toolchain = Toolchain.find(flags, mpi)
        with scratch(name) as (_, jobs):
            yield cls(toolchain, jobs, kept_in, is_awaited)

    def has_vectors(self, bytes: int) -> bool:
        return self._toolchain.has_vectors(bytes, self._jobs)

    def begin(self, file: str, text: str) -> None:
        """A file that the sources will have."""
        self._objects.add({file: text})
        if file.endswith(".c"):
            self._objects.start(file)

    def library(
        self, sources: Sources, link: Sequence[str | os.PathLike[str]], wrapper: Extension | None
    ) -> Cached:
        toolchain, jobs, objects = self._toolchain, self._jobs, self._objects
        objects.add(sources.model)
        objects.add(runtime_files(), folders.RUNTIME)
        units = _units({**runtime_files(), **sources.model})
        inputs, inputs_key = _users_inputs(link, toolchain, jobs)
        key = cache.key_of(inputs_key, *map(objects.key, units))
        wrapper = wrapper if extension.can_build(toolchain) else None
        module_key = cache.key_of(key, wrapper.key) if wrapper else ""
        library, module = cache.find(key), cache.find(module_key) if wrapper else None
        if library and (module or not wrapper):
            return Cached(library, module)

        for file, constants in sources.data.items():
            constants.write(jobs.folder / file)
        paths = [objects.start(unit) for unit in units]
        with contextlib.ExitStack() as builds:
            build = wrapper and builds.enter_context(
                extension.Build(wrapper, toolchain, jobs, paths, [*inputs, *SYSTEM_LIBRARIES])
            )
            jobs.run("compiling")
            if build:
                build.link()
            jobs.start(toolchain.link([*paths, *inputs], "library.so"))
            objects.keep()
            cache.trim()
            jobs.run("linking")
            library = cache.store(key, jobs.folder / "library.so")
            module = build.result() if build else None
        return Cached(library, module and cache.store(module_key, module))


def cached_module(source: Extension, meanwhile: Iterable[None] = ()) -> Path | None:
    """An extension that holds no model. Steps of `meanwhile` are taken for as long as it is building."""
    toolchain = Toolchain.find(())
    if (module := cache.find(source.key)) or not extension.can_build(toolchain):
        return module
    with scratch(source.name) as (_, jobs), extension.Build(source, toolchain, jobs) as build:
        build.link()
        for _ in meanwhile:
            if build.has_ended():
                break
        module = build.result()
        return module and cache.store(source.key, module)


def cached_helper(source: Path, headers: Sequence[Path]) -> Path:
    """A shared library of one C file of ours, which includes these headers by their bare names."""
    toolchain = Toolchain.find(("-O2", *(f"-I{header.parent}" for header in headers)))
    with scratch(source.stem) as (folder, jobs):
        key = cache.key_of(toolchain.identity(jobs), *map(cache.checksum, (source, *headers)))
        if library := cache.find(key):
            return library
        jobs.run("compiling", [toolchain.link([str(source)], "library.so")])
        return cache.store(key, folder / "library.so")


def toolchain_identity(flags: Command) -> str:
    with scratch("the compiler's identity") as (_, jobs):
        return Toolchain.find(flags).identity(jobs)


def write_libraries(sources: Sources, flags: Command, destination: Path) -> None:
    """Writes NAME.h, libNAME.a and libNAME.so."""
    toolchain = Toolchain.find(flags, sources.needs_mpi)
    static, shared = f"lib{sources.name}.a", f"lib{sources.name}.so"
    with scratch(sources.name) as (folder, jobs):
        sources.write(folder)
        units = {**sources.model, **sources.runtime}
        compiles = compile_commands(units, toolchain, stack.FLAG, *_debug_flags(sources.kept_in, folder))
        objects = list(compiles)
        linking = [toolchain.link(objects, shared), toolchain.archive(objects, static)]
        jobs.run("compiling", list(compiles.values()))
        jobs.run("linking", linking)
        header = stack.measured_header(sources, [folder / file for file in objects])
        (folder / f"{sources.name}.h").write_bytes(header.encode())
        for file in (f"{sources.name}.h", static, shared):
            shutil.move(folder / file, destination / file)


@contextlib.contextmanager
def scratch(name: str) -> Iterator[tuple[Path, Jobs]]:
    try:
        with tempfile.TemporaryDirectory(prefix="aotxla-") as folder, Jobs(Path(folder), name) as jobs:
            yield Path(folder), jobs
    except OSError as error:
        raise Error(
            f"error: cannot build {name}: {error}\n  make room, or set TMPDIR to another folder"
        ) from None


def _debug_flags(kept_in: Path | None, built_in: Path) -> list[str]:
    """The folder of the build does not outlive it."""
    return [f"-fdebug-prefix-map={built_in.resolve()}={kept_in.absolute()}"] if kept_in else []


def _units(texts: Mapping[str, str]) -> list[str]:
    """The largest is first, so that no core waits for it at the end."""
    return sorted((file for file in texts if file.endswith(".c")), key=lambda file: -len(texts[file]))


def compile_commands(texts: Mapping[str, str], toolchain: Toolchain, *flags: str) -> dict[str, Command]:
    """The command for each object."""
    return {f"{unit[:-2]}.o": toolchain.compile(unit, f"{unit[:-2]}.o", *flags) for unit in _units(texts)}


def _users_inputs(
    link: Sequence[str | os.PathLike[str]], toolchain: Toolchain, jobs: Jobs
) -> tuple[list[str], str]:
    """Linker arguments, and a key for them. C files are always compiled: their headers may have changed."""
    arguments: list[str] = []
    compiles, files = [], []
    for number, item in enumerate(link):
        if isinstance(item, str) and item.startswith("-"):
            arguments.append(item)
            continue
        path = Path(item).absolute()
        if not path.is_file():
            raise Error(f"error: cannot link {item}: no such file\n  name a C source, an object or a library")
        if path.suffix == ".c":
            compiles.append(toolchain.compile(str(path), f"user-{number}.o"))
            arguments.append(f"user-{number}.o")
        else:
            arguments.append(str(path))
        files.append(jobs.folder / arguments[-1])
        if ".so" in path.suffixes:
            arguments += ["-Xlinker", "-rpath", "-Xlinker", str(path.parent)]
    if compiles:
        jobs.run("compiling", compiles)
    return arguments, cache.key_of(*arguments, *map(cache.checksum, files))
