"""The user's C compiler and archiver, as command lines."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aotxla.errors import Error
from aotxla.targets.features import WIDTH_MACROS
from aotxla.targets.flags import NEEDLESS_GCC_PASSES, WASM_VECTORS
from aotxla.toolchain import zig
from aotxla.toolchain.jobs import Command, Jobs, refuse_windows

SYSTEM_LIBRARIES = ("-lm", "-pthread")

_IDENTITIES: dict[str, str] = {}


@dataclass(frozen=True)
class Toolchain:
    compiler: Command
    flags: Command

    @classmethod
    def find(cls, flags: Sequence[str], mpi: bool = False) -> Toolchain:
        refuse_windows()  # before a missing compiler is blamed
        if WASM_VECTORS in flags:
            raise Error(
                "error: WebAssembly does not run in Python\n"
                "  `aotxla compile --target wasm` writes a module for JavaScript"
            )
        compiler = _mpicc() if mpi else find_tool("CC", "C compiler", ("cc", "gcc", "clang"), zig.COMPILER)
        return cls(compiler, ("-fPIC", *flags, "-fvisibility=default"))

    def identity(self, jobs: Jobs) -> str:
        """Changes whenever the compiler, its flags or the processor that they mean does."""
        status = os.stat(self.compiler[0])
        command = (*self.compiler, *self.flags)
        known = repr((command, status.st_size, status.st_mtime_ns))
        if known not in _IDENTITIES:  # the macros have the version and the instruction sets
            macros = jobs.output_of((*command, "-dM", "-E", "-x", "c", os.devnull))
            _IDENTITIES[known] = "\n".join([known, *sorted(macros.splitlines())])
        return _IDENTITIES[known]

    def has_vectors(self, bytes: int, jobs: Jobs) -> bool:
        """If so, function/prelude.c.j2 will set XLA_VECTORS."""
        macros = self._macros(jobs)
        return {"__GNUC__", WIDTH_MACROS.get(bytes, "__GNUC__")} <= macros and "AOTXLA_PLAIN_C" not in macros

    def quick_flags(self, jobs: Jobs) -> Command:
        macros = self._macros(jobs)
        return (
            NEEDLESS_GCC_PASSES if {"__GNUC__", "__x86_64__"} <= macros and "__clang__" not in macros else ()
        )

    def _macros(self, jobs: Jobs) -> set[str]:
        return set(re.findall(r"^#define (\w+)", self.identity(jobs), re.MULTILINE))

    def compile(self, source: str, output: str, *flags: str) -> Command:
        """The user's flags have the last word."""
        return (*self.compiler, *flags, *self.flags, "-pipe", "-I.", "-c", source, "-o", output)

    @property
    def linker(self) -> Command:
        """With all the flags: some, such as a sanitizer, bring a library."""
        return (*self.compiler, *self.flags, "-shared")

    def link(self, inputs: Sequence[str], output: str) -> Command:
        return (*self.linker, *inputs, "-o", output, *SYSTEM_LIBRARIES)

    def archive(self, objects: Sequence[str], output: str) -> Command:
        return (*find_tool("AR", "archiver", ("ar", "llvm-ar"), zig.ARCHIVER), "rcs", output, *objects)


def _mpicc() -> Command:
    """An MPI that pip installed beside this Python comes first, as it does for mpi4py."""
    try:
        return find_tool(
            "MPICC", "MPI compiler", (os.path.join(sysconfig.get_path("scripts"), "mpicc"), "mpicc")
        )
    except Error as error:
        remedy = "install an MPI, as with `pip install mpich`, or set MPICC; `aotxla generate` needs none"
        raise Error(f"{str(error).splitlines()[0]}\n  {remedy}") from None


def find_tool(variable: str, role: str, usual: Sequence[str], in_zig: Command = ()) -> Command:
    setting = os.environ.get(variable, "").strip()
    try:
        candidates = [[setting], shlex.split(setting)] if setting else [[name] for name in usual]
    except ValueError as error:
        raise Error(f"error: cannot read {variable}={setting}: {error}\n  quote it as for a shell") from None
    for program, *arguments in candidates:
        if path := shutil.which(program):
            return (str(Path(path).absolute()), *arguments)
    if in_zig and not setting and (path := zig.find()):
        return (path, *in_zig)
    cause = f"{variable}={setting} names no program" if setting else f"none of {', '.join(usual)} is on PATH"
    raise Error(
        f"error: no {role} was found: {cause}\n"
        f"  install gcc, clang or aotxla's `cc` extra, or set {variable} to the {role}'s command; "
        "`aotxla generate` needs none"
    )
