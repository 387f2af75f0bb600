"""The objects of one build. Each comes from the cache, or else its compiler starts at once."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from aotxla.toolchain import cache
from aotxla.toolchain.cc import Toolchain
from aotxla.toolchain.jobs import Jobs

_INCLUDED = re.compile(r'^#include "(.+)"', re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|/\*.*?\*/')
_VERSION = re.compile(r"_v\d+$")
_ROUTINE = re.compile(r"(xla_\w+)")


def _essence(text: str) -> str:
    """Without numbers that an edit elsewhere changes: of instructions in comments, and of static routines."""
    pieces = _ROUTINE.split(_STRING_OR_COMMENT.sub(r"\1", text))
    names = dict.fromkeys(pieces[1::2])
    renamed = {name: f"{_VERSION.sub('', name)}#{number}" for number, name in enumerate(names)}
    pieces[1::2] = map(renamed.__getitem__, pieces[1::2])
    return "".join(pieces)


class Objects:
    def __init__(self, toolchain: Toolchain, jobs: Jobs, flags: Sequence[str]) -> None:
        """`flags` may name the jobs' folder."""
        self._toolchain, self._jobs, self._flags = toolchain, jobs, flags
        self._settings = cache.key_of(
            toolchain.identity(jobs), *(flag.replace(str(jobs.folder.resolve()), "") for flag in flags)
        )
        self._is_debugged = any(flag.startswith("-g") for flag in (*toolchain.compiler, *toolchain.flags))
        self._keys: dict[str, str] = {}  # by file name, as the others are
        self._sources: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._compiled: list[str] = []

    def add(self, files: Mapping[str, str], kept_in: Path | None = None) -> None:
        """New ones are written to the jobs' folder, unless they are kept elsewhere."""

        def key_of(file: str) -> str:
            if file not in self._keys:
                text, self._sources[file] = files[file], str(kept_in / file) if kept_in else file
                if not kept_in:
                    (self._jobs.folder / file).write_bytes(text.encode())
                self._keys[file] = ""  # a header may name itself
                headers = [x for x in _INCLUDED.findall(text) if x in files or x in self._keys]
                code = _essence(text) if "_kernels_" in file and not self._is_debugged else f"{file}\n{text}"
                self._keys[file] = cache.key_of(self._settings, code, *map(key_of, headers))
            return self._keys[file]

        for file in files:
            key_of(file)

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
