"""The schedule of a matrix multiply: its register tile, the order of tiles, and the loops along the depth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from aotxla.hlo import index, sizes, views
from aotxla.hlo.graph import Node
from aotxla.hlo.sizes import Extent, Size, Symbol
from aotxla.hlo.types import F32
from aotxla.plan.schedule.partitions import Pace, real_work, share, stretch
from aotxla.plan.schedule.records import Columns, DepthLoop, Panel, Pass, Product
from aotxla.plan.steps import Step
from aotxla.targets import cost
from aotxla.targets.processors import Target


def schedule_product(step: Step, node: Node, target: Target, epilogue: Pace, may_fork: bool) -> Product:
    lhs, columns, width = node.operands[0], node.dims[-1], node["panel"]
    depth, batch = (
        math.prod(lhs.dims[lhs.rank - node["depth_rank"] :]),
        math.prod(node.dims[: node["batch_rank"]]),
    )
    rows, lanes = node.size // batch // columns, target.lanes(node.type)
    tile_rows = cost.register_tile(target, node.type, rows, columns, math.ceil(width / lanes)).rows
    tiles, panels = math.ceil(rows / tile_rows), math.ceil(columns / width)

    real_batch, real_rows, real_columns = (
        sizes.product(x.clamped for x in node.shape.segments(*ends))
        for ends in itertools.pairwise([0, node["batch_rank"], node.rank - 1, node.rank])
    )
    if epilogue.is_exact and isinstance(real_columns, Size):
        epilogue = epilogue._replace(end=real_columns)

    def panel(rhs: Node, width: int, height: int = tile_rows) -> Panel:
        vectors, loops = _vectors(width, lanes), _depth_loops(step, node, rhs)
        heights = cost.LOWER_TILES if isinstance(real_rows, Size) and height == tile_rows else ()
        lower = tuple((n, panel(rhs, width, n)) for n in heights if n < height)
        # A small tile alternates between several sets of sums, or each step would wait for the last.
        chains = cost.FMA_CHAINS // (height * len(vectors))
        if node.type is not F32 or depth <= 2 * cost.DEPTH_CHUNK:
            return Panel(width, vectors, (_pass(loops, chains),), stretch(0, width, epilogue), None, lower)
        summing = stretch(0, height * width, Pace(lanes, False, 1))
        return Panel(
            width, vectors, tuple(_chunks(loops, chains)), stretch(0, width, epilogue), summing, lower
        )

    # The operand that the inner loop runs over is read again and again, so it should stay in cache.
    has_panels_inside = depth * columns * node.type.bytes <= target.l2_bytes * cost.PANELS_SHARE_OF_L2
    has_cold_panels = not has_panels_inside and batch == 1 and node["fixed"] and node["packed"]
    real_counts = [sizes.ceil_divide(real_rows, tile_rows), sizes.ceil_divide(real_columns, width)]
    sharing = min(tiles, cost.OPEN_PREFETCH_TILES) if isinstance(real_rows, Size) else tiles
    work = cost.work(node) + node.size * epilogue.body_cost
    real = real_work(work, node.shape), real_batch * sizes.product(real_counts)
    return Product(
        tile_rows=tile_rows,
        counts=(batch, tiles, panels) if has_panels_inside else (batch, panels, tiles),
        real_counts=(real_batch, *real_counts[:: 1 if has_panels_inside else -1]),
        has_panels_inside=has_panels_inside,
        prefetched=math.ceil(width / sharing) if has_cold_panels and panels > 2 and tiles > 1 else 0,
        whole=panel(node.operands[1], width),
        last=panel(node.operands[-1], columns % width) if columns % width else None,
        share=share(work, batch * tiles * panels, may_fork, real),
    )


def _pass(inner: Sequence[DepthLoop], most_chains: int) -> Pass:
    return Pass(tuple(inner), max(1, min(most_chains, inner[-1].steps // 4)))


def _chunks(loops: Sequence[DepthLoop], most_chains: int) -> Iterator[Pass]:
    """A sum's error grows with its length, so a long one is made of the sums of chunks."""
    inside = [math.prod(loop.steps for loop in loops[n + 1 :]) for n in range(len(loops))]
    cut = next(n for n, steps in enumerate(inside) if steps <= cost.DEPTH_CHUNK)
    outer, (steps, a_stride, b_stride, end), inner = tuple(loops[:cut]), loops[cut], loops[cut + 1 :]
    length = cost.even_tile(steps, cost.DEPTH_CHUNK // inside[cut])
    if end:
        trips, real = math.ceil(steps / length), sizes.minimum(end, steps)
        counter = Symbol(".chunk", 0, trips - 1)
        chunk = _pass(
            [DepthLoop(length, a_stride, b_stride, _open(real - counter.size * length)), *inner], most_chains
        )
        across = DepthLoop(
            trips, length * a_stride, length * b_stride, _open(sizes.ceil_divide(real, length))
        )
        yield chunk._replace(outer=(*outer, across), counter=counter)
        return
    whole, rest = divmod(steps, length)
    chunk = _pass([DepthLoop(length, a_stride, b_stride), *inner], most_chains)
    yield chunk._replace(outer=(*outer, DepthLoop(whole, length * a_stride, length * b_stride)))
    if rest:
        last = _pass([DepthLoop(rest, a_stride, b_stride), *inner], most_chains)
        yield last._replace(
            outer=outer, a_offset=(steps - rest) * a_stride, b_offset=(steps - rest) * b_stride
        )


def _open(extent: Extent) -> Size | None:
    return None if isinstance(extent, int) else extent


def _vectors(width: int, lanes: int) -> tuple[Columns, ...]:
    """Whole vectors, then the narrowest that covers the rest, overlapping the one before."""
    lanes = min(lanes, 1 << width.bit_length() - 1)
    vectors = [Columns(first, lanes) for first in range(0, width - lanes + 1, lanes)]
    if rest := width % lanes:
        narrow = 1 << (rest - 1).bit_length()
        vectors.append(Columns(width - narrow, narrow))
    return tuple(vectors)


def _depth_loops(step: Step, node: Node, rhs: Node) -> tuple[DepthLoop, ...]:
    lhs, rank = node.operands[0], node["depth_rank"]

    def strides(operand: Node, first: int) -> list[int]:
        axes, offset = views.any_element(operand.dims)
        address = views.address_in(step.bases[operand], operand, offset)
        return [index.stride(address, axis) or 0 for axis in axes[first : first + rank]]

    loops: list[DepthLoop] = []
    first = lhs.rank - rank
    extents = zip(lhs.shape.real_dims[first:], rhs.shape.real_dims[-1 - rank : -1])
    ends = (_open(sizes.shortest(pair)) for pair in extents)
    for loop in map(
        DepthLoop, lhs.dims[first:], strides(lhs, first), strides(rhs, rhs.rank - rank - 1), ends
    ):
        if (
            loops
            and not loop.end
            and loops[-1][1:3] == (loop.a_stride * loop.steps, loop.b_stride * loop.steps)
        ):
            outer = loops.pop()
            loop = loop._replace(steps=loop.steps * outer.steps, end=_open((outer.end or 0) * loop.steps))
        if loop.steps > 1:
            loops.append(loop)
    return tuple(loops) or (DepthLoop(1, 0, 0),)
