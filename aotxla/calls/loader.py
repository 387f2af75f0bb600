"""Brings files into this process so that they can leave it again. Python never unloads what it imports."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import cffi

from aotxla.errors import Error


class Code:
    """The functions of a shared library, as pointers. It is unloaded when this goes."""

    def __init__(self, functions: dict[str, Any], close: Callable[[], None]) -> None:
        self.functions = functions
        self._close = close  # it holds cffi's handle, which the finalizer alone would drop as Python ends
        weakref.finalize(self, close).atexit = False  # a daemon thread may be in a run


def open_library(path: Path, prototypes: str) -> Code:
    """Through cffi's ABI mode."""
    ffi = cffi.FFI()
    ffi.cdef(prototypes)
    lib = ffi.dlopen(str(path))
    return Code({name: getattr(lib, name) for name in dir(lib)}, partial(ffi.dlclose, lib))


def open_module(path: Path, name: str, symbols: Iterable[str]) -> Code:
    """A module of cffi's API mode, whose constants are the functions, in order. The module is not kept."""
    ffi, libc = _libc()
    file = ctypes.PyDLL(str(path))
    lib = _lib_of(file, name)
    close = partial(libc.dlclose, ffi.cast("void *", file._handle))
    return Code({symbol: getattr(lib, f"function_{n}") for n, symbol in enumerate(symbols)}, close)


def resident_lib(path: Path, name: str) -> Any:
    """The `lib` of a module of cffi's API mode, whose file stays for good."""
    return _lib_of(ctypes.PyDLL(str(path)), name)


def _lib_of(file: ctypes.PyDLL, name: str) -> Any:
    initialise = file[f"PyInit_{name}"]
    initialise.restype = ctypes.py_object
    module = initialise()
    for registered in (name, f"{name}.lib"):
        sys.modules.pop(registered, None)
    return vars(module).pop("lib")  # without the GIL, a module lasts until the next collection


def mapped(path: Path) -> Any:
    """A buffer of the file. `mmap.mmap` would hold it open, and a process has few descriptors."""
    ffi, libc = _libc()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = libc.mmap(ffi.NULL, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
    if int(ffi.cast("intptr_t", address)) == -1:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    unmap = libc.munmap  # cffi cannot look it up while Python exits
    return ffi.buffer(ffi.gc(address, lambda address: unmap(address, size)), size)


@cache
def _libc() -> tuple[Any, Any]:
    if sys.platform == "win32":
        raise Error("error: aotxla loads no library on Windows\n  call the model from C, or use WSL")
    ffi = cffi.FFI()
    ffi.cdef(
        "void *mmap(void *, size_t, int, int, int, long); int munmap(void *, size_t); int dlclose(void *);"
    )
    return ffi, ffi.dlopen(None)
