"""Conversions between element types, by value and by bits."""

from __future__ import annotations

import numpy as np

from aotxla.hlo import types
from aotxla.hlo.evaluator.values import Array
from aotxla.hlo.types import F64, PRED, ElementType


def type_of(x: Array) -> ElementType:
    return types.from_dtype(x.dtype)


def widened(x: Array) -> Array:
    """In the type that its arithmetic is done in."""
    return x.astype(type_of(x).compute.dtype, copy=False)


def in_double(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def narrowed(x: Array, type: ElementType) -> Array:
    """Rounds or wraps to a type, by way of the one that its arithmetic is done in."""
    array = np.asarray(x)
    return (
        array
        if array.dtype == type.dtype
        else array.astype(type.compute.dtype).astype(type.dtype, copy=False)
    )


def convert(x: Array, type: ElementType) -> Array:
    if x.dtype == type.dtype:
        return x
    x = widened(x)
    if type is PRED:
        return np.asarray(x != 0)
    if x.dtype.kind == "c" and type.kind != "complex":
        x = x.real
    if x.dtype == np.float64 and type.kind == "float" and type.bits <= 8:
        x = _rounded_to_odd(x)
    return _saturated(x, type) if x.dtype.kind == "f" and type.is_integer else narrowed(x, type)


def _rounded_to_odd(x: Array) -> Array:
    """Twelve bits of mantissa, the last set if any were lost. To round that again is to round x once."""
    bits, dropped = np.array(x).view(np.uint64), np.uint64(2**40 - 1)
    return np.asarray((bits | (bits & dropped) + dropped) & ~dropped).view(np.float64)


def _saturated(x: Array, type: ElementType) -> Array:
    limits, dtype = type.limits, type.compute.dtype
    x = np.trunc(in_double(x))
    too_high = x >= float(limits.max + 1)  # exact, which the maximum itself may not be
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(limits.min))).astype(dtype)
    return narrowed(np.where(too_high, dtype.type(limits.max), inside), type)


def to_bits(x: Array, type: ElementType) -> Array:
    """The bits of a real array, as NumPy's own unsigned integers."""
    bits = x.view(f"u{x.itemsize}")
    return np.asarray(bits & np.uint8((1 << type.bits) - 1)) if type.bits < 8 else bits


def from_bits(bits: Array, type: ElementType) -> Array:
    """The low bits of each integer, as a real type."""
    stored = np.asarray(bits).astype(f"u{type.bytes}")
    return np.asarray(stored != 0) if type is PRED else to_bits(stored, type).view(type.dtype)


def reinterpret(x: Array, type: ElementType, dims: tuple[int, ...]) -> Array:
    """The same bits, with the least significant part of a wider element first."""
    source = type_of(x)
    if source.bits == type.bits and "complex" not in (source.kind, type.kind):
        return from_bits(to_bits(x, source), type)
    flat = np.ascontiguousarray(x).reshape(-1)
    if source.bits >= 8 and type.bits >= 8:
        return flat.view(type.dtype).reshape(dims)
    old, new = (8 if t is PRED else t.bits for t in (source, type))
    bits = np.unpackbits(flat.view(np.uint8).reshape(-1, source.bytes), axis=1, count=old, bitorder="little")
    stored = np.packbits(bits.reshape(-1, new), axis=1, bitorder="little")
    return (stored != 0 if type is PRED else stored.view(type.dtype)).reshape(dims)


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds to nearest even. Values outside the narrower exponent's normal range become zero or infinite."""
    own, wide = type_of(x).limits, in_double(x)
    if mantissa_bits < own.nmant:
        # Rounding the bits themselves settles ties when no mantissa is left, and in subnormals.
        carrier = type_of(x) if x.itemsize > 1 else type_of(x).compute
        bits = to_bits(x.astype(carrier.dtype), carrier)
        dropped = int(carrier.limits.nmant) - mantissa_bits
        rounded = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped << dropped
        wide = in_double(from_bits(rounded, carrier))
    if exponent_bits < own.nexp:
        bias = (1 << exponent_bits - 1) - 1
        wide = np.where(np.abs(wide) < 2.0 ** (1 - bias), np.copysign(0, wide), wide)
        wide = np.where(np.abs(wide) >= 2.0 ** (bias + 1), np.copysign(np.inf, wide), wide)
    return np.where(np.isnan(x), x, narrowed(wide, type_of(x)))


def stochastic_convert(x: Array, random: Array, type: ElementType) -> Array:
    """Rounds away from zero if `random`, as a fraction of its range, is below the fraction that is lost."""
    fraction, whole = np.modf(np.abs(convert(x, F64)))
    threshold = np.nan_to_num(np.ldexp(fraction, 8 * random.itemsize)).astype(random.dtype)
    return convert(np.asarray(np.copysign(whole + (random < threshold), in_double(x))), type)
