"""What one core of this machine can do, measured by the loops of templates/tools/limits.c."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np

from aotxla.toolchain import folders

SOURCE = folders.TEMPLATES / "tools" / "limits.c"
_TRIES = 3
_STEPS = 200_000
_STREAMED_BYTES = 16 << 20  # in each try
_LARGEST_FOOTPRINT = 128 << 20  # beyond any cache


class Core:
    """`library` holds those loops, built with the flags of the model that is compared with them."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._multiply_add, self._stream = library.aotxla_multiply_add, library.aotxla_stream
        self._multiply_add.restype = self._stream.restype = ctypes.c_double
        self._bandwidths: dict[int, float] = {}

    @cached_property
    def flops(self) -> float:
        """In a second, in f32."""
        sink = ctypes.byref(ctypes.c_float())
        return _best_rate(lambda: self._multiply_add(ctypes.c_long(_STEPS), ctypes.c_float(0.5), sink))

    def bandwidth(self, footprint: int) -> float:
        """The bytes that it moves in a second, over arrays that take about so many in all."""
        footprint = min(1 << max(footprint, 4096).bit_length() - 1, _LARGEST_FOOTPRINT)
        if footprint not in self._bandwidths:
            source, destination = np.ones((2, footprint // 8), np.float32)
            counts = ctypes.c_long(max(1, _STREAMED_BYTES // footprint)), ctypes.c_size_t(source.size)
            self._bandwidths[footprint] = _best_rate(
                lambda: self._stream(*counts, source.ctypes, destination.ctypes)
            )
        return self._bandwidths[footprint]


def _best_rate(run: Callable[[], float]) -> float:
    def rate() -> float:
        start = time.perf_counter()
        return run() / (time.perf_counter() - start)

    return max(rate() for _ in range(_TRIES))
