"""The build cache: one private folder of files, each named by its key and by its own checksum.

A file gets its name in one step and never changes, so processes need no locks, and whatever a crash or
a bad disk leaves behind fails its checksum.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import warnings
import zlib
from functools import cache
from pathlib import Path

from aotxla.toolchain import folders

MAX_BYTES = 2 << 30
MAX_FILES = 2000
_FOLDER = "builds-v1"
_LOADED_FOLDER = "loaded-v1"  # apart, so that a large model evicts no builds
_IN_USE_SECONDS = 60  # another process may be about to load a file that it found or stored this recently


def key_of(*parts: str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode(errors="backslashreplace")).digest())
    return digest.hexdigest()[:32]


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def _crc(path: Path) -> str:
    """It only has to notice damage, and a model's weights pass through it three times."""
    crc = 0
    with path.open("rb", buffering=0) as stream:
        while chunk := stream.read(1 << 18):
            crc = zlib.crc32(chunk, crc)
        return f"{stream.tell():x}{crc:08x}"


def find(key: str) -> Path | None:
    with contextlib.suppress(OSError):  # `store` reports a cache that cannot be used
        folder = folders.private_cache(_FOLDER)
        for path in (folder / name for name in os.listdir(folder) if name.startswith(key)):
            if path.stem == f"{key}-{_crc(path)}":
                with contextlib.suppress(OSError):  # a read-only cache still serves
                    path.touch()
                return path
    return None


def store(key: str, file: Path) -> Path:
    """Keeps the file, which must not change again, for this process at least. Returns its path."""
    name = f"{key}-{_crc(file)}{file.suffix}"
    try:
        return _copy(file, folders.private_cache(_FOLDER) / name)
    except OSError as error:
        problem = f"cannot use the build cache {folders.cache_root()}: {error.strerror}"
        warnings.warn(f"{problem}; set AOTXLA_CACHE_DIR to move it", RuntimeWarning, stacklevel=1)
        return _copy(file, Path(_process_folder(os.getpid()).name) / name)


def trim() -> None:
    """Brings the cache within its limits. A build that stores files calls it once."""
    with contextlib.suppress(OSError):  # `store` reports a cache that cannot be used
        _evict(folders.private_cache(_FOLDER), room=0)


def shared_copy(content: bytes | memoryview) -> Path:
    """A file of these bytes that never changes. Processes that ask for it share its pages."""
    folder = folders.private_cache(_LOADED_FOLDER)
    path = folder / hashlib.sha256(content).hexdigest()[:32]
    if path.exists() and checksum(path) != path.name:
        path.unlink(missing_ok=True)
    if not path.exists():
        _evict(folder, room=len(content))
        with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as partial:
            (whole := Path(partial, "whole")).write_bytes(content)
            with contextlib.suppress(FileExistsError):  # workers start together, and the first wins
                path.hardlink_to(whole)
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return path


@cache
def _process_folder(process: int) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f"aotxla-{process}-")


def _copy(file: Path, destination: Path) -> Path:
    try:
        destination.hardlink_to(file)
    except OSError:  # it lies on another file system, or a damaged file has its name
        with tempfile.TemporaryDirectory(prefix="partial-", dir=destination.parent) as partial:
            os.replace(shutil.copy(file, partial), destination)
    return destination


def _evict(folder: Path, room: int) -> None:
    """Removes the least recently used files until there is room, and the remains of killed processes."""
    idle = []
    total_bytes, total_files = room, int(room > 0)
    in_use_since = time.time() - _IN_USE_SECONDS
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):  # other processes evict too
            status = entry.stat()
            if entry.is_file():
                total_bytes, total_files = total_bytes + status.st_size, total_files + 1
                if status.st_mtime < in_use_since:
                    idle.append((status.st_mtime, status.st_size, entry.path))
            elif status.st_mtime < in_use_since:
                shutil.rmtree(entry.path, ignore_errors=True)
    for _, size, path in sorted(idle):
        if total_bytes <= MAX_BYTES and total_files <= MAX_FILES:
            break
        Path(path).unlink(missing_ok=True)
        total_bytes, total_files = total_bytes - size, total_files - 1
