"""The objects of one build. Each comes from the cache, or else its compiler starts at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from aotxla.toolchain import cache
from aotxla.toolchain.cc import Toolchain
from aotxla.toolchain.jobs import Jobs


class Objects:
    def __init__(self, toolchain: Toolchain, jobs: Jobs, flags: Sequence[str]) -> None:
        """`flags` may name the jobs' folder."""
        self._toolchain, self._jobs, self._flags = toolchain, jobs, flags
        self._settings = cache.key_of(
            toolchain.identity(jobs), *(flag.replace(str(jobs.folder.resolve()), "") for flag in flags)
        )
        self._is_debugged = any(flag.startswith("-g") for flag in (*toolchain.compiler, *toolchain.flags))
        self._headers: dict[Path | None, str] = {}  # a key of all those in each folder
        self._keys: dict[str, str] = {}  # by file name, as the others are
        self._sources: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._compiled: list[str] = []

    def add(self, files: Mapping[str, str], kept_in: Path | None = None) -> None:
        """New ones are written to the jobs' folder, unless they are kept elsewhere.

        A unit may include the headers that come with it, and those that came to its folder before.
        """
        for file in sorted(files.keys() - self._sources.keys(), key=lambda file: (file.endswith(".c"), file)):
            self._sources[file] = str(kept_in / file) if kept_in else file
            if not kept_in:
                (self._jobs.folder / file).write_bytes(files[file].encode())
            key = cache.key_of(self._headers.get(kept_in, self._settings), files[file])
            if not file.endswith(".c"):
                self._headers[kept_in] = key
            # Only debugging information has the file's name, which an edit of the model may change.
            self._keys[file] = cache.key_of(key, file) if self._is_debugged else key

    def key(self, file: str) -> str:
        return self._keys[file]

    def start(self, file: str) -> str:
        """The object's path, from the jobs' folder. It is there once the jobs have ended."""
        if file not in self._paths:
            cached, output = cache.find(self._keys[file]), f"{file.removesuffix('.c')}.o"
            self._paths[file] = str(cached or output)
            if not cached:
                self._jobs.start(self._toolchain.compile(self._sources[file], output, *self._flags))
                self._compiled.append(file)
        return self._paths[file]

    def keep(self) -> None:
        for file in self._compiled:
            cache.store(self._keys[file], self._jobs.folder / self._paths[file])
