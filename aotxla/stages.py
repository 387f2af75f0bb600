"""What happens as each stage of a compile ends: it is dumped if the user asked, and verified in tests."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from aotxla.codegen.compute import Compute
from aotxla.errors import Error
from aotxla.hlo import inference, printer
from aotxla.hlo.graph import Computation, Module
from aotxla.library.sources import Sources
from aotxla.loops import dump
from aotxla.loops.ir import Block
from aotxla.loops.verify import verify
from aotxla.options import Options

_IS_VERIFYING = ContextVar("is_verifying", default=False)


@contextlib.contextmanager
def verifying() -> Iterator[None]:
    """Within it, this thread's compiles verify what each stage makes."""
    before = _IS_VERIFYING.set(True)
    try:
        yield
    finally:
        _IS_VERIFYING.reset(before)


class Stages:
    """Those of one compute function, numbered in order."""

    def __init__(self, prefix: str, options: Options) -> None:
        self._prefix, self._options = prefix, options
        self._numbers = itertools.count()
        self._graph: Module | Computation | None = None  # the last, since many passes leave it as it is

    def end(self, file: str, text: Callable[[], str], verify: Callable[[], None] = lambda: None) -> None:
        """The dump comes first, so that it shows what failed. A failure is our fault, and so no `Error`."""
        if folder := self._options.dump:
            with _writing(folder):
                (folder / f"{self._prefix}.{next(self._numbers)}.{file}").write_bytes(text().encode())
        if _IS_VERIFYING.get():
            try:
                verify()
            except (AssertionError, Error) as error:
                raise AssertionError(f"{file} is not valid: {error}") from error

    def hlo(self, stage: str, graph: Module | Computation) -> None:
        is_new, self._graph = graph is not self._graph, graph
        module = graph if isinstance(graph, Module) else Module(self._prefix, graph)
        self.end(
            f"{stage}.hlo",
            lambda: printer.to_text(module, self._options.dump_constants),
            lambda: inference.verify(module.entry, is_flat=module is not graph) if is_new else None,
        )

    def loops(self, stage: str, body: Block) -> None:
        self.end(f"{stage}.loops", lambda: dump.to_text(body), lambda: verify(body))

    def schedule(self, compute: Compute) -> None:
        self.end("schedule.txt", lambda: "\n".join(_schedule(compute)))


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
