"""Fourier transforms against NumPy, along each route that the length and the number of rows choose."""

import numpy as np
import pytest

import aotxla
from aotxla.hlo.parser import parse
from aotxla.passes.expand import fft
from aotxla.passes.rewrite import rewrite

NAMES = {"float32": "f32", "float64": "f64", "complex64": "c64", "complex128": "c128"}
REFERENCES = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def spell(array):
    return f"{NAMES[array.dtype.name]}{list(array.shape)}"


def check(real, *transforms):
    """Compiles (kind, batch, lengths) transforms as one module. Errors are relative to the largest term."""
    rng = np.random.default_rng(0)
    complex_ = np.result_type(real, np.complex64)
    lines, arguments, expected = [], [], []
    for i, (kind, batch, lengths) in enumerate(transforms):
        dims = (*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1])
        x = rng.normal(size=dims) + 1j * rng.normal(size=dims)
        x = x.real.astype(real) if kind == "RFFT" else x.astype(complex_)
        exact = REFERENCES[kind](x.astype(np.result_type(x, np.float64)), lengths, range(-len(lengths), 0))
        arguments.append(x)
        expected.append(exact.astype(real if kind == "IRFFT" else complex_))
        attributes = f"fft_type={kind}, fft_length={{{','.join(map(str, lengths))}}}"
        lines += [f"x{i} = {spell(x)} parameter({i})", f"y{i} = {spell(expected[i])} fft(x{i}), {attributes}"]
    lines.append(f"ROOT all = tuple({', '.join(f'y{i}' for i in range(len(transforms)))})")

    results = aotxla.compile("ENTRY main {\n" + "\n".join(lines) + "\n}")(*arguments)
    for transform, got, want in zip(transforms, results, expected, strict=True):
        tolerance = 8 * np.finfo(real).eps * np.abs(want).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=str(transform), strict=True)


def test_every_radix():
    check(np.float32, ("FFT", [3], [8 * 4 * 3 * 5]), ("IFFT", [2], [2 * 7 * 11]), ("FFT", [5], [13 * 17]))
    check(np.float64, ("IFFT", [2], [19 * 8]), ("RFFT", [9], [127]))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_real_rows_in_whole_and_partial_blocks(real):
    check(real, ("RFFT", [37], [40]), ("IRFFT", [3, 7], [18]), ("RFFT", [2], [15]), ("IRFFT", [2], [15]))
    check(real, ("RFFT", [21], [45]), ("IRFFT", [21], [45]), ("RFFT", [], [3]), ("IRFFT", [], [3]))


def test_shortest_and_empty():
    transforms = [(kind, [3], [n]) for kind in REFERENCES for n in (1, 2)]
    check(np.float32, *transforms, ("FFT", [0], [4]), ("RFFT", [2, 0], [6]))


def test_large_prime_factors():
    check(np.float64, ("FFT", [2], [131]), ("IFFT", [], [1031]), ("RFFT", [9], [262]), ("IRFFT", [1], [131]))


def test_long_rows():
    check(
        np.float32, ("FFT", [], [1 << 14]), ("IFFT", [2], [360]), ("IRFFT", [], [1024]), ("RFFT", [], [600])
    )


def test_several_dimensions():
    check(np.float32, ("FFT", [2], [3, 4, 5]), ("RFFT", [], [5, 6]), ("IRFFT", [2], [3, 4, 38]))


def test_nan_stays_in_its_row():
    f = aotxla.compile(
        "ENTRY e { x = f32[3,8] parameter(0) y = c64[3,5] fft(x), fft_type=RFFT, fft_length={8} }"
    )
    x = np.ones((3, 8), np.float32)
    x[1, 2] = np.nan
    assert np.isnan(f(x)).any(axis=1).tolist() == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_roots_that_are_computed_in_place_of_long_tables(real, monkeypatch):
    monkeypatch.setattr(fft, "_LONGEST_TABLE", 64)
    check(real, ("RFFT", [], [1024]), ("IRFFT", [2], [720]), ("FFT", [2], [131]), ("IFFT", [], [137]))


@pytest.mark.parametrize(
    ("kind", "n"), [("FFT", 1 << 26), ("IFFT", 100_000_007), ("IRFFT", 1 << 30), ("IRFFT", 3**17)]
)
def test_a_long_transform_has_small_tables(kind, n):
    operand, result = (n // 2 + 1, "f32") if kind == "IRFFT" else (n, "c64")
    line = f"y = {result}[{n}] fft(c64[{operand}] parameter(0)), fft_type={kind}, fft_length={{{n}}}"
    entry = rewrite(parse(f"ENTRY e {{ {line} }}").entry, fft.RULES)
    assert sum(node.shape.bytes for node in entry.nodes if node.opcode == "constant") < 1 << 20
