"""The clang inside the ziglang package, which the `cc` extra brings to a machine with no C compiler."""

from __future__ import annotations

import importlib.util
import shutil
from pathlib import Path

from aotxla.toolchain.jobs import Command

# Left to itself, Zig builds for this very processor, and links in a run-time library for debugging.
COMPILER = ("cc", "-mcpu=baseline", "-O2", "-g0")
ARCHIVER = ("ar",)


def find() -> str | None:
    package = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(package.origin).parent) if package and package.origin else None


def respell(compiler: Command, flags: Command) -> Command:
    """In a processor's name Zig reads a hyphen as taking a feature away."""
    if Path(compiler[0]).stem != "zig":
        return flags
    return tuple(flag.replace("-march=x86-64-", "-march=x86_64_") for flag in flags)
