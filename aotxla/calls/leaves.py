"""One array of a call, and the safe conversions that turn what users pass into it."""

from __future__ import annotations

import math
import re
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from aotxla.errors import Error

_ALIGNMENT = 64

Array = np.ndarray[Any, Any]

# The kinds of type that each kind of Python number may become, by how their dtypes' names start.
_NUMBERS = {
    "bool": ("bool", "int", "float", "complex"),
    "int": ("int", "float", "complex"),
    "float": ("float", "complex"),
    "complex": ("complex",),
}


class Leaf(NamedTuple):
    name: str  # as messages say it: "argument state.x"
    dtype: np.dtype[Any]
    dims: tuple[int, ...]
    accepts: str | None = None  # the example's dtype if that was wider, or a typed key's such as "key<fry>"

    def convert(self, value: Any) -> Array:
        """The value as a row-major, aligned array. It is copied only if it is not one yet."""
        array = value if type(value) is np.ndarray else self._as_array(value)
        if array.shape != self.dims:
            raise self._mismatch(_describe(array.dtype, array.shape))
        if array.dtype != self.dtype:
            given = array.dtype.newbyteorder("=")
            is_numbers = isinstance(value, int | float | complex | list | tuple | range | np.generic)
            if given != self.dtype and not is_numbers and given.name != self.accepts:
                remedy = f'. Convert it with .astype("{self.dtype}").'
                raise self._mismatch(_describe(given, array.shape) + remedy)
            array = self._cast(array.astype(given, copy=False))
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()

    def check_output(self, value: Any) -> Array:
        """An array of `out=`, which cannot be converted because the results must reach it."""
        if not isinstance(value, np.ndarray):
            raise self._mismatch(f"a {type(value).__name__}")
        if (value.dtype, value.shape) != (self.dtype, self.dims):
            raise self._mismatch(_describe(value.dtype, value.shape))
        if not value.flags.carray:
            raise Error(f"{self.name} must be writeable, C-contiguous and aligned")
        return value

    def _as_array(self, value: Any) -> Array:
        if is_typed_key(value) and self.dtype != np.uint32:
            raise self._mismatch(f"a {value.dtype}")
        if is_typed_key(value) and self.accepts not in (None, str(value.dtype)):
            raise Error(
                f"{self.name} must be a {self.accepts}, but is a {value.dtype}, of another generator. "
                "Make the key with the example's impl=, or compile again with this one."
            )
        try:
            array = to_numpy(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._mismatch(not_an_array(value, error)) from None
        if array.dtype.kind in "OSU":
            raise self._mismatch(f"{value!r:.60}")
        return array

    def _cast(self, array: Array) -> Array:
        """Rounds floats, but changes no kind of number for a lesser one and lets nothing overflow."""
        if array.dtype == self.dtype or array.size == 0:
            return array.astype(self.dtype, copy=False)
        kind = _kind(self.dtype)
        if kind not in _NUMBERS.get(_kind(array.dtype), ()):
            raise self._mismatch(_describe(array.dtype, array.shape))
        with np.errstate(over="ignore", invalid="ignore"):
            result = array.astype(self.dtype)
        if kind == "int":
            fits = all(int(result.flat[at]) == int(array.flat[at]) for at in (array.argmin(), array.argmax()))
        else:
            fits = np.array_equal(np.isfinite(result), np.isfinite(array))
        if not fits:
            raise Error(f"{self.name} has a value that {self.dtype} cannot hold")
        return result

    def _mismatch(self, found: str) -> Error:
        key = f"a {self.accepts} or its words, " if str(self.accepts).startswith("key<") else ""
        return Error(f"{self.name} must be {key}{_describe(self.dtype, self.dims)}, but is {found}")


def is_typed_key(value: Any) -> bool:
    """Of an array, or of JAX's description of one."""
    dtype = getattr(value, "dtype", None)
    return dtype is not None and not isinstance(dtype, np.dtype) and str(dtype).startswith("key<")


def to_numpy(value: Any) -> Array:
    """`np.asarray`, which also gives the words of a typed JAX key."""
    return np.asarray(sys.modules["jax"].random.key_data(value) if is_typed_key(value) else value)


def _kind(dtype: np.dtype[Any]) -> str:
    match = re.match(r"[ub]?(bool|int|float|complex)", dtype.name)
    return match[1] if match else ""


def _describe(dtype: np.dtype[Any], dims: tuple[int, ...]) -> str:
    return f"{dtype}[{','.join(map(str, dims))}]"


def aligned_array(dims: tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Uninitialised, and aligned as a workspace must be."""
    storage = np.empty(math.prod(dims) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(dims, dtype, storage, -storage.ctypes.data % _ALIGNMENT)


def not_an_array(value: object, error: Exception) -> str:
    kind = type(value).__name__
    if kind.endswith("Tracer"):
        return f"a {kind} that is not an array\n  inside jit, grad or vmap, use aotxla.jit instead"
    return f"a {kind} that is not an array: {error}"
