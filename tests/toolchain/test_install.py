"""Ways to install aotxla, and machines that lack a compiler."""

import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from c_programs import REPOSITORY, run

pytestmark = pytest.mark.slow

CONTROLLER = REPOSITORY / "examples" / "controller"

WITHOUT_A_COMPILER = """
import shutil, warnings
import numpy as np
import aotxla
warnings.simplefilter("error")  # such as that the extension for calls could not be built
assert not shutil.which("cc")
f = aotxla.compile("ENTRY e { x = f32[64] parameter(0) ROOT y = f32[64] exponential(x) }")
x = np.linspace(-3, 3, 64, dtype=np.float32)
np.testing.assert_allclose(f(x), np.exp(x), rtol=1e-6)
np.testing.assert_allclose(aotxla.load("out/libmodel.so")(x), np.exp(x), rtol=1e-6)
"""


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def install(folder, requirement):
    """A new environment, with only what the requirement brings. Gives its folder of programs."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    return folder / "bin"


def build_controller(programs, folder):
    cmake_dir = Path(run(programs / "aotxla", "--cmake-dir", cwd=folder).strip())
    assert cmake_dir.is_relative_to(programs.parent)
    source, build = shutil.copytree(CONTROLLER, folder / "project"), folder / "build"
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-Daotxla_DIR={cmake_dir}", env=environment)
    assert f"AOTXLA_EXECUTABLE:FILEPATH={programs / 'aotxla'}" in (build / "CMakeCache.txt").read_text()
    run("cmake", "--build", build, env=environment)
    run(build / "balance")


def ship_controller(programs, folder):
    """As a wheel and as a JavaScript module, which must agree."""
    flags = [CONTROLLER / "controller.hlo", "--name=controller", "-o", "shipped"]
    wheel = run(programs / "aotxla", "wheel", *flags, "--target=plain", cwd=folder).strip()
    run(sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-index", folder / wheel)
    script = "import controller; print(controller.run([0.1, 0])['torque'])"
    torque = float(run(programs / "python", "-I", "-c", script))
    assert torque < 0
    if not shutil.which("node") or not os.path.isdir("/usr/include/wasm32-wasi"):
        pytest.skip("node, and clang with Debian's wasi-libc, must be installed")
    run(
        programs / "aotxla",
        "compile",
        *flags,
        "--target=wasm",
        cwd=folder,
        env=os.environ | {"WASM_CC": "clang"},
    )
    script = "import('./shipped/controller.mjs').then((module) => module.load())"
    script += ".then((model) => console.log(model.run([0.1, 0]).torque))"
    assert float(run("node", "-e", script, cwd=folder)) == pytest.approx(torque, rel=1e-5)


@pytest.mark.lengthy
def test_a_wheel_with_the_cc_extra(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    programs = install(tmp_path / "venv", f"{next(tmp_path.glob('*.whl'))}[cc]")
    build_controller(programs, tmp_path)

    bare = {"PATH": str(programs), "HOME": str(tmp_path)}
    (tmp_path / "model.hlo").write_text(
        "ENTRY e { x = f32[64] parameter(0) ROOT y = f32[64] exponential(x) }"
    )
    run("aotxla", "compile", "model.hlo", "-o", "out", "--name", "model", cwd=tmp_path, env=bare)
    run("python", "-c", WITHOUT_A_COMPILER, cwd=tmp_path, env=bare)
    if os.uname().machine == "x86_64":
        for target, has_avx in (("sse2", False), ("avx2", True)):
            run("aotxla", "compile", "model.hlo", "-o", target, "--target", target, cwd=tmp_path, env=bare)
            code = run("objdump", "-d", *(tmp_path / target).glob("*.a"))
            assert ("%ymm" in code) == has_avx and "%zmm" not in code
    ship_controller(programs, tmp_path)


def test_a_git_url(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this copy of aotxla is not a git repository")
    programs = install(tmp_path / "venv", f"git+{REPOSITORY.as_uri()}")
    build_controller(programs, tmp_path)
    assert "agrees with the evaluator" in run(programs / "aotxla", "check", CONTROLLER / "controller.hlo")
    assert "Install JAX" in run(programs / "aotxla", "bench", CONTROLLER / "controller.hlo", "--seconds=0")
    ship_controller(programs, tmp_path)


def test_a_sweep_on_dask_workers_with_no_compiler(tmp_path):
    import jax
    from dask.distributed import Client, LocalCluster

    def describe_worker():
        import shutil
        import sys

        return shutil.which("cc"), "jax" in sys.modules, "aotxla.pipeline" in sys.modules

    example = runpy.run_path(str(REPOSITORY / "examples" / "sweep" / "sweep.py"))
    bare = {"PATH": str(tmp_path), "CC": "no-compiler", "AOTXLA_CACHE_DIR": str(tmp_path / "cache")}
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, env=bare, **settings) as cluster,
        Client(cluster) as client,
    ):
        exponents = example["sweep"](client)
        assert list(client.run(describe_worker).values()) == [(None, False, False)] * 2
    assert not list((tmp_path / "cache").rglob("*.so"))

    expected = jax.vmap(example["lyapunov_exponent"])(example["DRIVES"][:3])  # chaos would amplify rounding
    np.testing.assert_allclose(exponents[:3], expected, atol=2e-3)
    assert exponents[0] < 0 < exponents[-1]
