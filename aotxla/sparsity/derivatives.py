"""Sparse Jacobians and Hessians as JAX programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from aotxla.calls.sparse import Indices, Pattern, SparseMatrix
from aotxla.errors import Error
from aotxla.frontends.lowered import from_lowered, lower
from aotxla.frontends.model import function_name
from aotxla.frontends.pytrees import placeholder
from aotxla.hlo.graph import Module
from aotxla.passes.pipeline import simplify
from aotxla.sparsity import colouring
from aotxla.sparsity.dependence import pattern_of

Vector = Any
Function = Callable[[Vector], Vector]

_TRIANGLES = {"lower": np.greater_equal, "upper": np.less_equal}
# What JAX raises for reverse mode through a `while_loop`, and for forward mode through a `custom_vjp`.
_NO_SUCH_MODE = (NotImplementedError, TypeError, ValueError)

jax.tree_util.register_pytree_with_keys(
    SparseMatrix,
    lambda matrix: ([(jax.tree_util.GetAttrKey("values"), matrix.values)], matrix.pattern),
    lambda pattern, items: pattern.unflatten(tuple(items)),
)


def sparse_jacobian(function: Callable[..., Any], argnums: int | Sequence[int]) -> Callable[..., Any]:
    return _on_vectors(function, argnums, jacobian, "jacobian")


def sparse_hessian(
    function: Callable[..., Any], argnums: int | Sequence[int], triangle: str | None
) -> Callable[..., Any]:
    if triangle not in (None, *_TRIANGLES):
        raise Error(f'triangle must be "lower", "upper" or None, but is {triangle!r}')

    def of_scalar(f: Function, x: Vector) -> SparseMatrix:
        if (y := jax.eval_shape(f, x)).size != 1:
            raise Error(f"a Hessian is of one number, but {function_name(function)} returns {y.size}")
        return hessian(f, x, jnp.ones(1, y.dtype), triangle)

    return _on_vectors(function, argnums, of_scalar, "hessian")


def hessian(f: Function, x: Vector, weights: Vector, triangle: str | None) -> SparseMatrix:
    """Of the weighted sum of the results."""
    whole = jacobian(lambda x: pull_back(f, x, weights), x, is_symmetric=True)
    if triangle is None:
        return whole
    rows, columns = whole.pattern.pairs
    kept = np.flatnonzero(_TRIANGLES[triangle](rows, columns))
    return SparseMatrix(_take(whole.values, kept), Pattern.of(whole.shape, rows[kept], columns[kept]))


def jacobian(f: Function, x: Vector, is_symmetric: bool = False) -> SparseMatrix:
    y = jax.eval_shape(f, x)
    forward, reverse = functools.partial(_forward, f), functools.partial(_reverse, f)
    try:
        product, can_forward = _lowered(forward, x, x), True
    except _NO_SUCH_MODE:
        product, can_forward = _lowered(reverse, x, y), False
    pattern = pattern_of(simplify(product))
    if not can_forward:
        pattern = Pattern.of(pattern.shape[::-1], *pattern.pairs[::-1])
    if is_symmetric:
        pattern = _symmetric(pattern)
    if is_symmetric and can_forward:
        plan = colouring.symmetric_plan(pattern)
    else:
        plan = colouring.plan(pattern, can_forward)
        if plan.counts[1] and can_forward and not _can_reverse(f, x):
            plan = colouring.plan(pattern, can_reverse=False)

    products = [jnp.zeros(0, y.dtype)]
    for mode, colours, count, like in zip((forward, reverse), plan[:2], plan.counts, (x, y)):
        if count:
            seeds = (colours == jnp.arange(count)[:, None]).astype(like.dtype)
            products.append(jax.vmap(mode, (None, 0))(x, seeds).ravel().astype(y.dtype))
    return SparseMatrix(_take(jnp.concatenate(products), plan.places), pattern)


def pull_back(f: Function, x: Vector, cotangent: Vector) -> Vector:
    """Through the Jacobian, where JAX has no reverse mode."""
    if _can_reverse(f, x):
        return _reverse(f, x, cotangent)
    matrix = jacobian(f, x)
    rows, columns = matrix.pattern.pairs
    return jnp.zeros_like(x).at[columns].add((matrix.values * cotangent[rows]).astype(x.dtype))


def _on_vectors(
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    derive: Callable[[Function, Vector], SparseMatrix],
    noun: str,
) -> Callable[..., Any]:
    name = function_name(function)

    @functools.wraps(function, assigned=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)
        if not numbers or len({n % len(args) for n in numbers if -len(args) <= n < len(args)}) < len(numbers):
            raise Error(f"argnums={argnums} must name distinct arguments among the {len(args)} of {name}")
        chosen = [args[number] for number in numbers]
        if not all(jnp.issubdtype(jnp.result_type(x), jnp.floating) for x in jax.tree.leaves(chosen)):
            raise Error(f"the arguments of {name} that argnums={argnums} names must be real floats")
        x, unravel = ravel_pytree(chosen)
        tree: Any
        leaves, tree = jax.tree.flatten((list(args), kwargs))
        arrays = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)}

        @jax.jit  # so that the pattern holds for any value of an argument, in a direct call too
        def traced(x: Vector, arrays: dict[int, Any]) -> SparseMatrix:
            def f(x: Vector) -> Vector:
                given, keywords = tree.unflatten(arrays.get(n, leaf) for n, leaf in enumerate(leaves))
                for number, value in zip(numbers, unravel(x)):
                    given[number] = value
                y, _ = ravel_pytree(function(*given, **keywords))
                if not jnp.issubdtype(y.dtype, jnp.floating):
                    raise Error(f"{name} must return real floats, but returns {y.dtype}")
                return y

            return derive(jax.jit(f), x)

        return traced(x, arrays)

    derivative.__name__ = f"{name}_{noun}"
    return derivative


def _forward(f: Function, x: Vector, tangent: Vector) -> Vector:
    return jax.jvp(f, (x,), (tangent,))[1]


def _reverse(f: Function, x: Vector, cotangent: Vector) -> Vector:
    return jax.vjp(f, x)[1](cotangent)[0]


def _can_reverse(f: Function, x: Vector) -> bool:
    try:
        jax.eval_shape(functools.partial(_reverse, f), x, jax.eval_shape(f, x))
    except _NO_SUCH_MODE:
        return False
    return True


def _lowered(product: Callable[[Vector, Vector], Vector], x: Vector, seed: Vector) -> Module:
    """The values that `product` closes over are constants, unless an outer trace has yet to supply them."""
    shapes = [placeholder(vector.shape, vector.dtype) for vector in (x, seed)]
    closed = jax.make_jaxpr(product)(*shapes)
    traced = {n: value for n, value in enumerate(closed.consts) if isinstance(value, jax.core.Tracer)}

    def whole(given: dict[int, Any], *vectors: Vector) -> Any:
        constants = [given.get(n, value) for n, value in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *vectors)

    unknown = {n: placeholder(value.shape, value.dtype) for n, value in traced.items()}
    lowered = lower(jax.jit(whole, keep_unused=True).trace(unknown, *shapes))
    return from_lowered(lowered).module


def _symmetric(pattern: Pattern) -> Pattern:
    """With each element's mirror image too."""
    rows, columns = pattern.pairs
    return Pattern.of(pattern.shape, np.concatenate([rows, columns]), np.concatenate([columns, rows]))


def _take(values: Vector, places: Indices) -> Vector:
    if np.array_equal(places, np.arange(len(places))):
        return values[: len(places)]
    return values.at[places.astype(np.int32)].get(mode="promise_in_bounds")
