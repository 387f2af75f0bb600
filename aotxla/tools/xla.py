"""Runs excerpts on XLA's CPU back end, in a child process, since XLA aborts on some valid modules."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.errors import Error
from aotxla.frontends.optional import require
from aotxla.hlo import printer
from aotxla.hlo.graph import Module
from aotxla.hlo.shapes import Shape
from aotxla.tools import bench

T = TypeVar("T")
Call = Callable[[], Any]

# Not multiprocessing, whose child would run the caller's script again. It finds the packages that we found.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from aotxla.tools.xla import serve; serve()"


def is_installed() -> bool:
    return importlib.util.find_spec("jax") is not None


def run(module: Module, arguments: Sequence[Array]) -> list[Array]:
    return _submit(_results, module, arguments)


def latencies(module: Module, arguments: Sequence[Array], seconds: float) -> list[float]:
    return _submit(partial(bench.latencies, seconds=seconds), module, arguments)


def _submit(use: Callable[[Call], T], module: Module, arguments: Sequence[Array]) -> T:
    require("jax", "error: running XLA")
    request = use, printer.to_text(module), module.entry.root.shape.elements, arguments
    answer: T | Exception = _child(os.getpid()).ask(request)
    if isinstance(answer, Exception):
        raise answer
    return answer


class _Child:
    """It stays for the next request, as importing JAX takes longer than most of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._end)

    def ask(self, request: object) -> Any:
        command = [sys.executable, "-c", _CHILD, str(Path(__file__).parents[2]), *map(str, sys.path)]
        with self._lock:
            self._process = self._process or subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            assert self._process.stdin and self._process.stdout
            try:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
                return pickle.load(self._process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._end()
                raise Error("error: XLA cannot run this module\n  it ended its process") from None
            except BaseException:
                self._end()  # or the next request would get this one's answer
                raise

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


@cache
def _child(parent: int) -> _Child:
    """A fork of this process gets its own."""
    return _Child()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever XLA prints is no answer
    with contextlib.suppress(EOFError, BrokenPipeError), answers:
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


def _answer(
    use: Callable[[Call], T], text: str, results: Sequence[Shape], arguments: Sequence[Array]
) -> T | Exception:
    try:
        from aotxla.tools import xla_jit

        return use(xla_jit.prepare(text, results, arguments, exact=use is _results))
    except Exception as error:
        return error


def _results(call: Call) -> list[Array]:
    return [np.asarray(result) for result in call()]
