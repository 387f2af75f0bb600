"""Cross builds with the example toolchain files, run under each one's emulator."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import REPOSITORY, aotxla, run

from aotxla.targets.flags import c_flags
from aotxla.targets.processors import PLAIN
from aotxla.toolchain import folders

TOOLCHAINS = REPOSITORY / "examples" / "toolchains"
PROGRAMS = {
    "aarch64-linux": ["aarch64-linux-gnu-gcc", "qemu-aarch64"],
    "cortex-m4": ["arm-none-eabi-gcc", "qemu-system-arm"],
    "windows": ["x86_64-w64-mingw32-gcc"],
    "strict-c99": ["cc"],
    "wasm32-wasi": ["clang", "wasm-ld", "node"],
}
CORTEX_M4 = ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
FLASH = range(0x0800_0000, 0x0810_0000)

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES C)
find_package(aotxla CONFIG REQUIRED)
add_compile_options(-Wall -Wextra -Werror)
enable_testing()
aotxla_add_library(model SOURCE "{model}" SELF_TEST TOLERANCE 1e-5 {options})
"""

SCRIPT = """
import numpy as np
from test_targets import tour
model = tour, (np.random.default_rng(0).standard_normal((37, 70), np.float32),)
"""

FLOATS = """
import jax, jax.numpy as jnp, numpy as np
from jax import lax

UNARY = "sin cos tan exp expm1 log log1p sqrt cbrt tanh sinh arcsin arccos arctan floor rint"

def control(x, y, a, big, key):
    return (
        [getattr(jnp, name)(x) for name in UNARY.split()],
        [jnp.arctan2(x, y), jnp.hypot(x, y), x**3, 0.1 * x / y, lax.rsqrt(x), lax.erf(x)],
        [jax.nn.sigmoid(x), jax.nn.softmax(big), big.var(), big @ big, jnp.sort(x), x.astype(int) * y],
        [jnp.linalg.solve(a, x), jnp.linalg.solve(big, big[0]), jnp.linalg.cholesky(a), jnp.linalg.qr(a)],
        [jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.fft.rfft(big[0]), jax.random.normal(key, (3,))],
    )

x = np.ones(3, "f4")
model = control, (x, x, np.eye(3, dtype="f4"), np.eye(20, dtype="f4"), jax.random.key(0))
"""

# Paints the free stack, and sees how much of the paint a run covers. A huge angle takes libm's deepest path.
KALMAN_RAM = """
#include <stdio.h>
#include "cartpole.h"
static _Alignas(64) char workspace[CARTPOLE_WORKSPACE_BYTES(1)];
static float mean[4] = {0, 1e20f}, covariance[16], measurement[2], force;
int main(void) {
  volatile unsigned *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  int words = 4096;
  for (int i = 1; i <= words; i++) top[-i] = 0xA5A5A5A5;
  const int status = cartpole_run(NULL, workspace, mean, covariance, measurement, mean, covariance, &force);
  while (top[-words] == 0xA5A5A5A5) words--;
  printf("%d %d", (int)sizeof workspace, 4 * words);
  return status;
}
"""


def tour(x):
    """A matrix multiply by weights, vector math, reductions and sorts, with sizes that leave remainders."""
    weights = np.random.default_rng(1).standard_normal((70, 83), np.float32) / 8
    hidden = x @ weights
    return {
        "product": hidden,
        "gram": x @ x.T,
        "math": jnp.tanh(x) + jnp.exp(x) * jnp.sin(x) + jnp.log(jnp.abs(x)) + jax.lax.erf(x),
        "softmax": jax.nn.softmax(hidden).sum(axis=0),
        "largest": jnp.argmax(x, axis=1),
        "sorted": jnp.sort(x[:4].ravel()),
        "order": jnp.argsort(x[:5]),
    }


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{' and '.join(missing)} must be installed")


@pytest.fixture(autouse=True)
def tools_on_path(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    (folder / "tour.py").write_text(SCRIPT)
    assert aotxla("export", f"{folder}/tour.py:model", "-o", folder / "tour.hlo") == 0
    return folder / "tour.hlo"


def build(source, folder, toolchain):
    needs(*PROGRAMS[toolchain])
    settings = [f"-Daotxla_DIR={folders.CMAKE}", f"-DPython3_EXECUTABLE={sys.executable}"]
    settings.append(f"-DCMAKE_TOOLCHAIN_FILE={TOOLCHAINS / toolchain}.cmake")
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *settings)
    run("cmake", "--build", folder)


def build_tour(model, folder, toolchain, options=""):
    (folder / "CMakeLists.txt").write_text(PROJECT.format(model=model, options=options))
    build(folder, folder / "build", toolchain)
    return folder / "build"


def ctest(folder):
    return run("ctest", "--test-dir", folder, "--verbose", "--timeout", "200", "--no-tests=error")


def link_alone(library, name):
    """With no system calls to link to, so malloc cannot be in it. Gives its bytes of code, data and bss."""
    image = library.with_suffix(".elf")
    flags = ["-nostartfiles", f"-Wl,--gc-sections,--entry={name}_run"]
    run("arm-none-eabi-gcc", *CORTEX_M4, *flags, library, "-lm", "-o", image)
    return [int(size) for size in run("arm-none-eabi-size", image).splitlines()[1].split()[:3]]


def kalman_ram(folder):
    (folder / "ram.c").write_text(KALMAN_RAM)
    board = TOOLCHAINS / "stm32f405"
    flags = ["--specs=rdimon.specs", "-nostartfiles", "-Wl,--gc-sections", "-T", board / "memory.ld"]
    inputs = ["-Icartpole.aotxla", "ram.c", board / "startup.c", "libcartpole.a", "-lm"]
    run("arm-none-eabi-gcc", *CORTEX_M4, "-O2", *flags, *inputs, "-o", "ram", cwd=folder)
    emulator = [
        "qemu-system-arm",
        "-machine",
        "netduinoplus2",
        "-nodefaults",
        "-display",
        "none",
        "-semihosting",
    ]
    return map(int, run(*emulator, "-kernel", folder / "ram", timeout=60).split())


@pytest.mark.slow
def test_aarch64_uses_neon(model, tmp_path):
    folder = build_tour(model, tmp_path, "aarch64-linux")
    assert "model passed its self-test" in ctest(folder)
    assert "fmla\tv" in run("aarch64-linux-gnu-objdump", "-d", folder / "libmodel.a")


@pytest.mark.slow
def test_cortex_m_keeps_its_weights_in_flash(model, tmp_path):
    folder = build_tour(model, tmp_path, "cortex-m4")
    assert "model passed its self-test" in ctest(folder)
    symbols = [line.split() for line in run("arm-none-eabi-nm", folder / "model_self_test").splitlines()]
    assert next(int(words[0], 16) for words in symbols if words[-1] == "model_constants") in FLASH
    flash, _, _ = link_alone(folder / "libmodel.a", "model")
    assert flash > 70 * 83 * 4


@pytest.mark.slow
def test_an_f32_model_links_nothing_for_doubles_on_a_cortex_m4(tmp_path):
    """Once linked, since a float function of the C library may itself compute in doubles."""
    needs("arm-none-eabi-gcc")
    (tmp_path / "floats.py").write_text(FLOATS)
    options = "--name=f", "--target=plain", "-o", tmp_path
    assert aotxla("generate", tmp_path / "floats.py:model", *options) == 0
    link = ["-nostartfiles", "-ffunction-sections", "-Wl,--gc-sections,--entry=f_run", "-lm", "-o", "image"]
    sources = ["-DAOTXLA_NO_THREADS", *tmp_path.glob("*.c")]
    run("arm-none-eabi-gcc", *CORTEX_M4, *c_flags(PLAIN), *sources, *link, cwd=tmp_path)
    symbols = run("arm-none-eabi-nm", tmp_path / "image")
    assert " f_compute\n" in symbols
    assert re.findall(r"__aeabi_(?:c?d\w+|\w+2d)\b", symbols) == []


@pytest.mark.slow
def test_windows(model, tmp_path, monkeypatch):
    folder = build_tour(model, tmp_path, "windows")
    assert (folder / "model_self_test.exe").read_bytes().startswith(b"MZ")
    if not shutil.which("wine"):
        pytest.skip("the program is only linked: wine must be installed to run it")
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    monkeypatch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml=")  # or it offers to download .NET and a browser
    try:
        assert "model passed its self-test" in ctest(folder)
    finally:
        subprocess.run(["wineserver", "--kill"], check=False)  # the one of this prefix
        shutil.rmtree(tmp_path / "wine", ignore_errors=True)


@pytest.mark.slow
def test_webassembly_uses_simd(model, tmp_path):
    folder = build_tour(model, tmp_path, "wasm32-wasi")
    assert "-msimd128" in run("ninja", "-C", folder, "-t", "commands")
    assert "model passed its self-test" in ctest(folder)


@pytest.mark.slow
def test_strict_c99(model, tmp_path):
    folder = build_tour(model, tmp_path, "strict-c99", "TARGET plain PORTABLE NO_THREADS")
    assert "-std=c99" in run("ninja", "-C", folder, "-t", "commands")
    assert "model passed its self-test" in ctest(folder)


def test_tcc(model, tmp_path):
    """A compiler that is neither gcc nor clang, on sources that are tuned for vectors."""
    needs("tcc")
    assert aotxla("generate", model, "-o", tmp_path, "--target=avx2", "--portable", "--self-test") == 0
    run(
        "tcc",
        "-Wall",
        "-Werror",
        "-DAOTXLA_NO_THREADS",
        *tmp_path.glob("*.c"),
        "-lm",
        "-o",
        tmp_path / "test",
    )
    assert "passed its self-test" in run(tmp_path / "test")


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", ["aarch64-linux", "cortex-m4"])
def test_kalman_filter(toolchain, tmp_path):
    build(REPOSITORY / "examples" / "kalman", tmp_path, toolchain)
    output = ctest(tmp_path)
    assert "cartpole passed its self-test" in output and "The pole is balanced." in output
    if toolchain == "cortex-m4":
        flash, data, bss = link_alone(tmp_path / "libcartpole.a", "cartpole")
        workspace, stack = kalman_ram(tmp_path)
        print(f"bytes of flash {flash}, static RAM {data + bss}, workspace {workspace}, stack {stack}")
        assert flash < 16 << 10 and data + bss == 0 and 100 < stack < 2 << 10
