"""Reads a custom call's operands and attributes, and refuses those that break its target's contract."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NoReturn

from aotxla.errors import Error
from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import ElementType

_MOST_ELEMENTS = 2**31 - 1  # routines index one matrix with C's int


class Call:
    def __init__(self, node: Node, types: Sequence[ElementType]) -> None:
        """`types` are those that the target takes for its first operand."""
        self.node = node
        self.config: str = node.attributes.get("backend_config") or ""
        self.require(bool(node.operands), "it has no operands")
        self.type = node.operands[0].type
        self.require(
            self.type in types, f"operand 0 is {self.type}, but must be {' or '.join(map(str, types))}"
        )

    def refuse(self, detail: str) -> NoReturn:
        problem = f"%{self.node.name} is not a valid call to {self.node['custom_call_target']}"
        raise Error(describe(self.node.origin, problem, detail))

    def require(self, condition: bool, detail: str) -> None:
        if not condition:
            self.refuse(detail)

    def operands(
        self, *patterns: str, types: Sequence[ElementType] = (), batched: bool = True
    ) -> tuple[Node, ...]:
        """A pattern has a letter for each dimension after the batch. Equal letters are equal sizes."""
        operands = self.node.operands
        self.require(
            len(operands) == len(patterns), f"it has {len(operands)} operands, but takes {len(patterns)}"
        )
        batch = operands[0].dims[: -len(patterns[0])] if batched else ()
        sizes: dict[str, int] = {}
        for number, (x, pattern, type) in enumerate(
            zip(operands, patterns, types or [self.type] * len(patterns))
        ):
            item = x.dims[len(batch) :]
            if len(item) == len(pattern):
                sizes = dict(zip(pattern, item)) | sizes
            wanted = (*batch, *(sizes.get(letter, letter) for letter in pattern))
            self.require(
                (x.type, x.dims) == (type, wanted),
                f"operand {number} is {x.shape}, but must be {type}[{','.join(map(str, wanted))}]",
            )
            self.require(
                Shape(type, item).size <= _MOST_ELEMENTS,
                f"operand {number} is {x.shape}, but a matrix may have at most {_MOST_ELEMENTS} elements",
            )
        return operands

    def declared(self, number: int) -> Shape:
        """The shape that the text gives a result."""
        shapes = self.node.shape.elements or (self.node.shape,)
        self.require(
            number < len(shapes) and shapes[number].is_array, f"it must have an array as result {number}"
        )
        return shapes[number]

    def results(self, results: Sequence[Node]) -> Node:
        """The call's replacement, which must have the shape that the text gives it."""
        replacement = results[0] if len(results) == 1 else build.tuple_of(results)
        self.require(
            replacement.shape == self.node.shape,
            f"its shape is {self.node.shape}, but its operands give {replacement.shape}",
        )
        return replacement

    def integer(self, name: str) -> int:
        return int(self._attribute(name, r"-?\d{1,18}", "an integer"))

    def flag(self, name: str) -> bool:
        return self._attribute(name, "true|false", "true or false") == "true"

    def letter(self, name: str, letters: str) -> str:
        """One of LAPACK's options, which the text gives as a character code."""
        codes = "|".join(str(ord(letter)) for letter in letters)
        return chr(int(self._attribute(name, codes, " or ".join(f"{ord(x)} ({x})" for x in letters))))

    def _attribute(self, name: str, pattern: str, wanted: str) -> str:
        found = re.search(rf"\b{name}\s*=\s*({pattern})\b", self.config)
        if not found:
            self.refuse(f"its backend_config must set {name} to {wanted}")
        return found[1]
