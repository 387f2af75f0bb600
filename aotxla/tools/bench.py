"""Latency percentiles."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

PERCENTILES = {"min": 0, "50%": 50, "90%": 90, "99%": 99, "max": 100}
_WARM_UP = 0.1  # of the time that is measured
_FEWEST_CALLS = 5


def latencies(call: Callable[[], object], seconds: float) -> list[float]:
    """The duration of each call, in seconds."""
    _durations(call, seconds * _WARM_UP, 1)
    return _durations(call, seconds, _FEWEST_CALLS)


def percentiles(durations: list[float]) -> list[float]:
    return [float(value) for value in np.percentile(durations, list(PERCENTILES.values()))]


def _durations(call: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    durations: list[float] = []
    ended = time.perf_counter()
    deadline = ended + seconds
    while ended < deadline or len(durations) < fewest:
        began = time.perf_counter()
        call()
        ended = time.perf_counter()
        durations.append(ended - began)
    return durations
