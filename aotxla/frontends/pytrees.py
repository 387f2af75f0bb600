"""JAX's pytrees as the trees of a signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aotxla.calls.leaves import is_typed_key
from aotxla.calls.signature import Kind, Tree, container, static
from aotxla.calls.sparse import SparseMatrix
from aotxla.frontends.optional import is_instance

_PLAIN: dict[type, Kind] = {tuple: Kind.TUPLE, list: Kind.LIST, dict: Kind.DICT}
_ARRAYS = (np.ndarray, np.generic, jax.Array, jax.ShapeDtypeStruct, jax.core.ShapedArray, jax.stages.ArgInfo)
NUMBERS = (bool, int, float, complex)

placeholder: Callable[[Any, Any], Any] = jax.ShapeDtypeStruct


def tree_of(value: Any, traced_numbers: tuple[type, ...] = NUMBERS) -> Tree:
    """Arrays and the given types of Python number are leaves. Whatever else is no container is static."""
    if isinstance(value, _ARRAYS) or type(value) in traced_numbers or _is_typed_number(value):
        return Tree(Kind.ARRAY, detail=str(value.dtype) if is_typed_key(value) else _wider_dtype(value))
    if isinstance(value, SparseMatrix):
        return container(Kind.CUSTOM, {"values": tree_of(value.values)}, value.pattern)
    level: Any
    paths, level = jax.tree_util.tree_flatten_with_path(value, is_leaf=_all_but_first())
    if value is None or level.node_data() is None:
        return static(value)
    if is_instance(value, "equinox", "Module"):
        # Modules keep sizes and switches in plain fields, and branch on them.
        traced_numbers = tuple(number for number in traced_numbers if number not in (bool, int))
    children = {_key(path[0]): tree_of(child, traced_numbers) for path, child in paths}
    if type(value) in _PLAIN:
        return container(_PLAIN[type(value)], children)
    if isinstance(value, tuple) and tuple(children) == getattr(value, "_fields", None):
        return container(Kind.NAMED_TUPLE, children, type(value))
    return container(Kind.CUSTOM, children, level)


def _all_but_first() -> Callable[[Any], bool]:
    """An `is_leaf` that opens the root alone."""
    answers = iter([False])
    return lambda _: next(answers, True)


def _is_typed_number(value: Any) -> bool:
    """JAX hands back Python numbers as subclasses of its own."""
    return isinstance(value, NUMBERS) and hasattr(value, "dtype")


def _key(entry: Any) -> Any:
    return next((getattr(entry, field) for field in ("key", "name", "idx") if hasattr(entry, field)), entry)


def _wider_dtype(value: Any) -> str | None:
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.itemsize > jax.dtypes.canonicalize_dtype(dtype).itemsize:
        return dtype.name
    return None
