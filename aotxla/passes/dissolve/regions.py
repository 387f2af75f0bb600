"""Finds the stretches of a graph that could be straight-line code, with or without lanes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from aotxla.hlo import views
from aotxla.hlo.dimensions import Axis, Role
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_known
from aotxla.hlo.shapes import row_major_strides
from aotxla.hlo.views import VIEWS
from aotxla.passes.dissolve import soluble
from aotxla.passes.dissolve.soluble import is_lookup, maker, reads
from aotxla.passes.schedule import contraction
from aotxla.targets import cost


@dataclass(eq=False)
class Region:
    graph: Mapping[Node, list[Node]]  # each node of the computation, with its users
    extent: int  # of the dimension that goes in the lanes
    members: dict[Node, int]  # in order, with the stride of that dimension, or 0
    strides: dict[Node, list[int]]  # for each member, those of what it reads
    outputs: list[Node]
    is_narrow: bool = False  # each lane's elements would be C locals

    def reads(self, node: Node) -> list[tuple[Node, int]]:
        return list(zip(reads(node), self.strides[node]))


class Piece(NamedTuple):
    """The part of one dimension that the lanes run along."""

    d: int
    within: int  # the step along the dimension
    size: int
    lanes: int  # that lie between two of those steps


@cache
def pieces(dims: tuple[int, ...], stride: int, extent: int) -> tuple[Piece, ...]:
    """The lanes may span several dimensions, or only one factor of one. There are none if they do not fit."""
    found = []
    for d, step in enumerate(row_major_strides(dims)):
        low, high = max(step, stride), min(step * dims[d], stride * extent)
        if low < high:
            if low % step or low % stride or high % low or step * dims[d] % high:
                return ()
            found.append(Piece(d, low // step, high // low, low // stride))
    return tuple(found) if math.prod(x.size for x in found) == extent else ()


def operand_strides(node: Node, axes: Sequence[Axis], stride: int, extent: int) -> list[int] | None:
    """Those of the same lanes in each operand, unless the op mixes them."""
    if not stride:
        return [0] * len(reads(node))
    if not (spanned := pieces(node.dims, stride, extent)):
        return None
    if node.opcode == "reshape":
        return [stride] if pieces(node.operands[0].dims, stride, extent) else None
    if any(axes[piece.d].role is not Role.PARALLEL for piece in spanned):
        return None

    def strides(piece: Piece) -> list[float]:
        pairs = zip(reads(node), axes[piece.d].operands)
        return [0 if e is None else piece.within * math.prod(x.dims[e + 1 :]) / piece.lanes for x, e in pairs]

    *outer, inner = map(strides, spanned)
    return list(map(int, inner)) if all(other == inner for other in outer) else None


@dataclass(eq=False)
class _Group:
    """A dimension that is the same one in different arrays."""

    extent: int
    strides: dict[Node, list[int]]


class Finder:
    def __init__(self, computation: Computation, most_elements: int, longest_sum: int) -> None:
        """No array of a region has more than `most_elements` in each lane."""
        self.nodes, self.most_elements = computation.nodes, most_elements
        self.reads = {node: reads(node) for node in self.nodes}
        self.absorbed = contraction.absorbed(computation)
        self.positions = {node: position for position, node in enumerate(self.nodes)}
        self.users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        opened = {maker(node) for node in self.nodes if maker(node) is not node}
        for node in self.nodes:
            for x in () if node in opened else dict.fromkeys((*reads(node), *node.operands)):
                self.users[x].append(node)
        tables = {x for node in self.nodes if is_lookup(node) for x in views.chain(node.operands[0])}
        self.axes: dict[Node, list[Axis]] = {}  # of the soluble nodes
        for node in self.nodes:
            is_small = _largest(node) <= most_elements * max(node.dims, default=1)
            if is_small and node not in tables and soluble.is_soluble(node, longest_sum):
                self.axes[node] = soluble.axes(node)

    def regions(self, has_lanes: bool) -> Iterator[Region]:
        """Those with different lanes overlap."""
        shared = self._members(_Group(1, {}), self.axes)
        leading, lesser = self._candidates() if has_lanes else ([], [])
        for group in [*leading, *lesser, _Group(1, {})]:
            touched = {x for node in group.strides for x in (node, *self.users[node]) if x in self.axes}
            # Only the leading groups take in the arrays without lanes around them, which is slow to price.
            members = {} if group in lesser else {x: own for x, own in shared.items() if x not in touched}
            members |= self._members(group, touched)
            narrow = {x: own for x, own in members.items() if self._is_narrow(x, own[0] and group.extent)}
            # The larger arrays may be better off with vectors of their own.
            for chosen in (members, narrow)[: 1 + (group.extent > 1 and len(narrow) < len(members))]:
                for region in self._regions(group.extent, chosen):
                    region.is_narrow = region.members.keys() <= narrow.keys()
                    yield region

    def _candidates(self) -> tuple[list[_Group], list[_Group]]:
        """The groups with the most work, and lesser ones, which go together if as long and apart."""
        works = {group: self._work(group) for group in self._groups() if _gains_from_lanes(group.strides)}
        groups = sorted((x for x in works if works[x] >= cost.KERNEL_OVERHEAD), key=lambda x: -works[x])
        packs: list[_Group] = []
        for group in groups[cost.LEADING_LANES :]:
            alike = (x for x in packs if x.extent == group.extent)
            if pack := next((x for x in alike if x.strides.keys().isdisjoint(group.strides)), None):
                pack.strides.update(group.strides)
            elif len(packs) < cost.LESSER_LANES:
                packs.append(group)
        return groups[: cost.LEADING_LANES], packs

    def _is_narrow(self, node: Node, lanes: int) -> bool:
        """Whether a lane's elements would be C locals, and it is no matrix multiply."""
        is_fused = node.opcode in VIEWS or all(x.opcode == "reduce" for x in self.users[node])
        is_few = node.size <= (cost.UNROLLED_WORK if is_fused else cost.REGISTER_ELEMENTS) * max(lanes, 1)
        return is_few and node.opcode != "dot" and cost.steps(node) <= cost.UNROLLED_WORK * max(lanes, 1)

    def _work(self, group: _Group) -> int:
        """Where an array has the dimension twice, nothing is to be gained."""
        return sum(cost.arithmetic(maker(x)) for x, strides in group.strides.items() if len(strides) == 1)

    def _groups(self) -> Iterator[_Group]:
        seen: set[tuple[Node, int, int]] = set()
        for seed in self.axes:
            whole = [(1, seed.size)] * cost.fits_registers(seed)
            for stride, extent in (*zip(row_major_strides(seed.dims), seed.dims), *whole):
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
        yield from ((x, step) for x, step in zip(reads(node), strides or ()) if step and not is_known(x))
        d, within, *_ = pieces(node.dims, stride, extent)[-1]
        for user in self.users[node]:
            if user.opcode == "reshape":
                steps = [stride]
            else:
                parallel = (x for x in enumerate(self.axes.get(user, ())) if x[1].role is Role.PARALLEL)
                along = (e for e, axis in parallel if (node, d) in zip(reads(user), axis.operands))
                steps = [within * math.prod(user.dims[e + 1 :]) for e in along]
            for step in steps:
                if user in self.axes and operand_strides(user, self.axes[user], step, extent):
                    yield user, step

    def _members(self, group: _Group, nodes: Iterable[Node]) -> dict[Node, list[int]]:
        """The nodes in which the lanes do not mix, and each has few elements.

        Each has its own stride, and then those of what it reads.
        """
        members: dict[Node, list[int]] = {}
        for node in nodes:
            stride, *others = group.strides.get(node, [0])
            steps = operand_strides(node, self.axes[node], stride, group.extent)
            if others or steps is None:
                continue
            arrays = [(node, stride), *zip(reads(node), steps)]
            is_in_step = all(is_known(x) or group.strides.get(x, [0]) == [step] for x, step in arrays)
            is_small = all(
                x.size <= self.most_elements * (group.extent if step else 1)
                for x, step in arrays
                if x is node or x in reads(node)[is_lookup(node) :]
            )
            # Constant indices that differ from lane to lane are as good as data.
            is_spread = node.opcode in ("gather", "scatter") and steps[1] and not soluble.is_indexed(node)
            if is_in_step and is_small and not (is_spread and soluble.choices(node) > cost.REGISTER_ELEMENTS):
                members[node] = [stride, *steps]
        return members

    def _regions(self, extent: int, members: dict[Node, list[int]]) -> Iterator[Region]:
        """A path that leaves the members leads to a later stage, so no region has to wait for itself."""
        stages: dict[Node, int] = {}
        for node, read in self.reads.items():
            stage = max(map(stages.__getitem__, read), default=0)
            for x in read[: is_lookup(node)] if node in members else read:
                stage = max(stage, stages[x] + (x in members))
            stages[node] = stage
        seen: set[Node] = set()
        for seed in self.axes:
            if seed in seen or seed not in members or (extent > 1 and not members[seed][0]):
                continue
            linked = [seed]
            seen.add(seed)
            for node in linked:
                for x in (*self.reads[node], *self.users[node]):
                    if x not in seen and x in members and stages[x] == stages[seed]:
                        seen.add(x)
                        linked.append(x)
            linked.sort(key=self.positions.__getitem__)
            if extent == 1 or _gains_from_lanes(x for x in linked if members[x][0]):
                own, steps = {x: members[x][0] for x in linked}, {x: members[x][1:] for x in linked}
                if outputs := self._outputs(own):
                    yield Region(self.users, extent, own, steps, outputs)

    def _outputs(self, members: Mapping[Node, int]) -> list[Node]:
        """For readers outside, some members stay: views that cost nothing, and products that may fuse."""
        stays: set[Node] = set()
        for node in members:
            source = node.operands[0]
            if node.opcode in VIEWS:
                is_free = node.opcode in ("broadcast", "reshape") or source in stays or source not in members
            else:
                is_free = node in self.absorbed or (node.opcode == "negate" and source in stays)
            if is_free:
                stays.add(node)
        wanted: set[Node] = set()
        for node in reversed(list(members)):
            users = self.users[node]
            if not users or any(x not in members or (x in stays and x in wanted) for x in users):
                wanted.add(node)
        return [node for node in members if node in wanted and node not in stays]


def _gains_from_lanes(nodes: Iterable[Node]) -> bool:
    """Otherwise fusion makes one vector loop of them as well, and takes in their neighbours too."""
    computed = [x for x in nodes if x.opcode not in VIEWS and x.operands]
    return sum(x.opcode not in ELEMENTWISE for x in computed) > 1 or any(map(cost.fits_registers, computed))


def _largest(node: Node) -> int:
    return max(x.size for x in soluble.spelled_out(node))
