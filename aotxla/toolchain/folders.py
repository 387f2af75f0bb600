"""Where aotxla's own files are: those that come with it, and those that it keeps and can make again."""

from __future__ import annotations

import os
from pathlib import Path

# Inside the package in a wheel, beside it in a checkout.
_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
TEMPLATES = _ROOT / "templates"
RUNTIME = _ROOT / "runtime_c"
CMAKE = _ROOT / "cmake"


def cache_root() -> Path:
    if chosen := os.environ.get("AOTXLA_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aotxla").absolute()


def private_cache(name: str) -> Path:
    """What is in it gets loaded and run, so nobody else may be able to write there."""
    folder = cache_root() / name
    for path in (folder.parent, folder):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(0, f"other users can write to {name} in it")
    return folder
