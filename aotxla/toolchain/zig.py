"""The clang inside the ziglang package, which the `cc` extra brings to a machine with no C compiler."""

from __future__ import annotations

import importlib.util
import shutil
from pathlib import Path

# Left to itself, Zig builds for this very processor, and links in a run-time library for debugging.
COMPILER = ("cc", "-mcpu=baseline", "-O2", "-g0")
ARCHIVER = ("ar",)


def find() -> str | None:
    package = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(package.origin).parent) if package and package.origin else None
