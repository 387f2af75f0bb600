"""Builds and loads the extension that makes the usual calls without running any Python.

It is the same for every model, so cffi builds it once and the build cache keeps it.
"""

from __future__ import annotations

import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from aotxla.calls.caller import Caller
from aotxla.calls.library import shared_ffi
from aotxla.toolchain import cache as build_cache
from aotxla.toolchain import folders

_MODULE = "_aotxla_fast_path"
_FOLDER = Path(__file__).parent
_SOURCES = (
    _FOLDER / "fast_path.c",
    _FOLDER / "storage.h",
    _FOLDER / "trees.h",
    folders.RUNTIME / "NAME_types.h",
)
# setuptools changes the folder, environment and logging of the process that it builds in.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from aotxla.calls.fast_path import build_here; build_here()"

_exports: dict[str, Any] = {}


def entry_points(caller: Caller) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`call` and `call_flat`: the extension's if it has ever been built, or else the caller's own."""
    if not _exports and (path := build_cache.find(_key())):
        _load(path)
    if not _exports:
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


@cache
def build(compiler: tuple[str, ...]) -> None:
    """Makes the extension available, unless this Python has no headers to build it with."""
    if _exports or build_cache.find(_key()) or not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return
    with tempfile.TemporaryDirectory(prefix="aotxla-") as folder:
        paths = [os.path.abspath(path) for path in (str(_FOLDER.parents[1]), *sys.path)]
        command = [sys.executable, "-c", _CHILD, *paths]
        environment = os.environ | {"CC": shlex.join(compiler)}
        child = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, errors="replace", check=False
        )
        if child.returncode == 0:
            _load(build_cache.store(_key(), Path(folder, f"{_MODULE}.so")))
        else:
            message = (
                f"calls will take some microseconds longer, as cffi's build failed:\n{child.stderr[-600:]}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def build_here() -> None:
    ffi = cffi.FFI()
    ffi.cdef("void aotxla_export(uintptr_t dictionary);")
    ffi.set_source(
        _MODULE,
        _SOURCES[0].read_text("utf-8"),
        include_dirs=[np.get_include(), str(_FOLDER), str(folders.RUNTIME)],
        define_macros=[("_CFFI_NO_LIMITED_API", None)],
        extra_compile_args=["-O2", "-g0"],
        py_limited_api=False,
    )
    ffi.compile(target=f"{_MODULE}.so")


@cache
def _key() -> str:
    versions = (sys.version, sysconfig.get_config_var("EXT_SUFFIX"), np.__version__, cffi.__version__)
    return build_cache.key_of(
        os.environ.get("CC", ""), *versions, *(path.read_text("utf-8") for path in _SOURCES)
    )


def _load(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    importlib.util.module_from_spec(spec).lib.aotxla_export(id(_exports))
