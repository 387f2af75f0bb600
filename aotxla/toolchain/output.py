"""Puts a command's files in the user's folder: all of them, or none."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from aotxla.errors import Error
from aotxla.library.sources import model_of
from aotxla.toolchain import signals


@contextlib.contextmanager
def staged(destination: Path, replacing: str | None = None) -> Iterator[Path]:
    """A folder whose files move to the destination if the block succeeds.

    Whatever else was generated there for the model named `replacing` is then removed.
    """
    try:
        # On the destination's own file system, a move is one step and needs no space.
        nearest = next(path for path in (destination, *destination.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".aotxla-", dir=nearest) as folder:
            yield Path(folder)
            _publish(list(Path(folder).iterdir()), destination, replacing)
    except OSError as error:
        raise Error(
            f"{destination}: error: cannot write to this folder: {error.strerror}\n  choose another with -o"
        ) from None


@contextlib.contextmanager
def staged_file(destination: Path, example: str) -> Iterator[Path]:
    """The file is replaced in one step, so a process that has mapped the old one keeps it."""
    if destination.name in ("", ".."):
        raise Error(f"{destination}: error: this is a folder\n  name a file, such as {example}")
    with staged(destination.parent) as folder:
        yield folder / destination.name


def _publish(files: list[Path], destination: Path, replacing: str | None) -> None:
    for file in files:
        _check_replaceable(destination / file.name, file)
    names = {file.name for file in files}
    others = destination.glob(f"{replacing}_*") if replacing else ()
    stale = [path for path in others if path.name not in names and model_of(path) == replacing]

    with signals.deferred():
        destination.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.replace(destination / file.name)
        for path in stale:
            path.unlink()


def _check_replaceable(old: Path, new: Path) -> None:
    if old.is_dir():
        raise Error(f"{old}: error: this is a folder, and a file must go here\n  move it, or change -o")
    if old.exists() and (owner := model_of(old)) not in (None, model_of(new)):
        raise Error(f"{old}: error: this file belongs to the model {owner}\n  choose another name or folder")
