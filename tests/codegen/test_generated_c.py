"""Generated sources build without warnings, and stay within their stated stack."""

import re
import shutil

import pytest
import stack_usage
from c_programs import STRICT, generate, run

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
