"""Both examples, started as their users start them, against JAX on as many devices."""

import os
import re
import runpy
import sys

import numpy as np
import pytest
from c_programs import REPOSITORY, run
from mpi_jobs import SCRIPTS, SETTINGS, mpiexec, needs_mpich, on_devices

from aotxla.toolchain import folders

pytestmark = [pytest.mark.slow, needs_mpich]

EXAMPLES = {"stencil": "poisson.py", "training": "regression.py"}


def expected_of_stencil(script, mesh):
    relax, (u, source), changes = script["solver"](mesh), script["problem"](), []
    for _ in range(script["ROUNDS"]):
        result = relax(u, source)
        u = result["field"]
        changes.append(result["change"])
    return [*changes, np.sum(np.asarray(u), dtype=np.float64)]


def expected_of_training(script, mesh):
    step, (layers, x, y), losses = script["trainer"](mesh), script["problem"](), []
    for _ in range(script["STEPS"] + 1):
        result = step(layers, x, y)
        layers = result["layers"]
        losses.append(float(result["loss"]))
    assert losses[-1] < losses[0] / 2
    return losses[::20]


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example, ranks, tmp_path, monkeypatch):
    path = REPOSITORY / "examples" / example / EXAMPLES[example]
    script = runpy.run_path(str(path))
    expected = globals()[f"expected_of_{example}"](script, on_devices(script["mesh_of"](ranks)))

    def check(output):
        figures = [float(line.split()[1]) for line in output.splitlines() if line[:4] in "change total loss"]
        np.testing.assert_allclose(figures, expected, rtol=1e-4)

    check(mpiexec(ranks, sys.executable, path))
    monkeypatch.setenv("PATH", str(SCRIPTS), prepend=os.pathsep)
    settings = [f"-Daotxla_DIR={folders.CMAKE}", f"-DPython3_EXECUTABLE={sys.executable}", f"-DRANKS={ranks}"]
    run(
        "cmake",
        "-S",
        path.parent,
        "-B",
        tmp_path,
        "-GNinja",
        *settings,
        "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror",
    )
    check(run("cmake", "--build", tmp_path, "--target", "run", env=os.environ | SETTINGS))


def test_the_manuals_script(tmp_path):
    page = (REPOSITORY / "docs" / "mpi.md").read_text()
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    mpiexec(2, sys.executable, tmp_path / "run.py")
