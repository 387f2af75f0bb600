"""Finds the stretches of a graph that could be straight-line code, with or without lanes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aotxla.hlo import dimensions
from aotxla.hlo.dimensions import Axis, Links, Role
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_known, monoid
from aotxla.hlo.shapes import row_major_strides
from aotxla.hlo.types import F32, F64
from aotxla.hlo.views import VIEWS
from aotxla.targets import cost

_MOVES = (VIEWS - {"windows"}) | {"concatenate", "dynamic-update-slice", "gather", "pad", "store"}
_KINDS = ("float", "pred", "signed", "unsigned")


@dataclass(eq=False)
class Region:
    graph: Mapping[Node, list[Node]]  # each node of the computation, with its users
    extent: int  # of the dimension that goes in the lanes
    members: dict[Node, int] = field(
        default_factory=dict
    )  # in order, with the stride of that dimension, or 0
    outputs: list[Node] = field(default_factory=list)


@dataclass
class Cutting:
    """Regions that can all be taken out at once."""

    regions: list[Region]
    order: list[Node]  # of all nodes: whatever a region reads comes before all its members


def data_count(node: Node) -> int:
    """How many operands come before those that are indices."""
    if node.opcode in ("dynamic-slice", "gather", "scatter"):
        return 1
    return 2 if node.opcode == "dynamic-update-slice" else len(node.operands)


def _indices(node: Node) -> range:
    return range(1, 2) if node.opcode == "scatter" else range(data_count(node), len(node.operands))


def _is_soluble(node: Node, may_reorder: bool) -> bool:
    """Whether it is known at compile time which elements each element comes from."""
    arrays = (node, *node.operands)
    if is_known(node) or any(x.shape.is_tuple or x.type.kind not in _KINDS or not x.size for x in arrays):
        return False
    if not all(is_known(node.operands[n]) for n in _indices(node)):
        return False
    match node.opcode:
        case "reduce":
            is_in_order = cost.is_expression(node) or cost.fits_registers(node.operands[0])
            is_short = is_in_order or (may_reorder and cost.terms(node) <= cost.UNROLLED_REDUCE_TERMS)
            return is_short and node.type.compute is node.type and bool(monoid(node["to_apply"]))
        case "dot":
            is_plain = {x.type for x in arrays} in ({F32}, {F64})
            return is_plain and cost.steps(node) <= cost.UNROLLED_REDUCE_TERMS * node.size
        case "scatter":
            combiner = node["to_apply"]
            return bool(monoid(combiner)) or combiner.root is combiner.parameters[1]
    return node.opcode in ELEMENTWISE or node.opcode in _MOVES


def dimension_of(x: Node, stride: int, extent: int) -> int | None:
    """The one that the lanes run along. After a reshape they may be only one factor of it."""
    for d, step in enumerate(row_major_strides(x.dims)):
        if stride % step == 0 and (step * x.dims[d]) % (stride * extent) == 0:
            return d
    return None


def operand_strides(node: Node, axes: Sequence[Axis], stride: int, extent: int) -> list[int] | None:
    """Those of the same lanes in each operand, unless the op mixes them."""
    if (d := dimension_of(node, stride, extent)) is None:
        return None
    if node.opcode == "reshape":
        return None if dimension_of(node.operands[0], stride, extent) is None else [stride]
    if axes[d].role is not Role.PARALLEL:
        return None
    within, pairs = stride // math.prod(node.dims[d + 1 :]), zip(node.operands, axes[d].operands)
    return [0 if e is None else within * math.prod(x.dims[e + 1 :]) for x, e in pairs]


class _Group(NamedTuple):
    """A dimension that is the same one in different arrays."""

    extent: int
    strides: dict[Node, list[int]]


class Finder:
    def __init__(self, computation: Computation, may_reorder: bool) -> None:
        """`may_reorder` admits the sums that loops would add up lane by lane."""
        self.nodes, self.users = computation.nodes, users_of(computation.nodes)
        self.axes: dict[Node, list[Axis]] = {}  # of the soluble nodes
        for node in self.nodes:
            is_small = _largest(node) <= cost.DISSOLVED_ELEMENTS * max(node.dims, default=1)
            if is_small and _is_soluble(node, may_reorder):
                self.axes[node] = dimensions.axes(node)

    def cuttings(self, has_lanes: bool) -> Iterator[Cutting]:
        groups = sorted(self._groups(), key=self._work, reverse=True) if has_lanes else []
        return map(self._cutting, [*groups[: cost.LANE_CANDIDATES], _Group(1, {})])

    def _work(self, group: _Group) -> int:
        """Where an array has the dimension twice, nothing is to be gained."""
        return sum(cost.arithmetic(x) for x, strides in group.strides.items() if len(strides) == 1)

    def _groups(self) -> Iterator[_Group]:
        seen: set[tuple[Node, int, int]] = set()
        for seed in itertools.filterfalse(cost.fits_registers, self.axes):
            for stride, extent in zip(row_major_strides(seed.dims), seed.dims):
                if extent < cost.VECTOR_ELEMENTS or (seed, stride, extent) in seen:
                    continue
                group, pending = _Group(extent, {}), [(seed, stride)]
                for node, step in pending:
                    if (node, step, extent) not in seen:
                        seen.add((node, step, extent))
                        group.strides.setdefault(node, []).append(step)
                        pending += self._neighbours(node, step, extent)
                yield group

    def _neighbours(self, node: Node, stride: int, extent: int) -> Iterator[tuple[Node, int]]:
        strides = node in self.axes and operand_strides(node, self.axes[node], stride, extent)
        yield from ((x, step) for x, step in zip(node.operands, strides or ()) if step and not is_known(x))
        d = dimension_of(node, stride, extent)
        assert d is not None
        within = stride // math.prod(node.dims[d + 1 :])
        for user in self.users[node]:
            if user.opcode == "reshape" and dimension_of(user, stride, extent) is not None:
                yield user, stride
                continue
            for e, axis in enumerate(self.axes.get(user, ())):
                if axis.role is Role.PARALLEL and (node, d) in zip(user.operands, axis.operands):
                    yield user, within * math.prod(user.dims[e + 1 :])

    def _members(self, group: _Group) -> dict[Node, int]:
        """The nodes in which the lanes do not mix, and each has few elements."""
        members: dict[Node, int] = {}
        for node, axes in self.axes.items():
            stride, *others = group.strides.get(node, [0])
            steps = operand_strides(node, axes, stride, group.extent) if stride else [0] * len(node.operands)
            if others or steps is None or any(steps[n] for n in _indices(node)):
                continue
            if all(
                (is_known(x) or group.strides.get(x, [0]) == [step])
                and x.size <= cost.DISSOLVED_ELEMENTS * (group.extent if step else 1)
                for x, step in ((node, stride), *zip(node.operands, steps))
            ):
                members[node] = stride
        return members

    def _cutting(self, group: _Group) -> Cutting:
        """A path that leaves the members leads to a later stage, so no region has to wait for itself."""
        members = self._members(group)
        stages: dict[Node, int] = {}
        links: Links[Node] = Links()
        for node in self.nodes:
            leaves = node not in members
            stages[node] = max((stages[x] + (leaves and x in members) for x in node.operands), default=0)
            if not leaves:
                links.join([node, *(x for x in node.operands if x in members and stages[x] == stages[node])])
        regions: dict[Node, Region] = {}
        for linked in links.groups():
            regions |= dict.fromkeys(linked, Region(self.users, group.extent))
        for node, stride in members.items():
            regions[node].members[node] = stride
        found = [x for x in dict.fromkeys(regions.values()) if x.extent == 1 or any(x.members.values())]
        for region in found:
            region.outputs = self._outputs(region.members)
        order = sorted(self.nodes, key=lambda node: (stages[node], node in members))
        return Cutting([x for x in found if x.outputs], order)

    def _is_term(self, node: Node) -> bool:
        """Whether all that reads it is one sum, perhaps through a negation or a view."""
        while len(self.users[node]) == 1:
            [node] = self.users[node]
            if node.opcode not in ("negate", "reshape", "slice", "transpose"):
                return node.opcode in ("add", "reduce", "subtract")
        return False

    def _outputs(self, members: Mapping[Node, int]) -> list[Node]:
        """For readers outside, some members stay: broadcasts, views of operands, products that may fuse."""
        stays: set[Node] = set()
        for node in members:
            source = node.operands[0]
            if node.opcode in VIEWS:
                is_free = node.opcode == "broadcast" or source in stays or source not in members
            else:
                is_product = node.opcode == "multiply" or (node.opcode == "negate" and source in stays)
                is_free = is_product and self._is_term(node)
            if is_free:
                stays.add(node)
        wanted: set[Node] = set()
        for node in reversed(list(members)):
            users = self.users[node]
            if not users or any(x not in members or (x in stays and x in wanted) for x in users):
                wanted.add(node)
        return [node for node in members if node in wanted and node not in stays]


def _largest(node: Node) -> int:
    return max(x.size for x in (node, *node.operands))
