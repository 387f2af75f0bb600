"""Brings files into this process so that they can leave it again. Python never unloads what it imports."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import cffi


class Code:
    """The functions of a shared library, as pointers. They are valid while this lives."""

    def __init__(self, ffi: Any, lib: Any) -> None:
        self.functions = {name: ffi.addressof(lib, name) for name in dir(lib)}


def open_library(path: Path, declarations: str) -> Code:
    """Through cffi's ABI mode."""
    ffi = cffi.FFI()
    ffi.cdef(declarations)
    lib = ffi.dlopen(str(path))
    code = Code(ffi, lib)
    weakref.finalize(code, ffi.dlclose, lib).atexit = False  # a daemon thread may be in a run
    return code


def resident_module(path: Path, name: str) -> Any:
    """A module of cffi's API mode, whose file stays for good."""
    return _initialise(ctypes.PyDLL(str(path)), name)


def open_module(path: Path, name: str) -> Code:
    """A module of cffi's API mode."""
    file = ctypes.PyDLL(str(path))
    module = _initialise(file, name)
    code = Code(module.ffi, module.lib)

    # `lib` reads the file too, and lasts until the next collection. Its functions tell when it has gone.
    ffi, libc = _libc()
    handle = ffi.gc(ffi.cast("void *", file._handle), libc.dlclose)
    for user in (code, getattr(module.lib, next(iter(code.functions)))):
        weakref.finalize(user, lambda handle: None, handle).atexit = False
    return code


def _initialise(file: ctypes.PyDLL, name: str) -> Any:
    initialise = file[f"PyInit_{name}"]
    initialise.restype = ctypes.py_object
    module = initialise()
    for registered in (name, f"{name}.lib"):
        sys.modules.pop(registered, None)
    return module


def mapped(path: Path) -> Any:
    """A buffer of the file. `mmap.mmap` would hold it open, and a process has few descriptors."""
    ffi, libc = _libc()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = libc.mmap(ffi.NULL, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
    if int(ffi.cast("intptr_t", address)) == -1:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return ffi.buffer(ffi.gc(address, lambda address: libc.munmap(address, size)), size)


@cache
def _libc() -> tuple[Any, Any]:
    ffi = cffi.FFI()
    ffi.cdef(
        "void *mmap(void *, size_t, int, int, int, long); int munmap(void *, size_t); int dlclose(void *);"
    )
    return ffi, ffi.dlopen(None)
