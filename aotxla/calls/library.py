"""A model's shared library in this process. It is unloaded when the last reference to it goes."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from aotxla.calls import loader
from aotxla.calls.leaves import Array, aligned_array
from aotxla.errors import Error
from aotxla.library.weights import is_intact
from aotxla.toolchain import elf, folders
from aotxla.toolchain.cache import shared_copy
from aotxla.toolchain.description import read_description

MODULE = "_aotxla_model"
_COMMON_FUNCTIONS = ("workspace_bytes", "status_message", "pool_create", "pool_destroy", "pool_parallel_for")
_SHARED_BYTES = 1 << 20  # processes share one copy of a library or weights this large
_OPAQUE_OPTIONS = "typedef void aotxla_run_options;\n"  # they come from `shared_ffi`


@cache
def shared_types() -> str:
    """The run options and the other types that all models share."""
    return (folders.RUNTIME / "NAME_types.h").read_text("utf-8")


@cache
def shared_ffi() -> Any:
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"(?m)^#.*", "", shared_types()))
    return ffi


@cache
def function_types() -> str:
    return _OPAQUE_OPTIONS + Path(__file__).with_name("functions.h").read_text("utf-8")


def functions_of(name: str, entries: Iterable[str]) -> dict[str, str]:
    """The type of each symbol that Python calls."""
    runs = {"_".join(filter(None, (name, entry, "run_table"))): "run_table_t" for entry in entries}
    return runs | {f"{name}_{function}": f"{function}_t" for function in _COMMON_FUNCTIONS}


class Library:
    def __init__(self, path: Path, module: Path | None = None) -> None:
        """The code is that of cffi's `module` of the same model, if there is one.

        The system knows a file by its path, so no other content may ever have had either.
        """
        self.path = path
        self.description = read_description(path)
        self.name: str = self.description["name"]
        self.entries: dict[str, dict[str, Any]] = self.description.get("entries") or {"": self.description}
        self.weights: Array | None = None
        self.image = loader.mapped(path)  # kept for pickling, whatever becomes of the path
        functions = functions_of(self.name, self.entries)
        if module:
            self._code = loader.open_module(module, MODULE, functions)
        else:
            prototypes = "".join(f"{type} {symbol};\n" for symbol, type in functions.items())
            self._code = loader.open_library(path, function_types() + prototypes)

    def function(self, name: str) -> Any:
        """NAME_name, which is valid only while the library lives."""
        return self._code.functions[f"{self.name}_{name}"]

    def read_weights(self, path: Path) -> None:
        """Keeps a copy, as of the library itself, so that the file may change."""
        expected = self.description.get("weights")
        if expected is None:
            raise Error(f"{path}: error: the weights of {self.name} are built in\n  load it without weights=")
        header, weights = bytes.fromhex(expected["header"]), aligned_array((expected["bytes"],))
        try:
            with path.open("rb") as file:
                size = file.readinto(weights.data)
        except OSError as error:
            raise Error(f"{path}: error: cannot read the weights: {error.strerror}") from None
        if not header.startswith(weights[: min(size, len(header))].tobytes()):
            raise Error(
                f"{path}: error: these are not weights for this build of {self.name}\n"
                "  write them with the model, options and aotxla that the library was compiled with"
            )
        if size < weights.size:
            raise Error(f"{path}: error: the file is truncated\n  it has {size} of {weights.size} bytes")
        if not is_intact(weights.data):
            raise Error(
                f"{path}: error: the file is damaged\n  its checksum is wrong; copy or write it again"
            )
        self.keep_weights(weights)

    def keep_weights(self, weights: Array) -> None:
        """`weights` is aligned, and nobody else's."""
        self.weights = weights
        if weights.size >= _SHARED_BYTES:
            with suppress(OSError):  # loading needs no cache
                self.weights = np.frombuffer(loader.mapped(shared_copy(weights.data)), np.uint8)


def open_cached(path: Path, module: Path | None) -> Library:
    """Files of the build cache, which never change."""
    try:
        return Library(path, module)
    except OSError as error:
        raise _unloadable(path, error, module or path) from None


def open_copy(source: Path | bytes) -> Library:
    """A copy, so that a rebuild neither disturbs this model nor is mistaken for it."""
    origin = source if isinstance(source, Path) else "the pickled library"
    with tempfile.TemporaryDirectory(prefix="aotxla-") as folder:
        copy = Path(folder, f"{os.urandom(8).hex()}.so")
        try:
            if isinstance(source, Path):
                read_description(source)  # refuses other files under the user's name for them
                shutil.copyfile(source, copy)
            else:
                copy.write_bytes(source)
            elf.check_whole(copy)
            if copy.stat().st_size >= _SHARED_BYTES:
                with suppress(OSError):  # loading needs no cache
                    return Library(shared_copy(memoryview(loader.mapped(copy))))
            return Library(copy)
        except OSError as error:
            raise _unloadable(origin, error, copy) from None


def _unloadable(origin: object, error: OSError, opened: Path) -> Error:
    cause = str(error).partition(".  Additionally")[0].rpartition(f"{opened}: ")[2]
    remedy = "it must be a whole shared library for this kind of machine"
    if "undefined symbol" in cause:
        remedy = "name the file that defines it in link=, or link it into the library"
    return Error(f"{origin}: error: cannot load the library: {cause}\n  {remedy}")
