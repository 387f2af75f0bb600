"""Foresees the kernels that fusion will make, and what each loses to the layouts of the arrays that it uses.

From the results back, an op that is read in one place is taken to be fused there, and any other to be stored
by a kernel of its own. A layout says which dimension is minor; the others keep the order that was written.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aotxla.hlo import dimensions, views
from aotxla.hlo.counting import trip_count
from aotxla.hlo.dimensions import Axis, Role
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import invariants, is_fixed, monoids
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.views import VIEWS
from aotxla.targets import cost
from aotxla.targets.processors import Target

# For each axis of a kernel, the dimension of an array that it runs along and its step there, or None.
# The step is None where indices are data.
Path = tuple[tuple[int, int | None] | None, ...]


@dataclass(eq=False)
class Array:
    """A value in memory. That of a reduce has all its axes, since its operands are laid out with it."""

    dims: tuple[int, ...]
    choices: Sequence[int] = ()  # the dimensions that may become minor
    reduced: Sequence[int] = ()
    is_product: bool = False
    moved: int | None = None  # the dimension that has become minor

    @property
    def minor(self) -> int | None:
        return last_long(self.dims) if self.moved is None else self.moved

    def strides(self, moved: int | None) -> list[int]:
        strides, stride = [0] * len(self.dims), 1
        for d in sorted(other_dims(len(self.dims), self.reduced), key=lambda d: (d != moved, -d)):
            strides[d], stride = stride, stride * self.dims[d]
        return strides


class Access(NamedTuple):
    array: Array
    path: Path
    is_store: bool = False
    # In either case a kernel whose layout changes gets a copy to suit it.
    is_folded: bool = False  # the array is a constant
    is_repeated: bool = False  # each element is read many times


@dataclass(eq=False)
class Kernel:
    output: Array
    extents: tuple[int, ...]
    runs: int
    lanes: int
    accesses: list[Access] = field(default_factory=list)
    work: int = 0

    def minor_in(self, path: Path) -> int | None:
        """The dimension at the end of a path that the layout of the output has made minor."""
        step = None if self.output.moved is None else path[self.output.moved]
        return step[0] if step else None

    def loss(self) -> float:
        """What it costs beyond full vectors of neighbouring elements, along the axis that suits it best."""
        size = math.prod(self.extents)
        loss = size * self._lost_epilogues() * cost.MEMORY_COST / self.lanes
        if self.lanes > 1:
            work = self.work / size + len(self.accesses)
            columns = zip(*map(self._strides, self.accesses))
            strides = {axis: column for axis, column in enumerate(columns) if self.extents[axis] > 1}
            loss += size * (min(self._along(axis, strides, work) for axis in strides) - work / self.lanes)
        copied = (x.array for x in self.accesses if x.is_repeated and self._moved(x) != x.array.moved)
        return self.runs * (loss + sum(math.prod(array.dims) for array in copied) * cost.TRANSPOSE_COST)

    def _moved(self, access: Access) -> int | None:
        """The dimension that has become minor in what it reads."""
        wanted = self.minor_in(access.path) if access.is_folded or access.is_repeated else None
        return access.array.moved if wanted in (None, access.array.minor) else wanted

    def _strides(self, access: Access) -> list[int | None]:
        strides = access.array.strides(self._moved(access))
        return [0 if at is None else None if at[1] is None else strides[at[0]] * at[1] for at in access.path]

    def _along(self, axis: int, strides: dict[int, tuple[int | None, ...]], work: float) -> float:
        extent, steps = self.extents[axis], strides[axis]
        outer = {column: other for other, column in strides.items() if other != axis}
        while (next_steps := tuple(step and step * extent for step in steps)) in outer and None not in steps:
            extent *= self.extents[outer.pop(next_steps)]  # the two loops merge
        reduced = self.output.reduced
        terms = math.prod(self.extents[d] for d in reduced)
        # A reduce of many terms seldom stores.
        seldom = terms > cost.UNROLLED_ROW_TERMS
        accesses = (
            (step, x.is_store) for step, x in zip(steps, self.accesses) if not (x.is_store and seldom)
        )
        interleaved = cost.UNROLLED_INNER_EXTENT
        return cost.vector_element(work, extent, self.lanes, accesses, interleaved, terms * (axis in reduced))

    def _lost_epilogues(self) -> int:
        """A product that is read in another order must be stored first."""
        minor, size = self.output.minor, math.prod(self.extents)
        products = (x for x in self.accesses if x.array.is_product and math.prod(x.array.dims) == size)
        return sum(minor is not None and x.path[minor] != (x.array.minor, 1) for x in products)


class Place(NamedTuple):
    """Where a value is read."""

    kernel: Kernel
    path: Path
    is_repeated: bool = False  # each element is, many times


def last_long(dims: Sequence[int]) -> int | None:
    return max((d for d, size in enumerate(dims) if size > 1), default=None)


def is_repeating(view: Node) -> bool:
    """Whether it reads each element so often that a transposed copy of its operand costs next to nothing."""
    return view.opcode == "broadcast" and view.size >= cost.COPIED_REPEATS * view.operands[0].size


class Forecast:
    def __init__(self, entry: Computation, target: Target) -> None:
        self.target, self.invariants = target, invariants(entry)
        self.kernels: list[Kernel] = []
        self.arrays: dict[Node, Array] = {}  # by the node whose kernel stores it
        self.carried: dict[Node, list[Array]] = {}  # for each array that it hands on
        self.fused: dict[Node, Place] = {}
        self._parameters: dict[Node, Array] = {}
        self._places: dict[Node, dict[Place, None]] = defaultdict(dict)
        self._stored: set[Node] = set()
        self._visit(entry.nodes, 1)

    def _visit(self, nodes: Sequence[Node], runs: int) -> None:
        for node in nodes:
            if carries := list(dimensions.carries(node)):
                self.carried[node] = [_free_array(carry.dims) for carry in carries]
        for node in reversed(nodes):
            if node in self.carried:
                self._control(node, runs)
            elif node.opcode == "reduce" or not node.shape.is_tuple:
                self._place(node, list(self._places.pop(node, ())), runs)
            else:
                self._border(node, runs)

    def _control(self, node: Node, runs: int) -> None:
        trips = (trip_count(node) or cost.ASSUMED_TRIPS) if node.opcode == "loop" else 1
        pairs = list(zip(dimensions.carries(node), self.carried[node]))
        for carry, array in pairs:
            self._parameters |= dict.fromkeys(carry.parameters, array)
            if carry.operand is not None:
                self._copy(node.operands[carry.operand], array, runs)
            for x in carry.returned:
                if x not in carry.parameters:
                    self._copy(x, array, runs * trips)
        for callee in node.callees():
            self._visit([x for x in callee.nodes if x.opcode != "tuple"], runs * trips)

    def _place(self, node: Node, places: list[Place], runs: int) -> None:
        space = node.operands[0] if node.opcode == "reduce" else node
        if node.opcode == "get-tuple-element" and node.operands[0].opcode == "reduce":
            self._places[node.operands[0]] |= dict.fromkeys(places)
        elif cost.fits_registers(space):
            self._stored.update(map(views.source, node.operands))
        elif node.opcode in VIEWS and not _is_regrouping(node):
            axes = dimensions.axes(node)
            for place in places:
                self._read(node, axes, place._replace(is_repeated=place.is_repeated or is_repeating(node)))
        elif _may_fuse(node) and node not in self._stored and _is_fused(node, places):
            self.fused[node] = places[0]
            self._compute(node, places[0])
        elif node.opcode == "iota":
            counter, d = Array((node.dims[node["iota_dimension"]],)), node["iota_dimension"]
            for kernel, path, _ in places:
                kernel.accesses.append(
                    Access(counter, tuple((0, 1) if at and at[0] == d else None for at in path))
                )
        else:
            array = self._array(node, runs, is_read=bool(places))
            kept = other_dims(len(array.dims), array.reduced)
            is_folded = node.opcode == "constant"
            for kernel, path, is_repeated in places:
                onward = tuple(at and (kept[at[0]], at[1]) for at in path)
                kernel.accesses.append(Access(array, onward, False, is_folded, is_repeated and not is_folded))

    def _array(self, node: Node, runs: int, is_read: bool) -> Array:
        """Where a node is stored. Foresees the kernel that does so."""
        if node.opcode == "get-tuple-element" and (control := node.operands[0]) in self.carried:
            pairs = zip(dimensions.carries(control), self.carried[control])
            return next(array for carry, array in pairs if carry.result == node["index"])
        if node.opcode == "reduce":
            x, reduced = node.operands[0], node["dimensions"]
            array = self.arrays[node] = _free_array(x.dims, reduced)
            if not monoids(node["to_apply"]) and sum(x.dims[d] > 1 for d in reduced) > 1:
                array.choices = [d for d in array.choices if d not in reduced]  # the order of terms matters
            place = self._kernel(array, x, runs)
            for x in node.operands[: len(node.operands) // 2]:
                self._places[x][place] = None
        elif node.opcode == "dynamic-update-slice":
            array = self.arrays[node] = _free_array(node.dims)
            x, update, *_ = node.operands
            self._copy(x, array, runs)
            if not cost.fits_registers(update):
                self._places[update][self._kernel(array, update, runs)] = None
        elif _may_fuse(node) or node.opcode == "concatenate":
            array = self.arrays[node] = _free_array(node.dims)
            self._compute(node, self._kernel(array, node, runs))
        else:
            array = self._parameters.get(node) or Array(node.dims, is_product=node.opcode == "dot")
            if node.opcode != "get-tuple-element" and (is_read or node.opcode != "reshape"):
                self._border(node, runs)
        return array

    def _border(self, node: Node, runs: int) -> None:
        """An op whose own layout is fixed. A product reads its rows at any strides, and packs its columns."""
        if node.opcode != "dot":
            for x in node.operands:
                self._copy(x, Array(x.dims), runs)
            return
        rows, columns = node.operands
        self._stored.add(views.source(rows))
        if not is_fixed(columns, self.invariants):
            free = other_dims(columns.rank, node["rhs_batch_dims"], node["rhs_contracting_dims"])
            minor = max((d for d in free if columns.dims[d] > 1), default=None)
            self._copy(columns, Array(columns.dims, moved=minor), runs)

    def _copy(self, x: Node, array: Array, runs: int) -> None:
        """It loses nothing if the layouts agree, and then it will not be there."""
        self._stored.add(views.source(x))
        if not cost.fits_registers(x):
            self._places[x][self._kernel(array, x, runs)] = None

    def _kernel(self, output: Array, over: Node, runs: int) -> Place:
        path = tuple((d, 1) if size > 1 else None for d, size in enumerate(over.dims))
        self.kernels.append(Kernel(output, over.dims, runs, self.target.lanes(over.type)))
        self.kernels[-1].accesses.append(Access(output, path, is_store=True))
        return Place(self.kernels[-1], path)

    def _compute(self, node: Node, place: Place) -> None:
        place.kernel.work += cost.work(node)
        self._read(node, dimensions.axes(node), place)
        if node.opcode == "gather":
            self._stored.add(views.source(node.operands[0]))

    def _read(self, node: Node, axes: Sequence[Axis], place: Place) -> None:
        """The node is computed in a place, so its operands are read there."""
        for number, x in enumerate(node.operands):
            if x.size > 1:
                path = tuple(at and _through(node, axes[at[0]], number, at[1]) for at in place.path)
                self._places[x][place._replace(path=path)] = None


def _through(node: Node, axis: Axis, number: int, step: int | None) -> tuple[int, int | None] | None:
    if node.opcode == "gather" and number == 0 and axis.operands[1] is not None:
        return 0, None
    d = axis.operands[number]
    return None if d is None or node.operands[number].dims[d] == 1 else (d, step and step * axis.step)


def _free_array(dims: tuple[int, ...], reduced: Sequence[int] = ()) -> Array:
    long = [d for d, size in enumerate(dims) if size > 1]
    return Array(dims, long if math.prod(dims) > cost.REGISTER_ELEMENTS else (), reduced)


def _may_fuse(node: Node) -> bool:
    return cost.may_fuse(node) and node.opcode not in VIEWS and node.opcode != "iota"


def _is_fused(node: Node, places: Sequence[Place]) -> bool:
    return cost.is_likely_fused(node, len(places), any(place.is_repeated for place in places))


def _is_regrouping(view: Node) -> bool:
    """Whether it splits or merges dimensions, which holds only in the layout that was written."""
    axes = dimensions.axes(view) if view.opcode == "reshape" else ()
    return any(axis.role is Role.OPAQUE and size > 1 for axis, size in zip(axes, view.dims))
