"""The cost model: every decision about what is unrolled, fused, tiled or forked.

Costs count simple operations on one element. The constants were tuned on the benchmarks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from aotxla.hlo.encoding import depth_of
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import monoid
from aotxla.hlo.types import F32, F64, ElementType
from aotxla.hlo.views import VIEWS
from aotxla.targets.processors import Target

# Unrolling
REGISTER_ELEMENTS = 16  # an array this small is a set of C locals
SHARED_REGISTER_ELEMENTS = 64  # and so is one this small, if only unrolled code reads it
UNROLLED_WORK = 128  # the most steps in an unrolled reduce, scatter or dot
UNROLLED_LOOP_TRIPS = 8
UNROLLED_LOOP_NODES = 400  # trips times the instructions of the body
UNROLLED_REDUCE_TERMS = 32  # a reduce this short is an expression, which fuses like any other
UNROLLED_ROW_TERMS = 8  # the same along the last dimension, where a vector loop is the alternative
UNROLLED_INNER_EXTENT = 4  # an inner loop this short is unrolled, and the next one vectorised
VECTOR_ELEMENTS = 4  # a small array with this many may be a vector instead
GATHER_COST = 6  # of an element that goes from a C local into a vector, which stalls the load
SELECTED_CANDIDATES = 4  # a computed index into C locals selects among this many, or else they are stored
LOCAL_ARRAY_BYTES = 512  # of stack, for all the small temporaries of a function
FOLDED_ELEMENTS = 1024  # folding may make a constant this large from smaller ones
FOLDED_GROWTH = 256  # and beyond that, this many times the largest that it came from

# Dissolving
DISSOLVED_ELEMENTS = 2048  # of one array, in each lane
DISSOLVED_SUM = (32, 128)  # the most terms of one sum: as a rule, and if products with 0 may go
DISSOLVED_TERMS = 50_000  # of one listing, which bounds the C compiler's time
LISTING_PART = 2500  # terms in one C function, whose time to compile grows faster than its length
SCALAR_PARAMETERS = 96  # of a listing's function
UNCUT_PARTS = 4  # a listing this short stays whole, since terms that wait for a later part cost time
LONG_LISTING = 1500  # one of so many terms, or of larger arrays, spills, and is slow to compile and to fetch
LONG_LISTING_COST = 0.6  # which adds this share
DISSOLVING_MARGIN = 0.85  # straight code must cost less than this share of the loops
LEAST_DISSOLVING_GAIN = 400  # and without lanes this much less, since it fuses with nothing
LEAST_SURVIVING_SHARE = (0.7, 0.05)  # of a region's arithmetic: as a rule, and if products with 0 may go
TERMS_MADE = 1.5  # for each that may be kept, before a region is given up
WRITTEN_VECTORS = 12  # lanes that make this many vectors at most need no loop
LEADING_LANES = 2  # the dimensions that are tried in the lanes in one round, with all that is near them
LESSER_LANES = 16  # and the sets of others that are tried on their own
DISSOLVING_ROUNDS = 3
LISTING_REGISTERS = 16  # for comparing two orders of the same terms

# Fusion
KERNEL_OVERHEAD = 64  # of a loop of its own
MEMORY_COST = 2  # of storing an element, or loading it again
UNROLLED_CODE = 256  # what fusing one value into several places may add to the source
FUSION_DEPTH = 150  # bounds the emitter's recursion
GENERATOR_DEPTH = 3  # what a pad, a gather or the like counts for
MERGING_RESHAPE_DEPTH = 25  # what one counts for: each can multiply the length of an index
MOST_SEAM_BOXES = 64  # the loop nests that the concatenates in one fusion may cut it into
FUSED_CONCATENATE_OPERANDS = 4
SEAMED_BODY = 96  # the cost of a loop that a concatenate may cut
SCATTERED_BODY = 5  # what an update or an index may cost in the scalar loop of a scatter
SIBLINGS = 12  # outputs of one loop
SHORT_LOOP_ELEMENTS = 256  # such loops merge even if they share nothing, and keep masks as wide as their data
OVERLAPPED_ELEMENTS = 1024  # an interior this large is computed apart, while its borders' halos arrive
PATCH_SHARE = 8  # a part this many times smaller than an array is added to it in place
REUSED_BYTES = 4096  # a result this large overwrites an operand that dies, to stay in cache

# Reductions
# Longer rows are summed chunk by chunk, which bounds the error and lets threads share them.
REDUCE_CHUNK = 4096
COLUMN_REDUCE_CHUNK = 256
LONG_RUNNING_SUM = 256  # beyond this, a cumulative sum of f32 is carried in f64
ACCUMULATOR_VECTORS = 4  # independent chains that hide the latency of a cheap combiner
JAMMED_RESULTS = 8  # that share their loads
PAGE_BYTES = 4096
CHEAP_BODY = 12  # the cost of a loop body that may be written out several times
PAIRED_BODY = 128  # and of one that may be written twice
FORWARDED_ELEMENTS = 64  # so few are read while their stores are under way, so overlapping those stalls
INTERIOR_ELEMENTS = 8192  # a loop over so many is written again for the rows that meet no edge
LONG_LOOP_TRIPS = 32  # in such a loop a clamp on every trip shows, so a tail is written apart
LONG_LOOP_BODY = 48  # unless the body costs more than this

# Loops and threads
NARROW_LANES_GAIN = 1.25  # for which a loop takes the lanes of its narrower types, and more code
OVERLAPPED_CHAIN = 70  # cycles; a processor overlaps the trips of a loop whose longest chain is shorter
OPERATIONS_PER_CYCLE = 3
INTERLEAVED_VECTORS = 4  # at most, in a trip of any other loop
INTERLEAVED_CODE = 1600
FORK_WORK = 250_000  # a few microseconds, which pays for moving the data between cores
LONE_FORK_WORK = 1_000_000  # what pays for that even if the kernels around it do not fork..
SERIAL_SHARE = 1 / 4  # ..and have more than this share of the work
STREAMED_TERMS = 4000  # a scatter of so many in a row takes them from two places in turn
OWNED_WINDOW_BYTES = 64  # of a scatter's window, for each owner that must look at its index
SCALAR_SLOWDOWN = 8  # of an operation outside a vector loop
PARTITIONS = 64  # outer loops are shared out until they make this many
FEW_PARTITIONS = 16  # with fewer, a longer inner loop is shared instead
ROUTINE_SLOWDOWN = 4
STREAMING_COST = 4  # of a weight that comes from beyond the nearest cache
MATMUL_SPEEDUP = 2  # a register tile makes two multiply-adds in the time of one other operation

# Layout
LAYOUT_MARGIN = 0.75  # a layout changes only if it leaves at most this share of the loss
TRANSPOSE_COST = 1  # of an element, in a loop of its own
COPIED_REPEATS = 8  # an array that is read this often is transposed or padded once, beforehand
ASSUMED_TRIPS = 16  # of a loop whose count is data

# Tiling
FEWEST_TILES = 4
TILED_MATMUL_ROWS = 48
TILE_SHARE_OF_L1 = 1 / 4  # for the largest array of a tile
BATCH_SHARE_OF_L1 = 1 / 16  # the same for a tile of a loop, which has several such arrays
SWEEP_SHARE_OF_L2 = 1 / 8  # and for a tile that ends in partial sums
SWEPT_COLUMNS = 32  # at least, in a tile that cuts the minor dimension
TERMS_PER_PARTIAL_SUM = 4  # at least, in each tile
SCATTERED_PER_PARTIAL_SUM = 2  # fewer, since these terms go one by one
SCATTERED_TERMS = 16_000  # a scatter of so many pays for a fork
WEIGHTS_SHARE_OF_L2 = 1 / 2  # for what every tile reads whole

# Matrix multiply
TILE_ROWS = 12
LOWER_TILES = (1, 2, 3, 4, 5, 6, 8)  # the heights for the last rows, if only a call knows their number
OPEN_PREFETCH_TILES = 2  # and so many tiles then fetch the next panel
FMA_CHAINS = 8  # accumulators that keep the multipliers busy
PANELS_SHARE_OF_L2 = 1 / 4  # if all the panels fit in this, each tile of rows runs over them
BAND_SHARE_OF_L2 = 1 / 2  # otherwise the rows go in bands of this size
SHORTEST_BAND = 32  # rows; with fewer, reading all the panels again for each band would cost more
DILATED_PHASES = 4  # a convolution whose image is dilated this much at most skips the holes
UNPACKED_ROWS = 16  # with no more rows than this, packing the other operand cannot pay
COPIED_ROWS_COLUMNS = 128  # so many columns pay for transposing the rows first
MATMUL_COLUMNS = 4  # with fewer, a loop nest is quicker
VECTOR_DEPTH = 16  # the shortest contiguous stretch of depth that vectors run along
DEPTH_CHUNK = 1024  # a far longer f32 product is summed chunk by chunk, which bounds its error
LONG_DEPTH = 128  # enough to pay for adding up the lanes of each result
SHELVED_BYTES = 16 << 10  # a larger constant has one packing for all its products, and not the best for each
UNCOPIED_BYTES = 256 << 10  # and one this large has it on whichever side of a product it stands
STRIP_PADDING = 1 / 8  # the most that filling that packing's last strip may add
SHORTEST_BLOCK = 8  # of weights that share a scale
UNPACKING_TILES = 5  # so many tiles share a panel that is decoded once, rather than each decoding it
HINTED_COLUMNS = 128  # so many pay for finding which of a row's bytes could saturate a 16-bit sum
HINTED_EXCESS = (
    1 / 4
)  # for each word of a row, the most corrections with which such sums are still the quicker
DECODED_VECTORS = 4  # in a tile that needs registers for its words and scales too

# Products under a mask
MASKED_DEPTH = 32  # with so many terms, those that count are looked for
MASKED_WIDTH = 16  # if both sides are so wide that gathering their rows costs little
MASKED_SHARE = 0.5  # of the rows. If more count, the whole product is quicker.
MASKED_ROWS = 8  # in each trip, at least
MASKED_TRIPS = 16  # at most

# Factorisations and triangular solves
UNROLLED_SOLVE_WORK = 256  # LU up to 6 x 6 and Cholesky up to 8 x 8
UNROLLED_BATCH_SOLVE_WORK = 64  # the vector loop over a batch takes far longer to compile
LARGEST_UNBLOCKED = 32  # up to here, products save less than the copies round them cost
FACTOR_BLOCK = 24  # the columns of a panel, which are whole tiles of a product
DOUBLE_BLOCKS = 500  # from this many steps on, panels are twice as wide
TALL_RATIO = 2  # of rows to columns, from which singular values start with a QR
EIGEN_LEAF = 16  # the most rows that divide and conquer leaves to QR iteration
SINGULAR_LEAF = 12
NARROW_SIDES = 8  # fewer right-hand sides than this fill no vector, and gain nothing from products

# C compile time
FUNCTION_STATEMENTS = 1200
UNIT_STATEMENTS = 600  # a file ends at one to two times this many, so that several build at once
UNITS = 12  # the most files of one compute function, for which CMake has slots
CALL_STATEMENTS = 4
LOOP_STATEMENTS = 20  # what compiling a loop costs, in statements
LONG_OP_STATEMENTS = 20
FORK_STATEMENTS = 60  # of the two functions that a kernel gains
INLINED_OPS = 64  # of those that are long, in one function
STATEMENTS_PER_INLINED_OP = 24  # and one more for each this many
INLINED_KERNEL_WORK = 4000  # a kernel this short, inside a loop, is left to the C compiler to inline
INLINED_COPIES_STATEMENTS = 300  # unless its second and later calls would add more than this

_GENERATED = (ELEMENTWISE | VIEWS | {"gather", "iota", "map", "pad"}) - {"store"}
_DIVISIONS = {"divide", "remainder", "rsqrt", "sqrt"}
TRIGONOMETRIC = {"cosine", "sine", "tan"}
TRANSCENDENTAL = TRIGONOMETRIC | {
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cosh", "erf", "exp2", "exponential",
    "exponential-minus-one", "log", "log-plus-one", "log2", "logistic", "power", "sinh", "tanh",
}  # fmt: skip
COSTLY = TRANSCENDENTAL | _DIVISIONS


def operation(opcode: str, type: ElementType) -> int:
    """The cost of one element."""
    if opcode in VIEWS:
        return 0
    cost = 24 if opcode in TRANSCENDENTAL else 8 if opcode in _DIVISIONS else 1
    if opcode in ("maximum", "minimum") and type.kind == "float":
        cost = 3
    elif opcode == "fma":  # as much code, and as many operands to load, as its two parts
        cost = 2
    return cost * (4 if type.kind == "complex" or type.compute is not type else 1)


def latency(opcode: str, type: ElementType) -> int:
    """The cycles from its operands to one element."""
    if opcode == "gather":
        return 20
    work = operation(opcode, type)
    return work if type.is_integer or type.kind == "pred" else 5 * work // 2 + bool(work)


def interleaved_vectors(work: int, chain: int) -> int:
    """How many vectors go through a loop's body side by side, so that none waits for its own last result."""
    count = 1
    while chain > OVERLAPPED_CHAIN and count * work < OPERATIONS_PER_CYCLE * chain:
        if 2 * count > min(INTERLEAVED_VECTORS, INTERLEAVED_CODE // work):
            break
        count *= 2
    return count


def may_fold(vectors: int, work: int) -> bool:
    """Whether a trip may take as many vectors as some whole rows fill."""
    return vectors <= 2 * INTERLEAVED_VECTORS and vectors * work <= INTERLEAVED_CODE


def terms(reduce: Node) -> int:
    """How many elements go into each result."""
    return math.prod(reduce.operands[0].dims[d] for d in reduce["dimensions"])


def steps(node: Node) -> int:
    """How many times an op's innermost operation runs."""
    match node.opcode:
        case "dot":
            return node.size * math.prod(node.operands[0].dims[d] for d in node["lhs_contracting_dims"])
        case "reduce":
            return node.operands[0].size
        case "scatter":
            return node.operands[-1].size
    return node.size


def arithmetic(node: Node) -> int:
    """The cost of computing all of a node's elements one by one, if moving them is free."""
    if node.opcode in ELEMENTWISE:
        return node.size * operation(node.opcode, node.operands[0].type)
    return steps(node) * {"dot": 2, "reduce": 1, "scatter": 1}.get(node.opcode, 0)


def stops_early(reduce: Node) -> bool:
    """Whether the number of its terms is known only at run time."""
    return any(x.shape.extents[d] for x in reduce.operands if x.shape.extents for d in reduce["dimensions"])


def is_short_reduce(reduce: Node) -> bool:
    """Whether all its steps may be written out."""
    if stops_early(reduce):
        return False
    combiner = sum(operation(x.opcode, x.type) for x in reduce["to_apply"].nodes if x.operands)
    x = reduce.operands[0]
    shortest = UNROLLED_ROW_TERMS + 1 if x.rank - 1 in reduce["dimensions"] else 2 * VECTOR_ELEMENTS
    has_vector_rows = x.rank > 0 and x.dims[-1] >= shortest
    return fits_registers(x) or (x.size * combiner <= UNROLLED_WORK and not has_vector_rows)


def may_fuse(node: Node) -> bool:
    """Whether any one element can be computed where it is read. A reduce can if `is_expression` says so."""
    if node.opcode == "concatenate":
        return len(node.operands) <= FUSED_CONCATENATE_OPERANDS
    return node.opcode in _GENERATED


def is_likely_fused(node: Node, places: int, is_repeated: bool) -> bool:
    """What passes expect of fusion, which comes later. `places` are the loops that read the node."""
    return may_fuse(node) and places == 1 and not is_repeated


def is_expression(reduce: Node) -> bool:
    """Whether the steps of one result may be written out, in a vector loop over the results."""
    x = reduce.operands[0]
    last = max((d for d in range(x.rank) if x.dims[d] > 1), default=0)
    along_rows = last in reduce["dimensions"] and not _reads_windows(x)
    return terms(reduce) <= (UNROLLED_ROW_TERMS if along_rows else UNROLLED_REDUCE_TERMS) and not stops_early(
        reduce
    )


def _reads_windows(x: Node) -> bool:
    """Whether it is computed from windows, whose neighbours in memory are those of the next result."""
    pending, seen = [x], {x}
    for node in pending:
        if node.opcode == "windows":
            return True
        if node.opcode in ELEMENTWISE or node.opcode in VIEWS:
            fresh = [
                operand for operand in node.operands if operand.size >= node.size and operand not in seen
            ]
            seen.update(fresh)
            pending += fresh
    return False


def work(node: Node) -> int:
    """The cost of all of a node's elements."""
    match node.opcode:
        case "matmul":
            products = node.size * math.prod(depth_of(node))
            streamed = products // math.prod(node.dims[node["batch_rank"] : -1]) * STREAMING_COST
            return max(products // MATMUL_SPEEDUP, streamed) * node.type.bytes // 4
        case "routine":
            batch = math.prod(node.shape.elements[0].dims[: node["batch_rank"]])
            return int(batch * node["routine"].work * ROUTINE_SLOWDOWN)
        case "reduce" | "cumulative":
            return node.operands[0].size * MEMORY_COST
    return node.size * operation(node.opcode, node.type)


def vector_access(stride: int | None, is_store: bool, width: int, interleaved: int) -> float:
    """What one element of a vector costs to load or store, beyond one of a whole and contiguous vector."""
    if stride is None:  # its address is computed
        return 1.5
    if abs(stride) <= 1:
        return 2 * (width.bit_count() - 1) * abs(stride) / width  # a part of a vector goes piece by piece
    if abs(stride) <= interleaved:
        return (1 + is_store) * 2 / width
    return 1.5 if is_store else min(0.75, abs(stride) / width)


def vector_element(
    work: float,
    extent: int,
    lanes: int,
    accesses: Iterable[tuple[int | None, bool]],
    interleaved: int,
    terms: int | None,
) -> float:
    """What one element costs in a vector loop. Each access is a stride, and whether it is a store.

    `terms` is how many go into each result, if the loop runs along a reduced axis.
    """
    width = min(extent, lanes)
    total = work / width + sum(vector_access(*access, width, interleaved) for access in accesses)
    if terms:
        total += 2 * math.log2(width) / terms
    return total * (math.ceil(extent / width) * width / extent)


def accumulators(body: int, results: int) -> int:
    """The chains for each of some results that are computed side by side by a body of that cost."""
    affordable = ACCUMULATOR_VECTORS * CHEAP_BODY // body
    return max(1, min(ACCUMULATOR_VECTORS, affordable, math.ceil(FMA_CHAINS / results)))


def shares_evenly(items: int) -> bool:
    return items >= FEW_PARTITIONS or items % 4 == 0


def divisor_near(extent: int, wanted: int, choices: range) -> int | None:
    """The size of a part that leaves nothing over, if one of the choices does."""
    return min((n for n in choices if extent % n == 0), key=lambda n: abs(n - wanted), default=None)


def even_tile(extent: int, wanted: int) -> int:
    """About `wanted` rows: a divisor if one is near, or else so many that the last tile overlaps little."""
    near = divisor_near(extent, wanted, range(wanted * 2 // 3 + 1, wanted + 1))
    return near or math.ceil(extent / math.ceil(extent / wanted))


def running_type(cumulative: Node) -> ElementType:
    """A running sum's error grows with its length, where XLA's, made as a tree, hardly does."""
    x, opcode = cumulative.operands[0], monoid(cumulative["to_apply"])
    if x.type is F32 and opcode == "add" and x.dims[cumulative["dimension"]] > LONG_RUNNING_SUM:
        return F64
    return x.type.compute if opcode and x.type.kind == "float" else x.type


def batched_product_rows(target: Target, weights: Node) -> int:
    """The fewest that a tile of a loop should multiply by some weights."""
    return TILE_ROWS if weights.shape.bytes <= target.l1_bytes else TILED_MATMUL_ROWS


def fits_registers(node: Node) -> bool:
    return node.size <= REGISTER_ELEMENTS


def is_choice(node: Node) -> bool:
    """Whether the node selects between two whole arrays that are too large for C locals."""
    if node.opcode != "select" or fits_registers(node):
        return False
    return node.operands[0].opcode == "broadcast" and node.operands[0].operands[0].size == 1


def is_patch(pad: Node) -> bool:
    """Whether the box that holds a pad's operand is so small a part that updating it beats a whole pass."""
    edges = [(low, high) for low, high, _ in pad["padding"]]
    box = math.prod(size - low - high for size, (low, high) in zip(pad.dims, edges))
    is_small = 0 < box < pad.size and PATCH_SHARE * box <= pad.size
    return pad.size > FOLDED_ELEMENTS and min(map(min, edges)) >= 0 and is_small


def turns_rows(node: Node) -> bool:
    """Whether it is a transpose that a loop of its own would make in square blocks."""
    if node.opcode != "transpose" or node["dimensions"][-1] == node.rank - 1:
        return False
    return min(node.dims[-1], node.operands[0].dims[-1]) >= 2 * VECTOR_ELEMENTS


def worth_recomputing(cost: int, size: int, evaluations: float, copies: int) -> bool:
    """Whether to fuse a value of that cost into users that read some elements more than once."""
    stored = KERNEL_OVERHEAD + MEMORY_COST * (size + evaluations)
    return cost * (copies - 1) <= UNROLLED_CODE and cost * (evaluations - size) <= stored
