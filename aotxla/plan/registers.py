"""Decides which values are C locals, and estimates what each value costs to compute where it is read."""

from __future__ import annotations

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.types import TOKEN
from aotxla.hlo.views import VIEWS, unreshaped
from aotxla.plan.lineage import aliases
from aotxla.plan.steps import Interface
from aotxla.targets import cost

_UPDATERS = {"dynamic-update-slice", "loop", "scatter", "switch"}


class Estimates:
    """One pass from the parameters on, ahead of fusion, which works from the results back."""

    def __init__(self, computation: Computation, users: dict[Node, list[Node]], interface: Interface) -> None:
        self.users, self.epilogues = users, _with_epilogues(computation)
        self.carried = {
            node: carried_in_registers(node) for node in computation.nodes if node.opcode == "loop"
        }
        self.registers = {
            p for number, p in enumerate(computation.parameters) if number in interface.register_parameters
        }
        self.fusible: set[Node] = set()  # an elemental generator can give any one element
        self.cone: dict[Node, int] = {}  # its cost, with all that would be fused into it
        self._hero_ends: set[Node] = set()
        self.updated = {
            y for n in computation.nodes if n.opcode in _UPDATERS for x in _updated(n) for y in aliases(x)
        }
        for node in computation.nodes:
            if node.opcode != "parameter" and self.is_unrolled(node):
                self.registers.add(node)
            elif self.is_fusible(node):
                self.fusible.add(node)
                own = cost.operation(node.opcode, node.operands[0].type if node.operands else node.type)
                repeats = cost.terms(node) if node.opcode == "reduce" else 1
                self.cone[node] = repeats * (own + sum(map(self.read_cost, set(node.operands))))
            if self._is_hero_end(node):
                self._hero_ends.add(node)

    def read_cost(self, node: Node) -> int:
        if node not in self.fusible:
            return int(node.size > 1)
        likely_stored = len(self.users[node]) > 1 and self.cone[node] > 2 * cost.MEMORY_COST
        return 1 if likely_stored else self.cone[node]

    def is_unrolled(self, node: Node) -> bool:
        first = node.operands[0] if node.operands else node
        match node.opcode:
            case "get-tuple-element" if first.opcode == "loop":
                return self.carried[first][int(node["index"])]
            case "get-tuple-element" if first.opcode in ("barrier", "switch"):
                return cost.fits_registers(node)
            case "get-tuple-element" | "reshape":
                return first in self.registers or node.type is TOKEN
            case (
                "barrier" | "effect" | "loop" | "matmul" | "routine" | "store" | "switch" | "tiled" | "tuple"
            ):
                return False
            case "straight":
                return False
            case "reduce":
                return first.size // cost.terms(node) <= cost.REGISTER_ELEMENTS and self.is_short(node)
            case "scatter":
                return (
                    cost.fits_registers(first) and first.size * node.operands[-1].size <= cost.UNROLLED_WORK
                )
            case "cumulative":
                return cost.fits_registers(first)
            case opcode if opcode in VIEWS and first not in self.registers:
                # It is read where it lies, by vector loops too.
                return cost.fits_registers(node) and (node.size == 1 or self.outlives_source(node))
        return cost.fits_registers(node) and node not in self.epilogues

    def is_short(self, reduce: Node) -> bool:
        x, operands = reduce.operands[0], sum(map(self.read_cost, reduce.operands))
        return cost.is_short_reduce(reduce) and (
            x in self.registers or x.size * operands <= 2 * cost.UNROLLED_CODE
        )

    def is_fusible(self, node: Node) -> bool:
        if node.opcode == "reduce" and not node.shape.is_tuple:
            code = cost.terms(node) * (1 + self.read_cost(node.operands[0]))
            return code <= cost.UNROLLED_CODE and cost.is_expression(node)
        return cost.may_fuse(node) and not self.outlives_source(node)

    def ends_hero(self, node: Node) -> bool:
        """Whether the node is a product or a long reduce, or the epilogue of one, with a single reader."""
        return node in self._hero_ends

    def _is_hero_end(self, node: Node) -> bool:
        if len(self.users[node]) != 1 or node in self.registers:
            return False
        if node.opcode in ("matmul", "reduce"):
            return node not in self.fusible
        keeps_offset = node.opcode in ELEMENTWISE or node.opcode == "reshape"
        return keeps_offset and not self._hero_ends.isdisjoint(node.operands)

    def outlives_source(self, node: Node) -> bool:
        """A part of an array that is updated in place is read at once, or the whole would need a copy."""
        if node.opcode not in ("dynamic-slice", "gather", "slice"):
            return False
        source = node.operands[0]
        while source.opcode in ("reshape", "transpose"):
            source = source.operands[0]
        return 2 * node.size <= source.size and not self.updated.isdisjoint(aliases(source))


def carried_in_registers(node: Node) -> list[bool]:
    """For each operand of a loop, a switch or a tiling: whether it is passed as C locals."""
    small = [cost.fits_registers(x) for x in node.operands]
    if node.opcode != "loop":
        return small
    # Vectors would have to wait for what C locals had stored again.
    stored = _with_epilogues(node["body"])
    results = map(unreshaped, node["body"].results)
    return [fits and x not in stored and not _is_stored_by_lanes(x) for fits, x in zip(small, results)]


def _with_epilogues(computation: Computation) -> set[Node]:
    """The products and the reduces that have loops however small they are, and what those loops finish."""
    found: set[Node] = set()
    for node in computation.nodes:
        op = node.operands[0] if node.opcode == "get-tuple-element" else node
        is_fused = node.opcode in ELEMENTWISE and node.size >= cost.VECTOR_ELEMENTS
        has_loops = op.opcode == "matmul" or (op.opcode == "reduce" and not cost.is_short_reduce(op))
        if has_loops or (is_fused and not found.isdisjoint(map(unreshaped, node.operands))):
            found.add(node)
    return found


def _is_stored_by_lanes(node: Node) -> bool:
    op = node.operands[0] if node.opcode == "get-tuple-element" else node
    return op.opcode == "straight" and op["listing"].lanes > 1 and node.size >= cost.VECTOR_ELEMENTS


def _updated(node: Node) -> tuple[Node, ...]:
    match node.opcode:
        case "dynamic-update-slice":
            return node.operands[:1]
        case "scatter":
            return node.operands[: len(node.operands) // 2]
        case "loop":
            return tuple(x for number, x in enumerate(node.operands) if not is_invariant(node, number))
    return node.operands[1:]
