"""A model's shared library in this process. It is unloaded when the last reference to it goes."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tempfile
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import cffi

from aotxla.calls.leaves import Array, aligned_array
from aotxla.errors import Error
from aotxla.library.weights import is_intact
from aotxla.toolchain import elf, folders
from aotxla.toolchain.description import read_description


@cache
def shared_ffi() -> Any:
    """Knows the run options and the other types that all models share."""
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"(?m)^#.*", "", (folders.RUNTIME / "NAME_types.h").read_text("utf-8")))
    return ffi


@cache
def _declarations() -> str:
    return Path(__file__).with_name("functions.h").read_text("utf-8")


def _run_table() -> str:
    return next(line for line in _declarations().splitlines() if "NAME_run_table" in line)


class Library:
    def __init__(self, path: Path, description: dict[str, Any]) -> None:
        """The system knows a library by its path, so no other content may ever have had this one."""
        self.description = description
        self.name: str = description["name"]
        self.entries: dict[str, dict[str, Any]] = description.get("entries") or {"": description}
        self.weights: Array | None = None
        self.image = _mapped(path)  # kept for pickling, whatever becomes of the path
        ffi = cffi.FFI()
        ffi.include(shared_ffi())
        ffi.cdef(_declarations().replace("NAME_", f"{self.name}_"))
        for entry in filter(None, self.entries):
            ffi.cdef(_run_table().replace("NAME_", f"{self.name}_{entry}_"))
        self._symbols = ffi.dlopen(str(path))
        weakref.finalize(self, ffi.dlclose, self._symbols).atexit = False  # a daemon thread may be in a run

    def function(self, name: str) -> Any:
        """NAME_name, which is valid only while the library lives."""
        return getattr(self._symbols, f"{self.name}_{name}")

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
        if size < len(header) or weights[: len(header)].tobytes() != header:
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
        self.weights = weights


def open_cached(path: Path) -> Library:
    """A file of the build cache, which never changes."""
    try:
        return Library(path, read_description(path))
    except OSError as error:
        raise _unloadable(path, error, path) from None


def open_copy(source: Path | bytes) -> Library:
    """A private copy, so that a rebuild neither disturbs this model nor is mistaken for it."""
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
            return Library(copy, read_description(copy))
        except OSError as error:
            raise _unloadable(origin, error, copy) from None


def _mapped(path: Path) -> Any:
    """A buffer of the file. `mmap.mmap` would hold it open, and a process has few descriptors."""
    ffi, libc = shared_ffi(), _libc()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = libc.mmap(ffi.NULL, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
    if int(ffi.cast("intptr_t", address)) == -1:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return ffi.buffer(ffi.gc(address, lambda address: libc.munmap(address, size)), size)


@cache
def _libc() -> Any:
    ffi = cffi.FFI()
    ffi.cdef("void *mmap(void *, size_t, int, int, int, long); int munmap(void *, size_t);")
    return ffi.dlopen(None)


def _unloadable(origin: object, error: OSError, opened: Path) -> Error:
    cause = str(error).partition(".  Additionally")[0].rpartition(f"{opened}: ")[2]
    remedy = "it must be a whole shared library for this kind of machine"
    if "undefined symbol" in cause:
        remedy = "name the file that defines it in link=, or link it into the library"
    return Error(f"{origin}: error: cannot load the library: {cause}\n  {remedy}")
