"""Runs excerpts on XLA's CPU back end, in a child process, since XLA aborts on some valid modules."""

from __future__ import annotations

import importlib.util
import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache, partial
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


def is_installed() -> bool:
    return importlib.util.find_spec("jax") is not None


def run(module: Module, arguments: Sequence[Array]) -> list[Array]:
    return _submit(_results, module, arguments)


def latencies(module: Module, arguments: Sequence[Array], seconds: float) -> list[float]:
    return _submit(partial(bench.latencies, seconds=seconds), module, arguments)


def _submit(use: Callable[[Call], T], module: Module, arguments: Sequence[Array]) -> T:
    require("jax", "error: running XLA")
    results = module.entry.root.shape.elements
    try:
        return _child().submit(_serve, use, printer.to_text(module), results, arguments).result()
    except BrokenExecutor:
        _child.cache_clear()
        raise Error("error: XLA cannot run this module\n  it ended its process") from None


@cache
def _child() -> ProcessPoolExecutor:
    end_quietly_on_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), end_quietly_on_interrupt)


def _serve(use: Callable[[Call], T], text: str, results: Sequence[Shape], arguments: Sequence[Array]) -> T:
    from aotxla.tools import xla_jit

    return use(xla_jit.prepare(text, results, arguments, exact=use is _results))


def _results(call: Call) -> list[Array]:
    return [np.asarray(result) for result in call()]
