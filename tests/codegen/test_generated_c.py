"""Generated sources build without warnings, and stay within their stated stack."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import stack_usage
from c_programs import STRICT, generate, lookup_module, run, run_main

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
  ROOT y = f32[128] concatenate(exponential(x), sine(x), log(x), power(x, x)), dimensions={0}
}
"""
MATH_MAIN = """
#include <stdio.h>
#include "model.h"
static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(1)];
int main(void) {
  float x[32], y[128];
  for (int i = 0; i < 32; i++) x[i] = (float)(i + 1) / 4;
  if (model_run(NULL, workspace, x, y) != AOTXLA_OK) return 1;
  for (int i = 0; i < 128; i++) printf("%.9g ", y[i]);
}
"""


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@pytest.mark.parametrize("flags", ["-funsafe-math-optimizations", "-ffast-math -fno-finite-math-only"])
def test_clang_does_not_reassociate_the_math_functions(flags, tmp_path):
    units = generate(MATH, tmp_path / "out", "--name", "model")
    flags = ["-O2", "-march=native", *flags.split(), "-Iout"]
    if "__FAST_MATH__" in run("clang", *flags, "-dM", "-E", "-xc", "/dev/null"):
        pytest.skip("this clang owns up to the flags, and so is refused")
    printed = run_main(MATH_MAIN, tmp_path, *flags, *units, compiler="clang")
    x = np.arange(1, 33) / 4
    expected = np.concatenate([np.exp(x), np.sin(x), np.log(x), x**x])
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-6)


SPECIAL_VALUES = """HloModule math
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
    return generate(SPECIAL_VALUES, folder, "--name", "model", "--self-test", "--inputs", inputs)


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
        is_single = flags == "-fsingle-precision-constant"
        assert ("build_without_fsingle_precision_constant" if is_single else "-fno-fast-math") in built.stderr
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
