"""Runs a region on arrays of terms, from its loads to its stores.

An array has only the elements of one lane here, each of which stands for all lanes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo import build
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE, Term
from aotxla.hlo.patterns import is_known
from aotxla.hlo.restate import on_rows
from aotxla.hlo.types import ElementType
from aotxla.passes.dissolve import soluble
from aotxla.passes.dissolve.operations import Numbers, Operations
from aotxla.passes.dissolve.regions import Region, operand_strides, pieces
from aotxla.passes.dissolve.terms import Start, Terms
from aotxla.targets import cost


class Elements:
    def __init__(self, region: Region, terms: Terms, lanes: int, fused: Mapping[Node, Node]) -> None:
        """`fused` has the `fma` that stands for each sum or product that is to be rounded as one."""
        self.region, self.terms, self.lanes, self.fused = region, terms, lanes, fused
        self.operands: dict[Node, int] = {}
        self._operations = Operations(terms)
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
        for piece in pieces(node.dims, stride, self.region.extent) if stride else ():
            node = on_rows(node, operands, piece.d, node.dims[piece.d] // piece.size)
        return node

    def _array(self, node: Node, stride: int) -> Numbers:
        if (node, stride) not in self._arrays:
            if is_known(node) and not self._is_spread(node, stride):
                numbers = self._constants(node, stride)
            elif node in self.region.members:
                fused = self.fused.get(node, node)
                numbers = self._computed(fused if self._keeps_lanes(fused, stride) else node, stride)
            elif node not in self.region.graph or self._is_spread(node, stride):
                numbers = self._computed(node, stride)
            else:
                numbers = [self._load(node, stride, at) for at in self._offsets(node, stride)]
            dims = self._of_one_lane(node, stride, node.operands).dims
            self._arrays[node, stride] = np.asarray(numbers, np.int64).reshape(dims)
        return self._arrays[node, stride]

    def _keeps_lanes(self, node: Node, stride: int) -> bool:
        """Whether the views that an `fma` has put on its factors do. If not, the product is read as it is."""
        if not stride or node in self.region.graph or is_known(node):
            return True
        strides = operand_strides(node, soluble.axes(node), stride, self.region.extent)
        return strides is not None and all(map(self._keeps_lanes, node.operands, strides))

    def _is_spread(self, node: Node, stride: int) -> bool:
        """Whether it is a broadcast from outside whose operand can be read in its place."""
        return node.opcode == "broadcast" and bool(
            operand_strides(node, soluble.axes(node), stride, self.region.extent)
        )

    def _load(self, node: Node, stride: int, offset: int, starts: Sequence[Start] = ()) -> int:
        number = self.operands.setdefault(node, len(self.operands))
        return self.terms.load(node.type, number, offset, stride, starts)

    def _look_up(self, node: Node, stride: int, offset: int, starts: Sequence[Start]) -> int:
        """The offset and the steps count the elements of one lane."""

        def spread(n: int) -> int:
            return n // stride * stride * self.region.extent + n % stride if stride else n

        steps = [start._replace(step=spread(start.step)) for start in starts]
        return self._load(node, stride, spread(offset) + self._first * stride, steps)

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
        return self._load(
            self._columns.setdefault((type, row.tobytes()), build.constant(row.copy(), type)), 1, 0
        )

    def _computed(self, node: Node, stride: int) -> Any:
        op = soluble.maker(node)
        if node in self.region.members:
            read = self.region.reads(node)
        else:  # a broadcast, or a part of an `fma`
            strides = operand_strides(node, soluble.axes(node), stride, self.region.extent)
            assert strides is not None
            read = list(zip(op.operands, strides))
        if op.opcode not in ELEMENTWISE and op is node:
            op = self._of_one_lane(op, stride, [self._of_one_lane(x, step, x.operands) for x, step in read])
        if self._reads_memory(node):
            return [*self._operations.gather(op, self._array(*read[1]), partial(self._look_up, *read[0]))]
        results = self._operations.run(op, [self._array(*x) for x in read])
        return results[node["index"] if op.shape.is_tuple else 0]

    def _reads_memory(self, node: Node) -> bool:
        """Whether it is a gather that had better load its elements than select them."""
        is_stored = node.opcode == "gather" and node.operands[0] not in self.region.members
        return is_stored and soluble.is_indexed(node) and soluble.choices(node) > cost.SELECTED_CANDIDATES


def _value(literal: Node) -> NDArray[np.generic]:
    value: NDArray[np.generic] = evaluate_node(literal, [_value(x) for x in literal.operands])
    return value
