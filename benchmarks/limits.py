"""What the hardware allows, with every core at work."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from aotxla.targets.flags import c_flags
from aotxla.targets.processors import find_target
from aotxla.tools import machine

_STREAMED_BYTES = 8 << 20  # each way, as much as the kernels move; a last-level cache may hold it


class Limits(NamedTuple):
    """Each runs for a moment on every core, and returns how much it did in a second."""

    flops: Callable[[], float]  # in f32
    bytes: Callable[[], float]


def build(target_name: str = "native") -> Limits:
    target, cores = find_target(target_name), len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        flags = [*c_flags(target), "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, machine.SOURCE, "-o", f"{folder}/limits.so"], check=True)
        library = ctypes.CDLL(f"{folder}/limits.so")
    library.aotxla_multiply_add.restype = library.aotxla_stream.restype = ctypes.c_double
    arrays = np.ones((cores, 2, _STREAMED_BYTES // 4 // cores), np.float32)

    def multiply_add(core: int) -> float:
        steps, scale = ctypes.c_long(10_000_000), ctypes.c_float(0.5)
        return library.aotxla_multiply_add(steps, scale, arrays[core].ctypes)

    def stream(core: int) -> float:
        source, destination = arrays[core]
        return library.aotxla_stream(
            ctypes.c_long(200), ctypes.c_size_t(source.size), source.ctypes, destination.ctypes
        )

    free = sorted(os.sched_getaffinity(0))  # a thread for each, or two that wake together may share one
    pool = ThreadPoolExecutor(cores, initializer=lambda: os.sched_setaffinity(0, {free.pop()}))

    def rate(loop: Callable[[int], float]) -> float:
        start = time.perf_counter()
        return sum(pool.map(loop, range(cores))) / (time.perf_counter() - start)

    return Limits(partial(rate, multiply_add), partial(rate, stream))
