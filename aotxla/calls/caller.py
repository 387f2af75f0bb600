"""A whole call in Python, which needs no C compiler.

It handles every call, through cffi. `fast_path` takes the usual calls away from it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from aotxla.calls import log, pool
from aotxla.calls.checked import CheckedCall
from aotxla.calls.leaves import Array, aligned_array
from aotxla.calls.library import Library, shared_ffi
from aotxla.calls.signature import Signature
from aotxla.errors import Error
from aotxla.hlo.types import DTYPES


class Caller(CheckedCall):
    def __init__(
        self, library: Library, signature: Signature, threads: int | None, seed: int | None, entry: str
    ) -> None:
        description = library.entries[entry]
        super().__init__(description, signature, DTYPES)
        self.library = library
        self.entry = entry
        self.seed = seed
        self.run_table = library.function(f"{entry}_run_table" if entry else "run_table")

        self._ffi = shared_ffi()
        self.rng = self._ffi.new("aotxla_rng_state *")
        self.rng.key = int.from_bytes(os.urandom(8)) if seed is None else seed % 2**64
        self.options = self._ffi.new("aotxla_run_options *")
        self.options.size = self._ffi.sizeof(self.options[0])
        self.options.workers = (threads or pool.usable_cores()) if description["forks"] else 1
        self.options.rng = self.rng
        self.options.log = log.hook()
        if library.weights is not None:
            self.options.weights = self._ffi.from_buffer(library.weights)
            self.options.weights_bytes = library.weights.size
        self.profiled_kernels: list[Any] | None = description["kernels"]
        self.counters = np.zeros(len(self.profiled_kernels or ()), np.uint64)
        self.options.profile_counters = self._ffi.from_buffer("uint64_t[]", self.counters)
        self._pool = pool.join(self, library) if self.options.workers > 1 else None
        self.workspace_bytes: int = library.function("workspace_bytes")(self.options.workers)
        self._idle: list[tuple[Any, Any, Any]] = []

    def failure(self, status: int) -> Error:
        message = self._ffi.string(self.library.function("status_message")(status))
        return Error(f"{self.library.name} failed with status {status}: {message.decode(errors='replace')}")

    def _run(self, arrays: Sequence[Array]) -> None:
        try:
            workspace, options, rng = idle = self._idle.pop()
        except IndexError:
            workspace, options, rng = idle = self._new_run_state()
        # Each run has a stream of its own, so that concurrent ones share no state.
        stream, self.rng.counter_high = self.rng.counter_high, self.rng.counter_high + 1
        rng[0] = self.rng.key, 0, stream
        options[0] = self.options[0]
        options.rng = rng
        status = self.run_table(options, workspace, list(map(self._ffi.from_buffer, arrays)))
        self._idle.append(idle)
        if status != 0:
            raise self.failure(status)

    def _new_run_state(self) -> tuple[Any, Any, Any]:
        ffi = self._ffi
        workspace = ffi.from_buffer(aligned_array((self.workspace_bytes,)))
        return workspace, ffi.new("aotxla_run_options *"), ffi.new("aotxla_rng_state *")
