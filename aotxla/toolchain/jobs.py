"""Runs a build's commands, several at once, and leaves no process behind."""

from __future__ import annotations

import contextlib
import os
import selectors
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aotxla.errors import Error

Command = tuple[str, ...]

_QUIET_SECONDS = 1.0  # a shorter build shows no progress
_QUOTED_LINES = 30

# It leads the group that the commands join. Its input ends when this process does, even by SIGKILL.
_WATCHDOG = 'trap "" TERM; read nothing; kill -s TERM 0; command -p rm -rf "$0"; kill -s KILL 0'


def refuse_windows() -> None:
    """It has no process groups, on which ending a build depends."""
    if sys.platform == "win32":
        raise Error(
            "error: aotxla does not run a C compiler on Windows\n"
            "  build the sources of `aotxla generate`, or use aotxla_add_library in CMake, or WSL"
        )


class _Job(NamedTuple):
    command: Command
    process: subprocess.Popen[bytes]
    output: list[bytes]


class Jobs:
    """The commands of one build, which run in its folder. Leaving the `with` block ends them."""

    def __init__(self, folder: Path, title: str) -> None:
        refuse_windows()
        self.folder = folder
        self._title = title
        self._started = time.monotonic()
        self._shows_progress = False
        self._cores = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._waiting: deque[Command] = deque()
        # No thread watches them: it would have to wait for the GIL while this one generates the next file.
        self._running = selectors.DefaultSelector()
        self._done = 0

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._watchdog:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)  # a compiler has children of its own
            self._watchdog.communicate()
        for key in self._running.get_map().values():
            with key.data.process as process:
                process.kill()
        self._running.close()
        if self._shows_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    @property
    def group(self) -> int:
        """The process group that ends with the build."""
        if self._watchdog is None:
            self._watchdog = subprocess.Popen(
                ("/bin/sh", "-c", _WATCHDOG, self.folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        return self._watchdog.pid

    def start(self, command: Command) -> None:
        """Commands start in order: now if a core is free, or else in a later call."""
        self._waiting.append(command)
        self._advance(timeout=0)

    def run(self, activity: str, commands: Sequence[Command] = ()) -> None:
        """Returns when these and all that were started have succeeded."""
        self._waiting += commands
        while self._waiting or self._running.get_map():
            self._advance(timeout=0.25 if self._running.get_map() else 0)
            total = self._done + len(self._waiting) + len(self._running.get_map())
            self._show(f"{activity} {self._title}, {self._done} of {total} done")
        self._done = 0

    def output_of(self, command: Command) -> str:
        """It runs at once, beside any others."""
        process = _start(command, self.folder, self.group, messages=subprocess.PIPE)
        output, messages = process.communicate()
        _check(command, process.returncode, messages)
        return output.decode(errors="replace")

    def _advance(self, timeout: float) -> None:
        for key, _ in self._running.select(timeout):
            if text := os.read(key.fd, 1 << 16):
                key.data.output.append(text)
            else:
                self._running.unregister(key.fd)
                command, process, output = key.data
                with process:
                    self._done += 1
                _check(command, process.returncode, b"".join(output))
        while self._waiting and len(self._running.get_map()) < self._cores:
            command = self._waiting.popleft()
            process = _start(command, self.folder, self.group)
            assert process.stdout
            self._running.register(process.stdout, selectors.EVENT_READ, _Job(command, process, []))

    def _show(self, progress: str) -> None:
        seconds = time.monotonic() - self._started
        if seconds > _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            self._shows_progress = True
            print(f"\r\x1b[Kaotxla: {progress} ({seconds:.0f} s)", end="", file=sys.stderr, flush=True)


def _check(command: Command, status: int, messages: bytes) -> None:
    if status != 0:
        lines = [shlex.join(command), *messages.decode(errors="replace").splitlines()[:_QUOTED_LINES]]
        lines.append(
            "check that CC is a working gcc or clang, that it knows the target, and any flags of yours"
        )
        raise Error("\n  ".join([f"error: the C compiler failed with status {status}", *lines]))


def _start(
    command: Command, folder: Path, group: int, messages: int = subprocess.STDOUT
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},  # its own files go with the folder
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            process_group=group,
        )
    except OSError as error:
        raise Error(f"error: cannot run {command[0]}: {error.strerror}\n  check CC and AR") from None
