"""Prints the worst error of each real function, in units in the last place.

    python -m benchmarks.accuracy --stride 1009                     # with every 1009th f32
    CC="cc -mno-avx" python -m benchmarks.accuracy --stride 1009    # without FMA

Arguments are sampled. The reference is NumPy in the next wider type, or mpmath. `every_float` is exhaustive.
"""

from __future__ import annotations

import argparse
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import mpmath
import numpy as np

import aotxla

BLOCK = 1 << 14
NEGATIVE_GAMMA_FLOOR = 8
DTYPES = {"f32": np.float32, "f64": np.float64}
WIDER = {"f32": np.float64, "f64": np.longdouble}

Arguments = tuple[np.ndarray, ...]
Reference = Callable[[np.ndarray], np.ndarray]


def erf(x: np.ndarray) -> np.ndarray:
    result = np.vectorize(math.erf)(x.astype(np.float64)).astype(x.dtype)
    if x.dtype != np.float64:
        with mpmath.workdps(25):
            for i in np.flatnonzero((abs(x) < 7) & (x != 0)):
                result[i] = np.longdouble(str(mpmath.erf(float(x[i]))))
    return result


def gamma_function(function: Callable[[float], mpmath.mpf], corner: Callable[[float], float]) -> Reference:
    """`corner` answers where mpmath will not: at the poles, and for what is not finite."""

    @cache
    def exact(digits: str) -> str:  # as text, which tells the zeros apart
        x = float.fromhex(digits)
        is_corner = not math.isfinite(x) or (x <= 0 and x.is_integer())
        return str(corner(x) if is_corner else mpmath.re(function(x)))

    def reference(x: np.ndarray) -> np.ndarray:
        with mpmath.workdps(25):
            return np.array([exact(value.hex()) for value in x.astype(np.float64).tolist()], x.dtype)

    return reference


def digamma(x: float) -> mpmath.mpf:
    """mpmath would step up from a negative argument, one by one."""
    if x > -1:
        return mpmath.digamma(x)
    return mpmath.digamma(1 - mpmath.mpf(x)) - mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x)


GAMMA = {
    "lgamma": gamma_function(mpmath.loggamma, lambda x: x if math.isnan(x) else math.inf),
    "digamma": gamma_function(
        digamma, lambda x: math.copysign(math.inf, -x) if x == 0 else x if x > 0 else math.nan
    ),
}
UNARY = {
    "exponential": np.exp,
    "exp2": np.exp2,
    "exponential-minus-one": np.expm1,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "erf": erf,
    "log": np.log,
    "log2": np.log2,
    "log-plus-one": np.log1p,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "cbrt": np.cbrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
BINARY = {"power": np.power, "atan2": np.arctan2}
REFERENCES = UNARY | BINARY | GAMMA


def compile_ops(type: str, opcodes: Sequence[str]) -> Callable[..., Sequence[np.ndarray]]:
    """One function that gives every opcode's result. Each has operands of its own, so a loop of its own."""
    shape = f"{type}[{BLOCK}]"
    numbers = itertools.count()
    lines = []
    for i, opcode in enumerate(opcodes):
        parameters = list(itertools.islice(numbers, 2 if opcode in BINARY else 1))
        lines += [f"p{number} = {shape} parameter({number})" for number in parameters]
        operands = [f"p{number}" for number in parameters]
        lines.append(f"r{i} = {shape} {opcode}({', '.join(operands)})")
    lines.append(f"ROOT results = tuple({', '.join(f'r{i}' for i in range(len(opcodes)))})")
    function = aotxla.compile("HloModule accuracy\nENTRY main {\n" + "\n".join(lines) + "\n}", threads=1)
    return lambda *arguments: function(*arguments * len(opcodes))


def ulp_errors(got: np.ndarray, exact: np.ndarray, floor: np.ndarray | int = 0) -> np.ndarray:
    """A wrong NaN or sign counts as an infinite error. Infinity is one place above the largest float.

    A result smaller than `floor` is measured in the last place of that.
    """
    info = np.finfo(got.dtype)
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    wide, exact = np.clip(got.astype(exact.dtype), -beyond, beyond), np.clip(exact, -beyond, beyond)
    _, exponent = np.frexp(np.clip(np.maximum(abs(exact), floor), info.tiny, info.max))
    errors = np.ldexp(abs(wide - exact), info.nmant + 1 - exponent)
    errors[np.isnan(errors) | ((np.signbit(got) != np.signbit(exact)) & (abs(exact) >= floor))] = np.inf
    errors[np.isnan(got) & np.isnan(exact)] = 0
    return errors


def corners(dtype: type) -> np.ndarray:
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, 2.0 ** (info.nmant + 1) - 1, 1e9]
    values += [1 - info.epsneg, 1 + info.eps, info.max, np.inf, np.nan]
    return np.array(values + [-value for value in values], dtype)


def unary_samples(type: str, blocks: int) -> Iterator[Arguments]:
    """Corners, every magnitude, the places where the methods change, and the zeros of sine and cosine."""
    dtype, rng, count = DTYPES[type], np.random.default_rng(0), BLOCK // 8
    info = np.finfo(dtype)
    for _ in range(blocks):
        limits = np.log([info.max, info.tiny, info.smallest_subnormal])
        magnitudes = [
            np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
            2 ** rng.uniform(-30, 30, count),
            1 + rng.uniform(-1, 1, count) ** 5,
            rng.uniform(0, 1, count),
            rng.uniform(0, 2, count),
            rng.uniform(0, 8, count),
            rng.choice([*limits, *limits / np.log(2)], count) + rng.uniform(-2, 2, count),
            np.round(2 ** rng.uniform(0, 25, count)) * np.pi / 2,
        ]
        with np.errstate(invalid="ignore"):  # random bits include signalling NaNs
            x = np.concatenate(magnitudes).astype(dtype) * rng.choice(np.array([-1, 1], dtype), BLOCK)
        x[: len(corners(dtype))] = corners(dtype)
        yield (x,)


def binary_samples(type: str, blocks: int) -> Iterator[Arguments]:
    """Half of the pairs have a power that is in range, however large the exponent has to be."""
    dtype, rng = DTYPES[type], np.random.default_rng(1)
    pairs = np.array(list(itertools.product(corners(dtype), repeat=2)))
    for (x,) in unary_samples(type, blocks):
        y = rng.permutation(x)
        logarithms = rng.uniform(-1.05, 1.05, BLOCK // 2) * np.log(np.finfo(dtype).max)
        y[::2] = logarithms / np.log(abs(x[::2]))
        y[::4] = np.round(y[::4])
        x[: len(pairs)], y[: len(pairs)] = pairs.T
        yield x, y


def every_float(stride: int) -> Iterator[Arguments]:
    for start in range(0, 1 << 32, BLOCK * stride):
        bits = start + stride * np.arange(BLOCK, dtype=np.uint64)
        yield (bits.astype(np.uint32).view(np.float32),)


def worst_errors(
    type: str, opcodes: Sequence[str], blocks: Iterator[Arguments]
) -> dict[str, tuple[float, list[float]]]:
    """For each opcode, the largest error and the arguments that give it."""
    function = compile_ops(type, opcodes)
    worst: dict[str, tuple[float, list[float]]] = {opcode: (0.0, []) for opcode in opcodes}
    with np.errstate(all="ignore"):
        for arguments in blocks:
            wide = [argument.astype(WIDER[type]) * 1 for argument in arguments]  # * 1 quietens NaNs
            for opcode, got in zip(opcodes, function(*arguments)):
                # The zeros on the negative axis are differences of larger terms.
                floor = NEGATIVE_GAMMA_FLOOR * (wide[0] < 0) if opcode in GAMMA else 0
                errors = ulp_errors(got, REFERENCES[opcode](*wide), floor)
                at = errors.argmax()
                worst[opcode] = max(worst[opcode], (float(errors[at]), [float(a[at]) for a in arguments]))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stride", type=int, default=1009, help="take every so many f32 values")
    parser.add_argument("--blocks", type=int, default=32, help=f"how many blocks of {BLOCK} samples")
    options = parser.parse_args()
    columns = []
    for type in DTYPES:
        unary = unary_samples(type, options.blocks)
        if type == "f32":
            unary = itertools.chain(unary, every_float(options.stride))
        binary = binary_samples(type, options.blocks)
        columns.append(worst_errors(type, list(UNARY), unary) | worst_errors(type, list(BINARY), binary))
        columns[-1] |= worst_errors(type, list(GAMMA), unary_samples(type, options.blocks))
    print("| Opcode | f32 ULP | at | f64 ULP | at |\n| --- | --: | --- | --: | --- |")
    for opcode in REFERENCES:
        cells = [
            f"{error:.2f} | {', '.join(f'{x:.9g}' for x in at)}" for error, at in (c[opcode] for c in columns)
        ]
        print(f"| {opcode} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
