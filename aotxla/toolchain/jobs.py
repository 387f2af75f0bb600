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


class Jobs:
    """The commands of one build, which run in its folder. Leaving the `with` block ends them."""

    def __init__(self, folder: Path, title: str) -> None:
        self._folder = folder
        self._title = title
        self._started = time.monotonic()
        self._shows_progress = False
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._executor = futures.ThreadPoolExecutor(cores)
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[str]] = []
        self._ended = False

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._ended = True
        for process in self._processes:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # a compiler has children of its own
        self._executor.shutdown(cancel_futures=True)
        if self._shows_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def run(self, activity: str, commands: Sequence[Command]) -> None:
        """Starts the commands in order, and returns when all have succeeded."""
        pending = {self._executor.submit(self._run_one, command) for command in commands}
        while pending:
            done, pending = futures.wait(pending, timeout=0.25, return_when=futures.FIRST_EXCEPTION)
            for future in done:
                future.result()
            self._show(f"{activity} {self._title}, {len(commands) - len(pending)} of {len(commands)} done")

    def _run_one(self, command: Command) -> None:
        with self._lock:
            if self._ended:
                return
            process = _start(command, self._folder)
            self._processes.append(process)
        _finish(command, process)

    def _show(self, progress: str) -> None:
        seconds = time.monotonic() - self._started
        if seconds > _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            self._shows_progress = True
            print(f"\r\x1b[Kaotxla: {progress} ({seconds:.0f} s)", end="", file=sys.stderr, flush=True)


def output_of(command: Command) -> str:
    with _start(command) as process:
        return _finish(command, process)


def _start(command: Command, folder: Path | None = None) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)} if folder else None,  # its own files go with the folder
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise Error(f"error: cannot run {command[0]}: {error.strerror}\n  check CC and AR") from None


def _finish(command: Command, process: subprocess.Popen[str]) -> str:
    output, messages = process.communicate()
    if process.returncode != 0:
        lines = [shlex.join(command), *messages.splitlines()[:_QUOTED_LINES]]
        lines.append(
            "check that CC is a working gcc or clang, that it knows the target, and any flags of yours"
        )
        raise Error("\n  ".join([f"error: the C compiler failed with status {process.returncode}", *lines]))
    return output
