"""Every macro of the elemental template, on every type, against Python, NumPy and ml_dtypes.

Scalars are built as plain C99 under UBSan, and vectors by GCC and clang. A warning fails any build.
"""

import itertools
import math
import operator
import shutil
from dataclasses import dataclass, field

import numpy as np
import pytest
from elemental_loops import CHECKED, TUNED, Loops

from aotxla.codegen.literals import can_initialise, integer_range
from aotxla.hlo import types
from aotxla.hlo.evaluator.conversion import convert
from aotxla.hlo.types import BF16, C64, C128, F16, F32, F64, PRED, S8, S32, S64, U8, U32, U64, ElementType
from aotxla.loops.types import Vector
from aotxla.targets.processors import AVX2, AVX512, PLAIN, SSE2, host_target

ALL = [type for type in types.TYPES.values() if type.kind not in ("token", "opaque")]
INTEGERS = [type for type in ALL if type.is_integer and type.bits >= 8]
NARROW_FLOATS = [type for type in ALL if type.kind == "float" and type.bits < 32]
DIRECTIONS = {name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")}


@dataclass
class Case:
    macro: str
    type: ElementType
    arguments: list
    expected: np.ndarray
    keywords: dict = field(default_factory=dict)
    ulps: int = 0  # of the result's magnitude; with none, even the sign of a zero counts

    def __str__(self):
        return "-".join(map(str, [self.macro, self.type, *self.keywords.values()]))


def bits(array):
    return array.view(f"u{array.itemsize}")


def samples(type):
    """Every value of a narrow type; the corners of any other, and some values between them."""
    rng = np.random.default_rng(0)
    if type.compute is not type or type is PRED:
        return np.arange(2**type.bits, dtype=f"u{type.bytes}").view(type.dtype)
    if type.is_integer:
        lowest, highest = integer_range(type)
        corners = [0, 1, 2, 3, 7, -1, -2, -7, type.bits - 1, type.bits, lowest, lowest + 1, highest]
        return np.append(wrapped(type, corners), np.frombuffer(rng.bytes(8 * type.bytes), type.dtype))
    if type.kind == "complex":
        parts = [0.0, -0.0, 1e-9, -0.3, 0.9, -1.5, 2.25, -7.0, 30.0]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts[2:])], type.dtype)
    info = np.finfo(type.dtype)
    corners = [0, info.smallest_subnormal, info.tiny, 0.5 - info.epsneg / 2, 0.5, 1, 1.5, 2.5, 127.9, 128]
    corners += [255.5, 65536, 2**23 + 1, 2**31, 2**32, 2**52 + 1, 2**63, 2**64, info.max, np.inf, np.nan]
    magnitudes = np.array(corners, type.dtype)
    return np.append(magnitudes, -magnitudes)


def combinations(type, count):
    return [grid.ravel() for grid in np.meshgrid(*[samples(type)] * count)]


def wrapped(type, values):
    return np.array([int(value) % 2**type.bits for value in values], f"u{type.bytes}").view(type.dtype)


def saturated(type, values):
    lowest, highest = integer_range(type)
    return wrapped(type, [0 if math.isnan(x) else min(max(x, lowest), highest) for x in values])


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_references(width):
    size = 2**width

    def power(a, b):
        return 0 if b < 0 and abs(a) != 1 else pow(a, abs(b), size)

    return {
        "negate": lambda a: -a,
        "abs": lambda a: abs(a),
        "sign": lambda a: (a > 0) - (a < 0),
        "not_": lambda a: ~a,
        "popcnt": lambda a: (a % size).bit_count(),
        "count_leading_zeros": lambda a: width - (a % size).bit_length(),
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "divide": lambda a, b: quotient(a, b) if b else -1,
        "remainder": lambda a, b: a - b * quotient(a, b) if b else a,
        "mulhi": lambda a, b: a * b >> width,
        "power": power,
        "and_": lambda a, b: a & b,
        "or_": lambda a, b: a | b,
        "xor": lambda a, b: a ^ b,
        "maximum": lambda a, b: max(a, b),
        "minimum": lambda a, b: min(a, b),
        "shift_left": lambda a, b: a << min(b % size, width),
        "shift_right_logical": lambda a, b: a % size >> min(b % size, width),
        "shift_right_arithmetic": lambda a, b: ((a + size // 2) % size - size // 2) >> min(b % size, width),
        "clamp": lambda lo, x, hi: min(max(x, lo), hi),
        "fma": lambda a, b, c: a * b + c,
    }


def integer_cases():
    for type in INTEGERS:
        for macro, reference in integer_references(type.bits).items():
            arguments = combinations(type, reference.__code__.co_argcount)
            yield Case(
                macro, type, arguments, wrapped(type, map(reference, *(a.tolist() for a in arguments)))
            )
        x = samples(type)
        for known in wrapped(type, [7, -1] if type.kind == "signed" else [0, 5]):
            for macro in (
                "divide",
                "remainder",
                "shift_left",
                "shift_right_logical",
                "shift_right_arithmetic",
            ):
                expected = [integer_references(type.bits)[macro](a, int(known)) for a in x.tolist()]
                yield Case(
                    macro, type, [x, np.full_like(x, known)], wrapped(type, expected), {"known": known}
                )
    for type in (S64, U64):  # whole vectors that floats can hold, up to the edge of that, and past it
        sizes = [2**bits + step for bits in (2, 17, 31, 50, 51, 52, 53) for step in (-3, -2, -1, 0, 1)]
        pairs = [(a, b) for a in sizes for b in (1, 3, 7, a - 1 or 1, a, a + 1, a // 3 + 1, 1000)]
        pairs += [(-a, b if b % 2 else -b) for a, b in pairs if type is S64]
        arguments = [wrapped(type, side) for side in zip(*pairs)]
        yield Case("divide", type, arguments, wrapped(type, itertools.starmap(quotient, pairs)))
    a, b = combinations(PRED, 2)
    yield from (Case(macro, PRED, [a, b], a | b) for macro in ("or_", "add", "maximum"))
    yield from (Case(macro, PRED, [a, b], a & b) for macro in ("and_", "multiply", "minimum"))
    yield Case("xor", PRED, [a, b], a ^ b)
    yield Case("not_", PRED, [a], ~a)


def maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def minimum(a, b):
    return -maximum(-a, -b)


def float_cases():
    for type in (F32, F64):
        x, (a, b) = samples(type), combinations(type, 2)
        for macro in ("floor", "ceil", "sqrt", "abs", "real"):
            yield Case(macro, type, [x], getattr(np, macro)(x))
        for macro in ("add", "subtract", "multiply", "divide"):
            yield Case(macro, type, [a, b], getattr(np, macro)(a, b))
        away = np.where(abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))
        yield Case("round_nearest_afz", type, [x], away)
        yield Case("round_nearest_even", type, [x], np.rint(x))
        yield Case("negate", type, [x], -x)
        yield Case("rounded", type, [x], x)
        yield Case("imag", type, [x], np.zeros_like(x))
        yield Case("sign", type, [x], np.copysign(np.sign(x), x))
        yield Case("is_finite", type, [x], np.isfinite(x))
        yield Case("remainder", type, [a, b], np.fmod(a, b))
        # Whole vectors of moderate quotients, many of which round up to a whole number.
        divisors, times = np.random.default_rng(0).normal(0, [[3], [300]], (2, 256)).astype(type.dtype)
        for dividends in (times, np.rint(times) * divisors):
            yield Case("remainder", type, [dividends, divisors], np.fmod(dividends, divisors))
        for scalar in (False, True):
            yield Case("maximum", type, [a, b], maximum(a, b), {"scalar": scalar})
            yield Case("minimum", type, [a, b], minimum(a, b), {"scalar": scalar})
        for known in np.array([0.0, -0.0, 1.5, -np.inf, np.nan], type.dtype):
            constant = np.full_like(x, known)
            yield Case("maximum", type, [x, constant], maximum(x, constant), {"known": known})
            yield Case("minimum", type, [x, constant], minimum(x, constant), {"known": known})
        lo, x, hi = combinations(type, 3)
        yield Case("clamp", type, [lo, x, hi], minimum(maximum(x, lo), hi))
        a, b, c = np.random.default_rng(0).integers(-99, 99, (3, 50)).astype(type.dtype)
        yield Case("fma", type, [a, b, c], a * b + c)


def choice_cases():
    for type, (direction, holds) in itertools.product([PRED, S8, U64, F32, F64, C64], DIRECTIONS.items()):
        a, b = combinations(type, 2)
        yield Case("compare", type, [a, b], holds(a, b), {"direction": direction})
        if type.kind == "float":
            ranks = [np.where(np.signbit(x), ~bits(x), bits(-x)) for x in (a, b)]
            yield Case("compare", type, [a, b], holds(*ranks), {"direction": direction, "total_order": True})
    for type in (PRED, S8, BF16, F32, C128):
        p, a, b = np.random.default_rng(0).choice(len(samples(type)), (3, 99))
        p, a, b = p % 2 == 0, samples(type)[a], samples(type)[b]
        yield Case("select", type, [p, a, b], np.where(p, a, b))


def converted(x, to):
    type = types.from_dtype(x.dtype)
    if type.kind == "complex" and to.kind not in ("complex", "pred"):
        return converted(x.real, to)
    x = x.astype(type.compute.dtype)
    if to.is_integer:
        return (saturated if type.kind == "float" else wrapped)(to, x.tolist())
    return x.astype(to.compute.dtype).astype(to.dtype)


def around_ties(type):
    """Each value of a narrow float, the tie above it, and the f32 values on either side of those."""
    values = np.unique(samples(type).astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.append(values, (values[:-1] + values[1:]) / 2).astype(np.float32)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), samples(F32)])


def conversion_cases():
    pairs = [pair for type in ALL for pair in ((type, F32), (F64, type), (type, types.S4), (S32, type))]
    pairs += [pair for type in INTEGERS for pair in ((F32, type), (type, F64))]
    pairs += [(type, to) for type in INTEGERS for to in INTEGERS if to.kind == "signed"]
    pairs += [(C64, C128), (C128, PRED), (C64, BF16), (F16, C64), (BF16, F16), (U64, F16), (types.S2, U64)]
    for type, to in dict.fromkeys(pairs):
        yield Case("convert", type, [samples(type)], converted(samples(type), to), {"to": to})
    for to in NARROW_FLOATS:
        yield Case("convert", F32, [around_ties(to)], around_ties(to).astype(to.dtype), {"to": to})
        if to.bits <= 8:  # doubles so near to a tie that f32 would round them onto it
            x = around_ties(to)
            x = x[abs(x) > 1e-37]
            for nudge, toward in [(1 + 2.0**-40, np.copysign(np.inf, x)), (1 - 2.0**-40, 0 * x)]:
                is_short = (bits(x) & 255 == 0) & np.isfinite(x)
                expected = np.nextafter(x, toward)[is_short].astype(to.dtype)
                doubles = x[is_short].astype(np.float64) * nudge
                assert bits(convert(doubles, to)).tolist() == bits(expected).tolist()
                yield Case("convert", F64, [doubles], expected, {"to": to})
    high_bits_set = np.arange(256, dtype=np.uint8).view(types.S4.dtype)
    yield Case("convert", types.S4, [high_bits_set], high_bits_set.astype(np.int8), {"to": S8})
    for pair in [(F32, S32), (F64, U64), (C64, F64), (BF16, types.S16), (types.S4, types.F4E2M1FN), (S8, U8)]:
        for type, to in (pair, pair[::-1]):
            yield Case("bitcast_convert", type, [samples(type)], samples(type).view(to.dtype), {"to": to})


def rounding_cases():
    for type, like in [(F32, BF16), (F32, F16), (F64, F16), (F16, types.F8E5M2), (BF16, types.F8E4M3)]:
        x = around_ties(like).astype(type.dtype)
        exponent_bits, mantissa_bits = {BF16: (8, 7), F16: (5, 10), types.F8E5M2: (5, 2)}.get(like, (4, 3))
        expected = x.astype(np.float32).astype(like.dtype).astype(type.dtype)
        if (type, like) not in [(F32, BF16), (F16, types.F8E5M2)]:  # a narrower exponent has no subnormals
            tiny = 2.0 ** (2 - 2 ** (exponent_bits - 1))
            is_clear = ~((abs(x) < tiny) & (abs(x) > tiny * 0.9))
            x, expected = x[is_clear], np.where(abs(x) < tiny, x * 0, expected)[is_clear].astype(type.dtype)
        keywords = {"exponent_bits": exponent_bits, "mantissa_bits": mantissa_bits}
        yield Case("reduce_precision", type, [x], expected, keywords)
    x = samples(types.F8E4M3FN)
    expected = x.astype(np.float32).astype(types.F8E5M2.dtype).astype(np.float32).astype(x.dtype)
    yield Case("reduce_precision", types.F8E4M3FN, [x], expected, {"exponent_bits": 4, "mantissa_bits": 2})
    for type in (F16, F32, F64):
        x = np.array([2.25, 2.25, -2.25, -2.25, 3, 127.5, -999, np.inf, np.nan], type.dtype)
        quarter = 2 ** (type.bits - 2)
        random = np.array([quarter - 1, quarter] * 2 + [0] * 5, f"u{type.bytes}")
        expected = np.array([3, 2, -3, -2, 3, 127, -128, 127, 0], np.int8)
        yield Case("stochastic_convert", type, [x, random], expected, {"to": S8})


COMPLEX_UNARY = {
    **{name: getattr(np, name) for name in ("sqrt", "exp2", "log", "log2", "sinh", "cosh", "tanh", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negate": np.negative,
    "sign": lambda z: z / abs(z),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "cbrt": lambda z: np.exp(np.log(z) / 3),
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "log_plus_one": lambda z: 2 * np.arctanh(z / (2 + z)),
    "sine": np.sin,
    "cosine": np.cos,
}


def complex_cases():
    for type in (C64, C128):
        z, (a, b) = samples(type), combinations(type, 2)
        for macro, reference in COMPLEX_UNARY.items():
            yield Case(macro, type, [z], reference(z.astype(np.clongdouble)).astype(type.dtype), ulps=8)
        for macro in ("add", "subtract", "multiply", "divide"):
            yield Case(macro, type, [a, b], getattr(np, macro)(a, b), ulps=4)
        yield Case("fma", type, [z, z, z], z * z + z, ulps=8)
        yield Case("maximum", type, [a, b], np.where(a.real >= b.real, a, b))
        yield Case("minimum", type, [a, b], np.where(a.real <= b.real, a, b))
        yield Case("real", type, [z], z.real)
        yield Case("imag", type, [z], z.imag)
        yield Case("complex", type.real, [z.real, z.imag], z)
        y = z[::-1] / 16
        yield Case("power", type, [z, y], (z.astype(np.clongdouble) ** y).astype(type.dtype), ulps=64)
        x = np.full_like(y, 3 + 0.25j)
        yield Case("atan2", type, [y + 1, x], np.arctan((y + 1) / x), ulps=16)

        # The squares of these are out of range.
        info = np.finfo(type.dtype)
        far = np.outer([info.max / 8, info.tiny * 8], [1 + 1j, -3 + 2j, 1 - 4j]).ravel().astype(type.dtype)
        extremes = np.append(far, np.array([complex(np.inf, np.nan), 0], type.dtype))
        yield Case("abs", type, [np.append(z, extremes)], abs(np.append(z, extremes)), ulps=2)
        yield Case("divide", type, [far, far], np.ones_like(far), {}, ulps=2)
        for macro in ("sqrt", "log", "asinh", "acosh", "atanh"):
            yield Case(macro, type, [far], COMPLEX_UNARY[macro](far), ulps=4)
        cut = np.array([complex(-4, 0.0), complex(-4, -0.0)], type.dtype)
        yield Case("sqrt", type, [cut], np.sqrt(cut))


FAMILIES = [integer_cases, float_cases, choice_cases, conversion_cases, rounding_cases, complex_cases]


def assert_matches(case, got):
    expected = np.ascontiguousarray(case.expected)
    if case.ulps:
        tolerance = case.ulps * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(got, expected, rtol=tolerance, err_msg=str(case))
        return
    part = types.from_dtype(expected.dtype).real.dtype
    got, expected = got.view(part), expected.view(part)
    wrong = bits(got) != bits(expected)
    if case.macro not in ("bitcast_convert", "select"):
        wrong &= ~((got != got) & (expected != expected))
    assert not wrong.any(), (
        f"{case} at {np.flatnonzero(wrong)[:5]}: {got[wrong][:5]}, not {expected[wrong][:5]}"
    )


def has_vector_form(case):
    """Preds are no data in vectors."""
    return PRED not in (case.type, case.keywords.get("to"))


def loops_for(family, target, lanes=None):
    loops = Loops(target, lanes)
    with np.errstate(all="ignore"):
        cases = [case for case in family() if target is PLAIN or has_vector_form(case)]
    for case in cases:
        *operands, result = [types.from_dtype(x.dtype) for x in (*case.arguments, case.expected)]
        loops.add_op(case.macro, case.type, operands, result, **case.keywords)
    return loops, cases


def vector_builds():
    """GCC has instructions of its own for each width. The flags are the least that the target stands for."""
    host = host_target()
    yield pytest.param(host, "gcc", TUNED, id="native-gcc")
    yield pytest.param(host, "clang", [*TUNED, "-O1"], id="native-clang", marks=pytest.mark.slow)
    if host.name == AVX512.name:
        flags = [*TUNED, "-O1", "-march=haswell"]
        yield pytest.param(AVX2, "gcc", flags, id="avx2-gcc", marks=pytest.mark.slow)
    if host.name in (AVX512.name, AVX2.name):
        yield pytest.param(SSE2, "gcc", ["-O1"], id="sse2-gcc", marks=pytest.mark.slow)


BUILDS = [pytest.param(PLAIN, "cc", CHECKED, id="scalars"), *vector_builds()]


def require(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")


@pytest.mark.parametrize("target, compiler, flags", BUILDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_macros(family, target, compiler, flags, tmp_path):
    require(compiler)
    loops, cases = loops_for(family, target)
    loops.build(tmp_path, flags, compiler)
    check(loops, cases)


@pytest.mark.parametrize("family", [integer_cases, float_cases, choice_cases])
def test_vectors_of_two_lanes(family, tmp_path):
    loops, cases = loops_for(family, host_target(), lanes=2)
    loops.build(tmp_path, [*TUNED, "-O1"])
    check(loops, cases)


def check(loops, cases):
    for number, case in enumerate(cases):
        got = loops(number, *case.arguments)
        if case.expected.dtype == bool and loops.support.target is not PLAIN:
            got = (-got).astype(np.uint8).view(bool)
        with np.errstate(all="ignore"):
            assert_matches(case, got)


@pytest.mark.parametrize("target, compiler, flags", list(vector_builds()))
def test_lanes_move(target, compiler, flags, tmp_path):
    require(compiler)
    loops, checks = Loops(target), []
    for element in (U8, F32, F64, C64):
        type, index = loops.widest(element, S32)
        n, table = type.lanes, f"table_{element}"
        x = (np.arange(n) * (1 + 2j if element is C64 else 1)).astype(element.dtype)
        both = np.append(x, x + 100)
        spelled = loops.spell("ctype", element, file="types"), loops.spell("initializer", element, both)
        loops.tables.append(f"static const {spelled[0]} {table}[] = {spelled[1]};")
        shuffles = [(1, n), tuple(range(2 * n - 1, 0, -2)), tuple(range(2 * n))[::-1]]
        shuffles += [(0, 1, 6, *range(3, n))] * (n == 8)  # GCC has got this wrong for doubles
        for macro, arguments, expected in [
            *(("shuffle", ["a", "b", picks], both[list(picks)]) for picks in shuffles),
            ("splat", [loops.spell("lane", type, "b", 1, file="vector")], np.full(n, x[1] + 100)),
            ("pack", [[loops.spell("literal", element, value) for value in x[::-1]]], x[::-1]),
            ("gather", [f"{table} + 1", "c", index], both[::2]),
        ]:
            expression = loops.spell(macro, type, *arguments, file="vector")
            number = loops.add(expression, [type, type, index], Vector(element, len(expected)))
            checks.append((number, x, expected))
    loops.build(tmp_path, flags, compiler)
    for number, x, expected in checks:
        x, offsets = (np.resize(a, len(expected)) for a in (x, 2 * np.arange(len(x), dtype=np.int32) - 1))
        np.testing.assert_array_equal(loops(number, x, x + 100, offsets), expected, loops.texts[number])


def test_literals_and_initializers_keep_every_bit(tmp_path):
    loops, expected = Loops(), []
    payloads = np.array([0x7FC00001, 0xFFC00000], np.uint32).view(np.float32)
    arrays = [samples(type)[:: 1 + len(samples(type)) // 45] for type in ALL]
    for array in [*arrays, payloads, payloads.view(np.complex64)]:
        type = types.from_dtype(array.dtype)
        for value in array if type in (F32, F64) else array[[0, -1]]:
            loops.add(loops.spell("literal", type, value), [], type)
            expected.append(np.array([value]))
        array = array[[can_initialise(array[i : i + 1]) for i in range(len(array))]]
        if len(array):
            table = f"table{len(expected)}"
            element = loops.spell("ctype", type, file="types")
            loops.tables.append(
                f"static const {element} {table}[] = {loops.spell('initializer', type, array)};"
            )
            loops.add(f"{table}[a]", [S32], type)
            expected.append(array)
    loops.build(tmp_path, CHECKED)
    for number, array in enumerate(expected):
        assert loops(number, np.arange(len(array), dtype=np.int32)).tobytes() == array.tobytes()
    assert loops.spell("literal", F32, np.float32(-0.1)) == "(-0.1f)"
    assert can_initialise(np.array([np.nan, np.inf])) and not can_initialise(payloads)
    assert not can_initialise(np.float32([0, -np.inf]))


def test_comparisons_with_a_plain_outcome_raise_no_warning(tmp_path):
    loops = Loops()
    loops.add(loops.spell("compare", U32, "a", loops.spell("literal", U32, 0), "GE"), [U32], PRED)
    loops.add(loops.spell("compare", S8, "a", loops.spell("literal", S8, -128), "GE"), [S8], PRED)
    loops.add(loops.spell("compare", S32, "a", "a", "EQ"), [S32], PRED)
    loops.build(tmp_path, TUNED)
    assert all(loops(number, samples(type)).all() for number, type in enumerate([U32, S8, S32]))


LONG_UNARY = [
    "exponential",
    "exp2",
    "exponential_minus_one",
    "logistic",
    "sinh",
    "cosh",
    "tanh",
    "erf",
    "log",
]
LONG_UNARY += ["log2", "log_plus_one", "asinh", "acosh", "atanh", "asin", "acos", "atan", "cbrt", "rsqrt"]
LONG_UNARY += ["lgamma", "digamma"]
CIRCULAR = ["sine", "cosine", "tan"]
LONG_BINARY = ["power", "atan2"]


@pytest.mark.slow
@pytest.mark.parametrize("target, compiler, flags", list(vector_builds()))
def test_vectors_give_the_bits_that_scalars_do(target, compiler, flags, tmp_path):
    """Scalars are built with no contraction, and vectors with a product before and a sum after to fuse."""
    require(compiler)
    rng = np.random.default_rng(0)
    scalars, vectors, cases = Loops(), Loops(target), []
    for element in (F32, F64):
        x = np.append(samples(element), rng.normal(size=4000) * 3 ** rng.normal(0, 2, 4000))
        x = x.astype(element.dtype)
        for macro in [*LONG_UNARY, *CIRCULAR, *LONG_BINARY]:
            for loops in (scalars, vectors):
                [type] = loops.widest(element)
                operands = ["(a * c)", "b"][: 1 + (macro in LONG_BINARY)]
                loops.add(loops.spell(macro, type, *operands, scalar=True) + " - b", [type] * 3, type)
            cases.append((macro, x, rng.permutation(x), np.full_like(x, 0.7)))
    scalars.build(tmp_path, [*flags, "-ffp-contract=off"], compiler)
    vectors.build(tmp_path, flags, compiler)
    for number, (macro, *arguments) in enumerate(cases):
        expected = scalars(number, *arguments)
        assert_matches(Case(macro, arguments[0].dtype, [], expected), vectors(number, *arguments))
