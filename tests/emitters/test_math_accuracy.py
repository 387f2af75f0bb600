"""The real functions keep their error bounds, through the whole compiler, with and without FMA."""

import os
import platform
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aotxla
from aotxla.hlo.evaluator import evaluate_elementwise
from aotxla.hlo.types import from_dtype

accuracy = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "accuracy.py")))


@pytest.fixture(params=["native", "unfused"])
def processor(request, monkeypatch):
    if request.param == "unfused":
        if platform.machine() != "x86_64":
            pytest.skip("only x86 has a switch for FMA")
        monkeypatch.setenv("CC", os.environ.get("CC", "cc") + " -mno-avx")


@pytest.mark.slow
@pytest.mark.parametrize("type", accuracy.DTYPES)
def test_errors_are_within_bounds(type, processor):
    if np.finfo(accuracy.WIDER[type]).nmant <= np.finfo(accuracy.DTYPES[type]).nmant:
        pytest.skip("long double is no wider than double")
    worst = accuracy.worst_errors(type, list(accuracy.UNARY), accuracy.unary_samples(type, blocks=1))
    worst |= accuracy.worst_errors(type, list(accuracy.BINARY), accuracy.binary_samples(type, blocks=2))
    assert {opcode: found for opcode, found in worst.items() if found[0] >= 4} == {}
    assert worst["power"][0] < 1

    [(x,)] = accuracy.unary_samples(type, blocks=1)
    few = np.resize(np.append(accuracy.corners(x.dtype), x[::16]), len(x))  # the reference is slow
    worst = accuracy.worst_errors(type, list(accuracy.GAMMA), [(few,)])
    assert {opcode: found for opcode, found in worst.items() if found[0] >= 8} == {}
    with np.errstate(all="ignore"):
        for opcode, got in zip(accuracy.GAMMA, accuracy.compile_ops(type, list(accuracy.GAMMA))(few)):
            evaluated = evaluate_elementwise(opcode, [few], from_dtype(x.dtype), {})
            tolerance = 64 * np.finfo(x.dtype).eps
            np.testing.assert_allclose(evaluated, got, tolerance, tolerance, err_msg=opcode)


@pytest.mark.parametrize("type", accuracy.DTYPES)
def test_results_that_users_expect_to_be_exact_are(type):
    def repeated(values):
        return np.resize(np.array(values, accuracy.DTYPES[type]), accuracy.BLOCK)

    whole = np.arange(1.0, 120)
    tables = {
        "exponential": ([0, -1e9, 1e9], [1, 0, np.inf]),
        "exp2": (-whole, 0.5**whole),
        "log": ([1], [0]),
        "log2": (2**whole, whole),
        "logistic": ([0, -1e9, 1e9], [0.5, 0, 1]),
        "tanh": ([0, -30, 30], [0, -1, 1]),
        "erf": ([0, -30, 30], [0, -1, 1]),
        "cosine": ([0, np.pi], [1, -1]),
        "sine": ([0, np.pi / 2], [0, 1]),
        "lgamma": ([1, 2], [0, 0]),
        "cosh": ([0], [1]),
        "cbrt": (whole**3, whole),
    }
    function = accuracy.compile_ops(type, list(tables))
    for i, (opcode, (x, expected)) in enumerate(tables.items()):
        np.testing.assert_array_equal(function(repeated(x))[i], repeated(expected), err_msg=opcode)

    base, exponent = (grid.ravel() for grid in np.meshgrid(np.arange(-25, 26), np.arange(6)))
    (powers,) = accuracy.compile_ops(type, ["power"])(repeated(base), repeated(exponent))
    np.testing.assert_array_equal(powers, repeated(base**exponent))


@pytest.mark.parametrize("type", accuracy.DTYPES)
@pytest.mark.parametrize("exponents", [[1, 2, 2], [2, 1, 0.3]])
def test_a_first_or_second_power_is_a_product_whatever_its_neighbours(type, exponents):
    dtype = accuracy.DTYPES[type]
    bases = np.append(accuracy.corners(dtype), np.random.default_rng(0).normal(size=1000))
    x, y = (np.resize(values, accuracy.BLOCK).astype(dtype) for values in (bases, exponents))
    (powers,) = accuracy.compile_ops(type, ["power"])(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(powers[y >= 1], np.where(y == 2, x * x, x)[y >= 1])


@pytest.mark.parametrize("target", ["native", "sse2"] if platform.machine() == "x86_64" else ["native"])
@pytest.mark.parametrize("type", ["f32", "f64"])
def test_powers_underflow_gradually_unless_they_are_flushed(type, target):
    limits = np.finfo(accuracy.DTYPES[type])
    x = np.linspace(limits.minexp - limits.nmant - 8, limits.minexp + 8, 1024).astype(limits.dtype)
    x[::7], x[::50], x[::90] = -x[::7] + 1, np.nan, -np.inf
    array = f"{type}[1024]"
    text = f"""ENTRY main {{
      x = {array} parameter(0)
      logarithm = {array} parameter(1)
      two = {array} parameter(2)
      natural = {array} exponential(logarithm)
      binary = {array} power(two, x)
      ROOT both = ({array}, {array}) tuple(natural, binary)
    }}"""
    args = x, (x * np.log(2)).astype(x.dtype), np.full_like(x, 2)
    got = aotxla.compile(text, target=target)(*args)
    flushed = aotxla.compile(text, target=target, flush_subnormals=True)(*args)
    with np.errstate(all="ignore"):
        for kept, lost, want in zip(got, flushed, (np.exp(args[1]), np.exp2(x))):
            np.testing.assert_allclose(kept, want, 4 * limits.eps, limits.smallest_subnormal)
            assert np.count_nonzero((kept > 0) & (kept < limits.tiny)) > 400
            np.testing.assert_array_equal(lost, np.where(kept < limits.tiny, 0, kept))


def test_a_power_at_the_edge_of_underflow_is_the_same_in_plain_c():
    text = (
        "ENTRY main { x = f64[999] parameter(0)  y = f64[999] parameter(1)  ROOT z = f64[999] power(x, y) }"
    )
    x = np.random.default_rng(0).uniform(1.5, 9, 999)
    y = -1075 / np.log2(x)
    vectors, plain = (aotxla.compile(text, cflags=flags)(x, y) for flags in ("", "-DAOTXLA_PLAIN_C"))
    assert set(vectors) == {0, 5e-324}
    np.testing.assert_array_equal(vectors, plain)
