"""Finds the functions that take less time than JAX's call of them, which are built for AVX2.

On a Xeon, AVX-512 slows the code around it by a tenth. That is a microsecond of each call, and more than
the wider vectors can spare such a function.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import VIEWS
from aotxla.targets import cost
from aotxla.targets.processors import AVX2, host_target

_BRIEF_WORK = 1 << 16  # two microseconds of AVX2
_MOVES = {"concatenate", "dynamic-slice", "dynamic-update-slice", "gather", "iota", "pad"}
_FREE = {"constant", "get-tuple-element", "parameter", "tuple"}


def default_options(module: Module) -> Mapping[str, Any]:
    is_narrowed = host_target().vector_bytes > AVX2.vector_bytes and is_brief(module)
    return {"target": AVX2.name} if is_narrowed else {}


def is_brief(module: Module) -> bool:
    totals: dict[Computation, float] = {}
    for computation in module.computations():
        totals[computation] = sum(_work(node, totals) for node in computation.nodes)
    return totals[module.entry] <= _BRIEF_WORK


def _work(node: Node, totals: Mapping[Computation, float]) -> float:
    """Of an instruction as JAX writes it. It is infinite where the shapes do not tell."""
    inner = sum(totals[callee] for callee in node.callees())
    match node.opcode:
        case "call":
            return inner
        case "reduce":
            return inner * cost.steps(node)
        case "dot":
            return cost.steps(node)
        case opcode if opcode in ELEMENTWISE or opcode in VIEWS or opcode in _MOVES:
            return cost.work(node)
    return 0 if node.opcode in _FREE else math.inf
