"""The derivatives that a solver asks of a model, each as a program of its own.

They are of all the model's float results by all its float arguments, whose elements are counted leaf by leaf.
Each takes the model's arguments. The last two then take a multiplier for each float result.

jacobian   a sparse matrix
adjoint    the gradient of the results' weighted sum: an array for each float argument
hessian    the lower triangle of that sum's Hessian
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from aotxla.frontends.model import Examples
from aotxla.frontends.program import Program
from aotxla.frontends.pytrees import placeholder
from aotxla.frontends.traced import Traced
from aotxla.frontends.tracing import from_callable
from aotxla.sparsity import derivatives
from aotxla.sparsity.derivatives import Function, Vector
from aotxla.sparsity.retrace import retrace


def derivative_programs(program: Program) -> dict[str, Program]:
    """None at all, if no float comes in or none goes out."""
    if program.traced:
        return _derive(program.traced)
    with jax.enable_x64(True):
        return _derive(retrace(program.module))


def _derive(traced: Traced) -> dict[str, Program]:
    arguments = [placeholder(x.shape, x.dtype) for x in traced.arguments]
    multipliers = [
        placeholder(y.shape, y.dtype) for y in _floats(jax.eval_shape(traced.function, *arguments))
    ]
    if not multipliers or not _floats(arguments):
        return {}

    def on_vectors(leaves: Sequence[Any]) -> tuple[Function, Vector, Callable[[Vector], Any]]:
        x, unravel = ravel_pytree(_floats(leaves))

        def f(x: Vector) -> Vector:
            floats = iter(unravel(x))
            results = traced.function(*(next(floats) if _is_float(leaf) else leaf for leaf in leaves))
            return ravel_pytree(_floats(results))[0]

        return jax.jit(f), x, unravel

    def jacobian(arguments: Sequence[Any]) -> Any:
        f, x, _ = on_vectors(arguments)
        return derivatives.jacobian(f, x)

    def adjoint(arguments: Sequence[Any], multipliers: Sequence[Any]) -> Any:
        f, x, unravel = on_vectors(arguments)
        return unravel(derivatives.pull_back(f, x, ravel_pytree(multipliers)[0]))

    def hessian(arguments: Sequence[Any], multipliers: Sequence[Any]) -> Any:
        f, x, _ = on_vectors(arguments)
        return derivatives.hessian(f, x, ravel_pytree(multipliers)[0], "lower")

    weighted = (arguments, multipliers)
    functions: dict[Callable[..., Any], tuple[Any, ...]] = {
        jacobian: (arguments,),
        adjoint: weighted,
        hessian: weighted,
    }
    return {
        function.__name__: from_callable(function, Examples(examples)).program()
        for function, examples in functions.items()
    }


def _is_float(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def _floats(leaves: Sequence[Any]) -> list[Any]:
    return list(filter(_is_float, leaves))
