"""Generated sources build without warnings, and stay within their stated stack."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import stack_usage
from c_programs import STRICT, generate, lookup_module, run

from aotxla.targets.flags import c_flags
from aotxla.targets.processors import find_target

VARIOUS = """HloModule various
less { ROOT less = pred[] compare(f32[] parameter(0), f32[] parameter(1)), direction=LT }
sum { ROOT sum = f32[] add(f32[] parameter(0), f32[] parameter(1)) }
ENTRY main {
  x = f32[96,96] parameter(0)
  z = c64[32] parameter(1)
  flags = pred[3] parameter(2)
  half = bf16[2] parameter(3)
  product = f32[96,96] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  factor = f32[96,96] cholesky(f32[96,96] sine(product)), lower=true
  sums = f32[96] reduce(f32[96,96] exponential(factor), f32[] constant(0)), dimensions={1}, to_apply=sum
  sorted = f32[96] sort(sums), dimensions={0}, to_apply=less
  spectrum = c64[32] fft(z), fft_type=FFT, fft_length={32}
  square = c64[32,32] broadcast(z), dimensions={1}
  solved = c64[32,32] triangular-solve(square, square), left_side=true, lower=true, unit_diagonal=true
  ROOT y = (c128[2], s4[2]) custom-call(sorted, spectrum, solved, flags, half), custom_call_target="theirs"
}
"""


@pytest.mark.parametrize(("compiler", "target"), [("gcc", "native"), ("gcc", "plain"), ("clang", "native")])
def test_no_warning_and_no_more_stack_than_stated(compiler, target, tmp_path):
    """Including the header makes the compiler compare the two declarations of the custom call."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    folder = tmp_path / "out"
    units = generate(VARIOUS, folder, "--target", target, "--custom-call", "theirs=theirs")
    flags = [*STRICT, *c_flags(find_target(target)), "-I.", "-includevarious.h"]
    flags += stack_usage.FLAGS if compiler == "gcc" else ["-fstack-usage"]
    run(compiler, *flags, "-c", *(unit for unit in units if "pool" not in unit.name), cwd=folder)

    if compiler == "gcc":
        used = stack_usage.deepest(folder, "various_run")
    else:  # it gives no call graph
        rows = (row for path in folder.glob("*.su") for row in path.read_text().splitlines())
        used = sum(sorted(int(row.split("\t")[1]) for row in rows)[-8:])
    stated = int(re.search(r"VARIOUS_STACK_BYTES (\d+)", (folder / "various.h").read_text())[1])
    assert 256 < used <= stated <= 64 << 10


MATH = """HloModule math
ENTRY main {
  x = f32[32] parameter(0)
  wide = f64[32] convert(x)
  is_nan = pred[32] compare(x, x), direction=NE
  ROOT y = tuple(exponential(x), sine(x), log(x), power(x, x), exponential(wide), is_nan, is-finite(x))
}
"""
SAFE_FLAGS = "-O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math -fno-signed-zeros -freciprocal-math"
FLOATING_POINT_FLAGS = {  # with whether a build is refused, or else None if that depends on the version
    "gcc": {
        SAFE_FLAGS: False,
        "-ffp-contract=off -frounding-math": False,
        "-Ofast": True,
        "-ffast-math": True,
        "-funsafe-math-optimizations": True,
        "-fassociative-math -fno-signed-zeros -fno-trapping-math": True,
        "-ffinite-math-only": True,
        "-fsingle-precision-constant": True,
    },
    "clang": {
        SAFE_FLAGS: False,
        "-ffp-model=strict": False,
        "-funsafe-math-optimizations": False,
        "-fassociative-math -fno-signed-zeros -fno-trapping-math": False,
        "-ffast-math -fno-finite-math-only": None,
        "-ffp-model=fast": None,
        "-Ofast": True,
        "-ffast-math": True,
        "-ffinite-math-only": True,
        "-fno-honor-nans": True,
        "-fno-honor-infinities": True,
    },
}


@pytest.fixture(scope="module")
def self_test(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags") / "out"
    x = np.float32([np.nan, np.inf, -np.inf, *np.arange(1, 30) / 4])
    np.savez(inputs := folder.with_name("inputs.npz"), x=x)
    return generate(MATH, folder, "--name", "model", "--self-test", "--inputs", inputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "flags"), [(cc, x) for cc, cases in FLOATING_POINT_FLAGS.items() for x in cases]
)
def test_a_floating_point_flag_is_refused_or_harmless(compiler, flags, self_test, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    command = [compiler, "-O2", "-march=native", *flags.split(), *self_test, "-lm", "-pthread"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert FLOATING_POINT_FLAGS[compiler][flags] in (None, built.returncode != 0), built.stderr
    if built.returncode:
        assert re.search("-fno-fast-math|build_without_", built.stderr)
    else:
        run(tmp_path / "a.out")


@pytest.mark.skipif(not shutil.which("tcc"), reason="tcc is not installed")
def test_a_compiler_that_cannot_include_the_constants_is_told_the_remedy(tmp_path):
    generate(lookup_module(0), tmp_path / "out")
    command = ["tcc", "-c", "lookup_constants.c"]
    done = subprocess.run(command, cwd=tmp_path / "out", capture_output=True, text=True)
    assert done.returncode and "--portable" in done.stderr


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_large_constants_build_for_webassembly(tmp_path):
    generate(lookup_module(100), tmp_path / "out", "--target", "plain")
    run("clang", "--target=wasm32", "-ffreestanding", "-c", "lookup_constants.c", cwd=tmp_path / "out")
    assert np.arange(100, 4196, dtype="<i4").tobytes() in (tmp_path / "out/lookup_constants.o").read_bytes()
