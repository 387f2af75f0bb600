"""Chooses the minor dimension of each array that a kernel stores.

Dimensions that are the same one in different arrays form a group, which reaches through loops and ends at
arguments, results and the ops that need their operands as written. A group becomes minor in all its arrays
if the forecast says that this pays. So a network stays channels-last from one convolution to the next, and
[n, 3] positions are worked on as [3, n].

Each op that moves is put between ordinary transposes. The simplifier cancels all but those at the borders.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aotxla.hlo import build, dimensions, internal, restate
from aotxla.hlo.dimensions import Links
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.shapes import tuple_shape
from aotxla.passes.rewrite import map_nodes, rebuilt
from aotxla.passes.schedule.forecast import Array, Forecast, Kernel, is_repeating, last_long
from aotxla.targets import cost
from aotxla.targets.processors import Target


def lay_out(entry: Computation, target: Target) -> Computation:
    forecast = Forecast(entry, target)
    return _Mover(forecast).computation(entry) if _choose(forecast.kernels) else entry


def _choose(kernels: list[Kernel]) -> bool:
    """Tries each group once, and returns whether any has moved."""
    users: dict[Array, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for access in kernel.accesses:
            users[access.array].append(kernel)
    losses: dict[Kernel, float] = {}
    has_moved = False
    for group in _groups(kernels):
        before = {array: array.moved for array, d in group.items() if d != array.minor}
        affected = dict.fromkeys(kernel for array in before for kernel in users[array])
        losses |= {kernel: kernel.loss() for kernel in affected if kernel not in losses}
        allowed = sum(losses[kernel] for kernel in affected) * cost.LAYOUT_MARGIN - cost.KERNEL_OVERHEAD
        if allowed <= 0:
            continue
        for array in before:
            array.moved = None if group[array] == last_long(array.dims) else group[array]
        changed = {kernel: kernel.loss() for kernel in affected}
        if sum(changed.values()) < allowed:
            has_moved = True
            losses |= changed
        else:
            for array, moved in before.items():
                array.moved = moved
    return has_moved


def _groups(kernels: list[Kernel]) -> Iterator[dict[Array, int]]:
    """Each has a dimension of each of its arrays. Those that are nearly minor already come first."""
    links: Links[tuple[Array, int]] = Links()
    for kernel in kernels:
        accesses = [x for x in kernel.accesses if not x.is_folded and not x.is_repeated]
        for axis in range(len(kernel.extents)):
            steps = ((x.array, at) for x in accesses if (at := x.path[axis]))
            links.join([(array, d) for array, (d, step) in steps if step and d in array.choices])
    for group in sorted(links.groups(), key=lambda group: max(len(array.dims) - d for array, d in group)):
        # Where an array has the dimension twice, as one of pairs does, the longer or the later is taken.
        yield dict(sorted(group, key=lambda member: (member[0].dims[member[1]], member[1])))


class _Mover:
    def __init__(self, forecast: Forecast) -> None:
        self.forecast = forecast

    def computation(self, old: Computation) -> Computation:
        return map_nodes(old, self.node)

    def node(self, old: Node, new: dict[Node, Node]) -> Node:
        if old in self.forecast.carried:
            return self.control(old, new[old])
        if old in self.forecast.arrays:
            d = self.forecast.arrays[old].moved
        elif place := self.forecast.fused.get(old):
            d = place.kernel.minor_in(place.path)
        else:
            return new[old]
        is_reduce = old.opcode == "reduce"
        if d is None or d == last_long(old.operands[0].dims if is_reduce else old.dims):
            return new[old]
        axes = dimensions.axes(old)
        axis = next(axis for axis in axes if axis.operands[0] == d) if is_reduce else axes[d]
        moved = restate.with_last(old, axis, list(map(_to_last, new[old].operands, axis.operands)))
        return _from_last(moved, axis.results)

    def control(self, old: Node, node: Node) -> Node:
        moves = [(c, array.moved) for c, array in zip(dimensions.carries(old), self.forecast.carried[old])]
        of_operands, of_results = {c.operand: d for c, d in moves}, {c.result: d for c, d in moves}
        of_parameters = {parameter: d for c, d in moves for parameter in c.parameters}
        results = [of_results[number] for number in range(len(node.shape.elements))]

        def callee(computation: Computation) -> Computation:
            parameters = {
                x: x if (d := of_parameters[x]) is None else x.with_operands((), _to_last(x, d).shape)
                for x in computation.parameters
            }

            def change(x: Node, new: dict[Node, Node]) -> Node:
                if x in parameters:
                    return _from_last(parameters[x], [of_parameters[x]])
                if x is computation.root and x.opcode == "tuple":
                    return build.tuple_of(map(_to_last, new[x].operands, results))
                return self.node(x, new)

            return Computation(
                computation.name, tuple(parameters.values()), map_nodes(computation, change).root
            )

        operands = [_to_last(x, of_operands.get(number)) for number, x in enumerate(node.operands)]
        shape = tuple_shape(_to_last(x, d).shape for x, d in zip(build.elements(node), results))
        return _from_last(rebuilt(node, {}, callee).with_operands(operands, shape), results)


def _to_last(x: Node, d: int | None) -> Node:
    if d is None:
        return x
    order = restate.last_order(x.rank, d)
    if x.opcode == "transpose":  # at once, so that what a loop does not change is still seen to be so
        return build.transpose(x.operands[0], [x["dimensions"][e] for e in order])
    if x.opcode == "broadcast" and d in x["dimensions"]:
        [source], e = x.operands, x["dimensions"].index(d)
        if e != last_long(source.dims):
            source, places = _to_last(source, e), [*(p for p in x["dimensions"] if p != d), d]
            is_copied = is_repeating(x) and not cost.fits_registers(source)
            x = build.broadcast(internal.store(source) if is_copied else source, x.dims, places)
    return build.transpose(x, order)


def _from_last(x: Node, ds: Sequence[int | None]) -> Node:
    """Each result of `x`, with its last dimension back where it was."""
    results = [
        y if d is None else build.transpose(y, build.inverse(restate.last_order(y.rank, d)))
        for y, d in zip(build.elements(x), ds)
    ]
    return build.tuple_of(results) if x.shape.is_tuple else results[0]
