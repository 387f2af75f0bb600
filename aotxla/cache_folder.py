"""Where aotxla keeps what it can make again: built libraries and compiled templates."""

from __future__ import annotations

import os
from pathlib import Path


def root() -> Path:
    if chosen := os.environ.get("AOTXLA_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aotxla").absolute()


def private(name: str) -> Path:
    """What is in it gets loaded and run, so nobody else may be able to write there."""
    folder = root() / name
    for path in (folder.parent, folder):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(0, f"other users can write to {name} in it")
    return folder
