"""A call through ctypes, which a wheel makes in place of `caller.py`: it has NumPy, but no cffi."""

from __future__ import annotations

import ctypes
import itertools
import json
import math
import os
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from aotxla.calls import pool
from aotxla.calls.checked import CheckedCall, Dtypes
from aotxla.calls.leaves import Array, aligned_array
from aotxla.calls.signature import Signature
from aotxla.errors import Error


class _Logged(ctypes.Structure):
    _fields_ = (("type", c_char_p), ("rank", c_int), ("dims", POINTER(c_int64)), ("data", c_void_p))


_LogHook = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_int, POINTER(_Logged))


class _Options(ctypes.Structure):
    """The first fields of aotxla_run_options. A run reads those beyond `size` as zero."""

    _fields_ = (
        ("size", c_size_t),
        ("workers", c_int),
        ("pool", c_void_p),
        ("parallel_for", c_void_p),
        ("profile_counters", c_void_p),
        ("rng", POINTER(c_uint64)),
        ("log", _LogHook),
    )


# By how their names end: the result's type, then the parameters'.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "run_table": (c_int, POINTER(_Options), c_void_p, c_void_p),
    "workspace_bytes": (c_size_t, c_int),
    "status_message": (c_char_p, c_int),
    "description": (c_char_p,),
    "pool_create": (c_void_p, c_int),
    "pool_destroy": (None, c_void_p),
}


class Library:
    def __init__(self, path: Path, name: str, dtypes: Dtypes) -> None:
        self.name = name
        self.dtypes = dtypes
        self._code = ctypes.CDLL(str(path))
        self.log_hook = _LogHook(self._log)
        description = json.loads(self.function("description")())
        self.entries: dict[str, Any] = description.get("entries") or {"": description}

    def function(self, name: str) -> Any:
        """NAME_name, or its address if only C calls it."""
        address = ctypes.cast(self._code[f"{self.name}_{name}"], c_void_p).value or 0
        types = next((types for ending, types in _PROTOTYPES.items() if name.endswith(ending)), None)
        return ctypes.CFUNCTYPE(*types)(address) if types else address

    def _log(self, context: int, format: bytes, count: int, values: Any) -> None:
        sys.stdout.write(format.decode(errors="replace").format(*map(self._logged, values[:count])) + "\n")

    def _logged(self, value: _Logged) -> Array | str:
        type, dims = value.type.decode(), value.dims[: value.rank]
        if type not in self.dtypes:  # NumPy alone has no such type
            return f"{type}{dims}"
        data = ctypes.string_at(value.data, math.prod(dims) * self.dtypes[type].itemsize)
        return np.frombuffer(data, self.dtypes[type]).reshape(dims)


class Function(CheckedCall):
    def __init__(self, library: Library, entry: str, threads: int | None, seed: int | None) -> None:
        description = library.entries[entry]
        super().__init__(description, Signature.from_json(description["structure"]), library.dtypes)
        self._library = library
        self._run_table = library.function(f"{entry}_run_table" if entry else "run_table")
        self._key = int.from_bytes(os.urandom(8)) if seed is None else seed % 2**64
        self._streams = itertools.count()
        workers = (threads or pool.usable_cores()) if description["forks"] else 1
        self.options = _Options(size=ctypes.sizeof(_Options), workers=workers, log=library.log_hook)
        self._pool = pool.join(self, library) if workers > 1 else None
        self._workspace_bytes = library.function("workspace_bytes")(workers)
        self._idle: list[Array] = []

    def _run(self, arrays: Sequence[Array]) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = aligned_array((self._workspace_bytes,))
        options = _Options.from_buffer_copy(self.options)
        options.rng = (c_uint64 * 3)(self._key, 0, next(self._streams))
        table = (c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
        status = self._run_table(options, workspace.ctypes.data, table)
        self._idle.append(workspace)
        if status != 0:
            message = self._library.function("status_message")(status).decode(errors="replace")
            raise Error(f"{self._library.name} failed with status {status}: {message}")
