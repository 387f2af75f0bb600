"""What compiled code is compared with."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aotxla.errors import Error
from aotxla.frontends.optional import require
from aotxla.hlo.evaluator import Unevaluable, evaluate
from aotxla.hlo.graph import Computation, Module
from aotxla.leaves import Array
from aotxla.tools.excerpts import excerpt


class Reference(NamedTuple):
    title: str
    run: Callable[[Module, Sequence[Array]], list[Array]]  # on an excerpt


def _evaluate(module: Module, arguments: Sequence[Array]) -> list[Array]:
    return list(evaluate(module.entry, *arguments))


def _run_on_xla(module: Module, arguments: Sequence[Array]) -> list[Array]:
    require("jax", "error: comparing with XLA")
    from aotxla.tools import xla

    return xla.run(module, arguments)


REFERENCES = {"evaluator": Reference("the evaluator", _evaluate), "xla": Reference("XLA", _run_on_xla)}


def has_xla() -> bool:
    return importlib.util.find_spec("jax") is not None


def expected_results(
    entry: Computation, arguments: Sequence[Array], against: str | None
) -> tuple[Reference, list[Array]]:
    """Without a choice, XLA takes over what the evaluator cannot run, such as JAX's LAPACK calls."""
    module = excerpt(entry, [entry.root])
    reference = REFERENCES[against or "evaluator"]
    try:
        return reference, reference.run(module, arguments)
    except Unevaluable as error:
        if against or not has_xla():
            raise Error(f"{error}\n  compare with XLA, which needs JAX: --against xla") from None
    return expected_results(entry, arguments, "xla")
