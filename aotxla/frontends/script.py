"""`script.py:object`."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from aotxla.errors import Error
from aotxla.frontends.model import Examples


@contextmanager
def running(path: Path, name: str, examples: Examples) -> Iterator[tuple[Any, Examples]]:
    """The source that a script defines, with its examples. Meanwhile its neighbours can be imported."""
    if not path.is_file():
        raise Error(f"{path}: error: there is no such script")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    argv, sys.argv = sys.argv, [str(path)]
    try:
        yield with_examples(_lookup(_run(path), path, name), examples, f"{path}: error: {name}")
    finally:
        sys.argv = argv
        sys.path.remove(folder)


def with_examples(source: Any, examples: Examples, subject: str) -> tuple[Any, Examples]:
    """Takes a pair of a function and its example arguments apart. Other sources stay as they are."""
    if not isinstance(source, tuple | list):
        return source, examples
    if len(source) != 2 or not callable(source[0]):
        raise Error(f"{subject} must be a Lowered, or a pair (function, (example, ..))")
    function, args = source
    return function, replace(examples, args=tuple(args) if type(args) in (tuple, list) else (args,))


def _run(path: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}:{lines[-1]}" if lines else str(path)
        raise Error(f"{place}: error: the script raised {type(error).__name__}: {error}") from error


def _lookup(variables: dict[str, Any], path: Path, name: str) -> Any:
    if name not in variables:
        defined = ", ".join(key for key in variables if not key.startswith("_"))
        raise Error(f"{path}: error: the script does not define {name}. It defines: {defined}")
    return variables[name]
