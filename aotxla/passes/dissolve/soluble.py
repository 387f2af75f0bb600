"""Which ops can run on terms. An element of a tuple stands here for the op that makes it."""

from __future__ import annotations

import math

from aotxla.hlo import dimensions, views
from aotxla.hlo.dimensions import Axis, Role
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_known
from aotxla.hlo.positions import Scattering
from aotxla.hlo.types import F32, F64
from aotxla.hlo.views import VIEWS
from aotxla.passes.dissolve import systems
from aotxla.passes.schedule.tails import is_undefined
from aotxla.targets import cost

_MOVES = (VIEWS - {"dynamic-slice", "windows"}) | {"concatenate", "gather", "pad", "store"}
_KINDS = ("complex", "float", "pred", "signed", "unsigned")


def maker(node: Node) -> Node:
    if node.opcode != "get-tuple-element":
        return node
    [op] = node.operands
    return op if op.opcode in ("cumulative", "reduce") or systems.is_system(op) else node


def reads(node: Node) -> tuple[Node, ...]:
    return maker(node).operands


def axes(node: Node) -> list[Axis]:
    """One for each of its dimensions."""
    op = maker(node)
    number = 0 if op is node else node["index"]
    every = systems.axes(op) if op.opcode == "routine" else dimensions.axes(op)
    found = {axis.results[number]: axis for axis in every}
    return [found.get(d) or Axis(Role.OPAQUE, (), ()) for d in range(node.rank)]


def is_soluble(node: Node, longest_sum: int) -> bool:
    op = maker(node)
    arrays = (node, *op.operands)
    if is_known(node) or any(x.shape.is_tuple or x.type.kind not in _KINDS or not x.size for x in arrays):
        return False
    if not all(map(_is_arithmetic, op.callees())):
        return False
    match op.opcode:
        case "reduce":
            return cost.terms(op) <= longest_sum and node.type.compute is node.type
        case "cumulative":
            return node.dims[op["dimension"]] <= longest_sum and node.type.compute is node.type
        case "routine":
            return True
        case "dot":
            is_plain = {x.type for x in arrays} in ({F32}, {F64})
            return is_plain and cost.steps(op) <= longest_sum * node.size
        case "dynamic-slice":
            return all(map(is_known, op.operands[1:]))
        case "dynamic-update-slice":
            return all(map(is_known, op.operands[2:]))
        case "scatter":
            return is_known(op.operands[1]) or choices(op) <= cost.REGISTER_ELEMENTS
        case "select":  # a mask at an open size tells the loops where to end
            return views.source(op.operands[0]).opcode != "prefix" or is_undefined(op.operands[2])
    return op.opcode in ELEMENTWISE or op.opcode in _MOVES or op.opcode == "map"


def _is_arithmetic(callee: Computation) -> bool:
    ops = (x for x in callee.nodes if x is not callee.root or x.opcode != "tuple")
    return all(
        not x.rank and (x.opcode in ELEMENTWISE or x.opcode == "parameter" or is_known(x)) for x in ops
    )


def choices(op: Node) -> int:
    """The places at which a window of a gather or a scatter may start."""
    dims = op.operands[0].dims
    if op.opcode == "gather":
        return math.prod(dims[d] - op["slice_sizes"][d] + 1 for d in op["start_index_map"])
    extents = Scattering(op).extents
    return math.prod(dims[d] - extents[d] + 1 for d in op["scatter_dims_to_operand_dims"])


def is_indexed(node: Node) -> bool:
    """Whether data says which elements it moves."""
    return node.opcode in ("gather", "scatter") and not is_known(node.operands[1])


def is_lookup(node: Node) -> bool:
    """Whether it has too many choices to select among, so that its source has to be in memory."""
    return node.opcode == "gather" and is_indexed(node) and choices(node) > cost.REGISTER_ELEMENTS


def spelled_out(node: Node) -> tuple[Node, ...]:
    """The arrays of which each element is a term."""
    return (node, *reads(node)[is_lookup(node) :])
