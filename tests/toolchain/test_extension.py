"""`aotxla.compile` builds a model's module through cffi, and leaves the rest of the process alone."""

import gc
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from c_programs import run, scale_module

import aotxla
from aotxla.toolchain import extension

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def running_code():
    rows = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    return {row[5] for row in rows if "x" in row[1] and len(row) == 6}


def compile_and_find(factor):
    """The function, and the symbols of the file that it runs from."""
    before = running_code()
    f = aotxla.compile(scale_module(factor))
    assert f([1, 2, 3]).tolist() == [factor, 2 * factor, 3 * factor]
    [file] = running_code() - before
    return f, run("nm", "--dynamic", file)


@pytest.fixture(scope="module", autouse=True)
def warm(build_cache):
    aotxla.compile(scale_module(100))


def test_the_model_runs_from_cffis_module_and_pickles_without_python(tmp_path):
    before = running_code()
    f, symbols = compile_and_find(101)
    assert "T PyInit__aotxla_model" in symbols and "T scale_run\n" in symbols

    (tmp_path / "pickled.so").write_bytes(f.__getstate__()["library"])
    assert "Py" not in run("nm", "--dynamic", tmp_path / "pickled.so")
    assert pickle.loads(pickle.dumps(f))([1, 0, 0])[0] == 101

    again = aotxla.compile(scale_module(101))
    del f
    assert again([1, 0, 0])[0] == 101
    del again
    assert running_code() <= before
    assert not [x for x in gc.get_objects() if type(x).__name__ == "Lib" and "_aotxla_model" in repr(x)]


def test_threads_compile_at_once_and_see_no_change_of_folder(monkeypatch):
    monkeypatch.delattr(os, "chdir")
    with ThreadPoolExecutor(2) as threads:
        functions = threads.map(aotxla.compile, [scale_module(102), scale_module(103)])
        assert [f([1, 0, 0])[0] for f in functions] == [102, 103]


def test_a_server_is_reused_and_replaced_if_it_dies():
    server = extension._idle[os.getpid()][-1]
    compile_and_find(104)
    assert extension._idle[os.getpid()][-1] is server
    server.kill()
    server.wait()
    assert "PyInit" in compile_and_find(105)[1]


def test_without_pythons_headers_the_library_is_opened(monkeypatch):
    monkeypatch.setattr(extension, "_has_headers", lambda: False)
    assert "Py" not in compile_and_find(106)[1]


def test_a_failure_of_cffis_build_is_one_warning(tmp_path, monkeypatch):
    script = 'case "$*" in *_aotxla_model.c*) echo no Python here; exit 1;; esac'
    (tmp_path / "cc").write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("cc")} "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    with pytest.warns(RuntimeWarning, match="no Python here") as warned:
        assert "Py" not in compile_and_find(107)[1] + compile_and_find(108)[1]
    assert len(warned) == 1
