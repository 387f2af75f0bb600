"""What a kernel computes, for those who read the C, a profile or a backtrace."""

from __future__ import annotations

from typing import NamedTuple

from aotxla.hlo.graph import Node
from aotxla.hlo.origin import Origin
from aotxla.plan.steps import Step


class Label(NamedTuple):
    instructions: tuple[str, ...]
    origin: Origin | None = None
    step: Step | None = None  # of the plan; a kernel that only copies an array has none

    @staticmethod
    def of(*nodes: Node, step: Step | None = None) -> Label:
        """The origin is that of the first node that has a line of Python, or else of the first."""
        origins = (node.origin for node in nodes if node.origin)
        origin = min(origins, key=lambda origin: not origin.python_line, default=None)
        return Label(tuple(dict.fromkeys(node.name for node in nodes)), origin, step)
