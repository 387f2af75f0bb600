"""Refuses the ops that JAX cannot lower at an open size, whose own errors would name neither op nor size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr

from aotxla.errors import Error, pinning
from aotxla.frontends.symbolic import variables_of, written

_CALLBACKS = ("debug_callback", "debug_print", "io_callback", "pure_callback")
_RANDOM = ("random_bits", "random_fold_in", "random_split")


def refuse_open_sizes(jaxpr: Any) -> None:
    for equation, line in _equations(jaxpr):
        what, sizes = _must_be_fixed(equation)
        if names := variables_of([written(filter(jax.export.is_symbolic_dim, sizes))]):
            problem = f"{equation.primitive.name} needs {what} of fixed size"
            place = f"\n  traced from {line}" if line else ""
            raise Error(
                f"error: {problem}, but that depends on {', '.join(names)}{place}\n  {pinning(names)}"
            )


def _must_be_fixed(equation: Any) -> tuple[str, list[Any]]:
    name, avals = equation.primitive.name, [x.aval for x in (*equation.invars, *equation.outvars)]
    sizes = [size for aval in avals for size in getattr(aval, "shape", ())]
    if name == "fft":
        return "a length", list(equation.params["fft_lengths"])
    if name in _CALLBACKS:
        return "arrays", sizes
    key = str(avals[0].dtype) if name in _RANDOM else ""
    if name == "rng_bit_generator" or key == "key<urbg>" or (name, key) == ("random_bits", "key<rbg>"):
        return "a result" + " from an rbg key" * bool(key), sizes
    return "", []


def _equations(jaxpr: Any) -> Iterator[tuple[Any, str]]:
    """Each with the user's line, which inside one of JAX's own functions is that of the call."""
    calls, pending = {jaxpr: ""}, [jaxpr]
    for outer in pending:
        for equation in outer.eqns:
            line = source_info_util.summarize(equation.source_info) or calls[outer]
            yield equation, line
            for value in jax.tree.leaves(list(equation.params.values())):
                inner = getattr(value, "jaxpr", value)
                if isinstance(inner, Jaxpr) and inner not in calls:
                    calls[inner] = line
                    pending.append(inner)
