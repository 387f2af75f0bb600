"""Builds Python extensions through cffi's API mode, beside a build's other jobs."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import selectors
import shlex
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import cffi

from aotxla.toolchain import cache as build_cache
from aotxla.toolchain.cc import Toolchain
from aotxla.toolchain.jobs import Command, Jobs

_QUOTED_LINES = 10
_ALREADY_COMPILED = ("/bin/sh", "-c", ":")

_idle: dict[int, list[subprocess.Popen[bytes]]] = {}  # by process: a forked child starts servers of its own
_failed: set[Toolchain] = set()


@dataclass(frozen=True)
class Extension:
    name: str
    declarations: str  # for `cdef`
    source: str  # for `set_source`
    flags: Command  # for that source alone; they may name folders, so they are no part of the key

    @cached_property
    def key(self) -> str:
        python = sys.version, sysconfig.get_config_var("EXT_SUFFIX"), cffi.__version__
        return build_cache.key_of(*python, self.name, self.declarations, self.source)


def can_build(toolchain: Toolchain) -> bool:
    return _has_headers() and bool(sys.executable) and toolchain not in _failed


@cache
def _has_headers() -> bool:
    return Path(sysconfig.get_path("include"), "Python.h").is_file()


class Build:
    """It compiles the extension's source at once, and links when told. Leaving the `with` block ends it."""

    def __init__(
        self,
        extension: Extension,
        toolchain: Toolchain,
        jobs: Jobs,
        objects: Sequence[str] = (),
        libraries: Sequence[str] = (),
    ) -> None:
        """`objects` need not exist yet. They and `libraries` are named from the jobs' folder."""
        self._name, self._toolchain, self._folder = extension.name, toolchain, jobs.folder
        options = {
            "extra_objects": objects,
            "extra_link_args": libraries,
            "extra_compile_args": extension.flags,
        }
        # Reading Python.h takes longer than compiling a small model, so this object is cached like any other.
        self._object = jobs.folder / f"{extension.name}.o"
        self._key = build_cache.key_of(extension.key, toolchain.identity(jobs))
        self._is_cached = bool(cached := build_cache.find(self._key))
        if cached:
            self._object.symlink_to(cached)
        compiler = _ALREADY_COMPILED if cached else toolchain.compiler
        settings = {"CC": shlex.join(compiler), "TMPDIR": str(jobs.folder)}
        request = {
            "name": extension.name,
            "declarations": extension.declarations,
            "source": extension.source,
            "options": options,
            "linker": shlex.join(toolchain.linker),
            "environment": os.environ | dict.fromkeys(("CFLAGS", "CPPFLAGS", "LDFLAGS"), "") | settings,
        }
        (jobs.folder / "request.json").write_text(json.dumps(request))
        (jobs.folder / "messages").touch()
        self._server: subprocess.Popen[bytes] | None = _take_server(jobs.group)
        self._say(json.dumps([str(jobs.folder), jobs.group]))

    def __enter__(self) -> Build:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._server:
            _end(self._server)

    def link(self) -> None:
        self._say("ready")

    def has_ended(self) -> bool:
        assert self._server and self._server.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._server.stdout, selectors.EVENT_READ)
            return bool(selector.select(0))

    def result(self) -> Path | None:
        """The module's file. A model runs without one, so a failure is only a warning."""
        assert self._server and self._server.stdout
        if self._server.stdout.readline():
            _idle.setdefault(os.getpid(), []).append(self._server)
            self._server = None
            if not self._is_cached:
                build_cache.store(self._key, self._object)
            return self._folder / "module.so"
        _failed.add(self._toolchain)
        messages = "\n".join(
            (self._folder / "messages").read_text(errors="replace").splitlines()[-_QUOTED_LINES:]
        )
        warnings.warn(
            f"cffi cannot build {self._name}. Models run without it, but calls may take some "
            f"microseconds longer:\n{messages or 'check that setuptools is installed'}",
            RuntimeWarning,
            stacklevel=1,
        )
        return None

    def _say(self, line: str) -> None:
        assert self._server and self._server.stdin
        with contextlib.suppress(BrokenPipeError):  # `result` reports it
            self._server.stdin.write(f"{line}\n".encode())


def _take_server(group: int) -> subprocess.Popen[bytes]:
    """One serves one build at a time, and ends with its input."""
    with contextlib.suppress(KeyError, IndexError):
        while (server := _idle[os.getpid()].pop()).poll() is not None:
            _end(server)
        return server
    script = Path(__file__).with_name("cffi_server.py")
    return subprocess.Popen(
        [sys.executable, "-I", "-S", script, *map(os.path.abspath, filter(None, sys.path))],
        bufsize=0,
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=group,
    )


def _end(server: subprocess.Popen[bytes]) -> None:
    with server:
        server.kill()


@atexit.register
def _end_idle() -> None:
    for server in _idle.pop(os.getpid(), ()):
        _end(server)
