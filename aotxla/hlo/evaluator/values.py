"""What the evaluator computes on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from numpy.typing import NDArray

from aotxla.errors import Error
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe

Array = NDArray[Any]
Value = Any  # an array, a tuple of values, or None for a token


class Unevaluable(Error):
    """The instruction needs something that only compiled code has."""


def give_up(node: Node, reason: str) -> NoReturn:
    raise Unevaluable(describe(node.origin, f"the NumPy evaluator cannot run this {node.opcode}", reason))


def pack(arrays: Sequence[Array]) -> Value:
    """The value of a variadic instruction: a single result is bare."""
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def unpack(value: Value) -> list[Array]:
    return list(value) if isinstance(value, tuple) else [value]
