"""Fourier transforms, in O(n log n) at every length.

One routine does the arithmetic (templates/kernels/fft.c.j2). It transforms a block of rows at once, a row
in each vector lane, so no butterfly needs a shuffle. Everything else is reduced to it in HLO:

    several dimensions              one dimension at a time
    few rows, or very long ones     each row is folded into a matrix, whose columns and rows are transformed
    a large prime factor            Bluestein's convolution, at a length with small factors
    real data in those two cases,
    or of odd length                the complex transform
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from aotxla.hlo import build, internal, types
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import S32
from aotxla.passes.rewrite import Rules

RULES = Rules()

_RADICES = (8, 4, 2, 3, 5, 7, 11, 13, 17, 19)  # a butterfly's code and work grow as the square of its radix
_LANE_BYTES = 64  # the reals of a block that sit side by side: the widest vector of any target
_LONGEST_ROW = 4096  # a block of longer rows falls out of the second-level cache
_FEW_ROWS = 4  # so few leave most lanes empty..
_SHORTEST_FOLDED_ROW = 256  # ..which is worth curing from this length

_FORWARD, _INVERSE = -1, 1  # the sign of the exponent


class Stage(NamedTuple):
    """One pass of decimation in frequency: butterflies on `radix` points that lie `stride` apart."""

    radix: int
    stride: int
    roots: tuple[complex, ...]  # the radix's roots of unity, in the transform's direction
    first_twiddle: int  # where this stage's [stride][radix - 1] twiddles start in the table


@RULES("fft")
def expand_fft(node: Node) -> Node:
    (x,) = node.operands
    kind, lengths = node["fft_type"], node["fft_length"]
    if x.size == 0 or node.size == 0:
        return build.full(node.dims, 0, node.type)

    sign = _FORWARD if kind in ("FFT", "RFFT") else _INVERSE
    if kind != "IRFFT":
        x = _real_forward(x) if kind == "RFFT" else _complex(x, sign)
    for dimension in range(x.rank - len(lengths), x.rank - 1):
        order = (*other_dims(x.rank, [dimension]), dimension)
        x = build.transpose(_complex(build.transpose(x, order), sign), build.inverse(order))
    return _real_inverse(x, lengths[-1]) if kind == "IRFFT" else x


# Transforms of the last dimension. An inverse divides by the length.


def _complex(x: Node, sign: int) -> Node:
    n = x.dims[-1]
    if n == 1:
        return x
    if _suits_routine(x, n):
        return _call_routine(x, Shape(x.type, (n,)), n, sign)
    return _folded(x, sign) if math.prod(_radices(n)) == n else _bluestein(x, sign)


def _real_forward(x: Node) -> Node:
    n, type = x.dims[-1], types.complex_of(x.type)
    if n % 2 == 0 and _suits_routine(x, n // 2):
        return _call_routine(x, Shape(type, (n // 2 + 1,)), n // 2, _FORWARD)
    spectrum = _complex(build.elementwise("complex", x, 0, type=type), _FORWARD)
    return build.slice_along(spectrum, -1, 0, n // 2 + 1)


def _real_inverse(x: Node, n: int) -> Node:
    real = x.type.real
    if n % 2 == 0 and _suits_routine(x, n // 2):
        return _call_routine(x, Shape(real, (n,)), n // 2, _INVERSE)
    # Each term stands for its conjugate too, except the first and Nyquist terms, which count as real.
    is_paired = 2 * np.arange(x.dims[-1]) % n != 0
    paired = build.broadcast(build.constant(is_paired), x.dims, [x.rank - 1])
    re, im = (build.elementwise(part, x, type=real) for part in ("real", "imag"))
    re, im = build.select(paired, build.add(re, re), re), build.select(paired, build.add(im, im), 0)
    spectrum = build.pad_along(build.elementwise("complex", re, im, type=x.type), 0, -1, 0, n - x.dims[-1])
    return build.elementwise("real", _complex(spectrum, _INVERSE), type=real)


def _folded(x: Node, sign: int) -> Node:
    """The four-step transform: down the columns of a nearly square matrix, twiddles, then along its rows."""
    n = x.dims[-1]
    height = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
    width = n // height
    swapped = (0, 2, 1)
    columns = _complex(build.transpose(build.reshape(x, (x.size // n, height, width)), swapped), sign)
    twiddles = _roots(np.outer(np.arange(width), np.arange(height)), n, sign)
    rows = _complex(build.transpose(_times(columns, twiddles), swapped), sign)
    return build.reshape(build.transpose(rows, swapped), x.dims)


def _bluestein(x: Node, sign: int) -> Node:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, at any length."""
    n = x.dims[-1]
    padded = _next_quick_length(2 * n - 1)
    chirp = _roots(np.arange(n, dtype=np.int64) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * n + 1), chirp[:0:-1]]).conj()
    response = np.fft.fft(kernel) / (n if sign == _INVERSE else 1)

    spectrum = _complex(build.pad_along(_times(x, chirp), 0, -1, 0, padded - n), _FORWARD)
    convolved = _complex(_times(spectrum, response), _INVERSE)
    return _times(build.slice_along(convolved, -1, 0, n), chirp)


def _times(x: Node, factors: np.ndarray[Any, Any]) -> Node:
    trailing = range(x.rank - factors.ndim, x.rank)
    return build.multiply(x, build.broadcast(build.constant(factors, x.type), x.dims, trailing))


# The routine


def _suits_routine(x: Node, points: int) -> bool:
    has_few_rows = math.prod(x.dims[:-1]) <= _FEW_ROWS and points >= _SHORTEST_FOLDED_ROW
    return math.prod(_radices(points)) == points and points <= _LONGEST_ROW and not has_few_rows


def _call_routine(x: Node, result_row: Shape, points: int, sign: int) -> Node:
    """A transform of so many complex points. A real row holds them as pairs of neighbours."""
    real, rows = x.type.real, math.prod(x.dims[:-1])
    lanes = min(_LANE_BYTES // real.bytes, 1 << (rows - 1).bit_length())
    blocks = -(-rows // lanes)
    padded = build.pad_along(build.reshape(x, (rows, x.dims[-1])), 0, 0, 0, blocks * lanes - rows)

    stages, twiddles = _stages(points, sign)
    kind = "rfft" if x.type is real else "irfft" if result_row.type is real else "fft"
    if kind != "fft":  # the twiddles that part the even and the odd samples come last
        twiddles += list(0.5j * sign * _roots(np.arange(points // 2 + 1), 2 * points, sign))
    tables = [build.constant(twiddles, types.complex_of(real)), build.constant(_positions(stages), S32)]
    arguments = {"kind": kind, "type": real, "points": points, "lanes": lanes, "stages": stages}
    function = internal.Routine(
        "fft.transform",
        (*arguments.items(), ("scale", 1 / points if sign == _INVERSE else 1.0)),
        work=5 * lanes * points * points.bit_length(),
        scratch=(Shape(real, (points + 1, 2, lanes)),) * 2,
        shared=(1, 2),
    )
    operands = [build.reshape(padded, (blocks, lanes, x.dims[-1])), *tables]
    call = internal.routine(function, operands, [Shape(result_row.type, (blocks, lanes, result_row.size))], 1)
    result = build.reshape(build.element(call, 0), (blocks * lanes, result_row.size))
    return build.reshape(build.slice_along(result, 0, 0, rows), (*x.dims[:-1], result_row.size))


def _stages(points: int, sign: int) -> tuple[tuple[Stage, ...], list[complex]]:
    """The stages, and the table of their twiddles."""
    stages: list[Stage] = []
    twiddles: list[complex] = []
    span = points
    for radix in reversed(
        _radices(points)
    ):  # the last stage needs no twiddles, which spares radix 8 the most
        stride = span // radix
        roots = tuple(map(complex, _roots(np.arange(radix), radix, sign)))
        stages.append(Stage(radix, stride, roots, len(twiddles)))
        twiddles += list(_roots(np.outer(np.arange(stride), np.arange(1, radix)), span, sign).flat)
        span = stride
    return tuple(stages), twiddles


def _positions(stages: tuple[Stage, ...]) -> np.ndarray[Any, Any]:
    """Where the stages leave each frequency: at its index with the digits reversed."""
    radices = [stage.radix for stage in stages]
    return np.arange(math.prod(radices)).reshape(radices).transpose().ravel()


def _radices(n: int) -> list[int]:
    """The factors of n that have butterflies."""
    factors = []
    for radix in _RADICES:
        while n % radix == 0:
            factors.append(radix)
            n //= radix
    return factors


def _next_quick_length(least: int) -> int:
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 45))


def _roots(powers: np.ndarray[Any, Any], n: int, sign: int) -> np.ndarray[Any, Any]:
    """exp(sign 2 pi i powers / n). Whole quarter turns are taken out first, so they are exact."""
    quarters = (8 * powers + n) // (2 * n)
    rest = np.exp(0.5j * np.pi * (4 * powers - quarters * n) / n)
    roots: np.ndarray[Any, Any] = np.array([1, 1j, -1, -1j])[quarters % 4] * rest
    return roots if sign > 0 else roots.conj()
