"""The model that a tool was given, built to run in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from aotxla.calls.built import open_built
from aotxla.calls.executable import Executable
from aotxla.calls.leaves import Array
from aotxla.calls.library import Library
from aotxla.calls.signature import ARRAY, Kind, Signature, container
from aotxla.frontends.model import Model
from aotxla.frontends.program import Program
from aotxla.hlo.graph import Module
from aotxla.options import Options


@dataclass(frozen=True)
class Subject:
    program: Program
    options: Options
    link: Sequence[str]
    threads: int

    @cached_property
    def library(self) -> Library:
        return open_built(self.program, self.options, self.link)[0]

    def build(self) -> Executable:
        return Executable(self.library, Signature.from_json(self.program.structure), self.threads, seed=0)

    def build_excerpt(self, module: Module) -> Callable[[Sequence[Array]], list[Array]]:
        arguments = container(Kind.DICT, {f"x{n}": ARRAY for n in range(len(module.entry.parameters))})
        results = container(Kind.TUPLE, dict.fromkeys(range(len(module.entry.root.shape.elements)), ARRAY))
        program = Model(module, Signature(arguments, arguments.keys, results)).program()
        options = replace(self.options, log=(), dump=None, dump_constants=False)
        executable = replace(self, program=program, options=options).build()
        return lambda arrays: executable.call_flat(*arrays)
