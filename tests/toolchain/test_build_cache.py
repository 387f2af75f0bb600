"""Building through the cache, and what can go wrong with it."""

import ctypes
import errno
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from aotxla import Error
from aotxla.library.sources import Sources
from aotxla.toolchain import cache, jobs
from aotxla.toolchain.build import cached_library


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    """A cache that holds the runtime's objects."""
    folder = tmp_path_factory.mktemp("warm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AOTXLA_CACHE_DIR", str(folder))
        build("0")
    return folder


@pytest.fixture(autouse=True)
def entries(warm_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("AOTXLA_CACHE_DIR", str(shutil.copytree(warm_cache, tmp_path / "cache")))
    [folder] = (tmp_path / "cache").iterdir()
    return folder


def build(expression, flags=(), link=()):
    unit = f"int user(void);\nint answer(void) {{ return {expression}; }}\n"
    return cached_library(Sources("m1", {"m1.h": "", "m1_compute.c": unit}, {}, {}), flags, link).library


def answer(path):
    return ctypes.CDLL(str(path)).answer()


def test_only_what_changed_is_built(tmp_path, monkeypatch):
    log, compiler = tmp_path / "log", tmp_path / "my cc"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec cc -DVALUE=1 "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    first = build("VALUE")
    log.write_text("")
    assert build("VALUE") == first and log.read_text() == ""
    assert answer(build("VALUE + 1")) == 2
    assert log.read_text().count(" -c ") == 1  # the runtime was not compiled again

    compiler.write_text(compiler.read_text().replace("VALUE=1", "VALUE=30"))
    assert answer(build("VALUE")) == 30


def test_flags_and_processor_are_part_of_the_key(monkeypatch):
    plain = build("1")
    assert build("1", ("-march=native",)) != plain
    monkeypatch.setenv("CC", "cc -DFLAG")
    assert build("1") != plain


def test_linked_sources_and_their_headers_are_part_of_the_key(tmp_path):
    (tmp_path / "user.c").write_text('#include "m1.h"\n#include "value.h"\nint user(void) { return VALUE; }')
    for value in (4, 5):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        assert answer(build("user()", link=[tmp_path / "user.c"])) == value
    with pytest.raises(Error, match=r"missing\.o: no such file"):
        build("user()", link=["missing.o"])


def test_corrupt_entries_are_rebuilt(entries):
    build("1")
    for path in entries.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert answer(build("1")) == 1


def test_concurrent_builds_of_one_library():
    with ThreadPoolExecutor(4) as pool:
        assert [answer(path) for path in pool.map(build, ["8"] * 4)] == [8] * 4


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk(number, entries, monkeypatch):
    def copy(file, folder, real=shutil.copy):
        copied = real(file, folder)
        if folder.startswith(str(entries)):
            raise OSError(number, os.strerror(number))
        return copied

    before = sorted(entries.iterdir())

    def link(file, name):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(shutil, "copy", copy)
    monkeypatch.setattr(os, "link", link)
    with pytest.warns(RuntimeWarning, match=os.strerror(number)):
        assert answer(build("6")) == 6
    assert sorted(entries.iterdir()) == before


def test_a_cache_that_others_can_write_is_not_used(entries):
    assert entries.stat().st_mode & 0o777 == 0o700
    assert build("0").parent == entries
    entries.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users"):
        assert build("0").parent != entries


def test_the_cache_is_bounded_and_sweeps_up_after_a_kill(entries, tmp_path, monkeypatch):
    (entries / "partial-killed").mkdir()
    (entries / "partial-killed" / "library.so").write_bytes(b"half")

    def store(name):
        (tmp_path / name).write_bytes(bytes(100_000))
        return cache.store(cache.key_of(name), tmp_path / name)

    old, used = store("old"), store("used")
    for path in entries.iterdir():
        os.utime(path, (0, 1000 if path == old else 0))
    assert cache.find(cache.key_of("used")) == used
    monkeypatch.setattr(cache, "MAX_BYTES", 250_000)
    new = store("new")
    cache.trim()
    assert set(entries.iterdir()) == {used, new}


def test_a_failing_compiler_is_quoted():
    with pytest.raises(Error, match=r"(?s)C compiler failed.*undeclared"):
        build("unknown")


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(terminal, capsys, monkeypatch):
    monkeypatch.setattr(jobs, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    build("9")
    assert ("compiling m1, 1 of 1 done" in capsys.readouterr().err) == terminal
