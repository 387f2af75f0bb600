"""Times a network that `aotxla_add_library` built in Release beside the same one from `aotxla.compile`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import aotxla
from aotxla.toolchain import folders
from benchmarks.timing import check_agreement, race
from benchmarks.workloads import models

_PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(timed C)
find_package(aotxla CONFIG REQUIRED)
aotxla_add_library(network SHARED SOURCE model.py:model)
"""
_SCRIPT = f"""\
import sys
sys.path.insert(0, {str(Path(__file__).resolve().parents[1])!r})
from benchmarks.cmake_build import model
"""

_work = models.text_encoder()
model = partial(_work.fn, _work.weights), _work.args


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        source, build = Path(name), Path(name, "build")
        (source / "CMakeLists.txt").write_text(_PROJECT)
        (source / "model.py").write_text(_SCRIPT)
        settings = [f"-Daotxla_DIR={folders.CMAKE}", "-DCMAKE_BUILD_TYPE=Release"]
        subprocess.run(["cmake", "-S", source, "-B", build, *settings], check=True, stdout=sys.stderr)
        subprocess.run(["cmake", "--build", build, "--parallel"], check=True, stdout=sys.stderr)
        by_cmake = partial(aotxla.load(build / "libnetwork.so"), *_work.args)
    by_python = partial(aotxla.compile(model[0], *_work.args), *_work.args)
    check_agreement(by_cmake(), by_python())
    times = race(by_cmake, [by_python])
    print(f"CMake {times.ours * 1e6:,.0f} µs, Python {times.theirs * 1e6:,.0f} µs, ratio {times.ratio:.2f}")


if __name__ == "__main__":
    main()
