"""The compute function and its kernels as C: all that the library's interface is built round."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aotxla.hlo.shapes import Shape


@dataclass(frozen=True)
class ExternalFunction:
    """The user's `int symbol(const T *operand, .., T *result, ..)`, which returns 0 for success."""

    symbol: str
    operands: tuple[Shape, ...]
    results: tuple[Shape, ...]


@dataclass(frozen=True)
class Compute:
    """Defines `int NAME_compute(const aotxla_run_options *options, void *const *buffers)`.

    `options` is whole and never NULL, with at least one worker. The buffer table holds the array leaves of
    the arguments, then of the results, then the workspace. The units include only `NAME_runtime.h`.
    """

    units: Mapping[str, str]  # file name -> C text
    shared_bytes: int  # the workspace is this, then `worker_bytes` for each worker; both are multiples of 64
    worker_bytes: int
    forks: bool
    # Large constants by offset, a multiple of 64, in `extern const unsigned char NAME_constants[]`.
    constants: Mapping[int, np.ndarray[Any, Any]]
    failures: tuple[str, ...]  # the message of each status from AOTXLA_FIRST_CHECK on
    externals: tuple[ExternalFunction, ...]
    kernels: tuple[str, ...]  # what each profile counter counts
