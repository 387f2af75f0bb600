"""Latency percentiles."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

PERCENTILES = {"min": 0, "50%": 50, "90%": 90, "99%": 99, "max": 100}
_WARM_UP = 0.1  # of the time that is measured
_FEWEST_CALLS = 5


def warm_up(call: Callable[[], object], seconds: float) -> None:
    """For a measurement of that length."""
    durations(call, seconds * _WARM_UP, fewest=1)


def durations(call: Callable[[], object], seconds: float, fewest: int = _FEWEST_CALLS) -> list[float]:
    """Of each call, in seconds."""
    measured: list[float] = []
    ended = time.perf_counter()
    deadline = ended + seconds
    while ended < deadline or len(measured) < fewest:
        began = time.perf_counter()
        call()
        ended = time.perf_counter()
        measured.append(ended - began)
    return measured


def latencies(call: Callable[[], object], seconds: float) -> list[float]:
    warm_up(call, seconds)
    return durations(call, seconds)


def percentiles(measured: list[float]) -> list[float]:
    return [float(value) for value in np.percentile(measured, list(PERCENTILES.values()))]
