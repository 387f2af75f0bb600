"""What a schedule says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aotxla.hlo.graph import Computation
from aotxla.hlo.index import Index
from aotxla.hlo.sizes import Extent, Size, Symbol

# How a stretch ends, if whole vectors do not fill it.
Tail = Literal[
    "none",
    "slides",  # the loop's last trip moves back to end at the limit, so the body is written once
    "overlaps",  # one more vector, after the loop, ends at the limit
    "remainder",  # one more vector has only the elements that are left, so none is computed twice
    # Where the stretch has an `end` that only a call knows, "overlaps" is "scalars" below one vector.
    "pads",  # one more vector runs past the end, into elements that nothing reads
    "masks",  # the same, but its lanes past the end add nothing to a reduction
    "scalars",  # the elements that are left go one by one
]


class Stretch(NamedTuple):
    """A part of an axis, which one loop covers with `group` vectors of `width` elements in each trip."""

    start: int
    limit: int
    width: int
    group: int
    tail: Tail
    end: Size | None = None

    @property
    def trips(self) -> int:
        return (self.limit - self.start) // self.width // self.group


class Share(NamedTuple):
    """A kernel's work, in items that may run in any order."""

    work: int
    items: int = 1
    is_forked: bool = False
    forks_within: bool = False  # a routine shares out its one item itself
    real: tuple[Extent, Extent] | None = None  # the work and the items of one call, if it may have less


@dataclass(frozen=True, eq=False)
class Axis:
    extent: int
    stride: int
    result_stride: int  # 0 if it is reduced
    block: Axis | None = None  # it runs within a block as long as a vector, which this other axis counts
    end: Size | None = None  # a call needs only so much of it

    @property
    def real(self) -> Extent:
        return self.end or self.extent

    @property
    def is_reduced(self) -> bool:
        return self.result_stride == 0 and self.stride != 0


class Point(NamedTuple):
    offset: Index  # in the array that the nest runs over
    result: Index  # in that array without its reduced dimensions

    @staticmethod
    def at(indices: Mapping[Axis, Index]) -> Point:
        offset = sum((i * axis.stride for axis, i in indices.items()), 0)
        return Point(offset, sum((i * axis.result_stride for axis, i in indices.items()), 0))


class Box(NamedTuple):
    """The part of a nest that one kernel runs. There are several where a concatenate has seams."""

    ranges: Mapping[Axis, range]
    stretches: tuple[Stretch, ...]  # of the vector axis, cut at the edges of pads; threads divide the first
    shared: tuple[Axis, ...]  # threads divide these loops, as one
    share: Share
    interior: Mapping[Axis, range]  # of outer axes: rows that meet no edge have code of their own


@dataclass(frozen=True)
class Nest:
    """The schedule of a loop nest."""

    axes: tuple[Axis, ...]  # outermost first
    vector: Axis | None
    lanes: int
    unrolled: tuple[Axis, ...]  # inside the vector loop
    folded: Axis | None  # each of the vector axis's lanes stands for a whole row along this one
    boxes: tuple[Box, ...]
    is_reduction: bool = False  # its loops run over the terms, and not only over the results
    lane_combiner: Computation | None = None  # for the lanes' totals, if the op's own needs them in order


class DepthLoop(NamedTuple):
    steps: int
    a_stride: int
    b_stride: int
    end: Size | None = None  # a call makes only so many of the steps


class Columns(NamedTuple):
    """One vector of a tile's row."""

    first: int
    lanes: int


class Pass(NamedTuple):
    """A part of the depth. In each trip of the `outer` loops, a tile is in registers through the `inner`."""

    inner: tuple[DepthLoop, ...]
    chains: int  # sets of sums that take turns
    outer: tuple[DepthLoop, ...] = ()
    a_offset: int = 0
    b_offset: int = 0
    counter: Symbol | None = None  # stands for the trip of the last outer loop, in the end of an inner one
    part_stride: int = 0  # in a, between the parts of one word of b
    blocks: DepthLoop | None = None  # round the inner loops, with the parameters that decode b
    scaling: str = ""  # the opcode of the last step of decoding, if a block's sums take it instead of b


class Strips(NamedTuple):
    """Where the columns of a tile lie, in b and in the parameters that decode it."""

    width: int
    b_stride: int = 0
    parameter_stride: int = 0


class Prefetch(NamedTuple):
    """Of the next panel, in bytes."""

    distances: tuple[int, ...]  # from this panel to each strip of that one
    step: int  # what a step along the depth of b fetches of each


class Unpacking(NamedTuple):
    """Decodes a panel into the worker's scratch, which stands for `a` in the `depth`."""

    depth: Pass
    strips: Strips
    prefetch: Prefetch | None


class Panel(NamedTuple):
    """How the tiles of a panel of columns are computed."""

    width: int  # with any padding that is computed too
    operand: int
    strips: Strips
    vectors: tuple[Columns, ...]
    passes: tuple[Pass, ...]
    epilogue: Stretch
    summing: Stretch | None  # adds up the tiles of a long depth
    unpacking: Unpacking | None  # if enough tiles read the panel, and then they read what that wrote
    prefetch: Prefetch | None  # by each tile
    is_direct: bool  # a tile may be stored where the result lies, if there is no epilogue
    lower: tuple[tuple[int, Panel], ...] = ()  # for tiles of fewer rows, with how many


@dataclass(frozen=True)
class Product:
    """The schedule of a matrix multiply. An item is one tile."""

    tile_rows: int
    tiles: Extent  # of rows, in one matrix
    band: int  # so many tiles of rows meet every panel before the next do
    counts: tuple[int, ...]  # of batches, bands, panels, and the tiles in a band
    real_counts: tuple[Extent, ...]
    prefetched: int  # elements of each strip of the next panel, for each step along the depth of b
    whole: Panel
    last: Panel | None  # if that is narrower
    share: Share


@dataclass(frozen=True)
class Scatter:
    """The schedule of a scatter, which takes its windows one by one."""

    window: Nest | None  # a short one is written out
    streams: int  # so many parts of the last loop take turns, so that sums into one place overlap
    share: Share | None  # a lone window's loops are the kernel
    owned: int | None = None  # threads divide this dimension of the result, and take their own windows


# A routine's items are its batch, and a tiling's are its tiles.
Schedule = Nest | Product | Scatter | Share
