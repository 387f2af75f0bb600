"""Fourier transforms, in O(n log n) at every length.

One routine does the arithmetic (templates/routines/fft.c.j2). It transforms a block of rows or columns at
once, one in each vector lane, so no butterfly needs a shuffle. Everything else is reduced to it in HLO:

    several dimensions              one dimension at a time
    few rows, or very long ones     each row is folded into a matrix, and transformed along both sides
    a large prime factor            Bluestein's convolution, at a length with small factors
    real data                       a complex transform: of neighbouring pairs, if the length is even
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from aotxla.errors import Error
from aotxla.hlo import build, internal, types
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F64, S32, U64, ElementType
from aotxla.passes.rewrite import Rules

RULES = Rules()

_UNROLLED_RADICES = (8, 4, 2, 3, 5, 7, 11, 13)  # a butterfly's code grows as the square of its radix
_LARGEST_RADIX = 127  # and so does its work: past this, Bluestein's convolution is quicker
_LANE_BYTES = 64  # the reals of a block that sit side by side: the widest vector of any target
_LONGEST_ROW = 4096  # a block of longer rows falls out of the second-level cache
_FEW_ROWS = 4  # so few leave most lanes empty..
_SHORTEST_FOLDED_ROW = 256  # ..which is worth curing from this length
_LONGEST_TABLE = 1 << 21  # more roots of unity than this are computed where they are used
_LONGEST_CHIRP = 1 << 32  # the square of an index must fit 64 bits

_FORWARD, _INVERSE = -1, 1  # the sign of the exponent


class Stage(NamedTuple):
    """One pass of decimation in frequency: butterflies on `radix` points that lie `stride` apart."""

    radix: int
    stride: int
    roots: tuple[complex, ...]  # of unity, if the butterfly is unrolled; or else they follow its twiddles
    first_twiddle: int  # where this stage's [stride][radix - 1] twiddles start in the table


@RULES("fft")
def expand_fft(node: Node) -> Node:
    (x,) = node.operands
    kind, lengths = node["fft_type"], node["fft_length"]
    if x.size == 0 or node.size == 0:
        return build.full(node.dims, 0, node.type)
    for n in lengths:
        if n > _LONGEST_CHIRP and math.prod(_radices(n)) != n:
            remedy = (
                f"past {_LONGEST_CHIRP:,} points, no prime factor may exceed {_LARGEST_RADIX}; pad the data"
            )
            raise Error(describe(node.origin, f"cannot transform {n:,} points", remedy))

    sign = _FORWARD if kind in ("FFT", "RFFT") else _INVERSE
    if kind != "IRFFT":
        x = _real_forward(x) if kind == "RFFT" else _complex(x, sign)
    for d in range(x.rank - len(lengths), x.rank - 1):
        matrices = build.reshape(x, (math.prod(x.dims[:d]), x.dims[d], math.prod(x.dims[d + 1 :])))
        x = build.reshape(_columns(matrices, sign), x.dims)
    return _real_inverse(x, lengths[-1]) if kind == "IRFFT" else x


# Transforms of one dimension, the last unless they say otherwise. An inverse divides by the length.


def _complex(x: Node, sign: int) -> Node:
    n = x.dims[-1]
    if n == 1:
        return x
    if _suits_routine(n, x.size // n):
        return _routine_on_rows("rows", x, Shape(x.type, (n,)), n, sign)
    return _folded(x, sign) if math.prod(_radices(n)) == n else _bluestein(x, sign)


def _real_forward(x: Node) -> Node:
    n, half, type = x.dims[-1], x.dims[-1] // 2, types.complex_of(x.type)
    if n % 2 and n > 1 and _suits_routine(n, x.size // n):
        return _routine_on_rows("from_odd", x, Shape(type, (half + 1,)), n, _FORWARD)
    if n % 2:
        spectrum = _complex(build.elementwise("complex", x, 0, type=type), _FORWARD)
        return build.slice_along(spectrum, -1, 0, half + 1)
    if _suits_routine(half, x.size // n):
        return _routine_on_rows("from_real", x, Shape(type, (half + 1,)), half, _FORWARD)
    even, odd = (build.slice_along(x, -1, first, n, 2) for first in (0, 1))
    spectrum = _complex(build.elementwise("complex", even, odd, type=type), _FORWARD)
    periodic = build.concatenate([spectrum, build.slice_along(spectrum, -1, 0, 1)], -1)
    return _parted(*_parts(periodic), _FORWARD)


def _real_inverse(x: Node, n: int) -> Node:
    half, points = n // 2, n if n % 2 else n // 2
    if n > 1 and _suits_routine(points, x.size // x.dims[-1]):
        return _routine_on_rows(
            "to_odd" if n % 2 else "to_real", x, Shape(x.type.real, (n,)), points, _INVERSE
        )
    # Each term stands for its conjugate too, except the first and Nyquist terms, which count as real.
    re, im = _parts(x)
    im = build.pad_along(build.slice_along(im, -1, 1, (n + 1) // 2), 0, -1, 1, 1 - n % 2)
    if n % 2:
        is_first = build.compare("EQ", build.iota(x.dims, x.rank - 1, U64), 0)
        re, im = build.select(is_first, re, build.add(re, re)), build.add(im, im)
        doubled = build.elementwise("complex", re, im, type=x.type)
        return _parts(_complex(build.pad_along(doubled, 0, -1, 0, half), _INVERSE))[0]
    pairs = _complex(build.slice_along(_parted(re, im, _INVERSE), -1, 0, half), _INVERSE)
    return build.reshape(build.stack(_parts(pairs), -1), (*x.dims[:-1], n))


def _parted(re: Node, im: Node, sign: int) -> Node:
    """The spectrum of real samples, from that of (even samples + i odd samples); or the inverse of that."""
    last, type = re.rank - 1, types.complex_of(re.type)
    mirror_re, mirror_im = build.reverse(re, [last]), build.reverse(im, [last])
    even = (build.multiply(x, 0.5) for x in (build.add(re, mirror_re), build.subtract(im, mirror_im)))
    odd = build.elementwise("complex", build.subtract(re, mirror_re), build.add(im, mirror_im), type=type)
    points = re.dims[-1] - 1
    if points <= _LONGEST_TABLE:
        twiddles = build.constant(_parting_twiddles(points, sign), type)
    else:
        roots = _computed_roots(build.iota([points + 1], 0, F64), 2 * points, sign, type)
        twiddles = build.multiply(roots, 0.5j * sign)
    return build.add(build.elementwise("complex", *even, type=type), _times(odd, twiddles))


def _folded(x: Node, sign: int) -> Node:
    """The four-step transform: down the columns of a nearly square matrix, twiddles, then along its rows."""
    n = x.dims[-1]
    height = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
    width = n // height
    transposed = _columns(build.reshape(x, (x.size // n, height, width)), sign, as_rows=True)
    if n <= _LONGEST_TABLE:
        twiddles = build.constant(_roots(np.outer(np.arange(width), np.arange(height)), n, sign), x.type)
    else:
        column, row = (build.convert(build.iota([width, height], d), F64) for d in (0, 1))
        twiddles = _computed_roots(build.multiply(column, row), n, sign, x.type)
    return build.reshape(_columns(_times(transposed, twiddles), sign), x.dims)


def _bluestein(x: Node, sign: int) -> Node:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, at any length."""
    n = x.dims[-1]
    padded = _next_quick_length(2 * n - 1)
    chirp, response = (_tabled_chirp if padded <= _LONGEST_TABLE else _computed_chirp)(
        n, padded, sign, x.type
    )
    # In the routine's own blocks, so that one tile takes a block through every step.
    rows = _in_blocks(x) if _suits_routine(padded, x.size // n) else x
    spectrum = _complex(build.pad_along(_times(rows, chirp), 0, -1, 0, padded - n), _FORWARD)
    convolved = _complex(_times(spectrum, response), _INVERSE)
    return _from_blocks(_times(build.slice_along(convolved, -1, 0, n), chirp), x.dims[:-1])


def _tabled_chirp(n: int, padded: int, sign: int, type: ElementType) -> tuple[Node, Node]:
    """The chirp, and the spectrum of its conjugate."""
    chirp = _roots(np.arange(n, dtype=np.int64) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * n + 1), chirp[:0:-1]]).conj()
    response = np.fft.fft(kernel) / (n if sign == _INVERSE else 1)
    return build.constant(chirp, type), build.constant(response, type)


def _computed_chirp(n: int, padded: int, sign: int, type: ElementType) -> tuple[Node, Node]:
    k = build.iota([n], 0, U64)
    powers = build.convert(build.elementwise("remainder", build.multiply(k, k), 2 * n), F64)
    chirp, conjugate = (_computed_roots(powers, 2 * n, s, type) for s in (sign, -sign))
    mirrored = build.reverse(build.slice_along(conjugate, 0, 1, n), [0])
    kernel = build.concatenate([build.pad_along(conjugate, 0, 0, 0, padded - 2 * n + 1), mirrored], 0)
    return chirp, build.multiply(_complex(kernel, _FORWARD), 1 / n if sign == _INVERSE else 1)


def _times(x: Node, factors: Node) -> Node:
    return build.multiply(x, build.broadcast(factors, x.dims, range(x.rank - factors.rank, x.rank)))


def _parts(x: Node) -> tuple[Node, Node]:
    return build.elementwise("real", x, type=x.type.real), build.elementwise("imag", x, type=x.type.real)


def _columns(x: Node, sign: int, as_rows: bool = False) -> Node:
    """Transforms the middle of three dimensions. `as_rows` swaps the result's last two."""
    matrices, n, count = x.dims
    if n == 1 or count <= _FEW_ROWS or not _suits_routine(n, count):
        rows = _complex(build.transpose(x, (0, 2, 1)), sign)
        return rows if as_rows else build.transpose(rows, (0, 2, 1))

    lanes, blocks = _blocking(x.type, count)
    padded = build.reshape(build.pad_along(x, 0, 2, 0, blocks * lanes - count), (matrices, n, blocks, lanes))
    kind, block = ("columns_to_rows", (lanes, n)) if as_rows else ("columns", (n, lanes))
    result = _routine(kind, build.transpose(padded, (0, 2, 1, 3)), Shape(x.type, block), n, lanes, sign)
    if as_rows:
        return build.slice_along(build.reshape(result, (matrices, blocks * lanes, n)), 1, 0, count)
    result = build.reshape(build.transpose(result, (0, 2, 1, 3)), (matrices, n, blocks * lanes))
    return build.slice_along(result, 2, 0, count)


# The routine


def _suits_routine(points: int, rows: int) -> bool:
    has_few_rows = rows <= _FEW_ROWS and points >= _SHORTEST_FOLDED_ROW
    return math.prod(_radices(points)) == points and points <= _LONGEST_ROW and not has_few_rows


def _blocking(type: ElementType, rows: int) -> tuple[int, int]:
    """The rows in a block, and the blocks."""
    lanes = min(_LANE_BYTES // type.real.bytes, 1 << (rows - 1).bit_length())
    return lanes, -(-rows // lanes)


def _in_blocks(x: Node) -> Node:
    """[blocks, lanes, the last dimension]"""
    rows = math.prod(x.dims[:-1])
    lanes, blocks = _blocking(x.type, rows)
    padded = build.pad_along(build.reshape(x, (rows, x.dims[-1])), 0, 0, 0, blocks * lanes - rows)
    return build.reshape(padded, (blocks, lanes, x.dims[-1]))


def _from_blocks(x: Node, outer_dims: tuple[int, ...]) -> Node:
    n = x.dims[-1]
    rows = build.slice_along(build.reshape(x, (x.size // n, n)), 0, 0, math.prod(outer_dims))
    return build.reshape(rows, (*outer_dims, n))


def _routine_on_rows(kind: str, x: Node, result_row: Shape, points: int, sign: int) -> Node:
    """A transform of so many complex points. A real row of even length holds them as pairs of neighbours."""
    blocks = _in_blocks(x)
    lanes = blocks.dims[1]
    result = _routine(kind, blocks, Shape(result_row.type, (lanes, result_row.size)), points, lanes, sign)
    return _from_blocks(result, x.dims[:-1])


def _routine(kind: str, blocks: Node, result: Shape, points: int, lanes: int, sign: int) -> Node:
    """Calls the routine on each matrix of `blocks`."""
    real, scale = blocks.type.real, 1 / points if sign == _INVERSE else 1.0
    twiddles = list(_parting_twiddles(points, sign)[: points // 2 + 1]) if "real" in kind else []
    stages = _stages(points, sign, twiddles)
    tables = [build.constant(twiddles, types.complex_of(real)), build.constant(_positions(stages), S32)]
    arguments = {"kind": kind, "type": real, "points": points, "lanes": lanes}
    function = internal.Routine(
        "fft.transform",
        (*arguments.items(), ("stages", stages), ("scale", scale)),
        work=2 * lanes * points * sum(stage.radix for stage in stages),
        scratch=tuple(Shape(real, (n, 2, lanes)) for n in (points + 1, min(points, _LARGEST_RADIX))),
        shared=(1, 2),
    )
    results = [Shape(result.type, blocks.dims[:-2] + result.dims)]
    return build.element(internal.routine(function, [blocks, *tables], results, blocks.rank - 2), 0)


def _stages(points: int, sign: int, twiddles: list[complex]) -> tuple[Stage, ...]:
    """Appends their twiddles to the table. The last stage multiplies by none, which spares radix 8 most."""
    stages = []
    span = points
    for radix in reversed(_radices(points)):
        stride, is_unrolled = span // radix, radix in _UNROLLED_RADICES
        roots = tuple(map(complex, _roots(np.arange(radix), radix, sign)))
        stages.append(Stage(radix, stride, roots if is_unrolled else (), len(twiddles)))
        twiddles += _roots(np.outer(np.arange(stride), np.arange(1, radix)), span, sign).ravel().tolist()
        twiddles += () if is_unrolled else roots
        span = stride
    return tuple(stages)


def _parting_twiddles(points: int, sign: int) -> np.ndarray[Any, Any]:
    twiddles = _roots(np.arange(points + 1), 2 * points, sign)
    twiddles *= 0.5j * sign
    return twiddles


def _positions(stages: tuple[Stage, ...]) -> np.ndarray[Any, Any]:
    """Where the stages leave each frequency: at its index with the digits reversed. Nyquist's comes last."""
    radices = [stage.radix for stage in stages]
    points = math.prod(radices)
    return np.append(np.arange(points).reshape(radices).transpose(), points)


def _radices(n: int) -> list[int]:
    """The factors of n that have butterflies."""
    factors = []
    for radix in (*_UNROLLED_RADICES, *range(3, _LARGEST_RADIX + 1, 2)):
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


def _computed_roots(powers: Node, n: int, sign: int, type: ElementType) -> Node:
    """The same at run time, for f64 powers below n. The angles stay within half a turn."""
    centred = build.select(build.compare("GT", powers, n / 2), build.subtract(powers, n), powers)
    angles = build.convert(build.multiply(centred, sign * math.tau / n), type.real)
    return build.elementwise(
        "complex", *(build.elementwise(f, angles) for f in ("cosine", "sine")), type=type
    )
