"""Each op, on arrays of terms. Whatever only moves elements to known places is left to the evaluator."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo import index, positions
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.evaluator.indexing import placements
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_arg_extreme, monoid
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import PRED
from aotxla.passes.dissolve import systems
from aotxla.passes.dissolve.terms import Start, Terms
from aotxla.passes.schedule.tails import is_undefined

Numbers = NDArray[np.int64]
Combiner = Callable[[Sequence[int], Sequence[int]], Sequence[int]]
Lookup = Callable[[int, Sequence[Start]], int]  # gives the element at an offset that some starts add to

_MEANINGFUL = ("direction", "exponent_bits", "mantissa_bits", "type")  # of an elementwise op's attributes


class Operations:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def run(self, op: Node, xs: Sequence[Numbers]) -> Sequence[Any]:
        """The elements of each result."""
        if op.opcode == "select" and is_undefined(op.operands[2]):
            return [xs[1]]
        if op.opcode in ELEMENTWISE:
            apply, detail = self.terms.apply, _detail(op)
            return [[apply(op.opcode, op.type, each, detail) for each in _side_by_side(xs)]]
        match op.opcode:
            case "store":
                return xs
            case "map":
                return [[self._call(op["to_apply"], each)[0] for each in _side_by_side(xs)]]
            case "reduce":
                return self._reduce(op, xs)
            case "cumulative":
                return self._cumulative(op, xs)
            case "dot":
                return [self._dot(op, *xs)]
            case "routine":
                return systems.run(op, self.terms, xs)
            case "scatter":
                return [self._scatter(op, *xs)]
            case "gather" if not self._are_known(xs[1]):
                return [[*self.gather(op, xs[1], partial(self._select, op, xs[0].ravel().tolist()))]]
        data = {"dynamic-slice": 1, "dynamic-update-slice": 2, "gather": 1}.get(op.opcode, len(xs))
        return [evaluate_node(op, [*xs[:data], *map(self._values, xs[data:])])]

    def _are_known(self, x: Numbers) -> bool:
        return all(term in self.terms.known for term in x.flat)

    def _values(self, x: Numbers) -> NDArray[Any]:
        return np.array([self.terms.known[term] for term in x.ravel().tolist()]).reshape(x.shape)

    # Ops that combine elements

    def _call(self, callee: Computation, xs: Sequence[int]) -> list[int]:
        found = dict(zip(callee.parameters, xs))
        for x in callee.nodes:
            if x.opcode == "constant":
                found[x] = self.terms.constant(x.literal.array, x.type)
            elif x.opcode in ELEMENTWISE:
                found[x] = self.terms.apply(x.opcode, x.type, [found[y] for y in x.operands], _detail(x))
        return [found[x] for x in callee.results]

    def _combiner(self, op: Node) -> Combiner:
        callee = op["to_apply"]
        if monoid(callee) == "add":
            return lambda totals, xs: [self.terms.accumulate(callee.root.type, totals[0], xs[0])]
        return lambda totals, xs: self._call(callee, [*totals, *xs])

    def _reduce(self, op: Node, xs: Sequence[Numbers]) -> Sequence[Any]:
        count, reduced, combine = len(xs) // 2, sorted(op["dimensions"]), self._combiner(op)
        initial: Sequence[int] = [int(x) for x in xs[count:]]
        rows: Sequence[Sequence[Sequence[int]]] = _rows(xs[:count], reduced)
        callee = op["to_apply"]
        if monoid(callee) in ("maximum", "minimum") or is_arg_extreme(callee):  # a tree is shallower
            rows = [[_as_tree(combine, row)] for row in rows]
        return list(zip(*(reduce(combine, row, initial) for row in rows)))

    def _cumulative(self, op: Node, xs: Sequence[Numbers]) -> Sequence[Any]:
        count, d, combine = len(xs) // 2, op["dimension"], self._combiner(op)
        initial: Sequence[int] = [int(x) for x in xs[count:]]

        def running(row: Sequence[Sequence[int]]) -> list[Sequence[int]]:
            if op["reverse"]:
                totals = itertools.accumulate(row[::-1], lambda total, x: combine(x, total), initial=initial)
                return list(totals)[:0:-1]
            return list(itertools.accumulate(row, combine, initial=initial))[1:]

        totals = np.array(list(map(running, _rows(xs[:count], [d]))))
        moved = np.moveaxis(xs[0], d, -1).shape
        return [np.moveaxis(totals[..., n].reshape(moved), -1, d) for n in range(count)]

    def _dot(self, op: Node, lhs: Numbers, rhs: Numbers) -> list[int]:
        def matrices(x: Numbers, side: str) -> list[list[list[int]]]:
            batch, depth = op[f"{side}_batch_dims"], op[f"{side}_contracting_dims"]
            ordered = x.transpose([*batch, *other_dims(x.ndim, batch, depth), *depth])
            sizes = (math.prod(x.shape[d] for d in group) for group in (batch, depth))
            return list(ordered.reshape(next(sizes), -1, next(sizes)).tolist())

        pairs = zip(matrices(lhs, "lhs"), matrices(rhs, "rhs"))
        return [self.terms.dot(op.type, row, column) for a, b in pairs for row in a for column in b]

    # Ops whose indices are terms

    def gather(self, op: Node, indices: Numbers, lookup: Lookup) -> Iterator[int]:
        starts: dict[object, tuple[int, int]] = {}

        def start(node: Node, limit: int, offset: Index = 0) -> Index:
            assert isinstance(offset, int)
            term = int(indices.flat[offset])
            if term in self.terms.known or not limit:
                return min(max(int(self.terms.known.get(term, 0)), 0), limit)
            starts[variable := Variable(0, limit)] = term, limit
            return variable.index

        for offset in range(op.size):
            at = positions.gathered(op, offset, start)
            if isinstance(at, int):
                yield lookup(at, ())
            else:
                yield lookup(at.constant, [Start(*starts[atom], step) for atom, step in at.terms])

    def _select(self, op: Node, elements: Sequence[int], offset: int, starts: Sequence[Start]) -> int:
        if not starts:
            return elements[offset]
        (term, limit, step), *others = starts
        chosen, *later = (self._select(op, elements, offset + n * step, others) for n in range(limit + 1))
        for n, x in enumerate(later, 1):
            chosen = self.terms.apply("select", op.type, (self.terms.compare("GE", term, n), x, chosen))
        return chosen

    def _scatter(self, op: Node, x: Numbers, indices: Numbers, updates: Numbers) -> list[int]:
        result: list[int] = x.ravel().tolist()
        combine = self._combiner(op)
        for condition, target, update in self._placements(op, indices, updates):
            [combined] = combine([result[target]], [update])
            result[target] = self.terms.apply("select", op.type, (condition, combined, result[target]))
        return result

    def _placements(self, op: Node, indices: Numbers, updates: Numbers) -> Iterator[tuple[int, int, int]]:
        """Each offset that each update may go to, after the condition on which it does."""
        always = self.terms.constant(True, PRED)
        if self._are_known(indices):
            targets, [values] = placements(op, self._values(indices), [updates])
            yield from zip(itertools.repeat(always), targets.tolist(), values.tolist())
            return
        windows, moved = positions.Scattering(op), op["scatter_dims_to_operand_dims"]
        for batch in np.ndindex(*windows.batch_sizes):
            corner, vector_dim = windows.batched_corner(batch), op["index_vector_dim"]
            at = (positions.start_component(windows.indices, vector_dim, batch, n) for n in range(len(moved)))
            starts = [int(indices.flat[_integer(offset)]) for offset in at]
            for choice in np.ndindex(*(op.dims[d] - windows.extents[d] + 1 for d in moved)):
                condition = always
                for d, start, n in zip(moved, starts, choice):
                    corner[d] = n
                    condition = self.terms.apply("and", PRED, (condition, self.terms.compare("EQ", start, n)))
                for offset in range(math.prod(windows.window_sizes)):
                    update = int(updates.flat[_integer(windows.source(batch, offset))])
                    yield condition, _integer(windows.destination(corner, offset)), update


def _as_tree(combine: Combiner, row: Sequence[Sequence[int]]) -> Sequence[int]:
    half = len(row) // 2
    return combine(_as_tree(combine, row[:half]), _as_tree(combine, row[half:])) if half else row[0]


def _integer(at: Index) -> int:
    return index.bounds(at)[0]


def _detail(op: Node) -> tuple[Any, ...]:
    return tuple((key, op[key]) for key in _MEANINGFUL if key in op.attributes)


def _side_by_side(xs: Sequence[Numbers]) -> Iterator[tuple[int, ...]]:
    return zip(*(x.ravel().tolist() for x in np.broadcast_arrays(*xs)))


def _rows(xs: Sequence[Numbers], along: Sequence[int]) -> list[list[list[int]]]:
    """For each index of the other dimensions, and each along these, an element of every array."""
    rank, length = xs[0].ndim, math.prod(xs[0].shape[d] for d in along)
    ordered = np.stack(xs, -1).transpose([*other_dims(rank, along), *along, rank])
    return list(ordered.reshape(-1, length, len(xs)).tolist())
