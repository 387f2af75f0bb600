"""The schedule of a matrix multiply: its register tile, the order of tiles, and the loops along the depth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from aotxla.hlo import index, sizes, views
from aotxla.hlo.encoding import SCALINGS, Encoding, depth_of
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import row_major_strides
from aotxla.hlo.sizes import Extent, Size, Symbol
from aotxla.hlo.types import F32
from aotxla.plan.schedule.partitions import Pace, real_work, share, stretch
from aotxla.plan.schedule.records import Columns, DepthLoop, Panel, Pass, Prefetch, Product, Strips, Unpacking
from aotxla.plan.steps import Step
from aotxla.targets import cost
from aotxla.targets.processors import Target
from aotxla.targets.tiles import register_tile


def schedule_product(step: Step, node: Node, target: Target, epilogue: Pace, may_fork: bool) -> Product:
    lhs, columns, width = node.operands[0], node.dims[-1], node["panel"]
    encoding, strip, depth_dims = Encoding.of(node), node["strip"], depth_of(node)
    depth, batch = math.prod(depth_dims), math.prod(node.dims[: node["batch_rank"]])
    rows, lanes = node.size // batch // columns, target.lanes(node.type)
    vectors, steps = math.ceil(width / lanes), 1 + encoding.is_hinted
    tile_rows = register_tile(target, node.type, rows, columns, vectors, steps=steps).rows
    tiles, panels = math.ceil(rows / tile_rows), math.ceil(columns / width)

    real_batch, real_rows, real_columns = (
        sizes.product(x.clamped for x in node.shape.segments(*ends))
        for ends in itertools.pairwise([0, node["batch_rank"], node.rank - 1, node.rank])
    )
    if epilogue.is_exact and isinstance(real_columns, Size):
        epilogue = epilogue._replace(end=real_columns)

    has_left_over = len(node.operands) > 2 and not encoding.steps

    b_type = node.operands[1].type
    is_encoded = encoding.parts > 1 or b_type.bytes < node.type.bytes
    unpacks = bool(is_encoded and strip and tiles >= cost.UNPACKING_TILES and not encoding.is_hinted)
    is_near = depth * columns * node.type.bytes <= target.l2_bytes * cost.PANELS_SHARE_OF_L2
    band = 1 if is_near and not unpacks else _band(step, node, tile_rows, target)
    is_cold = not is_near and (node["fixed"] or band < tiles)
    is_cold = is_cold and batch == 1 and strip and width % strip == 0 and panels > 2
    a_strides = _strides(step, lhs, depth_dims, 0)
    sharing = min(band, cost.OPEN_PREFETCH_TILES) if isinstance(real_rows, Size) else band
    prefetched = math.ceil(strip / sharing) if is_cold and not unpacks else 0
    # Threads would both store the rows that two tiles share. Rows with gaps have no one stride.
    has_own_rows = rows % tile_rows == 0 and len(node.shape.segments(node["batch_rank"], -1)) == 1

    def panel(operand: int, width: int, prefetch: Prefetch | None, height: int = tile_rows) -> Panel:
        heights = cost.LOWER_TILES if isinstance(real_rows, Size) and height == tile_rows else ()
        lower = tuple((n, panel(operand, width, prefetch, n)) for n in heights if n < height)
        rhs = node.operands[operand]
        extents = zip(lhs.shape.real_dims[-len(depth_dims) :], rhs.shape.real_dims[-1 - len(depth_dims) : -1])
        ends = [_open(sizes.shortest(pair)) for pair in extents]
        finish, strips, unpacking = stretch(0, width, epilogue), Strips(width), None
        if 0 < strip < columns and not has_left_over:
            width = math.ceil(width / lanes) * lanes  # the last strip is padded
            strips = Strips(strip, depth // encoding.parts * strip, depth_dims[0] * strip)
        b_strides, read = _strides(step, rhs, depth_dims, 1), encoding
        if unpacks:
            dense = [stride * width for stride in row_major_strides(depth_dims)]
            ahead = _prefetch(node, strip if is_cold and operand == 1 else 0)
            unpacking = Unpacking(
                _whole_depth(depth_dims, dense, b_strides, encoding, [None] * len(ends)), strips, ahead
            )
            b_strides, read, strips = dense, encoding.unpacked, Strips(width)
        vectors, whole = _vectors(width, lanes), _whole_depth(depth_dims, a_strides, b_strides, read, ends)
        if read.steps and read.steps[-1] in SCALINGS:
            whole = whole._replace(scaling=read.steps[-1])
        # A small tile alternates between several sets of sums, or each step would wait for the last.
        chains = cost.FMA_CHAINS // (height * len(vectors))
        if node.type is not F32 or depth <= 2 * cost.DEPTH_CHUNK or whole.blocks:
            passes, summing = [whole], None
        else:
            passes = list(_chunks(whole, cost.DEPTH_CHUNK // read.parts))
            summing = stretch(0, height * width, Pace(lanes, False, 1))
        chained = tuple(_chained(part, chains, read.parts) for part in passes)
        is_direct = has_own_rows and not summing and finish.limit == width
        return Panel(
            width, operand, strips, vectors, chained, finish, summing, unpacking, prefetch, is_direct, lower
        )

    real_tiles, real_panels = sizes.ceil_divide(real_rows, tile_rows), sizes.ceil_divide(real_columns, width)
    counts = batch, math.ceil(tiles / band), panels, band
    real_counts = (
        real_batch,
        sizes.ceil_divide(real_tiles, band),
        real_panels,
        sizes.minimum(real_tiles, band),
    )
    work = cost.work(node) + node.size * epilogue.body_cost
    real = real_work(work, node.shape), sizes.product(real_counts)
    return Product(
        tile_rows=tile_rows,
        tiles=real_tiles,
        band=band,
        counts=counts,
        real_counts=real_counts,
        prefetched=prefetched,
        whole=panel(1, width, _prefetch(node, prefetched)),
        last=panel(2 if has_left_over else 1, columns % width, None) if columns % width else None,
        share=share(work, math.prod(counts), may_fork, real),
    )


def _prefetch(node: Node, elements: int) -> Prefetch | None:
    """So many of each strip of the next panel, at each step."""
    if not elements:
        return None
    size, panel = node.operands[1].type.bytes, node["panel"]
    column = math.prod(depth_of(node)) // Encoding.of(node).parts * size
    return Prefetch(
        tuple(first * column for first in range(panel, 2 * panel, node["strip"])), elements * size
    )


def _band(step: Step, node: Node, tile_rows: int, target: Target) -> int:
    """As many tiles as stay in cache while the panels pass, if that spares more reading than it adds."""
    a, b = node.operands[:2]
    rows, batch = math.prod(node.dims[node["batch_rank"] : -1]), math.prod(node.dims[: node["batch_rank"]])
    a_bytes = min(a.shape.bytes, step.bases[a].shape.bytes)  # windows overlap
    cached = int(target.l2_bytes * cost.BAND_SHARE_OF_L2 * rows * batch // a_bytes)
    tiles = math.ceil(rows / tile_rows)
    if cached < cost.SHORTEST_BAND or b.shape.bytes > a_bytes + node.shape.bytes:
        return tiles
    return math.ceil(tiles / math.ceil(tiles * tile_rows / cached))


def _chained(part: Pass, most_chains: int, parts: int) -> Pass:
    """The parts of a word take turns if there are several, and otherwise the steps do."""
    return part._replace(chains=max(1, min(most_chains, parts if parts > 1 else part.inner[-1].steps // 4)))


def _chunks(whole: Pass, most_steps: int) -> Iterator[Pass]:
    """A sum's error grows with its length, so a long one is made of the sums of chunks."""
    loops = whole.inner
    inside = [math.prod(loop.steps for loop in loops[n + 1 :]) for n in range(len(loops))]
    cut = next(n for n, steps in enumerate(inside) if steps <= most_steps)
    outer, (steps, a_stride, b_stride, end), inner = loops[:cut], loops[cut], loops[cut + 1 :]
    length = cost.even_tile(steps, most_steps // inside[cut])
    if end:
        trips, real = math.ceil(steps / length), sizes.minimum(end, steps)
        counter = Symbol(".chunk", 0, trips - 1)
        chunk = DepthLoop(length, a_stride, b_stride, _open(real - counter.size * length))
        across = DepthLoop(
            trips, length * a_stride, length * b_stride, _open(sizes.ceil_divide(real, length))
        )
        yield whole._replace(inner=(chunk, *inner), outer=(*outer, across), counter=counter)
        return
    count, rest = divmod(steps, length)
    yield whole._replace(
        inner=(DepthLoop(length, a_stride, b_stride), *inner),
        outer=(*outer, DepthLoop(count, length * a_stride, length * b_stride)),
    )
    if rest:
        yield whole._replace(
            inner=(DepthLoop(rest, a_stride, b_stride), *inner),
            outer=outer,
            a_offset=(steps - rest) * a_stride,
            b_offset=(steps - rest) * b_stride,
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


def _strides(step: Step, operand: Node, depth_dims: Sequence[int], later_dims: int) -> list[int]:
    """Along each dimension of the depth, in the array that the operand is read from."""
    axes, offset = views.any_element(operand.dims)
    address = views.address_in(step.bases[operand], operand, offset)
    return [
        index.stride(address, axis) or 0 for axis in axes[: operand.rank - later_dims][-len(depth_dims) :]
    ]


def _whole_depth(
    dims: Sequence[int],
    a_strides: Sequence[int],
    b_strides: Sequence[int],
    encoding: Encoding,
    ends: Sequence[Size | None],
) -> Pass:
    """Its steps are those of b, where each may be a word of several parts."""
    nest = list(map(DepthLoop, (*dims[:-1], dims[-1] // encoding.parts), a_strides, b_strides, ends))
    part_stride = nest[-1].a_stride
    nest[-1] = nest[-1]._replace(a_stride=part_stride * encoding.parts)
    blocks = nest.pop(0) if encoding.steps else None
    loops: list[DepthLoop] = []
    for loop in nest:
        if (
            loops
            and not loop.end
            and loops[-1][1:3] == (loop.a_stride * loop.steps, loop.b_stride * loop.steps)
        ):
            outer = loops.pop()
            loop = loop._replace(steps=loop.steps * outer.steps, end=_open((outer.end or 0) * loop.steps))
        if loop.steps > 1:
            loops.append(loop)
    return Pass(tuple(loops) or (DepthLoop(1, 0, 0),), 1, part_stride=part_stride, blocks=blocks)
