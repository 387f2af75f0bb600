"""Chooses each dot's route, as XLA's dot emitter does: scalar product, loop nest or matrix multiply.

The first two are a reduce of products, which fuses and vectorises like any other. The third becomes `matmul`
once layouts are chosen. Its operands are views, so transposes fold in.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

from aotxla.hlo import build, internal
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.patterns import is_fixed
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import F32, F64, S32, U32
from aotxla.hlo.views import stored_stride
from aotxla.passes.rewrite import Rules, map_bodies, map_nodes
from aotxla.passes.schedule import products
from aotxla.passes.schedule.matmuls import Factors, of_constant, of_variable, shelved
from aotxla.passes.schedule.shelf import Shelf
from aotxla.passes.schedule.weights import Weights
from aotxla.targets import cost
from aotxla.targets.processors import Target

_VECTOR_TYPES = (F32, F64, S32, U32)


@dataclass(frozen=True)
class _Side:
    """One operand of a dot, with its dimensions sorted by role."""

    array: Node
    batch: tuple[int, ...]
    depth: tuple[int, ...]
    is_invariant: bool = False

    @cached_property
    def weights(self) -> tuple[Weights, int] | None:
        return shelved(self.as_columns(), len(self.batch))

    @property
    def is_fixed(self) -> bool:
        return self.is_invariant or self.weights is not None

    @property
    def must_be_columns(self) -> bool:
        """Only columns are widened in registers, and only they have one packing for all products."""
        if self.weights is None or self.width < cost.MATMUL_COLUMNS:
            return False
        return self.weights[0].code is not self.array.type or self.array.shape.bytes >= cost.UNCOPIED_BYTES

    @property
    def free(self) -> tuple[int, ...]:
        return other_dims(self.array.rank, self.batch, self.depth)

    def sizes(self, dimensions: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.array.dims[d] for d in dimensions)

    @property
    def width(self) -> int:
        return math.prod(self.sizes(self.free))

    def as_columns(self) -> Node:
        """[batch.., depth.., columns]"""
        outer = self.batch + self.depth
        return build.reshape(build.transpose(self.array, outer + self.free), (*self.sizes(outer), self.width))

    def as_rows(self) -> Node:
        """[batch.., rows.., depth..]"""
        return build.transpose(self.array, self.batch + self.free + self.depth)

    def with_depth_last(self) -> _Side:
        if self.runs_along_depth:
            return self
        rank, stored = self.array.rank, internal.store(self.as_rows())
        return _Side(stored, tuple(range(len(self.batch))), tuple(range(rank - len(self.depth), rank)))

    @property
    def is_contiguous(self) -> bool:
        """Whether neighbouring columns are neighbours in the array that this is a view of."""
        return stored_stride(self.as_columns(), -1) == 1

    @property
    def transposed_size(self) -> int:
        """How many elements are transposed, if it is to be the columns."""
        return 0 if self.is_fixed or self.is_contiguous else self.array.size

    @property
    def runs_along_depth(self) -> bool:
        return stored_stride(self.as_rows(), -1) == 1 and self.array.dims[self.depth[-1]] >= cost.VECTOR_DEPTH

    @property
    def loads_as_vectors(self) -> bool:
        return self.width >= cost.MATMUL_COLUMNS and (self.is_fixed or self.is_contiguous)


def _sides(dot: Node, invariants: Collection[Node]) -> tuple[_Side, _Side]:
    a, b = dot.operands
    return (
        _Side(a, dot["lhs_batch_dims"], dot["lhs_contracting_dims"], is_fixed(a, invariants)),
        _Side(b, dot["rhs_batch_dims"], dot["rhs_contracting_dims"], is_fixed(b, invariants)),
    )


def orient(computation: Computation, target: Target) -> Computation:
    """Turns a product round if its result is read that way, and fewer elements are then transposed.

    An einsum orders its operands with no regard to that.
    """
    computation = map_bodies(computation, partial(orient, target=target))
    users = users_of(computation.nodes)

    def turn(old: Node, new: dict[Node, Node]) -> Node:
        if old.opcode != "dot" or [user.opcode for user in users[old]] != ["transpose"]:
            return new[old]
        (lhs, rhs), [reader] = _sides(new[old], ()), users[old]
        is_read_by_rows = reader["dimensions"][-1] == len(lhs.batch) + len(lhs.free) - 1
        if not is_read_by_rows or min(lhs.width, rhs.width) < max(
            cost.MATMUL_COLUMNS, target.lanes(old.type)
        ):
            return new[old]
        is_cheaper = not rhs.is_fixed and lhs.transposed_size < rhs.transposed_size + old.size
        return _swapped(new[old], lhs, rhs) if is_cheaper else new[old]

    return map_nodes(computation, turn)


def _swapped(dot: Node, lhs: _Side, rhs: _Side) -> Node:
    """a b = (b' a')'"""
    swapped = build.dot(rhs.array, lhs.array, (rhs.depth, lhs.depth), (rhs.batch, lhs.batch))
    batch, middle = len(lhs.batch), len(lhs.batch) + len(rhs.free)
    swapped = swapped.with_operands(swapped.operands, Shape(dot.type, swapped.dims))
    return build.transpose(swapped, [*range(batch), *range(middle, dot.rank), *range(batch, middle)])


def routes(target: Target, invariants: Collection[Node]) -> Rules:
    """Afterwards each dot that is left is a matrix multiply, whose vectors run along its second operand."""
    table = Rules(products.RULES)

    @table("dot")
    def choose_route(node: Node) -> Node | None:
        lhs, rhs = _sides(node, invariants)
        depth = math.prod(lhs.sizes(lhs.depth))
        if (
            depth == 1
            or lhs.width * rhs.width * depth <= cost.UNROLLED_WORK
            or node.type not in _VECTOR_TYPES
        ):
            return _loop_nest(node, lhs, rhs)
        lanes = target.lanes(node.type)
        few, many = sorted((lhs, rhs), key=lambda side: side.width)
        if depth >= cost.LONG_DEPTH and _suits_inner_products(few, many, lanes):
            return _loop_nest(node, *(side.with_depth_last() if side is few else side for side in (lhs, rhs)))
        if rhs.must_be_columns:
            return None
        suits_swap = rhs.width < min(lhs.width, lanes // 2 + 1) or _spares_packing(lhs, rhs)
        if lhs.must_be_columns or (lhs.loads_as_vectors and suits_swap):
            return _swapped(node, lhs, rhs)
        if rhs.loads_as_vectors or min(lhs.width, rhs.width) >= cost.MATMUL_COLUMNS:
            return None
        return _loop_nest(node, lhs, rhs)

    return table


def matmuls(target: Target, shelf: Shelf, invariants: Collection[Node]) -> Rules:
    table = Rules()

    @table("dot")
    def multiply_matrices(node: Node) -> Node:
        return build.reshape(_matmul(target, shelf, *_in_stored_order(*_sides(node, invariants))), node.dims)

    return table


def _in_stored_order(rows: _Side, columns: _Side) -> tuple[_Side, _Side]:
    """The sum runs in the order in which its terms lie, so that neighbouring loops merge."""
    leader = columns if rows.is_fixed and not columns.is_fixed else rows
    long = [n for n, size in enumerate(leader.sizes(leader.depth)) if size > 1]
    strides = {n: stored_stride(leader.array, leader.depth[n]) for n in long} if len(long) > 1 else {}
    if not all(strides.values()):
        return rows, columns
    places = dict(zip(strides, sorted(strides, key=lambda n: -abs(strides[n] or 0))))
    order = [places.get(n, n) for n in range(len(leader.depth))]
    rows, columns = (replace(side, depth=tuple(side.depth[n] for n in order)) for side in (rows, columns))
    return rows, columns


def _suits_inner_products(few: _Side, many: _Side, lanes: int) -> bool:
    """Whether vectors had better run along the depth, as those across the columns would be part empty."""
    if few.width > cost.JAMMED_RESULTS or many.is_fixed or few.must_be_columns or not many.runs_along_depth:
        return False
    return few.width < min(many.width, lanes) or not few.loads_as_vectors


def _spares_packing(lhs: _Side, rhs: _Side) -> bool:
    """A few rows of weights times a large transposed operand is better done the other way round."""
    return lhs.width <= cost.UNPACKED_ROWS and not rhs.loads_as_vectors


def _loop_nest(node: Node, lhs: _Side, rhs: _Side) -> Node:
    """The sum over the last dimensions of products at [batch.., lhs free.., rhs free.., depth..]."""
    dims = node.dims + lhs.sizes(lhs.depth)
    summed = range(node.rank, len(dims))

    def spread(side: _Side, first_free: int) -> Node:
        places = dict(zip(side.batch, range(node.rank))) | dict(zip(side.depth, summed))
        places |= {d: first_free + n for n, d in enumerate(side.free)}
        return build.broadcast(side.array, dims, [places[d] for d in range(side.array.rank)])

    terms = build.multiply(spread(lhs, len(lhs.batch)), spread(rhs, len(lhs.batch) + len(lhs.free)))
    start = build.constant(build.identity("add", node.type))
    return build.reduce([terms], [start], summed, build.combiner("add", node.type))


def _matmul(target: Target, shelf: Shelf, rows: _Side, columns: _Side) -> Node:
    factors = Factors(rows.as_rows(), columns.as_columns(), len(rows.batch))
    if columns.weights:
        return of_constant(target, shelf, factors, *columns.weights)
    return of_variable(target, factors, columns.is_fixed, columns.is_contiguous)
