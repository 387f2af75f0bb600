"""What the first release made public keeps working, and what it stored keeps opening."""

import contextlib
import json
import os
import pickle
import platform
import re
import shutil
import sys
import sysconfig

import numpy as np
import pytest
from c_programs import REPOSITORY, run, run_main, scale_module
from make_stored import STORED, build_libraries, command_flags, exported_symbols, python_parameters
from models import STATE, W, X

import aotxla

PUBLIC = json.loads((STORED / "public.json").read_text())

needs_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the stored libraries are for x86-64"
)

OLD_APPLICATION = """
#include "check.h"
#include "step.h"
static _Alignas(64) char workspace[1 << 16];
int main(void) {
  static float total[STEP_STATE_TOTAL_SIZE], x[STEP_X_DIM0] = {4}, new_total[24], largest;
  int32_t count = 2, new_count;
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.workers = 2;
  options.pool = step_pool_create(2);
  options.parallel_for = step_pool_parallel_for;
  CHECK(step_workspace_bytes(2) <= sizeof workspace);
  CHECK(step_run(&options, workspace, &count, total, x, &new_count, new_total, &largest) == AOTXLA_OK);
  CHECK(new_count == 3 && new_total[0] == -3 && new_total[6] == 3 && largest == 4);
  CHECK(step_run(NULL, NULL, &count, total, x, &new_count, new_total, &largest) == AOTXLA_INVALID_CALL);
  step_pool_destroy(options.pool);
  return 0;
}
"""

SWITCHES = [
    *("fast_math", "no_nans", "no_infinities", "fast_min_max", "flush_subnormals", "optimize_size"),
    *("profile", "debug_info", "dump_constants"),
]
CMAKE_PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES C)
find_package(aotxla CONFIG REQUIRED)
aotxla_add_library(one SOURCE a.hlo NAME first TARGET plain CONSTANTS w.npz DIMS n=3 CUSTOM_CALLS f=my_f
                   DEPENDS helper.py CFLAGS -DMINE LOG y DUMP stages SHARED PORTABLE NO_THREADS
                   SELF_TEST INPUTS x.npz TOLERANCE 0.5 {" ".join(SWITCHES).upper()})
aotxla_add_library(two ENTRIES a=a.hlo b=b.hlo SEPARATE_WEIGHTS)
get_target_property(weights two AOTXLA_WEIGHTS)
message(STATUS "weights in ${{weights}}")
"""


def check_step(step):
    state, [largest, nothing] = step(STATE, x=X)
    assert (state["count"], largest, nothing) == (3, 10, None)
    np.testing.assert_array_equal(state["total"], 1 + X @ W)


@needs_x86_linux
def test_a_stored_library():
    check_step(aotxla.load(STORED / "libstep.so"))


@needs_x86_linux
def test_a_stored_library_with_entry_points_and_a_file_of_weights():
    entries = aotxla.load_entries(STORED / "libpair.so", weights=STORED / "pair.weights")
    np.testing.assert_array_equal(entries["project"](X), X @ W)
    np.testing.assert_array_equal(entries["rows"](), W.sum(1))


@needs_x86_linux
def test_a_stored_pickle_opens_and_pickles_again():
    stored = pickle.loads((STORED / "functions.pickle").read_bytes())
    for functions in (stored, pickle.loads(pickle.dumps(stored))):
        check_step(functions["step"])
        np.testing.assert_array_equal(functions["project"].call_flat(X), [X @ W])


def test_a_stored_export():
    check_step(aotxla.compile(STORED / "step.hlo"))


def test_python_names_and_parameters():
    assert set(PUBLIC["names"]) <= set(aotxla.__all__) <= set(dir(aotxla))
    current = python_parameters()
    for name, released in PUBLIC["parameters"].items():
        assert current[name]["positions"][: len(released["positions"])] == released["positions"], name
        assert set(released["keywords"]) <= set(current[name]["keywords"]), name


def test_python_options_and_attributes(tmp_path, capsys):
    options = {"target": "native", "cflags": "-DMINE", "log": ["y"], "dump": tmp_path}
    options |= {"separate_weights": tmp_path / "scale.weights", **dict.fromkeys(SWITCHES, True)}
    f = aotxla.compile(scale_module(2).replace("[3]", "[300]"), **options)
    assert isinstance(f, aotxla.Executable) and f.name == "scale"
    out = np.empty(300, np.float32)
    assert f.call_flat(np.ones(300, np.float32), out=[out])[0] is out and out[0] == 2
    assert "2." in capsys.readouterr().out
    assert f.profile(reset=True)[0]._fields[:4] == ("name", "instructions", "python_line", "ticks")


@pytest.mark.parametrize("command", PUBLIC["flags"])
def test_command_line_flags(command):
    assert set(PUBLIC["flags"][command]) <= set(command_flags(command))


def test_cmake_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    settings = [f"-Daotxla_DIR={REPOSITORY / 'cmake'}", f"-DPython3_EXECUTABLE={sys.executable}"]
    assert "two.weights" in run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", *settings)
    rules = (tmp_path / "build" / "build.ninja").read_text()
    for words in [
        *(f"--{switch.replace('_', '-')}" for switch in SWITCHES),
        *("--name=first", "--target=plain", "--constants=", "--dim=n=3", "--custom-call=f=my_f", "--log=y"),
        *("--dump=", "--portable", "--self-test", "--inputs=", "--tolerance=0.5", "--entry=b="),
        *("--separate-weights", "helper.py", "-DMINE", "-DAOTXLA_NO_THREADS", "libone.so", "one_self_test"),
    ]:
        assert words in rules


@needs_x86_linux
def test_c_symbols_macros_and_an_application_built_with_the_old_header(tmp_path):
    def macros(header):
        return set(re.findall(r"(?m)^#define (\w+)", header.read_text()))

    pytest.importorskip("jax")
    with contextlib.chdir(tmp_path):
        build_libraries("--cflags=-O0")
    for name in ("step", "pair"):
        library, header = f"lib{name}.so", f"{name}.h"
        assert set(exported_symbols(STORED / library)) <= set(exported_symbols(tmp_path / library))
        assert macros(STORED / header) <= macros(tmp_path / header)
    run_main(OLD_APPLICATION, tmp_path, "libstep.a")
    shutil.copy(STORED / "step.h", tmp_path)
    run_main(OLD_APPLICATION, tmp_path, "libstep.a")
