"""How each floating-point type is encoded, for the templates that work on its bits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from aotxla.hlo.types import ElementType


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    bias: int
    sign: int  # the sign bit, or 0 if there is none
    largest: int  # the bits of the largest finite value
    overflow: int  # the bits that a value too large becomes: infinity, NaN or the largest
    nan: int  # the bits that NaN becomes; those of -0 if the format has no NaN
    has_infinity: bool
    has_nan: bool

    @property
    def has_negative_zero(self) -> bool:
        return not (self.has_nan and self.nan == self.sign)


@cache
def float_format(type: ElementType) -> FloatFormat:
    info = ml_dtypes.finfo(type.dtype)  # type: ignore[no-untyped-call]
    samples = np.array([float(info.max), np.inf, np.nan]).astype(type.dtype)
    largest, overflow, nan = samples.view(f"u{type.bytes}").tolist()
    magnitude_bits = info.nexp + info.nmant
    is_signed = magnitude_bits < type.bits
    return FloatFormat(
        exponent_bits=info.nexp,
        mantissa_bits=info.nmant,
        bias=(1 if info.nmant else 0) - info.minexp,  # a bare exponent has no subnormals
        sign=1 << magnitude_bits if is_signed else 0,
        largest=largest,
        overflow=overflow,
        nan=nan,
        has_infinity=bool(np.isinf(samples[1])),
        has_nan=bool(np.isnan(samples[2])),
    )
