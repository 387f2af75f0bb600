"""Rounding and order: long sums, the ends of vector loops, and NaN in reductions."""

import numpy as np
import pytest
from c_programs import generate, run

import aotxla

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }"
MILLION = 1_000_000
# The dimensions, and those that are summed.
SUMS = [
    ((MILLION,), (0,)),
    ((1_000_003,), (0,)),
    ((3, MILLION), (1,)),
    ((MILLION, 3), (0,)),
    ((MILLION, 17), (0,)),
    ((2, MILLION, 2), (1,)),
    ((1000, 3, 1000), (0, 2)),
    ((2, MILLION // 2, 5), (0, 1)),
]


def entry(lines, results):
    return "\n".join(["ENTRY main {", *lines, f"ROOT results = tuple({', '.join(results)})", "}"])


@pytest.mark.slow
def test_a_sum_of_a_million_is_accurate_along_any_axis():
    """Equal terms round the same way each time, which is far worse than random ones."""
    lines = []
    for n, (dims, summed) in enumerate(SUMS):
        lines.append(f"x{n} = f32{list(dims)} parameter({n})")
        dimensions = ",".join(map(str, summed))
        lines.append(f"y{n} = reduce(x{n}, f32[] constant(0)), dimensions={{{dimensions}}}, to_apply=sum")
    function = aotxla.compile(SUM + entry(lines, [f"y{n}" for n in range(len(SUMS))]))
    rng = np.random.default_rng(0)
    for make in (lambda dims: rng.random(dims, np.float32), lambda dims: np.full(dims, 0.1, np.float32)):
        arrays = [make(dims) for dims, _ in SUMS]
        for (dims, summed), x, total in zip(SUMS, arrays, function(*arrays)):
            np.testing.assert_allclose(total, x.sum(summed, np.float64), rtol=1e-5, err_msg=str(dims))


@pytest.mark.parametrize("target", ["avx512", "sse2", "plain"])
def test_a_long_sum_is_accurate_through_a_transpose_on_any_target(target, tmp_path):
    lines = [
        f"x = f32[{MILLION},16] parameter(0)  rows = transpose(x), dimensions={{1,0}}",
        "sums = reduce(rows, f32[] constant(0)), dimensions={1}, to_apply=sum",
        "total = reduce(x, f32[] constant(0)), dimensions={0,1}, to_apply=sum",
    ]
    generate(SUM + entry(lines, ["sums", "total"]), tmp_path / "out", "--name", "sums", "--target", target)
    run("cc", "-O1", "-shared", "-fPIC", *(tmp_path / "out").glob("*.c"), "-o", tmp_path / "sums.so")
    sums, total = aotxla.load(tmp_path / "sums.so")(np.full((MILLION, 16), 0.1, np.float32))
    np.testing.assert_allclose([*sums, total / 16], MILLION * float(np.float32(0.1)), rtol=1e-5)


def test_a_long_inner_product_is_accurate():
    lines = [
        f"x = f32[{MILLION}] parameter(0)",
        "y = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    ]
    x = np.full(MILLION, 0.1, np.float32)
    np.testing.assert_allclose(aotxla.compile(entry(lines, ["y"]))(x), MILLION * float(x[0]) ** 2, rtol=1e-5)


@pytest.mark.parametrize("type", [np.float32, np.float64])
def test_the_body_and_the_tail_of_a_vector_loop_agree(type):
    """Equal arguments must give equal bits, whichever loop or lane they fall in."""
    size, name = 64 * 17 + 15, f"f{np.finfo(type).bits}"
    opcodes = ["exponential", "log", "tanh", "sine", "erf", "rsqrt"]
    lines = []
    for n, opcode in enumerate(opcodes):
        lines.append(f"x{n} = {name}[{size}] parameter({n})")
        lines.append(f"y{n} = {opcode}(add(multiply(x{n}, x{n}), x{n}))")
        lines.append(f"stored{n} = reverse(y{n}), dimensions={{0}}  shared{n} = add(y{n}, stored{n})")
    results = [f"{stem}{n}" for stem in ("y", "shared") for n in range(len(opcodes))]
    function = aotxla.compile(entry(lines, results))
    for value in np.random.default_rng(0).uniform(0, 2, 200):
        for result in function(*[np.full(size, value, type)] * len(opcodes)):
            assert len(np.unique(result)) == 1


def test_argmax_finds_the_first_nan_as_jax_does():
    jnp = pytest.importorskip("jax.numpy")
    shapes = [(5,), (12,), (30,), (200,), (50, 70)]
    arrays = [np.zeros(shape, np.float32) for shape in shapes]
    function = aotxla.compile(lambda *xs: [f(x, -1) for x in xs for f in (jnp.argmax, jnp.argmin)], *arrays)
    rng = np.random.default_rng(0)
    for _ in range(20):
        arrays = [rng.choice(np.float32([0, 1, 2, 3, np.nan]), shape) for shape in shapes]
        expected = [f(x, -1) for x in arrays for f in (np.argmax, np.argmin)]
        for got, wanted in zip(function(*arrays), expected):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("dims", "axis"), [((4096, 24), 0), ((1031, 24), 0), ((3, 20_011), 1)])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_long_argmax_finds_the_first_of_ties_and_of_nans(name, dims, axis):
    rng = np.random.default_rng(0)
    x = rng.integers(-900, 900, dims).astype(np.float32)
    rows = np.moveaxis(x, axis, 1)
    rows[0, [700, 900, -1]], rows[1] = np.nan, -np.inf if name == "argmax" else np.inf
    got = aotxla.compile(lambda x: getattr(x, name)(axis), x)(x)
    np.testing.assert_array_equal(got, getattr(x, name)(axis))
