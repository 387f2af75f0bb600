"""Follows one element of a fusion back to the arrays that it reads: what it touches, tests and costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from aotxla.hlo import index, positions, views
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.types import PRED, ElementType
from aotxla.plan.planner import plan_scalar
from aotxla.targets import cost

Axes = frozenset[Variable]


class Access(NamedTuple):
    offset: Index
    through_data: Axes  # the axes that also move it by way of a loaded index
    is_store: bool
    bytes: int

    def stride(self, axis: Variable) -> int | None:
        return None if axis in self.through_data else index.stride(self.offset, axis)


class Trace:
    """Indices are recorded as they would be if nothing were clamped, as they are in the interior."""

    def __init__(self, extents: Sequence[int], stored: Container[Node]) -> None:
        self.axes = [Variable(0, extent - 1) for extent in extents]
        self.accesses: list[Access] = []
        self.indices: list[Index] = []  # the accesses' offsets, and all others
        self.tests: list[tuple[Index, bool]] = []  # for being nonnegative, with whether each is a seam
        self.costs = Counter({0: 1})  # by the bytes of the type that they are spent on, or 0 for any
        self.is_straight = True  # no control flow or calls, so it can be vectorised
        self.reorders = False  # whether it met a transpose or the edge of an array
        self.chain = 0  # the cycles of the longest run of ops that each wait for the one before
        self._stored = stored
        self._ready: dict[Node, int] = {}  # the cycle by which each computed element can be
        self._read: dict[tuple[Node, Index], Axes] = {}
        self._bound: dict[tuple[object, ...], Index] = {}
        self._unclamped: dict[Variable, Index] = {}
        self._depends: dict[Variable, Axes] = {axis: frozenset([axis]) for axis in self.axes}

    @property
    def cost(self) -> int:
        return self.costs.total()

    @property
    def detours(self) -> int:
        """The clamps and divisions in its indices."""
        return len(self._unclamped) + len({q for i in self.indices for q in index.quotients(i)})

    def read(self, node: Node, offset: Index = 0) -> Axes:
        """Returns the axes that the element changes with."""
        node = views.unreshaped(node)
        if (node, offset) not in self._read:
            is_stored = node in self._stored or node.opcode == "constant"
            axes = self.access(node.type, offset) if is_stored else self.generate(node, offset)
            self._read[node, offset] = axes
            if axes and not is_stored:
                operands = (self._ready.get(views.unreshaped(x), 0) for x in node.operands)
                self._ready[node] = max(operands, default=0) + cost.latency(node.opcode, node.type)
                self.chain = max(self.chain, self._ready[node])
        return self._read[node, offset]

    def given(self, node: Node, offset: Index) -> None:
        """The loops themselves have computed this element."""
        self._read[node, offset] = frozenset(self.axes)

    def access(self, type: ElementType, offset: Index, is_store: bool = False) -> Axes:
        offset = self._record(offset)
        hidden = _union(self._depends.get(x, ()) for x in index.variables(offset) if x not in self.axes)
        self.accesses.append(Access(offset, hidden, is_store, type.bytes))
        self.costs[type.real.bytes] += not isinstance(offset, int)
        self.is_straight &= type.kind != "opaque"
        return self._axes(offset)

    def spend(self, node: Node, times: int = 1) -> None:
        """On that many elements of an op."""
        types = [
            x.type.compute for x in (node, *node.operands) if not x.shape.is_tuple and x.type is not PRED
        ]
        width = max((type.real.bytes for type in types), default=0)
        self.costs[width] += times * cost.operation(
            node.opcode, node.operands[0].type if node.operands else PRED
        )

    def call(self, computation: Computation, times: int = 1) -> None:
        self.is_straight &= all(step.kind == "unrolled" for step in plan_scalar(computation).steps)
        for node in computation.nodes:
            if node.operands and not node.shape.is_tuple:
                self.spend(node, times * node.size)

    def generate(self, node: Node, offset: Index) -> Axes:
        self.reorders |= node.opcode in ("concatenate", "dynamic-update-slice", "pad", "transpose")
        if node.opcode in views.VIEWS:
            return self.read(node.operands[0], views.operand_offset(node, offset, self.start))
        match node.opcode:
            case "iota":
                return self._axes(self._record(index.unflatten(offset, node.dims)[node["iota_dimension"]]))
            case "gather":
                return self.read(node.operands[0], positions.gathered(node, offset, self.start))
            case "store":
                return self.read(node.operands[0], offset)
            case "reduce":
                terms, xs = positions.reduced(node, offset), node.operands[: len(node.operands) // 2]
                self.call(node["to_apply"], len(terms))
                return _union(self.read(x, term) for term in terms for x in xs)
            case "concatenate" | "dynamic-update-slice" | "pad":
                axes = _union(map(partial(self._piece, node), positions.pieces(node, offset, self.start)))
            case _:
                axes = _union(self.read(x, offset) for x in node.operands)
        if node.opcode == "map":
            self.call(node["to_apply"])
        elif axes:
            self.spend(node)
        return axes

    def _piece(self, node: Node, piece: positions.Piece) -> Axes:
        axes = self.read(piece.array, piece.offset(self._clamp))
        for test in piece.nonnegative:
            if index.bounds(test)[0] < 0:
                self.tests.append((self._record(test), node.opcode == "concatenate"))
                self.costs[0] += 1
                axes |= self._axes(test)
        return axes.union(*(self._axes(self._record(test)) for test in piece.zero(self._clamp)))

    def start(self, node: Node, limit: int, offset: Index = 0) -> Index:
        if views.unreshaped(node).opcode == "constant" and node.size == 1:
            return min(max(int(views.unreshaped(node).literal.array.flat[0]), 0), limit)
        if (node, limit, offset) not in self._bound:
            variable = Variable(0, limit)
            self._bound[node, limit, offset], self._depends[variable] = (
                variable.index,
                self.read(node, offset),
            )
            self.costs[0] += 1
        return self._bound[node, limit, offset]

    def _clamp(self, at: Index, low: int, high: int) -> Index:
        least, most = index.bounds(at)
        if low <= least and most <= high:
            return at
        if (at, low, high) not in self._bound:
            variable = Variable(*(min(max(end, low), high) for end in (least, most)))
            self._bound[at, low, high], self._unclamped[variable] = variable.index, self._record(at)
        return self._bound[at, low, high]

    def _record(self, at: Index) -> Index:
        self.indices.append(index.substitute(at, self._unclamped) if self._unclamped else at)
        return self.indices[-1]

    def _axes(self, at: Index) -> Axes:
        return _union(
            self._depends.get(x, ()) for x in index.variables(index.substitute(at, self._unclamped))
        )


def _union(sets: Iterable[Iterable[Variable]]) -> Axes:
    return frozenset().union(*sets)
