"""A table of functions by opcode."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F")


class OpcodeTable(dict[str, F]):
    """Filled by decorating each function with the table and its opcodes."""

    def __call__(self, *opcodes: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(opcodes, function))
            return function

        return register
