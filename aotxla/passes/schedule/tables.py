"""Keeps one copy of a weight that is both looked up and multiplied, as a tied embedding is.

The lookups read the packed copy, through views that undo the packing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, permutations

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.encoding import WORD_BITS
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S32, U16, U32, ElementType
from aotxla.passes.rewrite import Rules
from aotxla.passes.schedule.lookups import as_lookup
from aotxla.passes.schedule.shelf import Format, Shelf
from aotxla.passes.schedule.weights import values

_MOST_ORDERS = 24  # all those of four dimensions


def rules(shelf: Shelf) -> Rules:
    table_rules = Rules()
    matrices = {matrix: (format, packed) for matrix, format, packed in shelf.matrices()}
    shapes = {matrix.array.shape for matrix in matrices}

    @table_rules("dynamic-slice", "gather")
    def read_packed(node: Node) -> Node | None:
        table, *indices = node.operands
        if table.opcode != "constant" or table.literal.is_table:
            return None
        for order, shape in _as_matrices(table.dims):
            if shape in shapes:
                turned = table.literal.array.transpose(order)
                if found := matrices.get(replace(table.literal, array=turned.reshape(shape))):
                    break
        else:
            return None

        def looked_up(strips: Node) -> Node:
            """Its dimensions are [strips, depth.., strip]."""
            whole = build.transpose(strips, [*range(1, strips.rank - 1), 0, strips.rank - 1])
            whole = build.reshape(whole, (math.prod(whole.dims[:-2]), math.prod(whole.dims[-2:])))
            matrix = build.slice_of(whole, ((0, size, 1) for size in shape))
            view = build.transpose(build.reshape(matrix, turned.shape), build.inverse(order))
            return node.with_operands([view, *indices], Shape(view.type, node.dims))

        format, packed = found
        if format.encoding.code is None:
            return build.convert(looked_up(packed), node.type)
        # The codes come out of their words after the lookup, which so reads only views.
        words, shifts = map(looked_up, _words_and_shifts(packed, format))
        codes = _code(words, shifts, format.encoding.code)
        return build.convert(build.subtract(codes, format.offset) if format.offset else codes, node.type)

    @table_rules("concatenate")
    def unpack_first(node: Node) -> Node | None:
        """Nibbles that a program takes apart after a lookup may be on the shelf, less a zero point."""
        lookup = as_lookup(node) if node.type.is_integer and node.type.bits <= 32 else None
        if lookup is None or lookup.original.operands[0].literal.is_weight:
            return None
        integers = [x.array for x in matrices if x.array.dtype.kind in "iu" and not x.is_weight]
        ways = [
            (order, x)
            for order, shape in _as_matrices(lookup.table.dims)
            for x in integers
            if x.shape == shape
        ]
        codes = values(lookup.table, 0).array if ways else np.empty(0)
        for order, matrix in ways:
            same = matrix.reshape(codes.transpose(order).shape).transpose(build.inverse(order))
            zero = int(codes.flat[0]) - int(same.flat[0])
            if abs(zero) <= U16.limits.max and all(
                (np.subtract(*pair, dtype=np.int64) == zero).all() for pair in zip(codes, same)
            ):
                rows = build.add(build.convert(lookup.of(build.constant(same)), S32), zero)
                return build.reshape(build.convert(rows, node.type), node.dims)
        return None

    return table_rules


def _as_matrices(dims: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, int]]]:
    for order in islice(permutations(range(len(dims))), _MOST_ORDERS):
        for cut in range(1, len(dims)):
            yield order, (math.prod(dims[d] for d in order[:cut]), math.prod(dims[d] for d in order[cut:]))


def _words_and_shifts(packed: Node, format: Format) -> tuple[Node, Node]:
    """For each code, the word that it is in and its place there."""
    shifts, last = build.constant(np.array(format.encoding.shifts), U32), packed.rank - 1
    dims = (*packed.dims[:last], shifts.size, format.strip)
    return build.broadcast(packed, dims, [*range(last), last + 1]), build.broadcast(shifts, dims, [last])


def _code(words: Node, shifts: Node, code: ElementType) -> Node:
    low = build.elementwise("shift-right-logical", words, shifts)
    if not code.is_integer:
        return build.bitcast_convert(build.convert(low, U16), code)
    top = build.bitcast_convert(build.elementwise("shift-left", low, WORD_BITS - code.bits), S32)
    opcode = "shift-right-arithmetic" if code.kind == "signed" else "shift-right-logical"
    return build.elementwise(opcode, top, WORD_BITS - code.bits)
