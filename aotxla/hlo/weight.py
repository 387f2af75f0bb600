"""Constants that can be replaced after the model is built."""

from __future__ import annotations

from typing import Any

import numpy as np

from aotxla.hlo.graph import Node


class Weight(np.ndarray[Any, Any]):
    """A constant's array that the compiler may rearrange and fold, but on whose values no code may depend."""


def is_weight(node: Node) -> bool:
    """Whether the node is such a constant, or a broadcast of one."""
    stored = node.operands[0] if node.opcode == "broadcast" else node
    return stored.opcode == "constant" and isinstance(stored["value"], Weight)


def as_weight(constant: Node) -> Node:
    return constant.with_operands((), value=constant["value"].view(Weight))
