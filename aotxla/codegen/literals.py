"""NumPy values as the digits of C constants."""

from __future__ import annotations

import textwrap
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo.types import F32, F64, ElementType, from_dtype, unsigned

_LINE_WIDTH = 110


def bits_of(type: ElementType, value: Any) -> int:
    stored = int.from_bytes(np.asarray(value, type.dtype).tobytes(), "little")
    return stored & ((1 << type.bits) - 1)


def hexadecimal(type: ElementType, bits: int) -> str:
    """A bit pattern as wide as `type`."""
    digits = f"0x{bits % (1 << 8 * type.bytes):0{2 * type.bytes}x}"
    return f"UINT64_C({digits})" if type.bytes == 8 else f"{digits}u"


def constant(type: ElementType, value: Any) -> str:
    """`value` as a C constant expression, or braces if it is complex. Every NaN is the default one."""
    if type.kind == "complex":
        return f"{{{constant(type.real, value.real)}, {constant(type.real, value.imag)}}}"
    if type in (F32, F64):
        return _float(type, type.dtype.type(value))
    if type.kind == "pred":
        return str(int(bool(value)))
    if type.kind == "float" or type.bits < 8:
        return hexadecimal(type, bits_of(type, value))
    return _integer(type, int(value))


def _float(type: ElementType, value: np.floating[Any]) -> str:
    if np.isfinite(value):
        # Both give the shortest decimal that reads back as the same value.
        is_plain = value == 0 or 1e-4 <= abs(value) < 1e10
        spell = np.format_float_positional if is_plain else np.format_float_scientific
        return spell(value, trim="0") + ("f" if type is F32 else "")
    cast = "" if type is F32 else "(double)"
    if np.isnan(value):
        return f"{cast}NAN"
    return f"{'-' if value < 0 else ''}{cast}INFINITY"


def _integer(type: ElementType, value: int) -> str:
    if type.kind != "signed":
        return f"UINT64_C({value})" if type.bits == 64 else f"{value}u" if type.bits == 32 else str(value)
    if value == -(1 << type.bits - 1):
        return f"INT{type.bits}_MIN"  # its magnitude is no constant of the type
    return f"INT64_C({value})" if type.bits == 64 else str(value)


def integer_range(type: ElementType) -> tuple[int, int]:
    lowest = -(1 << type.bits - 1) if type.kind == "signed" else 0
    return lowest, lowest + (1 << type.bits) - 1


@cache
def extreme_constants(type: ElementType) -> tuple[str, ...]:
    return tuple(constant(type, value) for value in integer_range(type))


def can_initialise(array: NDArray[Any]) -> bool:
    """Whether constants keep every bit of `array`. C has none for a NaN with a sign or a payload.

    Nor can tcc negate an infinity in an initialiser.
    """
    type = from_dtype(array.dtype).real
    if type not in (F32, F64):
        return True
    parts = np.ascontiguousarray(array).view(type.dtype)
    nans = parts[np.isnan(parts)].view(unsigned(type.bits).dtype)
    return bool(np.all(nans == bits_of(type, np.nan)) and not np.isneginf(parts).any())


def constant_list(type: ElementType, array: NDArray[Any]) -> str:
    """The elements in row-major order and in braces, over several lines if they are many."""
    elements = ", ".join(constant(type, value) for value in np.ravel(array)) or "0"
    if len(elements) < _LINE_WIDTH // 2:
        return f"{{{elements}}}"
    lines = textwrap.wrap(elements, _LINE_WIDTH, break_on_hyphens=False)
    return "\n  ".join(["{", *lines]) + "\n}"
