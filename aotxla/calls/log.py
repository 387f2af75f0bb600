"""The log hook, which prints as `jax.debug.print` does."""

from __future__ import annotations

import math
import sys
from functools import cache
from typing import Any

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.calls.library import shared_ffi
from aotxla.hlo.types import TYPES


@cache
def hook() -> Any:
    ffi = shared_ffi()
    return ffi.callback(ffi.typeof(ffi.new("aotxla_run_options *").log), _log)


def _log(context: Any, format: Any, count: int, values: Any) -> None:
    template = shared_ffi().string(format).decode(errors="replace")
    sys.stdout.write(template.format(*(_array(values[i]) for i in range(count))) + "\n")


def _array(value: Any) -> Array:
    ffi = shared_ffi()
    dtype = TYPES[ffi.string(value.type).decode()].dtype
    dims = [value.dims[d] for d in range(value.rank)]
    data = bytes(ffi.buffer(value.data, math.prod(dims) * dtype.itemsize))
    return np.frombuffer(data, dtype).reshape(dims)
