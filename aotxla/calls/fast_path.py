"""The extension that makes the usual calls without running any Python.

It is apart from the models' own modules, because loaded and unpickled models use it too, and results that it
allocated outlive their model. The first `compile` builds it, and the build cache keeps it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from aotxla.calls import loader
from aotxla.calls.caller import Caller
from aotxla.calls.library import shared_ffi, shared_types
from aotxla.toolchain import cache as build_cache
from aotxla.toolchain import folders
from aotxla.toolchain.extension import Extension

_exports: dict[str, Any] = {}


@cache
def extension() -> Extension:
    folder = Path(__file__).parent
    headers = [(folder / file).read_text("utf-8") for file in ("storage.h", "trees.h")]
    # The compiler is part of it, so that a quick one's slow code serves nobody else.
    version = build_cache.key_of(os.environ.get("CC", ""), np.__version__, shared_types(), *headers)
    source = f"/* {version} */\n{(folder / 'fast_path.c').read_text('utf-8')}"
    includes = [f"-I{path}" for path in (np.get_include(), folder, folders.RUNTIME)]
    flags = ("-O2", "-D_CFFI_NO_LIMITED_API", *includes)
    return Extension("_aotxla_fast_path", "void aotxla_export(uintptr_t dictionary);", source, flags)


def is_available() -> bool:
    """Whether it has ever been built."""
    if not _exports and (path := build_cache.find(extension().key)):
        loader.resident_lib(path, extension().name).aotxla_export(id(_exports))
    return bool(_exports)


def entry_points(caller: Caller) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`call` and `call_flat`: the extension's, or else the caller's own."""
    if caller.sizes or not is_available():
        return caller.call, caller.call_flat
    signature, ffi = caller.signature, shared_ffi()
    positions = {name: position for position, name in enumerate(signature.positional)}
    donors = dict(caller.aliases)
    functions: tuple[Callable[..., Any], Callable[..., Any]] = _exports["bind"](
        caller,
        int(ffi.cast("uintptr_t", caller.run_table)),
        int(ffi.cast("uintptr_t", caller.options)),
        caller.workspace_bytes,
        caller.arguments + caller.results,
        len(caller.arguments),
        tuple(donors.get(result) for result in range(len(caller.results))),
        signature.arguments,
        tuple(positions.get(name, sys.maxsize) for name in signature.arguments.keys),
        signature.result,
        "out" not in signature.arguments.keys,
    )
    return functions
