"""The files that a library was made from, as a rule that Make, Ninja and CMake read."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_recordings: list[set[str]] = []


@contextmanager
def recording(is_wanted: bool, named: Iterable[object]) -> Iterator[set[Path]]:
    """A set that, after the block, has the files among `named` and every Python file in use.

    Installed packages count too, since another JAX or aotxla may give other code.
    """
    files: set[Path] = set()
    if not is_wanted:
        yield files
        return
    _listen()
    executed: set[str] = set()
    _recordings.append(executed)
    try:
        yield files
    finally:
        _recordings[:] = [other for other in _recordings if other is not executed]
    # A lazy module would be loaded by an ordinary look at its attributes.
    imported = (_attributes(module).get("__file__") for module in list(sys.modules.values()))
    paths = (path for path in (*named, *executed, *imported) if isinstance(path, str | os.PathLike))
    files.update(Path(os.path.abspath(path)) for path in paths if os.path.isfile(path))


def rule(target: Path, files: Iterable[Path]) -> bytes:
    words = [f"{_escaped(target.absolute())}:", *sorted(map(_escaped, files))]
    return os.fsencode(" \\\n  ".join(words) + "\n")


def _attributes(module: object) -> dict[str, Any]:
    return dict(object.__getattribute__(module, "__dict__")) if isinstance(module, type(sys)) else {}


@cache
def _listen() -> None:
    """`runpy` and `importlib` can run a file that never enters `sys.modules`. A hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            for executed in _recordings:
                executed.add(getattr(arguments[0], "co_filename", ""))

    sys.addaudithook(hook)


def _escaped(path: Path) -> str:
    return re.sub("[ #]", r"\\\g<0>", path.as_posix()).replace("$", "$$")
