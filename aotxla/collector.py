"""Pauses Python's cycle collector. A compile makes millions of small objects, and keeps most to its end."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """Only the block that paused it resumes it, so compiles that overlap cannot keep it off for long."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
