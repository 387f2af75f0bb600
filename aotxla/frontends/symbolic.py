"""`dims=`: a number or two bounds for each symbolic size."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import jax

from aotxla.errors import Error
from aotxla.frontends.model import Bounds, Dims, Examples
from aotxla.frontends.pytrees import placeholder

_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")  # floordiv(, mod(, max( and min( are not


def variables_of(shapes: Iterable[str]) -> list[str]:
    return sorted({name for shape in shapes for name in _VARIABLE.findall(shape)})


def bounds_of(shapes: Iterable[str], dims: Dims) -> dict[str, tuple[int, int]]:
    """For each variable of shapes such as "2*batch, 4". One that is pinned has one number twice."""
    variables = variables_of(shapes)
    if unknown := sorted(dims.keys() - set(variables)):
        raise Error(
            f"the module has no symbolic dimension {unknown[0]}. It has: {', '.join(variables) or 'none'}"
        )
    if missing := [name for name in variables if name not in dims]:
        flags = " ".join(f"--dim {name}=8" for name in missing)
        raise Error(
            f"the size of dimension {', '.join(missing)} is symbolic. "
            f"Pin it, as in {flags} or dims={dict.fromkeys(missing, 8)}, "
            f"or give its bounds, as in --dim {missing[0]}=1:8 or dims={dict.fromkeys(missing[:1], (1, 8))}."
        )
    return {name: _bounds(name, dims[name]) for name in variables}


def _bounds(name: str, given: Any) -> tuple[int, int]:
    if not isinstance(given, tuple | list):
        if not hasattr(given, "__index__") or given < 1:
            raise Error(f"dimension {name} must be an integer of at least 1, but is {given!r}")
        return int(given), int(given)
    if (
        len(given) != 2
        or not all(hasattr(end, "__index__") for end in given)
        or not 1 <= given[0] <= given[1]
    ):
        raise Error(f"the bounds of {name} must be two integers with 1 <= low <= high, but are {given!r}")
    if given[1] >= 1 << 31:
        raise Error(f"the upper bound of {name} must be below 2**31, but is {given[1]}")
    return int(given[0]), int(given[1])


def open_part(bounds: Bounds) -> dict[str, tuple[int, int]]:
    return {name: (low, high) for name, (low, high) in bounds.items() if low < high}


def at_upper_bounds(shape: str, bounds: Bounds) -> tuple[int, ...]:
    return tuple(
        map(int, jax.export.symbolic_shape(_VARIABLE.sub(lambda name: str(bounds[name[0]][1]), shape)))
    )


def written(shape: Iterable[Any]) -> str:
    return ", ".join(map(str, shape))


def pin_examples(examples: Examples, dims: Dims) -> tuple[Examples, Bounds]:
    """Gives numbers to the pinned sizes of any `ShapeDtypeStruct` among them. Also gives the open bounds."""
    symbolic = [x for x in jax.tree.leaves((examples.args, examples.kwargs)) if is_symbolic(x)]
    bounds = bounds_of([written(x.shape) for x in symbolic], dims)
    if not symbolic:
        return examples, {}
    left = open_part(bounds)

    def pinned(size: Any) -> Any:
        text = _VARIABLE.sub(lambda name: name[0] if name[0] in left else str(bounds[name[0]][0]), str(size))
        [new] = jax.export.symbolic_shape(text, scope=getattr(size, "scope", None))
        return new if jax.export.is_symbolic_dim(new) else int(new)

    return _with_sizes(examples, pinned), left


def within_bounds(examples: Examples, bounds: Bounds) -> Examples:
    """The same in a new scope, where JAX knows the bounds as well as the user's own constraints."""
    limits = [x for name, (low, high) in bounds.items() for x in (f"{name} >= {low}", f"{name} <= {high}")]

    @cache
    def bounded(scope: Any) -> Any:
        return jax.export.SymbolicScope([*(x.debug_str for x in scope._explicit_constraints), *limits])

    def moved(size: Any) -> Any:
        is_open = jax.export.is_symbolic_dim(size)
        return jax.export.symbolic_shape(str(size), scope=bounded(size.scope))[0] if is_open else size

    return _with_sizes(examples, moved)


def _with_sizes(examples: Examples, change: Callable[[Any], Any]) -> Examples:
    def example(x: Any) -> Any:
        return placeholder(tuple(map(change, x.shape)), x.dtype) if is_symbolic(x) else x

    args, values = jax.tree.map(example, (examples.args, list(examples.kwargs.values())))
    return replace(examples, args=args, kwargs=dict(zip(examples.kwargs, values)))


def is_symbolic(value: Any) -> bool:
    is_abstract = isinstance(value, jax.ShapeDtypeStruct | jax.stages.ArgInfo)
    return is_abstract and any(map(jax.export.is_symbolic_dim, value.shape))
