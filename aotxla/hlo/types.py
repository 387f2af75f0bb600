"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

Kind = Literal["pred", "signed", "unsigned", "float", "complex", "token", "opaque", "tuple"]


@dataclass(frozen=True, eq=False, repr=False)
class ElementType:
    """There is one instance of each type, so they compare by identity."""

    name: str
    kind: Kind
    bits: int
    dtype: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @property
    def bytes(self) -> int:
        """The size of a stored element. Types narrower than a byte take a whole one."""
        return self.dtype.itemsize

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def limits(self) -> Any:
        """The `finfo` of a float or the `iinfo` of an integer, narrow ones included."""
        info: Any = ml_dtypes.finfo if self.is_inexact else ml_dtypes.iinfo
        return info(self.dtype)

    @property
    def real(self) -> ElementType:
        """The type of a complex number's parts; any other type is its own."""
        return F32 if self is C64 else F64 if self is C128 else self

    @property
    def compute(self) -> ElementType:
        """The type that C does this one's arithmetic in."""
        if self.kind == "float" and self.bits < 32:
            return F32
        if self.is_integer and self.bits < 8:
            return S8 if self.kind == "signed" else U8
        return self

    # A scalar answers what a vector of the loop IR is asked, so that one piece of code serves both.

    @property
    def lanes(self) -> int:
        return 1

    @property
    def element(self) -> ElementType:
        return self

    @property
    def mask(self) -> ElementType:
        """The type of a comparison's result."""
        return PRED

    def like(self, element: ElementType) -> ElementType:
        return element


TYPES: dict[str, ElementType] = {}


def _define(name: str, kind: Kind, bits: int, dtype: Any) -> ElementType:
    TYPES[name] = ElementType(name, kind, bits, np.dtype(dtype))
    return TYPES[name]


PRED = _define("pred", "pred", 1, np.bool_)
S1 = _define("s1", "signed", 1, ml_dtypes.int1)
S2 = _define("s2", "signed", 2, ml_dtypes.int2)
S4 = _define("s4", "signed", 4, ml_dtypes.int4)
S8 = _define("s8", "signed", 8, np.int8)
S16 = _define("s16", "signed", 16, np.int16)
S32 = _define("s32", "signed", 32, np.int32)
S64 = _define("s64", "signed", 64, np.int64)
U1 = _define("u1", "unsigned", 1, ml_dtypes.uint1)
U2 = _define("u2", "unsigned", 2, ml_dtypes.uint2)
U4 = _define("u4", "unsigned", 4, ml_dtypes.uint4)
U8 = _define("u8", "unsigned", 8, np.uint8)
U16 = _define("u16", "unsigned", 16, np.uint16)
U32 = _define("u32", "unsigned", 32, np.uint32)
U64 = _define("u64", "unsigned", 64, np.uint64)
F4E2M1FN = _define("f4e2m1fn", "float", 4, ml_dtypes.float4_e2m1fn)
F6E2M3FN = _define("f6e2m3fn", "float", 6, ml_dtypes.float6_e2m3fn)
F6E3M2FN = _define("f6e3m2fn", "float", 6, ml_dtypes.float6_e3m2fn)
F8E3M4 = _define("f8e3m4", "float", 8, ml_dtypes.float8_e3m4)
F8E4M3 = _define("f8e4m3", "float", 8, ml_dtypes.float8_e4m3)
F8E4M3FN = _define("f8e4m3fn", "float", 8, ml_dtypes.float8_e4m3fn)
F8E4M3FNUZ = _define("f8e4m3fnuz", "float", 8, ml_dtypes.float8_e4m3fnuz)
F8E4M3B11FNUZ = _define("f8e4m3b11fnuz", "float", 8, ml_dtypes.float8_e4m3b11fnuz)
F8E5M2 = _define("f8e5m2", "float", 8, ml_dtypes.float8_e5m2)
F8E5M2FNUZ = _define("f8e5m2fnuz", "float", 8, ml_dtypes.float8_e5m2fnuz)
F8E5M3FNU = _define("f8e5m3fnu", "float", 8, ml_dtypes.float8_e5m3fnu)
F8E8M0FNU = _define("f8e8m0fnu", "float", 8, ml_dtypes.float8_e8m0fnu)
F16 = _define("f16", "float", 16, np.float16)
BF16 = _define("bf16", "float", 16, ml_dtypes.bfloat16)
F32 = _define("f32", "float", 32, np.float32)
F64 = _define("f64", "float", 64, np.float64)
C64 = _define("c64", "complex", 64, np.complex64)
C128 = _define("c128", "complex", 128, np.complex128)
_BY_DTYPE = {type.dtype: type for type in TYPES.values()}

TOKEN = _define("token", "token", 0, "V0")
OPAQUE = _define("opaque", "opaque", 64, np.uintp)
TUPLE = ElementType("tuple", "tuple", 0, np.dtype("V0"))
DTYPES = {name: type.dtype for name, type in TYPES.items()}


def from_dtype(dtype: np.dtype[Any]) -> ElementType:
    return _BY_DTYPE[dtype]


def unsigned(bits: int) -> ElementType:
    return TYPES[f"u{bits}"]


def signed(bits: int) -> ElementType:
    return TYPES[f"s{bits}"]


def complex_of(type: ElementType) -> ElementType:
    return C128 if type.real is F64 else C64
