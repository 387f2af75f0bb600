"""When a result agrees with its reference. The self-test's C applies the same rule on the target."""

from __future__ import annotations

import math

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.hlo.types import ElementType, from_dtype


def relative_tolerance(type: ElementType, chosen: float | None) -> float:
    """By default half of the digits agree: sums are taken in other orders, and errors add up."""
    return math.sqrt(float(type.real.limits.eps)) if chosen is None else chosen


def as_reals(array: Array) -> Array:
    """Doubles. The parts of complex numbers are a last dimension."""
    with np.errstate(invalid="ignore"):
        if array.dtype.kind == "c":
            return np.stack([array.real, array.imag], axis=-1).astype(np.float64)
        return array.astype(np.float64)


def typical_size(expected: Array) -> float:
    """An element that is near zero by cancellation is only as accurate as its neighbours."""
    sizes = np.abs(as_reals(expected))
    finite = sizes[np.isfinite(sizes)]
    return float(np.sum(finite / finite.size))


def difference(name: str, actual: Array, expected: Array, tolerance: float | None) -> str | None:
    """Describes the first element that disagrees, if one does."""
    type = from_dtype(expected.dtype)
    if type.is_inexact:
        got, want = as_reals(actual), as_reals(expected)
        with np.errstate(all="ignore"):
            allowed = relative_tolerance(type, tolerance) * (np.abs(want) + typical_size(expected))
            is_near = np.isfinite(want) & (np.abs(got - want) <= allowed)
        agrees = is_near | (got == want) | (np.isnan(got) & np.isnan(want))
        agrees = agrees.all(axis=-1) if type.kind == "complex" else agrees
    else:
        agrees = actual == expected
    wrong = np.flatnonzero(~agrees)
    if not wrong.size:
        return None
    index = [int(i) for i in np.unravel_index(wrong[0], expected.shape)]
    return (
        f"{name}{index or ''} is {actual.flat[wrong[0]]!s}, but should be {expected.flat[wrong[0]]!s} "
        f"({wrong.size} of {expected.size} elements differ)"
    )
