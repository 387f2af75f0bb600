"""`dims=`: numbers for symbolic sizes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax

from aotxla.errors import Error
from aotxla.frontends.model import Examples
from aotxla.frontends.pytrees import placeholder

_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")  # floordiv(, mod(, max( and min( are not


def pin(shapes: Iterable[str], dims: Mapping[str, int]) -> list[tuple[int, ...]]:
    """The sizes of shapes such as "2*batch, 4"."""
    shapes = list(shapes)
    variables = sorted({name for shape in shapes for name in _VARIABLE.findall(shape)})
    if unknown := sorted(dims.keys() - set(variables)):
        raise Error(
            f"the module has no symbolic dimension {unknown[0]}. It has: {', '.join(variables) or 'none'}"
        )
    if missing := [name for name in variables if name not in dims]:
        flags = " ".join(f"--dim {name}=8" for name in missing)
        raise Error(
            f"the size of dimension {', '.join(missing)} is symbolic. "
            f"Pin it, as in {flags} or dims={dict.fromkeys(missing, 8)}."
        )
    if bad := [name for name in variables if not hasattr(dims[name], "__index__") or dims[name] < 1]:
        raise Error(f"dimension {bad[0]} must be an integer of at least 1, but is {dims[bad[0]]!r}")
    numeric = (_VARIABLE.sub(lambda variable: str(dims[variable[0]]), shape) for shape in shapes)
    return [tuple(map(int, jax.export.symbolic_shape(shape))) for shape in numeric]


def pin_examples(examples: Examples, dims: Mapping[str, int]) -> Examples:
    """Gives numbers to the symbolic sizes of any `ShapeDtypeStruct` among them."""
    trees = (examples.args, list(examples.kwargs.values()))
    symbolic = [x for x in jax.tree.leaves(trees) if is_symbolic(x)]
    shapes = iter(pin([", ".join(map(str, x.shape)) for x in symbolic], dims))
    if not symbolic:
        return examples
    args, values = jax.tree.map(lambda x: placeholder(next(shapes), x.dtype) if is_symbolic(x) else x, trees)
    return replace(examples, args=args, kwargs=dict(zip(examples.kwargs, values)))


def is_symbolic(value: Any) -> bool:
    is_abstract = isinstance(value, jax.ShapeDtypeStruct | jax.stages.ArgInfo)
    return is_abstract and any(map(jax.export.is_symbolic_dim, value.shape))
