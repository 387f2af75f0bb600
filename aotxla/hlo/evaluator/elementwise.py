"""Elementwise ops, with HLO's answer in each corner where NumPy or C has another."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from aotxla.hlo.evaluator import conversion
from aotxla.hlo.evaluator.conversion import from_bits, in_double, narrowed, to_bits, type_of, widened
from aotxla.hlo.evaluator.values import Array
from aotxla.hlo.types import ElementType

Function = Callable[..., Any]


def evaluate_elementwise(
    opcode: str, operand_values: Sequence[Any], result_type: ElementType, attributes: Mapping[str, Any]
) -> Array:
    """Takes arrays or NumPy scalars that broadcast together. A bitcast-convert must keep the width."""
    with np.errstate(all="ignore"):
        return compute(opcode, [np.asarray(x) for x in operand_values], result_type, attributes)


def compute(opcode: str, xs: Sequence[Array], type: ElementType, attributes: Mapping[str, Any]) -> Array:
    """`evaluate_elementwise`, for callers that have already silenced NumPy."""
    if opcode in _ARITHMETIC:
        return narrowed(_ARITHMETIC[opcode](*map(widened, xs)), type)
    if opcode in _TRANSCENDENTAL:
        return narrowed(_TRANSCENDENTAL[opcode](*map(in_double, xs)), type)
    if opcode in _ON_BITS:
        return from_bits(_ON_BITS[opcode](type.bits, *(to_bits(x, type) for x in xs)), type)
    match opcode:
        case "select":
            return np.where(xs[0], xs[1], xs[2])
        case "compare":
            operands = map(total_order if attributes.get("type") == "TOTALORDER" else widened, xs)
            return np.asarray(_DIRECTIONS[attributes["direction"]](*operands))
        case "convert":
            return conversion.convert(xs[0], type)
        case "bitcast-convert":
            return conversion.reinterpret(xs[0], type, xs[0].shape)
        case "reduce-precision":
            return conversion.reduce_precision(
                xs[0], attributes["exponent_bits"], attributes["mantissa_bits"]
            )
        case "stochastic-convert":
            return conversion.stochastic_convert(xs[0], xs[1], type)
        case "mulhi":
            product = widened(xs[0]).astype(object) * widened(xs[1]).astype(object)
            return narrowed(np.asarray(product >> type.bits, type.compute.dtype), type)
    raise KeyError(opcode)


def total_order(x: Array) -> Array:
    """Integers in the order -NaN < -inf < -0 < +0 < inf < NaN."""
    type = type_of(x)
    if type.kind != "float":
        return widened(x)
    bits = to_bits(x, type)
    if type.limits.nexp + type.limits.nmant == type.bits:  # it has no sign
        return bits
    magnitude = (bits & ((1 << type.bits - 1) - 1)).astype(np.int64)
    return np.where(bits >> type.bits - 1, ~magnitude, magnitude)


def _make_complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if a.dtype.kind == "c":
        return _complex_divide(in_double(a), in_double(b))
    # What is left after the remainder divides exactly, so that rounding down is truncation.
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _complex_divide(a: Array, b: Array) -> Array:
    """Infinite over finite is infinite, and finite over infinite is zero, where the formula gives NaN."""

    def direction(z: Array) -> Array:
        return _make_complex(np.copysign(np.isinf(z.real), z.real), np.copysign(np.isinf(z.imag), z.imag))

    def scaled(z: Array, factor: float) -> Array:
        return _make_complex(z.real * factor, z.imag * factor)

    quotient = a / b
    lost = np.isnan(quotient.real) & np.isnan(quotient.imag)
    if lost.any():
        quotient = np.where(
            lost & np.isinf(a) & np.isfinite(b), scaled(direction(a) * b.conj(), np.inf), quotient
        )
        quotient = np.where(lost & np.isfinite(a) & np.isinf(b), scaled(a * direction(b).conj(), 0), quotient)
    return np.asarray(quotient)


def _remainder(a: Array, b: Array) -> Any:
    return np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind in "fc":
        return np.power(in_double(a), in_double(b))
    # Only 1 and -1 survive a negative exponent, and then only its parity counts.
    power = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, power)


def _maximum(a: Array, b: Array) -> Any:
    if a.dtype.kind == "c":
        return np.where((a.real >= b.real) | np.isnan(a.real), a, b)
    return np.where((a == b) & np.signbit(b), a, np.where(a == b, b, np.maximum(a, b)))


def _minimum(a: Array, b: Array) -> Any:
    if a.dtype.kind == "c":
        return np.where((a.real <= b.real) | np.isnan(a.real), a, b)
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):  # at a pole
        return math.inf


def _digamma(x: Array) -> Any:
    """Steps up to where Stirling's series is good for every digit, after reflecting a negative argument."""
    steps = 16
    a = np.where(x < 0, 1 - x, x)
    far = a + steps
    terms = [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760]  # Bernoulli's B(2k) / 2k
    small = sum(term * far ** (-2 * k) for k, term in enumerate(terms, 1)) + 0.5 / far
    result = np.log(far) - sum((1 / (a + k) for k in reversed(range(steps))), small)
    fraction = x - np.rint(x)
    return np.where(x < 0, np.where(fraction == 0, np.nan, result - np.pi / np.tan(np.pi * fraction)), result)


def _sign(x: Array) -> Any:
    if x.dtype.kind == "c":
        length = np.abs(in_double(x))
        return np.where(x == 0, x, _make_complex(x.real / length, x.imag / length))
    return np.where(x == 0, x, np.sign(x))


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c  # which has the right sign of zero
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Array, b: Array, c: Array) -> Any:
    if a.dtype == np.float64:
        return np.vectorize(_exact_fma, [np.float64])(a, b, c)
    if a.dtype != np.float32:
        return a * b + c
    # The product is exact in double. An inexact sum is made odd, so that rounding it again does no harm.
    product, addend = in_double(a) * b, in_double(c)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    needs_nudge = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(needs_nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def _atan2(y: Array, x: Array) -> Any:
    if y.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


def _log_plus_one(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's own loses the real part of a small operand.
    near = _make_complex(np.log1p(x.real * (2 + x.real) + x.imag**2) / 2, np.arctan2(x.imag, 1 + x.real))
    return np.where(np.abs(x) < 0.5, near, np.log(_make_complex(1 + x.real, x.imag)))


def _logistic(x: Array) -> Any:
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _shift_right_arithmetic(width: int, bits: Array, count: Array) -> Any:
    # With the sign at the top of the byte, types under 8 bits shift as the others do.
    spare = 8 * bits.itemsize - width
    signed = np.asarray(bits << spare).view(f"i{bits.itemsize}")
    return signed >> (np.minimum(count, width - 1) + spare).astype(signed.dtype)


def _population(width: int, bits: Array) -> Any:
    return sum((bits >> position) & 1 for position in range(width))


def _leading_zeros(width: int, bits: Array) -> Any:
    return sum((bits >> position == 0).astype(np.uint8) for position in range(width))


# These take operands in their compute type.
_ARITHMETIC: Mapping[str, Function] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "complex": _make_complex,
    "divide": _divide,
    "floor": np.floor,
    "fma": _fma,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "maximum": _maximum,
    "minimum": _minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": _power,
    "real": np.real,
    "remainder": _remainder,
    "round-nearest-afz": _round_half_away,
    "round-nearest-even": np.rint,
    "sign": _sign,
    "subtract": np.subtract,
    "xor": np.bitwise_xor,
}

# These are computed in double, which leaves narrower results correctly rounded or very nearly.
_TRANSCENDENTAL: Mapping[str, Function] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": _atan2,
    "atanh": np.arctanh,
    "cbrt": lambda x: x ** (1 / 3) if x.dtype.kind == "c" else np.cbrt(x),
    "cosh": np.cosh,
    "cosine": np.cos,
    "digamma": _digamma,
    "erf": np.vectorize(math.erf, [np.float64]),
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "lgamma": np.vectorize(_lgamma, [np.float64]),
    "log": np.log,
    "log-plus-one": _log_plus_one,
    "log2": np.log2,
    "logistic": _logistic,
    "rsqrt": lambda x: _divide(np.ones_like(x), np.sqrt(x)),
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}

# These take the type's width and unsigned bits, so that a negative count is one that is too large.
_ON_BITS: Mapping[str, Function] = {
    "count-leading-zeros": _leading_zeros,
    "popcnt": _population,
    "shift-left": lambda width, bits, count: np.where(count < width, bits << count, 0),
    "shift-right-arithmetic": _shift_right_arithmetic,
    "shift-right-logical": lambda width, bits, count: np.where(count < width, bits >> count, 0),
}

_DIRECTIONS: Mapping[str, Function] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
