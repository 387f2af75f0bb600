"""Builds a `matmul`: chooses its micro-kernel, and packs its operands for that.

Large constants are packed here, in a form that depends on neither the rows nor the width of a vector. Any
other packing is ordinary HLO, so it is folded, or done ahead of a loop if its operand is invariant.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aotxla.hlo import build, internal
from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.spans import Span, span
from aotxla.hlo.types import BF16, S4, S8, S16, S32, U4, U8, U32, ElementType
from aotxla.hlo.views import stored_stride
from aotxla.passes.schedule import products
from aotxla.passes.schedule.shelf import Format, Shelf, strip_for
from aotxla.passes.schedule.weights import Weights, weights_of
from aotxla.targets import cost
from aotxla.targets.dots import dot_instructions
from aotxla.targets.processors import Target
from aotxla.targets.tiles import register_tile

_IN_WORDS = (S4, U4, BF16)  # which shifts widen; the others have instructions that do it as they load
_HINTED_BYTES = 64  # rows are whole vectors, with room after them for the longest list


class Factors(NamedTuple):
    a: Node  # [batch.., rows.., depth..]
    b: Node  # [batch.., depth.., columns]
    batch_rank: int

    @property
    def depth_rank(self) -> int:
        return self.b.rank - self.batch_rank - 1

    @property
    def depth(self) -> int:
        return math.prod(self.b.dims[self.batch_rank : -1])

    @property
    def rows(self) -> int:
        return math.prod(self.a.dims[self.batch_rank : -self.depth_rank])

    @property
    def columns(self) -> int:
        return self.b.dims[-1]

    def with_depth(self, *dims: int) -> Factors:
        a = build.reshape(self.a, (*self.a.dims[: -self.depth_rank], *dims))
        return Factors(
            a, build.reshape(self.b, (*self.b.dims[: self.batch_rank], *dims, self.columns)), self.batch_rank
        )

    def matmul(self, *operands: Node, panel: int, strip: int, fixed: bool, encoding: Encoding) -> Node:
        shape = Shape(self.a.type, (*self.a.dims[: -self.depth_rank], self.columns))
        ranks = {"batch_rank": self.batch_rank, "depth_rank": self.depth_rank}
        attributes = {**ranks, "panel": panel, "strip": strip, "fixed": fixed, **encoding.attributes}
        return Node("matmul", operands, shape, attributes)


class _Kernel(NamedTuple):
    """A dot instruction's types, and what must be added to a for it to have the first."""

    factors: tuple[ElementType, ...] = ()
    offset: int = 0


def shelved(b: Node, batch_rank: int) -> tuple[Weights, int] | None:
    """If b is packed as a large constant: its weights, and the length of the blocks that share parameters."""
    weights = weights_of(b) if b.shape.bytes > cost.SHELVED_BYTES else None
    if weights is None:
        return None
    depth = math.prod(b.dims[batch_rank:-1])
    block = weights.reshaped((*b.dims[:batch_rank], depth, b.dims[-1])).block(batch_rank)
    return (weights, block) if not weights.parameters or block >= cost.SHORTEST_BLOCK else None


def of_constant(target: Target, shelf: Shelf, x: Factors, weights: Weights, block: int) -> Node:
    if weights.steps:
        x = _in_blocks(x, block)
        weights = weights.reshaped(x.b.dims)
    type, strip = x.a.type, strip_for(x.columns, x.a.type, target)
    format, kernel = _format(target.packs_like or target, x, weights, strip)
    encoding, offset = format.encoding._replace(steps=weights.steps), format.offset
    if target.packs_like and encoding.code and not weights.steps:
        kernel = _kernel(target, x, weights.codes, Span(0, U8.limits.max) if offset else None)
        encoding = encoding._replace(factors=kernel.factors)
    # Variants share the packing, so those without the instruction have unsigned weights too.
    is_hinted = _suits_hints(x, encoding, strip) and any(dot_instructions(target, S16))
    encoding = encoding._replace(is_hinted=is_hinted)
    operands = [shelf.packed(weights.codes, format, weights.layers)]
    for parameter in weights.parameters:
        blocks = x.b.dims[: x.batch_rank + 1]
        firsts = build.slice_of(
            parameter, ((0, n, 1) for n in (*blocks, *[1] * (x.depth_rank - 1), x.columns))
        )
        by_block = build.reshape(firsts, (*blocks, x.columns))
        operands.append(shelf.packed(by_block, Format(x.batch_rank, strip, parameter.type), weights.layers))

    is_decoded, steps = encoding.parts > 1 or bool(encoding.steps), 1 + encoding.is_hinted
    tile = register_tile(target, type, x.rows, x.columns, strip=strip, is_decoded=is_decoded, steps=steps)
    panel = min(x.columns, tile.vectors * target.lanes(type))
    if encoding.is_hinted:
        rows, sums = _with_hints(x.a)
    else:
        rows, sums = (
            _rows(target, x, kernel, encoding, format.encoding),
            build.fold("add", x.a, [x.a.rank - 1]),
        )
    product = x.matmul(rows, *operands, panel=panel, strip=strip, fixed=True, encoding=encoding)
    if offset:  # a b = a (b + offset) - offset sum(a)
        excess = build.multiply(sums, offset)
        return build.subtract(product, build.broadcast(excess, product.dims, range(excess.rank)))
    if not kernel.offset:
        return product
    return _without_offset(product, x, kernel, shelf.column_sums(weights.codes, x.batch_rank, weights.layers))


def _format(target: Target, x: Factors, weights: Weights, strip: int) -> tuple[Format, _Kernel]:
    """How the target packs the codes, and for which instruction."""
    code, offset = weights.code, 0
    kernel = _Kernel() if weights.steps else _kernel(target, x, weights.codes)
    encoding = Encoding(code, kernel.factors)
    if not kernel.factors and (code not in _IN_WORDS or x.b.dims[-2] % encoding.parts):
        encoding = Encoding()
    if _suits_hints(x, encoding, strip):
        encoding, offset = encoding._replace(code=U8), -code.limits.min
    return Format(x.batch_rank, strip, code.compute if code.is_integer else code, encoding, offset), kernel


def of_variable(target: Target, x: Factors, is_fixed: bool, is_contiguous: bool) -> Node:
    type, b = x.a.type, x.b
    panel = min(x.columns, register_tile(target, type, x.rows, x.columns).vectors * target.lanes(type))
    has_few_rows = x.rows <= cost.UNPACKED_ROWS
    kernel = _Kernel() if has_few_rows else _kernel(target, x, products.narrow(b))
    encoding = Encoding(factors=kernel.factors).unpacked
    if kernel.factors:
        b = products.in_words(b, -2, kernel.factors[1])
    elif has_few_rows or is_fixed:
        b = products.narrow(b)
    one_matrix = b.shape.bytes // math.prod(b.dims[: x.batch_rank])
    stays_near = has_few_rows or one_matrix <= target.l1_bytes or panel == x.columns
    strip = panel if is_fixed or not (is_contiguous and stays_near) else 0
    operands = _pack(b, x.batch_rank, panel) if strip else [b]
    product = x.matmul(
        _rows(target, x, kernel, encoding, encoding),
        *operands,
        panel=panel,
        strip=strip,
        fixed=is_fixed,
        encoding=encoding,
    )
    if not kernel.offset:
        return product
    return _without_offset(product, x, kernel, build.fold("add", x.b, [x.batch_rank]))


def _in_blocks(x: Factors, block: int) -> Factors:
    """With the blocks as the depth's first dimension. Each has a sum of its own, so a long one is cut."""
    if x.depth_rank > 1 and block == x.depth:  # the windows of a convolution stay a view
        return x.with_depth(1, *x.b.dims[x.batch_rank : -1])
    if block > 2 * cost.DEPTH_CHUNK:
        block = next((n for n in range(cost.DEPTH_CHUNK, 64, -64) if block % n == 0), block)
    return x.with_depth(x.depth // block, block)


def _kernel(target: Target, x: Factors, b: Node, stored: Span | None = None) -> _Kernel:
    """The best dot instruction that holds both operands as they were before they were widened.

    `stored` is the span of b's packed numbers, if they are not its own.
    """
    a = products.narrow(x.a)
    for row in dot_instructions(target, x.a.type) if x.depth_rank == 1 else ():
        left, right = row.factors
        if not row.sum.is_integer:
            if (a.type, b.type) == row.factors:
                return _Kernel(row.factors)
        elif (stored or span(b)).fits(right):
            low, high = span(a)
            offset = 0 if span(a).fits(left) else int(left.limits.min) - low
            if high + offset <= left.limits.max:
                return _Kernel(row.factors, offset)
    return _Kernel()


def _suits_hints(x: Factors, encoding: Encoding, strip: int) -> bool:
    """Whether bytes that the best instruction takes as 16-bit numbers could mostly stay bytes."""
    is_large = x.depth % _HINTED_BYTES == 0 and x.columns >= cost.HINTED_COLUMNS and strip % 16 == 0
    return encoding.factors == (S16, S16) and encoding.code in (S8, U8) and is_large and span(x.a).fits(S8)


def _with_hints(a: Node) -> list[Node]:
    """The rows, and the sum of each."""
    depth, narrow = a.dims[-1], build.convert(products.narrow(a), S8)
    arguments = ("depth", depth), ("most", int(depth // 4 * cost.HINTED_EXCESS))
    function = internal.Routine("bytes.hint", arguments, work=depth)
    results = Shape(U32, a.dims), Shape(S32, a.dims[:-1])
    return build.elements(internal.routine(function, [narrow], results, a.rank - 1))


def _rows(target: Target, x: Factors, kernel: _Kernel, encoding: Encoding, packed: Encoding) -> Node:
    """b is read as `encoding` says, but was `packed` for another instruction if variants share it."""
    if not kernel.factors:
        # A tile would use a few bytes of a cache line at each step, and do so again for each panel.
        is_spread = abs(stored_stride(x.a, -1) or 0) * x.a.type.bytes * x.depth > target.l2_bytes
        is_copied = is_spread and x.depth_rank == 1 and x.columns >= cost.COPIED_ROWS_COLUMNS
        return internal.store(x.a) if is_copied else x.a
    a = build.add(x.a, kernel.offset) if kernel.offset else x.a
    padded = (
        build.pad_along(a, 0, -1, 0, -x.depth % len(encoding.shifts)) if x.depth % len(encoding.shifts) else a
    )
    return products.in_words(_reordered(padded, packed.shifts, encoding.shifts), -1, kernel.factors[0])


def _reordered(a: Node, old: list[int], new: list[int]) -> Node:
    """The terms of each word of b in the order of the new shifts. That permutes the bits of their numbers."""
    if old == new:
        return a
    bits = range(len(old).bit_length() - 1)[::-1]
    before, after = ([shifts[1 << bit] for bit in bits] for shifts in (old, new))
    split = build.reshape(a, (*a.dims[:-1], a.dims[-1] // len(old), *[2] * len(bits)))
    order = [*range(a.rank), *(a.rank + before.index(shift) for shift in after)]
    return build.reshape(build.transpose(split, order), a.dims)


def _without_offset(product: Node, x: Factors, kernel: _Kernel, column_sums: Node) -> Node:
    """a b = (a + offset) b - offset sum(b)"""
    excess = build.multiply(column_sums, kernel.offset)
    return build.subtract(
        product, build.broadcast(excess, product.dims, [*range(x.batch_rank), product.rank - 1])
    )


def _pack(b: Node, batch_rank: int, panel: int) -> list[Node]:
    """The whole panels, each contiguous, and the columns that are left over if there are any."""
    panels, rest = divmod(b.dims[-1], panel)
    whole = build.reshape(build.slice_along(b, -1, 0, panels * panel), (*b.dims[:-1], panels, panel))
    parts = [build.transpose(whole, [*range(batch_rank), b.rank - 1, *range(batch_rank, b.rank - 1), b.rank])]
    if rest:
        parts.append(build.slice_along(b, -1, panels * panel, b.dims[-1]))
    return [internal.store(part) for part in parts]
