"""Times two ways to do one job, in one process and in turn."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np

Call = Callable[[], Any]

_ROUNDS, _ROUND_SECONDS, _SETTLE_SECONDS = 7, 0.05, 0.02


class Race(NamedTuple):
    ours: float  # seconds for a call
    theirs: float
    ratio: float  # the median over the rounds of their time divided by ours


def timed(call: Call) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def seconds_per_call(call: Call) -> float:
    time.sleep(_SETTLE_SECONDS)  # the other side's threads stop spinning
    call()
    calls, batch, start = 0, 1, time.perf_counter()
    while (spent := time.perf_counter() - start) < _ROUND_SECONDS:
        for _ in range(batch):
            call()
        calls, batch = calls + batch, 2 * batch
    return spent / calls


def typical_seconds(call: Call) -> float:
    return median(seconds_per_call(call) for _ in range(_ROUNDS))


def race(ours: Call, theirs: Sequence[Call], count: int = _ROUNDS) -> Race:
    """The peer is credited with the fastest of its ways to make the call."""
    rounds = [(seconds_per_call(ours), min(map(seconds_per_call, theirs))) for _ in range(count)]
    own, peer = map(median, zip(*rounds))
    return Race(own, peer, median(peer / own for own, peer in rounds))


def check_agreement(got: Any, want: Any) -> None:
    for a, b in zip(jax.tree.leaves(got), map(np.asarray, jax.tree.leaves(want)), strict=True):
        share = {"float32": 5e-4, "float64": 1e-9}.get(b.dtype.name, 0)
        np.testing.assert_allclose(a, b, rtol=0, atol=share * np.abs(b).max())
