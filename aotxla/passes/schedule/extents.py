"""Finds how much of each array a call needs, so that it pays for its own sizes and not for their bounds.

Up to here the program is right as it stands, on arrays at their bounds, with masks where padding would be
read. So no other pass needs to heed sizes. This one goes back from the results, and records in each shape the
box that something reads. An extent may lie outside its dimension, and then means none or all of it. Loops
may run past an extent, except that a reduce, a product or a scatter takes only the terms within its
operands' extents. So a mask that is not read past its edge is dropped.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from aotxla.hlo import build, internal, sizes
from aotxla.hlo.dimensions import Axis, Role, axes, long_runs
from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.sizes import Extent, Symbol
from aotxla.hlo.types import S32
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import map_nodes
from aotxla.passes.schedule.tails import Tails, covering, is_limit, is_undefined, of_arguments
from aotxla.targets import cost

Need = dict[int, Extent]  # by dimension; one that is left out is needed whole


def limit_to_extents(entry: Computation) -> Computation:
    if (tails := of_arguments(entry)) is None:
        return entry
    needs = _Needs(tails, [_own(shape) for shape in entry.root.shape.elements])
    return needs.rebuilt(entry.root.shape, keeps_parameters=True)


def _own(shape: Shape) -> Need:
    return {d: size for d, size in enumerate(shape.extents) if size}


def _within(shape: Shape, need: Need) -> Shape:
    return shape.within(map(need.get, range(len(shape.dims)))) if shape.is_array else shape


def _either(a: Need, b: Need) -> Need:
    return {d: sizes.maximum(a[d], b[d]) for d in a if d in b}


def _capped(extent: Extent | None, cap: Extent) -> Extent:
    """Either would do, so no minimum is taken, whose form would be harder to compare."""
    return extent if extent is not None and sizes.is_at_most(extent, cap) else cap


class _Needs:
    def __init__(self, tails: Tails, results: Sequence[Need]) -> None:
        self.tails, self.computation = tails, tails.computation
        self.needs: dict[Node, dict[int, Need]] = {}  # for each result that is read
        self.dropped: set[Node] = set()
        self.callees: dict[Node, list[Computation]] = {}
        for x, need in zip(self.computation.results, results):
            self.want(x, need)
        for node in reversed(self.computation.nodes):
            if node in self.needs:
                self.visit(node)

    def want(self, x: Node, need: Need, result: int = 0) -> None:
        own = self.needs.setdefault(x, {})
        own[result] = _either(own[result], need) if result in own else need

    def of(self, node: Node, result: int = 0) -> Need:
        return self.needs.get(node, {}).get(result, {})

    def visit(self, node: Node) -> None:
        own = self.needs[node]
        if node.opcode in ("cumulative", "reduce", "scatter"):  # one loop gives all the results
            own |= dict.fromkeys(range(len(node.shape.elements)), reduce(_either, own.values()))
        if node.opcode == "straight":
            own |= self.lanes(node)
        for n, shape in enumerate(node.shape.leaves()):
            need = dict(own.get(n, {}))
            for d, tail in self.tails.of(node, n).items():
                need |= {d: _capped(need.get(d), tail.size)} if tail.value is None else {}
            own[n] = {d: x for d, x in need.items() if shape.dims[d] > 1 and is_limit(x, shape.dims[d])}
        if node.opcode == "get-tuple-element":
            self.want(node.operands[0], own[0], node["index"])
        elif node.opcode == "select" and self.is_idle_mask(node):
            self.dropped.add(node)
            self.want(node.operands[1], own[0])
        else:
            for x, need in zip(node.operands, self.operands(node)):
                self.want(x, need)

    def lanes(self, straight: Node) -> dict[int, Need]:
        """A listing stores all the elements of as many lanes as any of its results needs."""
        needs = {n: Need() for n in range(len(straight.shape.elements))}
        for axis in axes(straight):
            if (extent := self.along(straight, axis)) is not None:
                needs |= {n: {d: extent} for n, d in enumerate(axis.results) if d is not None}
        return needs

    def is_idle_mask(self, select: Node) -> bool:
        edge, need = self.tails.edge(select.operands[0]), self.of(select)
        is_inside = edge is not None and edge[0] in need and sizes.is_at_most(need[edge[0]], edge[1])
        return is_inside or is_undefined(select.operands[2])

    def operands(self, node: Node) -> list[Need]:
        match node.opcode:
            case "barrier":
                return [self.of(node, n) for n in range(len(node.operands))]
            case "reshape":
                return [self.reshape(node)]
            case "tiled":
                return self.tiled(node)
            case "switch":
                return self.switch(node)
        needs: list[Need] = [{} for _ in node.operands]
        if node.opcode in VIEWS:
            return [self.view(node), *needs[1:]]
        for axis in axes(node):
            if (extent := self.along(node, axis)) is not None:
                for need, d in zip(needs, axis.operands):
                    need.update({} if d is None else {d: extent})
        match node.opcode:
            case "select" if edge := self.tails.edge(node.operands[0]):
                needs[1][edge[0]] = _capped(needs[1].get(edge[0]), edge[1])
            case "concatenate" | "pad":
                self.parts(node, needs)
            case "matmul":
                self.columns(node, needs)
            case "loop":
                return self.loop(node, needs)
        return needs

    def along(self, node: Node, axis: Axis) -> Extent | None:
        """How much of the operands is read along an axis, if they are all read from its start."""
        if axis.role is Role.REDUCED:
            return self.terms(node, axis)
        found = [self.of(node, n).get(d) for n, d in enumerate(axis.results) if d is not None]
        extent = _greatest(found)
        if axis.role is Role.PARALLEL:
            return extent
        if node.opcode == "cumulative":
            extent = _greatest([extent, self.terms(node, axis)]) if node["reverse"] else extent
            for n, need in self.needs[node].items():  # it is computed as far as it is read
                others = {d: x for d, x in need.items() if d != node["dimension"]}
                self.needs[node][n] = others if extent is None else others | {node["dimension"]: extent}
            return extent
        return None

    def terms(self, node: Node, axis: Axis) -> Extent | None:
        """How many of the terms along an axis can change the result."""
        read = [(n, d) for n, d in enumerate(axis.operands) if d is not None]
        if not read or node.operands[read[-1][0]].size <= cost.UNROLLED_WORK:
            return None
        if node.opcode not in ("cumulative", "matmul", "reduce", "scatter"):
            return None
        read = read[:1] if node.opcode == "scatter" else read
        if node.opcode == "matmul" and (node["steps"] or Encoding.of(node).parts > 1):
            return None  # whole words and blocks of weights are read
        if not all(self.tails.is_neutral(node, n, d) for n, d in read):
            return None
        return _greatest(self.tails.of(node.operands[n])[d].size for n, d in read)

    def view(self, view: Node) -> Need:
        """The last element that is read along each dimension, and one more."""
        x, need = view.operands[0], self.of(view)
        ends: dict[int, Extent | None] = {}
        for e, axis in enumerate(axes(view)):
            if (d := axis.operands[0]) is not None:
                first = self.tails.start_of(view, d) if view.opcode == "dynamic-slice" else axis.first
                end, last = ends.get(d, 1), (need.get(e, view.dims[e]) - 1) * axis.step
                ends[d] = None if first is None or end is None or axis.step < 0 else end + first + last
        return {d: end for d, end in ends.items() if end is not None and is_limit(end, x.dims[d])}

    def reshape(self, node: Node) -> Need:
        [x], need, result = node.operands, self.of(node), Need()
        for old, new in long_runs(x.dims, node.dims):
            last = (need.get(new[0], node.dims[new[0]])) - 1
            for d in new[1:]:
                last = last * node.dims[d] + sizes.minimum(need.get(d, node.dims[d]), node.dims[d]) - 1
            result.update(covering(last + 1, x.dims, old))
        return result

    def parts(self, node: Node, needs: list[Need]) -> None:
        for d, extent in self.of(node).items():
            if node.opcode == "pad":
                low, _, gap = node["padding"][d]
                needs[0][d] = sizes.ceil_divide(extent - low, gap + 1)
            elif d in node["dimensions"]:
                for need, part in zip(needs, node.operands):
                    need[d], extent = extent, extent - part.dims[d]

    def columns(self, node: Node, needs: list[Need]) -> None:
        is_by_panels = node["strip"] in (0, node["panel"]) and not node["steps"]  # the others are constants
        if is_by_panels and (extent := self.of(node).get(node.rank - 1)) is not None:
            b, panel = node.operands[1], node["panel"]
            needs[1][b.rank - 1] = extent
            if node["strip"]:
                needs[1][node["batch_rank"]] = sizes.ceil_divide(extent, panel)
            for need in needs[2:]:
                need[b.rank - 2] = extent - node.dims[-1] // panel * panel

    # Control flow

    def call(self, node: Node, tails: Tails, results: Sequence[Need]) -> _Needs:
        inner = _Needs(tails, results)
        self.callees.setdefault(node, []).append(inner.rebuilt())
        return inner

    def switch(self, node: Node) -> list[Need]:
        results = [self.of(node, n) for n in range(len(node.shape.elements))]
        branches = [self.call(node, tails, results) for tails in self.tails.callees[node]]
        return [{}, *(_passed(branches, n) for n in range(len(node.operands) - 1))]

    def loop(self, node: Node, parallel: list[Need]) -> list[Need]:
        test, body = self.tails.callees[node]
        callees = [self.call(node, test, [{}]), self.call(node, body, parallel)]
        return [need if not is_invariant(node, n) else _passed(callees, n) for n, need in enumerate(parallel)]

    def tiled(self, node: Node) -> list[Need]:
        grid: internal.Grid = node["grid"]
        [tails], own = self.tails.callees[node], self.needs[node]
        assert tails.start is not None
        rows = _greatest(own[n].get(cut) for n, cut in enumerate(grid.result_dims))
        results = []
        for n, cut in enumerate(grid.result_dims):
            others = {d: extent for d, extent in own[n].items() if d != cut}
            own[n] = others if rows is None else others | {cut: rows}
            is_cut_short = rows is not None and grid.rows > 1
            results.append(others | {cut: own[n][cut] - tails.start.size} if is_cut_short else others)
        body = _Needs(tails, results)
        shape = tuple_shape(map(_within, node["body"].root.shape.elements, results))
        self.callees[node] = [body.rebuilt(shape)]
        needs = []
        for parameter in node["body"].parameters[1:]:
            outside = ((d, _over_tiles(x, tails.start, rows)) for d, x in body.of(parameter).items())
            needs.append({d: extent for d, extent in outside if extent is not None})
        return needs

    # The graph with the extents in it

    def rebuilt(self, result: Shape | None = None, keeps_parameters: bool = False) -> Computation:
        def change(old: Node, new: dict[Node, Node]) -> Node:
            node, own = new[old], self.needs.get(old, {})
            if old.opcode == "tuple":
                return node.with_operands(
                    node.operands, result or tuple_shape(x.shape for x in node.operands)
                )
            if old.opcode == "parameter" and keeps_parameters:
                return old
            shapes = [_within(x, own.get(n, {})) for n, x in enumerate(old.shape.leaves())]
            shape = tuple_shape(shapes) if old.shape.is_tuple else shapes[0]
            if old in self.dropped:  # a reshape costs nothing, and keeps the extents that its readers rely on
                return Node("reshape", node.operands[1:2], shape, {}, old.name, old.origin)
            match old.opcode:
                case "get-tuple-element":
                    shape = node.operands[0].shape.elements[old["index"]]
                case "prefix":
                    mask = build.compare(
                        "LT", build.iota(old.dims, 0), internal.size(internal.size_of(old), S32)
                    )
                    return Node("compare", mask.operands, shape, mask.attributes, "mask", old.origin)
                case "tiled" if old["grid"].rows > 1:
                    grid = old["grid"]._replace(start=self.tails.callees[old][0].start)
                    node = node.with_operands(node.operands, grid=grid)
            return node.with_operands(node.operands, shape, **_as_attributes(old, self.callees.get(old, [])))

        return map_nodes(self.computation, change)


def _as_attributes(
    node: Node, callees: Sequence[Computation]
) -> dict[str, Computation | tuple[Computation, ...]]:
    if node.opcode == "switch" and callees:
        return {"branch_computations": tuple(callees)}
    return dict(zip(("body", "condition"), reversed(callees)))


def _over_tiles(extent: Extent, start: Symbol, rows: Extent | None) -> Extent | None:
    """The most that any of the tiles of so many rows needs. It may reach past its own, as a window does."""
    if isinstance(extent, int) or start not in sizes.symbols(extent):
        return extent
    factor = dict(extent.terms).get((start,), 0)
    rest = extent - start.size * factor
    if rows is None or start in sizes.symbols(rest):
        return None
    return rest + (rows - 1) * max(factor, 0)


def _passed(callees: Sequence[_Needs], number: int) -> Need:
    parameters = ((x, x.computation.parameters[number]) for x in callees)
    return reduce(_either, [x.of(parameter) for x, parameter in parameters if parameter in x.needs] or [{}])


def _greatest(extents: Iterable[Extent | None]) -> Extent | None:
    every = list(extents)
    known = [x for x in every if x is not None]
    return reduce(sizes.maximum, known) if known and len(known) == len(every) else None
