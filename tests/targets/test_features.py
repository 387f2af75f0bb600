"""The table of processor features, against the C compilers and an emulated processor."""

import platform
import shutil
import subprocess

import pytest
from c_programs import generate, run, scale_module

from aotxla.targets.features import FEATURES, X86_64_V3, X86_64_V4

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

MAIN = """#include "scale.h"
static _Alignas(64) char space[SCALE_WORKSPACE_BYTES(1)];
static float x[3], y[3];
int main(void) { return scale_run(0, space, x, y); }
"""


def macros(*flags):
    lines = run("cc", *flags, "-dM", "-E", "-x", "c", "/dev/null").splitlines()
    return {line.split()[1] for line in lines}


@pytest.mark.parametrize(("features", "level"), [(X86_64_V3, "x86-64-v3"), (X86_64_V4, "x86-64-v4")])
def test_a_target_has_the_features_of_its_level(features, level):
    known = {feature.macro for feature in FEATURES.values()}
    ours = macros(*(f"-m{feature.name}" for feature in features))
    assert {feature.macro for feature in features} <= ours & known == macros(f"-march={level}") & known


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(("flag", "status"), [("-mavx2", 0), ("-mgfni", 2), ("-march=sapphirerapids", 2)])
def test_a_run_checks_what_the_c_compiler_could_use(compiler, flag, status, tmp_path):
    if not (shutil.which(compiler) and shutil.which("qemu-x86_64")):
        pytest.skip(f"{compiler} and qemu-x86_64 must be installed")
    units = generate(scale_module(2), tmp_path / "out", "--target=avx2")
    (tmp_path / "main.c").write_text(MAIN)
    run(compiler, "-mavx2", flag, "-DAOTXLA_NO_THREADS", "-c", *units, cwd=tmp_path)
    run(compiler, "-Iout", "main.c", *tmp_path.glob("*.o"), "-lm", cwd=tmp_path)
    emulated = subprocess.run(["qemu-x86_64", "-cpu", "Haswell", tmp_path / "a.out"], capture_output=True)
    assert emulated.returncode == status
