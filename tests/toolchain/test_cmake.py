"""aotxla_add_library, from a wheel and from a clone."""

import os
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from c_programs import REPOSITORY, lookup_module, run

from aotxla.targets import cost

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES C)
{find_aotxla}
add_custom_command(OUTPUT made.hlo DEPENDS "the model.hlo" VERBATIM
                   COMMAND ${{CMAKE_COMMAND}} -E copy "${{CMAKE_CURRENT_SOURCE_DIR}}/the model.hlo" made.hlo)
aotxla_add_library(model {arguments})
add_executable(app main.c)
target_link_libraries(app PRIVATE model)
"""

MAIN = """
#include <stdio.h>
#include "model.h"
static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(1)];
int main(void) {
  int32_t i = 2, entry;
  if (model_run(NULL, workspace, &i, &entry) != AOTXLA_OK) return 1;
  printf("%d", entry);
}
"""


@pytest.fixture(autouse=True)
def tools_on_path(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


def write_project(folder, find_aotxla, arguments):
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(PROJECT.format(find_aotxla=find_aotxla, arguments=arguments))
    (folder / "main.c").write_text(MAIN)
    (folder / "the model.hlo").write_text(lookup_module(10, size=4))


def configure(source, build, *settings):
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *settings)


@pytest.mark.slow
def test_a_wheel_works_through_find_package(tmp_path):
    """The model changes to one with more files. Its source is itself made by the build."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        cmake_dir = Path(run("aotxla", "--cmake-dir").strip())
        assert cmake_dir.is_relative_to(site)

        source, build = tmp_path / "my project", tmp_path / "my [build]"
        arguments = 'SOURCE "${CMAKE_CURRENT_BINARY_DIR}/made.hlo"'
        write_project(source, "find_package(aotxla CONFIG REQUIRED)", arguments)
        configure(source, build, f"-Daotxla_DIR={cmake_dir}", "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON")
        run("cmake", "--build", build)
        assert run(build / "app") == "12"
        assert "no work to do" in run("cmake", "--build", build)

        (source / "the model.hlo").write_text(lookup_module(500))
        run("cmake", "--build", build)
        assert run(build / "app") == "502"
        assert list(build.glob("*/model_constants_*.bin"))


@pytest.mark.slow
def test_add_subdirectory_with_options(tmp_path):
    source, build = tmp_path / "project", tmp_path / "build"
    arguments = 'SOURCE "the model.hlo" TARGET plain SHARED PORTABLE PROFILE NO_THREADS'
    write_project(source, f'add_subdirectory("{REPOSITORY}" aotxla)', arguments)
    configure(source, build, "-DCMAKE_C_FLAGS=-ffast-math", "-DCMAKE_C_VISIBILITY_PRESET=hidden")
    commands = run("cmake", "--build", build, "--verbose")
    assert run(build / "app") == "12"
    assert "-fopenmp-simd" in commands and "-mavx" not in commands and "-march" not in commands
    assert "pthread_create" not in run("nm", "-D", build / "libmodel.so")


def test_the_runtime_and_the_example_pass_ctest(tmp_path):
    configure(REPOSITORY, tmp_path, "-DCMAKE_C_FLAGS=-Werror")
    run("cmake", "--build", tmp_path)
    assert " out of 5" in run("ctest", "--output-on-failure", cwd=tmp_path)  # which fails if any test does


def test_there_is_a_slot_for_each_file_of_kernels():
    assert f'"{cost.UNITS} * ${{functions}} + ' in (REPOSITORY / "cmake" / "aotxla-slots.cmake").read_text()
