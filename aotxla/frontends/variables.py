"""What the user's Python calls things: the arrays that a function closes over, and what each line assigns.

These only name things in the C, so one that cannot be found is simply left out.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from aotxla.hlo.graph import Module, Node

_MOST_SEARCHED = 20_000  # objects, of all that a function can reach
_SAMPLED_ELEMENTS = 8  # are compared first
_ASSIGNMENT = re.compile(r"\s*([A-Za-z]\w*)(?::[^=]+)? [-+*/@]?= (?!lambda\b)")
_RETURN = re.compile(r"(\s+)return\b")
_DEFINITION = re.compile(r"(\s*)def (\w+)")


def name_constants(module: Module, function: Any) -> None:
    """JAX hands over an array itself, a narrower copy or its text, so they are known by their elements."""
    nameless: dict[int, list[Node]] = {}
    for node in module.nodes():
        if node.opcode == "constant" and node.shape.is_array and node.size > 1:
            nameless.setdefault(node.size, []).append(node)
    for name, array in _arrays(function) if nameless else ():
        if array.size in nameless and isinstance(array.dtype, np.dtype):
            with suppress(Exception):  # it may have been deleted, or be no array of numbers
                for node in [x for x in nameless[array.size] if _is_copy(x.literal.array, np.asarray(array))]:
                    node.name = "_".join(re.findall("[A-Za-z0-9]+", name)) or node.name
                    nameless[array.size].remove(node)
        if not any(nameless.values()):
            break


def _is_copy(constant: np.ndarray[Any, Any], array: np.ndarray[Any, Any]) -> bool:
    if constant.ctypes.data == array.ctypes.data:
        return True
    if jax.dtypes.canonicalize_dtype(array.dtype) != constant.dtype:
        return False
    with np.errstate(all="ignore"):
        stretches = slice(_SAMPLED_ELEMENTS), slice(None)
        return all(np.array_equal(constant.flat[x], array.flat[x].astype(constant.dtype)) for x in stretches)


def _arrays(function: Any) -> Iterator[tuple[str, Any]]:
    """The nearest first."""
    pending = deque([("", function)])
    seen: dict[int, Any] = {}  # it keeps them alive, so that no other takes the same id
    while pending and len(seen) < _MOST_SEARCHED:
        name, value = pending.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, np.ndarray | jax.Array):
                yield name, value
            else:
                with suppress(Exception):  # a pytree's own code may refuse, and a cell may be empty
                    pending += _inside(name, value)


def _inside(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, functools.partial):
        bound = inspect.signature(value.func).bind_partial(*value.args, **value.keywords)
        return [*bound.arguments.items(), ("", value.func)]
    if isinstance(value, MethodType):
        return [(name, value.__self__), ("", value.__func__)]
    if isinstance(value, jax.stages.Wrapped):
        return [("", inspect.unwrap(value))]
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, (cell.cell_contents for cell in value.__closure__ or ()))
        return [
            *cells,
            *((x, value.__globals__[x]) for x in _globals(value.__code__) if x in value.__globals__),
        ]
    children = jax.tree.leaves_with_path(value, is_leaf=lambda x: x is not value)
    return [(name + jax.tree_util.keystr(path), child) for path, child in children[:_MOST_SEARCHED] if path]


def _globals(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for x in inner for name in _globals(x))]


def assigned(module: Module) -> dict[str, str]:
    """By "file:line". A line that returns has its function's name."""
    lines = {x.origin.python_line for x in module.nodes() if x.origin}
    return {line: name for line in lines if line and (name := _assigned_at(*line.rsplit(":", 1)))}


def _assigned_at(file: str, number: str) -> str:
    *before, line = linecache.getlines(file)[: int(number)] or [""]
    if match := _ASSIGNMENT.match(line):
        return match[1]
    if returning := _RETURN.match(line):
        definitions = filter(None, map(_DEFINITION.match, reversed(before)))
        return next((x[2] for x in definitions if len(x[1]) < len(returning[1])), "")
    return ""
