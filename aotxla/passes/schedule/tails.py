"""What each array holds past some size along a dimension: one known value, or nothing that matters.

The first comes from masks, and lets a sum stop early. The second comes from the arguments, whose padding is
not there at all, and from the selects that mark it as undefined. `extents.py` uses both.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aotxla.hlo import build, internal, sizes, views
from aotxla.hlo.dimensions import Axis, Role, axes, long_runs
from aotxla.hlo.evaluator import Unevaluable, evaluate_node
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_invariant, monoids, splat
from aotxla.hlo.shapes import Shape
from aotxla.hlo.sizes import Extent, Size, Symbol
from aotxla.hlo.views import VIEWS


class Tail(NamedTuple):
    size: Extent
    value: Any = None  # a NumPy scalar, or None if the elements are undefined


Known = dict[int, Tail]  # by dimension


class Tails:
    def __init__(
        self,
        computation: Computation,
        given: Sequence[Known],
        start: Symbol | None = None,
        starts: Mapping[Node, Extent] | None = None,
    ) -> None:
        """`start` is a tile's first row. `starts` has the parameters that are that, or an outer tile's."""
        self.computation, self.start, self._starts = computation, start, starts or {}
        self.callees: dict[Node, list[Tails]] = {}
        self._known: dict[Node, list[Known]] = {x: [own] for x, own in zip(computation.parameters, given)}
        for node in computation.nodes:
            if node not in self._known:
                self._known[node] = [
                    {d: x for d, x in own.items() if is_limit(x.size, shape.dims[d])}
                    for own, shape in zip(self._results(node), node.shape.leaves())
                ]

    def of(self, node: Node, result: int = 0) -> Known:
        return self._known[node][result]

    def start_of(self, view: Node, d: int) -> Extent | None:
        """Of a dynamic-slice, if no data decides it."""
        x, start = view.operands[0], view.operands[1 + d]
        if start in self._starts:
            return self._starts[start]
        match start:
            case Node("multiply", [tile, rows]) if tile in self._starts and splat(rows) is not None:
                return self._starts[tile] * int(splat(rows))
        known = internal.size_of(start) if start.opcode == "size" else splat(start)
        if known is None:
            return 0 if x.dims[d] == view.dims[d] else None
        return sizes.clamp(known if isinstance(known, Size) else int(known), 0, x.dims[d] - view.dims[d])

    def edge(self, mask: Node) -> tuple[int, Extent] | None:
        """For a mask that holds below some size along one dimension and nowhere else, those two."""
        source = mask
        while source.opcode in VIEWS or source.opcode == "store":
            source = source.operands[0]
        if source.opcode != "prefix" or len(known := self.of(mask)) != 1:
            return None
        [(d, tail)] = known.items()
        return (d, tail.size) if _keeps_rows(mask) else None

    def is_neutral(self, node: Node, number: int, d: int) -> bool:
        """Whether the tail of an operand leaves the result of a reduction, product or scatter as it is."""
        tail, count = self.of(node.operands[number]).get(d), len(node.operands) // 2
        if tail is None or tail.value is None:
            return False
        if node.opcode == "matmul":
            return bool(tail.value == 0)
        if node.opcode == "scatter":  # it skips a window whose start is negative
            return number == len(node.operands) // 2 and bool(tail.value < 0)
        if opcodes := monoids(node["to_apply"]):
            return bool(tail.value == build.identity(opcodes[number], node.operands[number].type))
        return _is_same(tail.value, uniform(node.operands[count + number]))

    def _results(self, node: Node) -> list[Known]:
        match node.opcode:
            case "prefix":
                return [{0: Tail(internal.size_of(node), np.False_)}]
            case "get-tuple-element":
                return [self.of(node.operands[0], node["index"])]
            case "tuple" | "barrier":
                return [self.of(x) for x in node.operands]
            case "reshape":
                return [dict(self._reshaped(node))]
            case "tiled":
                return self._tiled(node)
            case "straight":  # a result need not depend on every operand
                return [{} for _ in node.shape.elements]
            case "switch":
                given = [self.of(x) for x in node.operands[1:]]
                self.callees[node] = [Tails(branch, given) for branch in node.callees()]
            case "loop":
                given = [self.of(x) if is_invariant(node, n) else {} for n, x in enumerate(node.operands)]
                self.callees[node] = [Tails(node[key], given) for key in ("condition", "body")]
        results: list[Known] = [{} for _ in node.shape.leaves()]
        for axis in axes(node) if any(map(self.of, node.operands)) else ():
            if tail := self._along(node, axis):
                for known, d in zip(results, axis.results):
                    known.update({} if d is None else {d: tail})
        return results

    def _along(self, node: Node, axis: Axis) -> Tail | None:
        tails = [None if d is None else self.of(x).get(d) for x, d in zip(node.operands, axis.operands)]
        if node.opcode in VIEWS or node.opcode == "store":
            return self._viewed(node, axis, tails[0])
        if node.opcode == "pad" and axis.role is Role.OPAQUE:
            return _padded(node, axis, tails[0])
        if axis.role is not Role.PARALLEL:
            return None
        if node.opcode == "select":
            if (edge := self.edge(node.operands[0])) and edge[0] == axis.results[0]:
                value = uniform(node.operands[2])
                return Tail(edge[1], value) if value is not None or is_undefined(node.operands[2]) else None
            if is_undefined(node.operands[2]):
                return tails[1]
        if undefined := [tail for tail in tails if tail and tail.value is None]:
            return undefined[0]
        if not any(tails):
            return None
        size: Extent = next(tail.size for tail in tails if tail)
        for tail in tails:
            size = sizes.maximum(size, tail.size) if tail else size
        values = [tail.value if tail else uniform(x) for x, tail in zip(node.operands, tails)]
        value = self._value(node, axis, values)
        return None if value is None else Tail(size, value)

    def _value(self, node: Node, axis: Axis, values: Sequence[Any]) -> Any:
        """That of a tail, from those of the operands."""
        if node.opcode in ("concatenate", "pad", "select"):
            choices = values[node.opcode == "select" :]
            if all(_is_same(choices[0], other) for other in choices):
                return choices[0]
        if any(value is None for value in values):
            return None
        if node.opcode == "reduce" and not node.shape.is_tuple and axis.operands[0] is not None:
            return values[1] if self.is_neutral(node, 0, axis.operands[0]) else None
        if node.opcode not in ELEMENTWISE:
            return None
        scalars = [build.constant(value, x.type) for value, x in zip(values, node.operands)]
        try:
            return evaluate_node(node.with_operands(scalars, Shape(node.type)), values)[()]
        except Unevaluable:
            return None

    def _viewed(self, view: Node, axis: Axis, tail: Tail | None) -> Tail | None:
        d = axis.operands[0]
        if tail is None or d is None or axis.step < 1:
            return None
        first = self.start_of(view, d) if view.opcode == "dynamic-slice" else axis.first
        return None if first is None else Tail(sizes.ceil_divide(tail.size - first, axis.step), tail.value)

    def _reshaped(self, node: Node) -> Iterator[tuple[int, Tail]]:
        [x] = node.operands
        for old, new in long_runs(x.dims, node.dims):
            if tail := self.of(x).get(old[0]):
                count = tail.size * math.prod(x.dims[d] for d in old[1:])
                for d, extent in covering(count, node.dims, new):
                    yield d, Tail(extent, tail.value)

    def _tiled(self, node: Node) -> list[Known]:
        grid: internal.Grid = node["grid"]
        start = grid.start or Symbol(f"{self.start or ''}.start", 0, grid.extent - grid.rows)
        given = [self.of(x) for x in node.operands]
        first, *others = node["body"].parameters
        starts = {p: self._starts[x] for p, x in zip(others, node.operands) if x in self._starts}
        [body] = self.callees[node] = [
            Tails(node["body"], [{}, *given], start, {first: start.size, **starts})
        ]
        results: list[Known] = []
        for x, cut in zip(node["body"].results, grid.result_dims):
            moved = {d: Tail(y.size + start.size * (d == cut), y.value) for d, y in body.of(x).items()}
            results.append({d: y for d, y in moved.items() if start not in sizes.symbols(y.size)})
        return results


def of_arguments(entry: Computation) -> Tails | None:
    """None if it has no open size."""
    given = [{d: Tail(size) for d, size in enumerate(x.shape.extents) if size} for x in entry.parameters]
    return Tails(entry, given) if any(given) else None


def _padded(pad: Node, axis: Axis, tail: Tail | None) -> Tail | None:
    filler, d = pad.operands[1], axis.results[0]
    if tail is None or d is None:
        return None
    low, _, gap = pad["padding"][d]
    matches = is_undefined(filler) if tail.value is None else _is_same(tail.value, uniform(filler))
    return Tail(tail.size * (gap + 1) + low, tail.value) if matches else None


def _keeps_rows(mask: Node) -> bool:
    """Whether the views of a prefix leave it exact. One that splits or repeats its dimension does not."""
    while mask.opcode != "prefix":
        [x, *_] = mask.operands
        is_regrouped = mask.opcode == "reshape" and [n for n in mask.dims if n > 1] != [
            n for n in x.dims if n > 1
        ]
        if is_regrouped or mask.opcode == "windows":
            return False
        mask = x
    return True


def is_limit(extent: Extent | None, bound: int) -> bool:
    return isinstance(extent, Size) and not sizes.is_at_most(bound, extent)


def uniform(x: Node) -> Any:
    """The value of every element, or None."""
    return splat(views.source(x))


def is_undefined(x: Node) -> bool:
    return views.source(x).opcode == "undefined"


def _is_same(a: Any, b: Any) -> bool:
    return a is not None and b is not None and np.asarray(a).tobytes() == np.asarray(b).tobytes()


def covering(count: Extent, dims: Sequence[int], run: Sequence[int]) -> Iterator[tuple[int, Extent]]:
    """The extents of a box that has the first so many elements of a run of dimensions."""
    for n, d in enumerate(run):
        yield d, sizes.ceil_divide(count, math.prod(dims[e] for e in run[n + 1 :]))
