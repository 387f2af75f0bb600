"""The process's one thread pool. It lives while some model that forks does."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from pathlib import Path
from typing import Any, Protocol

_CGROUPS = Path("/sys/fs/cgroup")


class Library(Protocol):
    def function(self, name: str) -> Any: ...


class Member(Protocol):
    options: Any  # its aotxla_run_options


class Pool:
    """Every library has the pool's code. The first to need one lends its own, and stays loaded for that."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._members: weakref.WeakSet[Member] = weakref.WeakSet()
        self._start()

    def add(self, member: Member) -> None:
        self._members.add(member)
        member.options.pool = self._handle
        member.options.parallel_for = self._library.function("pool_parallel_for")

    def restart(self) -> None:
        """In a forked child, which has none of the threads."""
        self._stop()
        self._start()
        for member in list(self._members):
            self.add(member)

    def _start(self) -> None:
        self._handle = self._library.function("pool_create")(usable_cores())
        self._stop = weakref.finalize(self, _destroy, self._library, self._handle)
        self._stop.atexit = False  # a daemon thread may be in a run


def _destroy(library: Library, handle: Any) -> None:
    library.function("pool_destroy")(handle)


_lock = threading.Lock()
_shared: weakref.WeakSet[Pool] = weakref.WeakSet()  # one at most


def join(member: Member, library: Library) -> Pool:
    """Points the member's options at the pool, which the member must keep."""
    with _lock:
        pool = next(iter(_shared), None) or Pool(library)
        _shared.add(pool)
        pool.add(member)
    return pool


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for pool in list(_shared):
        pool.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def usable_cores() -> int:
    """The cores of the process's affinity, or fewer if a control group limits its time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _quota_files():
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or the quota is "max"
            quota, period = (int(word) for file in files for word in file.read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def _quota_files() -> list[list[Path]]:
    """Version 1's pair, then version 2's file for this process's group and each that holds it."""
    files = [[_CGROUPS / "cpu/cpu.cfs_quota_us", _CGROUPS / "cpu/cpu.cfs_period_us"]]
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip())
        files += [[_CGROUPS / folder / "cpu.max"] for folder in (group, *group.parents)]
    return files
