"""What Ctrl-C and SIGTERM do during a block."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    """A signal that is ignored, as by a background job, stays so. Only the main thread is interrupted."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM) if is_main}
    before = {stop: old for stop, old in before.items() if old not in (None, signal.SIG_IGN)}
    try:
        for stop in before:
            signal.signal(stop, handler)
        yield
    finally:
        for stop, old in before.items():
            signal.signal(stop, old)


@contextlib.contextmanager
def fatal() -> Iterator[None]:
    """They end the process at once. A Python handler would wait for a model that may never return."""
    with handled_by(signal.SIG_DFL):
        yield


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """They take effect after the block. Masking them would not do, as another thread can receive them."""
    arrived: list[int] = []
    try:
        with handled_by(lambda stop, frame: arrived.append(stop)):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])
