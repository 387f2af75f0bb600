"""What a caller chooses for its runs, as opposed to the compiler's options."""

from __future__ import annotations

import operator
from typing import Any

from aotxla.errors import Error

MAX_THREADS = 1024


def run_settings(threads: Any, seed: Any) -> tuple[int | None, int | None]:
    for option, value in (("threads", threads), ("seed", seed)):
        if value is not None and not hasattr(value, "__index__"):
            raise Error(f"{option} must be an integer or None, but is {value!r}")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise Error(f"threads must be from 1 to {MAX_THREADS}, or None for every core, but is {threads}")
    return threads and operator.index(threads), seed and operator.index(seed)
