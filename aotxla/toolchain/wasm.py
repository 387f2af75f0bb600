"""Builds a model's sources into one WebAssembly module, which asks nothing of WASI."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from aotxla.errors import Error
from aotxla.library.sources import Sources
from aotxla.toolchain import build, cc, zig
from aotxla.toolchain.jobs import Command

_REMEDY = (
    "install aotxla's `cc` extra, or clang with lld, wasi-libc and its wasm32 run-time library, "
    "or set WASM_CC to such a compiler's command"
)
_FLAGS = ("--target=wasm32-wasi", "-DAOTXLA_NO_THREADS")
_LINKING = ("-mexec-model=reactor", "-Wl,-z,stack-size=8388608")  # as much stack as a native thread has


def write_module(sources: Sources, flags: Command, exports: Sequence[str], destination: Path) -> None:
    toolchain = cc.Toolchain(_compiler(), (*_FLAGS, *flags))
    linker = (*toolchain.compiler, *toolchain.flags, *_LINKING, *(f"-Wl,--export={x}" for x in exports))
    stripping = () if "-g" in flags else ("-Wl,--strip-all",)
    with build.scratch(sources.name) as (folder, jobs):
        sources.write(folder)
        compiles = build.compile_commands({**sources.model, **sources.runtime}, toolchain)
        try:
            jobs.run("compiling", list(compiles.values()))
            jobs.run("linking", [(*linker, *stripping, *compiles, "-lm", "-o", "module.wasm")])
        except Error as error:
            raise Error(_with_remedy(error)) from None
        shutil.move(folder / "module.wasm", destination)


def _compiler() -> Command:
    """Zig comes before the system's clang, which may have no C library for this target."""
    if not os.environ.get("WASM_CC") and (path := zig.find()):
        return (path, *zig.COMPILER)
    try:
        return cc.find_tool("WASM_CC", "C compiler for WebAssembly", ("clang",))
    except Error as error:
        raise Error(_with_remedy(error)) from None


def _with_remedy(error: Error) -> str:
    """In place of its last line, which speaks of CC."""
    return "\n".join([*str(error).splitlines()[:-1], f"  {_REMEDY}"])
