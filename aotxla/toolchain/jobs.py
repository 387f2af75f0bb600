"""Runs a build's commands, several at once, and leaves no process behind."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path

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


class Jobs:
    """The commands of one build, which run in its folder. Leaving the `with` block ends them."""

    def __init__(self, folder: Path, title: str) -> None:
        refuse_windows()
        self.folder = folder
        self._title = title
        self._started = time.monotonic()
        self._shows_progress = False
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._executor = futures.ThreadPoolExecutor(cores)
        self._lock = threading.Lock()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._ended = False

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._ended = True
        if self._watchdog:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)  # a compiler has children of its own
            self._watchdog.communicate()
        self._executor.shutdown(cancel_futures=True)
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

    def run(self, activity: str, commands: Sequence[Command]) -> None:
        """Starts the commands in order, and returns when all have succeeded."""
        pending = {self._executor.submit(self._run_one, command, self.group) for command in commands}
        while pending:
            done, pending = futures.wait(pending, timeout=0.25, return_when=futures.FIRST_EXCEPTION)
            for future in done:
                future.result()
            self._show(f"{activity} {self._title}, {len(commands) - len(pending)} of {len(commands)} done")

    def output_of(self, command: Command) -> str:
        return self._run_one(command, self.group)

    def _run_one(self, command: Command, group: int) -> str:
        with self._lock:
            if self._ended:
                return ""
            process = _start(command, self.folder, group)
        output, messages = process.communicate()
        if process.returncode != 0:
            lines = [shlex.join(command), *messages.splitlines()[:_QUOTED_LINES]]
            lines.append(
                "check that CC is a working gcc or clang, that it knows the target, and any flags of yours"
            )
            raise Error(
                "\n  ".join([f"error: the C compiler failed with status {process.returncode}", *lines])
            )
        return output

    def _show(self, progress: str) -> None:
        seconds = time.monotonic() - self._started
        if seconds > _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            self._shows_progress = True
            print(f"\r\x1b[Kaotxla: {progress} ({seconds:.0f} s)", end="", file=sys.stderr, flush=True)


def _start(command: Command, folder: Path, group: int) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},  # its own files go with the folder
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=group,
        )
    except OSError as error:
        raise Error(f"error: cannot run {command[0]}: {error.strerror}\n  check CC and AR") from None
