"""Runs a region on arrays of terms. Whatever only moves elements is left to the evaluator.

An array has only the elements of one lane here, each of which stands for all lanes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo import build, dimensions
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.evaluator.indexing import placements
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE, Term
from aotxla.hlo.patterns import is_known, monoid
from aotxla.hlo.restate import on_rows
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import ElementType
from aotxla.passes.dissolve.regions import Region, data_count, dimension_of, operand_strides
from aotxla.passes.dissolve.terms import SIGNED_TYPES, Terms

Numbers = NDArray[np.int64]

_MEANINGFUL = ("direction", "exponent_bits", "mantissa_bits", "type")  # of an elementwise op's attributes


class Elements:
    def __init__(self, region: Region, terms: Terms, lanes: int, fused: Mapping[Node, Node]) -> None:
        """`fused` has the `fma` that stands for each sum or product that is to be rounded as one."""
        self.region, self.terms, self.lanes, self.fused = region, terms, lanes, fused
        self.operands: dict[Node, int] = {}
        self._first = 0  # the row that lane 0 has
        self._columns: dict[tuple[ElementType, bytes], Node] = {}
        self._arrays: dict[tuple[Node, int], Numbers] = {}

    def stores(self, firsts: Sequence[int], most_terms: int) -> list[Term] | None:
        """Those of all outputs, with lanes that start at each of some rows in turn. None if too long."""
        stores: list[Term] = []
        for self._first in firsts:
            self._arrays = {(x, stride): array for (x, stride), array in self._arrays.items() if not stride}
            for node, stride in self.region.members.items():
                self._array(node, stride)
                if len(self.terms.rows) > most_terms:
                    return None
            for number, node in enumerate(self.region.outputs):
                stride = self.region.members[node]
                if stride or self._first == firsts[0]:
                    placed = zip(self._array(node, stride).ravel().tolist(), self._offsets(node, stride))
                    stores += [Term("store", node.type, (x,), (number, at, stride)) for x, at in placed]
        return stores

    def _offsets(self, node: Node, stride: int) -> Iterable[int]:
        """Of the elements that lane 0 has."""
        if not stride:
            return range(node.size)
        starts = range(self._first * stride, node.size, stride * self.region.extent)
        return (start + offset for start in starts for offset in range(stride))

    def _of_one_lane(self, node: Node, stride: int, operands: Sequence[Node]) -> Node:
        d = dimension_of(node, stride, self.region.extent) if stride else None
        return node if d is None else on_rows(node, operands, d, node.dims[d] // self.region.extent)

    def _array(self, node: Node, stride: int) -> Numbers:
        if (node, stride) not in self._arrays:
            if is_known(node) and node.opcode != "broadcast":
                numbers = self._constants(node, stride)
            elif node in self.region.members or is_known(node) or node not in self.region.graph:
                numbers = self._computed(self.fused.get(node, node), stride)
            else:
                number = self.operands.setdefault(node, len(self.operands))
                numbers = [
                    self.terms.load(node.type, number, at, stride) for at in self._offsets(node, stride)
                ]
            dims = self._of_one_lane(node, stride, node.operands).dims
            self._arrays[node, stride] = np.asarray(numbers, np.int64).reshape(dims)
        return self._arrays[node, stride]

    def _constants(self, node: Node, stride: int) -> Numbers | Sequence[int]:
        """One that differs from lane to lane is loaded."""
        value = _value(node)
        if not stride:
            return [self.terms.constant(x, node.type) for x in value.flat]
        rows = value.reshape(-1, self.region.extent, stride)[:, self._first : self._first + self.lanes]
        return [self._column(row, node.type) for row in rows.swapaxes(1, 2).reshape(-1, self.lanes)]

    def _column(self, row: NDArray[np.generic], type: ElementType) -> int:
        if row.tobytes() == row[:1].tobytes() * self.lanes:
            return self.terms.constant(row[0], type)
        column = self._columns.setdefault((type, row.tobytes()), build.constant(row.copy(), type))
        return self.terms.load(type, self.operands.setdefault(column, len(self.operands)), 0, 1)

    def _computed(self, node: Node, stride: int) -> Numbers | Sequence[int]:
        strides = stride and operand_strides(node, dimensions.axes(node), stride, self.region.extent)
        read, count = list(zip(node.operands, strides or [0] * len(node.operands))), data_count(node)
        xs = [self._array(*operand) for operand in read[:count]]
        if node.opcode in ELEMENTWISE:
            detail = tuple((key, node[key]) for key in _MEANINGFUL if key in node.attributes)
            apply, columns = self.terms.apply, (x.ravel().tolist() for x in np.broadcast_arrays(*xs))
            return [apply(node.opcode, node.type, each, detail) for each in zip(*columns)]
        node = self._of_one_lane(node, stride, [self._of_one_lane(x, step, x.operands) for x, step in read])
        match node.opcode:
            case "store":
                return xs[0]
            case "reduce":
                return self._reduce(node, *xs)
            case "dot":
                return self._dot(node, *xs)
            case "scatter":
                return self._scatter(node, xs[0], self._array(*read[2]))
        moved: Numbers = evaluate_node(node, [*xs, *map(_value, node.operands[count:])])
        return moved

    def _combine(self, node: Node, total: int, x: int) -> int:
        opcode = monoid(node["to_apply"])
        if opcode is None:
            return x
        if opcode == "add":
            return self.terms.accumulate(node.type, total, x)
        return self.terms.apply(opcode, node.type, (total, x))

    def _reduce(self, node: Node, x: Numbers, initial: Numbers) -> Sequence[int]:
        reduced = sorted(node["dimensions"])
        rows = x.transpose([*other_dims(x.ndim, reduced), *reduced]).reshape(node.size, -1)
        return [reduce(partial(self._combine, node), row, int(initial)) for row in rows.tolist()]

    def _dot(self, node: Node, lhs: Numbers, rhs: Numbers) -> Sequence[int]:
        assert node.type in SIGNED_TYPES

        def matrices(x: Numbers, side: str) -> list[list[list[int]]]:
            batch, depth = node[f"{side}_batch_dims"], node[f"{side}_contracting_dims"]
            ordered = x.transpose([*batch, *other_dims(x.ndim, batch, depth), *depth])
            sizes = (math.prod(x.shape[d] for d in group) for group in (batch, depth))
            return list(ordered.reshape(next(sizes), -1, next(sizes)).tolist())

        def step(total: int, pair: tuple[int, int]) -> int:
            return self.terms.fma(node.type, *pair, total)

        zero, pairs = self.terms.constant(0, node.type), zip(matrices(lhs, "lhs"), matrices(rhs, "rhs"))
        return [reduce(step, zip(row, column), zero) for a, b in pairs for row in a for column in b]

    def _scatter(self, node: Node, x: Numbers, updates: Numbers) -> Sequence[int]:
        result: list[int] = x.ravel().tolist()
        targets, [values] = placements(node, _value(node.operands[1]), [updates])
        for target, value in zip(targets.tolist(), values.tolist()):
            result[target] = self._combine(node, result[target], value)
        return result


def _value(literal: Node) -> NDArray[np.generic]:
    value: NDArray[np.generic] = evaluate_node(literal, [_value(x) for x in literal.operands])
    return value
