"""`aotxla.build`, `aotxla.generate` and depfiles."""

import inspect
import re
import sys

import numpy as np
import pytest
from c_programs import aotxla as command
from c_programs import contents, lookup_module, run, scale_module

import aotxla
from aotxla import api, delivery, options
from aotxla.toolchain import folders


def test_python_writes_what_the_command_does(tmp_path):
    (model := tmp_path / "model.hlo").write_text(lookup_module(3))
    flags = ["--name=table", "--target=plain", "--portable", "--no-nans", "--self-test", "--random=2"]
    assert command("generate", model, "-o", tmp_path / "command", *flags) == 0
    same = {"name": "table", "target": "plain", "portable": True, "no_nans": True, "self_test": True}
    header = aotxla.generate(model, output=tmp_path / "python", random=2, **same)
    assert header == tmp_path / "python" / "table.h"
    assert contents(tmp_path / "python") == contents(tmp_path / "command")


def test_every_flag_has_a_keyword(capsys):
    with pytest.raises(SystemExit):
        command("compile", "--help")
    flags = {flag.replace("-", "_") for flag in re.findall(r"\[--([\w-]+)", capsys.readouterr().out)}
    keywords = {*inspect.signature(api._write).parameters, *delivery.NAMES, *options.NAMES}
    assert {flag for flag in flags if not {flag, f"{flag}s"} & keywords} == {"entry"}


def test_a_built_library_loads(tmp_path):
    def affine(x, w, *, power):
        return {"y": (w @ x) ** power}

    x, w = np.ones(2, "f4"), np.array([[1, 2], [3, 4]], "f4")
    chosen = {"constants": {"w": w}, "static_argnames": "power", "separate_weights": True}
    library = aotxla.build(affine, x, w, power=2, output=tmp_path, name="affine", **chosen)
    assert set(contents(tmp_path)) == {"affine.h", "affine.weights", "libaffine.a", "libaffine.so"}
    assert list(aotxla.load(library, weights=tmp_path / "affine.weights")(x, power=2)["y"]) == [9, 49]


@pytest.mark.parametrize(
    "wrong, message",
    [
        ({"portable": "yes"}, "portable must be True or False"),
        ({"self_test": True, "against": "numpy"}, "against must be 'evaluator' or 'xla'"),
        ({"self_test": True, "tolerance": -1}, "tolerance must be finite"),
        ({"random": 1}, "need --self-test"),
        ({"depfile": 3}, "depfile must be a path"),
        ({"depfile": ".."}, "this is a folder"),
        ({"threads": 2}, "no option threads"),
    ],
)
def test_a_refusal_writes_nothing(wrong, message, tmp_path):
    with pytest.raises(aotxla.Error, match=message):
        aotxla.generate(scale_module(2), output=tmp_path / "out", **wrong)
    assert not list(tmp_path.iterdir())


SCRIPT = """
import pathlib, runpy
from parts import gain
offset = runpy.run_path(str(pathlib.Path(__file__).with_name("not imported.py")))["offset"]
model = f"ENTRY main {{ ROOT y = s32[] constant({gain.value + offset}) }}"
"""
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES C)
find_package(aotxla CONFIG REQUIRED)
aotxla_add_library(model SOURCE model.py:model TARGET plain NO_THREADS)
add_executable(app main.c)
target_link_libraries(app PRIVATE model)
"""
MAIN = """#include <stdio.h>
#include "model.h"
static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(1)];
int main(void) {
  model_results out;
  return model_call(NULL, workspace, NULL, &out) || !printf("%d", out.value);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_follows_the_python_files_that_a_script_uses(generator, tmp_path):
    source, build = tmp_path / "my project", tmp_path / "build"
    (source / "parts").mkdir(parents=True)
    files = {"model.py": SCRIPT, "CMakeLists.txt": PROJECT, "main.c": MAIN}
    for name, text in (files | {"parts/gain.py": "value = 1", "not imported.py": "offset = 0"}).items():
        (source / name).write_text(text)
    cmake = (sys.executable, "-m", "cmake")
    settings = [f"-Daotxla_DIR={folders.CMAKE}", f"-DPython3_EXECUTABLE={sys.executable}"]
    run(*cmake, "-S", source, "-B", build, "-G", generator, *settings)

    def built():
        return "Generating C" in run(*cmake, "--build", build), run(build / "app")

    assert built() == (True, "1")
    assert built() == (False, "1")
    (source / "parts/gain.py").write_text("value = 20")
    assert built() == (True, "20")
    (source / "not imported.py").write_text("offset = 300")
    assert built() == (True, "320")
