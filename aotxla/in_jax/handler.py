"""Loads `handler.c`, the one function that XLA calls, and tells it of each program."""

from __future__ import annotations

import ctypes
import threading
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cffi
import jax

from aotxla.calls.caller import Caller
from aotxla.hlo.ops import JIT_TARGET
from aotxla.in_jax import callbacks
from aotxla.toolchain import build, folders

_DECLARATIONS = """
void *aotxla_xla_handler(void *frame);
int aotxla_xla_add(uint64_t number, void *run_table, void *status_message, void *options, int64_t stack);
void aotxla_xla_fail(const char *message);
extern void (*aotxla_xla_python)(uint64_t callbacks, int index, void *const *arrays);
"""
_STACK_BYTES = 16 << 10  # a workspace up to this size spares XLA an allocation, which takes a microsecond


class Program(NamedTuple):
    number: int  # the same in every process, so that JAX's own compilation cache can serve the caller
    workspace_bytes: int  # that XLA must give. The handler keeps a small one on its stack.


_lock = threading.Lock()
_callers: dict[int, Caller] = {}


def program(key: str, load: Callable[[], Caller]) -> Program:
    """`load` is called if the key is new."""
    number = int(key[:15], 16)
    with _lock:
        if number not in _callers:
            library = _library()  # first, since a model's callbacks need its symbols
            caller = load()
            functions = caller.run_table, caller.library.function("status_message")
            stack_bytes = -1 if _from_xla(caller) else caller.workspace_bytes
            if not library.aotxla_xla_add(number, *functions, caller.options, stack_bytes):
                raise MemoryError
            _callers[number] = caller
    return Program(number, _from_xla(_callers[number]))


def _from_xla(caller: Caller) -> int:
    return caller.workspace_bytes if caller.workspace_bytes > _STACK_BYTES else 0


@cache
def _library() -> Any:
    headers = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h"), folders.RUNTIME / "NAME_types.h"
    path = build.cached_helper(Path(__file__).with_name("handler.c"), headers)
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    library: Any = ffi.dlopen(str(path), ctypes.RTLD_GLOBAL)

    def call_python(number: int, index: int, arrays: Any) -> None:
        try:
            callbacks.run(number, index, arrays)
        except BaseException:  # even an interrupt must stop the run, whose results are not written
            library.aotxla_xla_fail(f"a callback failed: {traceback.format_exc()}".encode(errors="replace"))

    library.aotxla_xla_python = hook = ffi.callback(ffi.typeof(library.aotxla_xla_python), call_python)
    address = int(ffi.cast("uintptr_t", library.aotxla_xla_handler))
    capsule_of: Callable[[int], Any] = jax.ffi.pycapsule
    jax.ffi.register_ffi_target(JIT_TARGET, capsule_of(address), platform="cpu")
    # They stay for good: XLA may still be running what Python has dropped, even while Python exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, hook, _callers)))
    return library
