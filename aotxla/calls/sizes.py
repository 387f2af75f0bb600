"""Reads a call's open sizes from the shapes of its arguments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aotxla.calls.leaves import Array, Leaf
from aotxla.errors import Error

Expression = Any  # an integer, a size's name, or a list of an operator and its operands

_OPERATORS: dict[str, Any] = {"+": sum, "*": math.prod, "max": max, "//": lambda pair: pair[0] // pair[1]}


class Call(NamedTuple):
    arguments: Sequence[Leaf]
    results: Sequence[Leaf]
    sizes: Sequence[Array]  # a scalar for each, as C takes them


def fit(bounds: Sequence[Any], declared: Call, shapes: Sequence[tuple[int, ...]]) -> Call:
    """The call whose arguments have these shapes, or should have."""
    sizes = _solve(bounds, declared.arguments, shapes)
    given = ", ".join(f"{name}={size}" for name, size in sizes.items())

    def at_sizes(leaf: Leaf) -> Leaf:
        dims = tuple(evaluate(expression, sizes) for expression in leaf.dims)
        return leaf if dims == leaf.dims else leaf._replace(name=f"{leaf.name} (for {given})", dims=dims)

    numbers = [np.array([size], np.int64) for size in sizes.values()]
    return Call([*map(at_sizes, declared.arguments)], [*map(at_sizes, declared.results)], numbers)


def _solve(
    bounds: Sequence[Any], leaves: Sequence[Leaf], shapes: Sequence[tuple[int, ...]]
) -> dict[str, int]:
    """Each size is a linear term of some dimension, as JAX demands."""
    limits = {name: (low, high) for name, low, high in bounds}
    known: dict[str, int] = {}
    for leaf, shape in zip(leaves, shapes):
        if len(shape) != len(leaf.dims):
            raise Error(f"{leaf.name} must have {len(leaf.dims)} dimensions, but has the shape {shape}")
    given = [(leaf, *pair) for leaf, shape in zip(leaves, shapes) for pair in zip(leaf.dims, shape)]
    for leaf, expression, size in given * len(limits):
        if len(unknown := set(_names(expression)) - known.keys()) == 1 and _is_linear(expression, *unknown):
            [name] = unknown
            first, second = (evaluate(expression, {**known, name: n}) for n in (0, 1))
            known[name], rest = divmod(size - first, second - first or 1)
            if rest:
                raise Error(f"{leaf.name} has a dimension of {size}, which no whole number for {name} gives")
            low, high = limits[name]
            if not low <= known[name] <= high:
                raise Error(
                    f"{name} must be from {low} to {high}, but is {known[name]} in {leaf.name}. "
                    "Compile again with wider bounds in dims."
                )
    if missing := [name for name in limits if name not in known]:
        raise Error(f"the shapes of the arguments do not tell {missing[0]}. Pin it in dims.")
    return {name: known[name] for name in limits}


def evaluate(expression: Expression, sizes: Mapping[str, int]) -> int:
    if isinstance(expression, list):
        return int(_OPERATORS[expression[0]]([evaluate(x, sizes) for x in expression[1:]]))
    return sizes[expression] if isinstance(expression, str) else int(expression)


def _names(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    for operand in expression[1:] if isinstance(expression, list) else ():
        yield from _names(operand)


def _is_linear(expression: Expression, name: str) -> bool:
    if not isinstance(expression, list):
        return True
    having = [x for x in expression[1:] if name in _names(x)]
    most = {"+": len(having), "*": 1}.get(expression[0], 0)
    return len(having) <= most and all(_is_linear(x, name) for x in having)
