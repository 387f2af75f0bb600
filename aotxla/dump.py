"""Writes each stage of a compile to the dump folder as it ends, so that a later failure leaves the rest."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from aotxla.codegen.compute import Compute
from aotxla.errors import Error
from aotxla.hlo import printer
from aotxla.hlo.graph import Computation, Module
from aotxla.library.sources import Sources
from aotxla.options import Options


class Stages:
    """Those of one compute function, numbered in order. Without a dump folder it does nothing."""

    def __init__(self, prefix: str, options: Options) -> None:
        self._prefix, self._options = prefix, options
        self._numbers = itertools.count()

    def hlo(self, stage: str, graph: Module | Computation) -> None:
        if self._options.dump:
            module = graph if isinstance(graph, Module) else Module(self._prefix, graph)
            self._write(
                self._options.dump, f"{stage}.hlo", printer.to_text(module, self._options.dump_constants)
            )

    def schedule(self, compute: Compute) -> None:
        if self._options.dump:
            self._write(self._options.dump, "schedule.txt", "\n".join(_schedule(compute)))

    def _write(self, folder: Path, suffix: str, text: str) -> None:
        with _writing(folder):
            (folder / f"{self._prefix}.{next(self._numbers)}.{suffix}").write_bytes(text.encode())


def write_sources(sources: Sources, options: Options) -> None:
    if options.dump:
        with _writing(options.dump):
            sources.write(options.dump, with_data=options.dump_constants)


def _schedule(compute: Compute) -> Iterator[str]:
    yield f"{'time':>14} {'work':>12}  kernel"
    for kernel in compute.kernels:
        computed = ", ".join(f"%{name}" for name in kernel.instructions)
        line = f"{kernel.span[0]:>6}..{kernel.span[1]:<6} {kernel.work:>12}  {kernel.name}: {computed}"
        yield f"{line}  {kernel.python_line}".rstrip()
    yield f"\n{'time':>14} {'offset':>12} {'bytes':>12}  temporary"
    for x in compute.temporaries:
        yield f"{x.span[0]:>6}..{x.span[1]:<6} {x.offset:>12} {x.bytes:>12}  %{x.name} in the {x.storage}"
    yield ""


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Error(
            f"{folder}: error: cannot write the dump: {error.strerror}\n  name another folder"
        ) from None
