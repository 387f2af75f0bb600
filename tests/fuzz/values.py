"""The values of one computation that is being generated, and ways to get one of a wanted shape.

Floats hold whole numbers, each with a known bound that its type holds exactly. So sums are the same in any
order, with or without FMA, and results can be compared with no tolerance for a fault to hide in.
"""

import math

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import BF16, C64, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64

ARGUMENT_BOUND = 5
MAX_ELEMENTS = 40_000
TYPES = [F32] * 10 + [S32] * 7 + [F64, F64, U32, S64, S8, U8, S16, U16, U64, PRED, BF16, F16, C64]
NARROW_TYPES = [S8, U8, S16, U16, PRED, BF16, F16]
# The shrinker leaves these alone: they keep floats exact and loops finite.
FIXED = "fixed"

_EXACT = {BF16: 1 << 8, F16: 1 << 11, F32: 1 << 24, C64: 1 << 23, F64: 1 << 24}


def fixed(node):
    node.name = FIXED
    return node


def random_array(rng, shape, is_extreme=False):
    """Small numbers. Integers have some of any size among them, and extreme floats infinities and NaN."""
    values = rng.integers(-ARGUMENT_BOUND, ARGUMENT_BOUND + 1, shape.dims)
    dtype = shape.type.dtype
    if shape.type is PRED:
        return np.asarray(values > 0)
    if shape.type.is_integer:
        info = np.iinfo(dtype)
        corners = np.array([info.min, info.min + 1, info.max, info.max - 1, info.bits, 17, 100], dtype)
        unusual = rng.random(shape.dims) < (0.3 if is_extreme else 0.02)
        return np.where(unusual, rng.choice(corners, shape.dims), np.asarray(values).astype(dtype))
    if shape.type.kind == "complex":
        return np.asarray(values // 2 + 1j * rng.integers(-2, 3, shape.dims), dtype)
    unusual = rng.random(shape.dims) < is_extreme * min(0.1, 2 / max(shape.size, 1))
    return np.where(unusual, rng.choice([np.inf, -np.inf, np.nan], shape.dims), values).astype(dtype)


class Scope:
    def __init__(self, random, sizes, types, outer=None):
        self.random, self.sizes, self.types = random, sizes, types
        self.depth = outer.depth + 1 if outer else 0
        self.bounds = outer.bounds if outer else {}
        self.values, self.parameters = [], []

    def inner(self):
        return Scope(self.random, self.sizes, self.types, self)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, probability=0.5):
        return [item for item in items if self.chance(probability)]

    def shuffled(self, items):
        items = list(items)
        return self.random.sample(items, len(items))

    def size(self):
        return self.random.choice(self.sizes)

    def dims(self, rank=None, limit=MAX_ELEMENTS // 4):
        rank = self.random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]) if rank is None else rank
        dims = []
        for _ in range(rank):
            size = self.size()
            dims.append(size if math.prod(dims) * size <= limit else self.random.randint(1, 2))
        return tuple(self.shuffled(dims))

    # Keeping floats exact

    def bound(self, x):
        """Unless it was recorded, x only moves or selects elements of its operands."""
        if not x.type.is_inexact:
            return 0
        if x not in self.bounds:
            self.bounds[x] = max(map(self.bound, x.operands), default=ARGUMENT_BOUND)
        return self.bounds[x]

    def bounded(self, x, bound):
        self.bounds[x] = bound
        return x

    def within(self, x, bound):
        return x if self.bound(x) <= bound else self.small(self.convert(x, S32), x.type, bound)

    def small(self, integer, type, bound):
        bound = max(1, min(bound, self.random.choice([6, 12, 60])))
        wrapped = fixed(build.elementwise("remainder", build.convert(integer, S32), bound + 1))
        return self.bounded(build.convert(wrapped, type), bound)

    def summable(self, x, terms):
        return self.within(x, _EXACT.get(x.type, 0) // max(terms, 1))

    def multipliable(self, x, terms=1):
        return self.within(x, math.isqrt(_EXACT.get(x.type, 0) // max(terms, 1)))

    def accumulator(self, type, terms):
        """The type itself, unless that many terms could not be exact in it."""
        return F32 if type.is_inexact and terms > _EXACT[type] // 4 else type

    def convert(self, x, type):
        if x.type is type:
            return x
        if x.type.kind == "complex":
            part = build.elementwise(self.random.choice(["real", "imag"]), x, type=F32)
            return self.convert(part, type)
        if not type.is_inexact:
            return build.convert(x, type)
        if x.type.is_inexact:
            return build.convert(self.within(x, _EXACT[type]), type)
        return self.bounded(build.convert(x, type), 1) if x.type is PRED else self.small(x, type, 60)

    # Getting values

    def parameter(self, shape):
        self.parameters.append(build.parameter(len(self.parameters), shape))
        return self.parameters[-1]

    def fresh(self, dims, type):
        if self.depth == 0 and self.chance(0.8):
            self.values.append(self.parameter(Shape(type, tuple(dims))))
            return self.values[-1]
        written = math.prod(filter(None, dims))  # an empty literal still has its braces
        if written <= self.random.choice([1500, 1500, 6000]) and self.chance(0.6):
            rng = np.random.default_rng(self.random.getrandbits(32))
            return build.constant(random_array(rng, Shape(type, tuple(dims))), type)
        if dims and self.chance(0.7):
            flat = build.reshape(build.iota([math.prod(dims)], 0), dims)
            counts = flat if self.chance(0.5) else build.iota(dims, self.random.randrange(len(dims)))
            return self.convert(counts, type)
        return build.full(dims, self.random.choice([0, 0, 1, 1, 2, 3]), type)

    def pick(self, rank=0):
        """A value of at least that rank. Recent ones make chains, and older ones are shared."""
        values = [x for x in self.values if x.rank >= rank]
        if not values or self.chance(0.04):
            dims = self.dims(self.random.randint(rank, rank + 2))
            return self.fresh(dims, self.random.choice(self.types))
        return values[-1] if self.chance(0.55) else self.random.choice(values)

    def ordered(self, rank=0):
        x = self.pick(rank)
        return self.convert(x, F32) if x.type.kind == "complex" else x

    def numeric(self, rank=0):
        x = self.pick(rank)
        return self.convert(x, S32) if x.type is PRED else x

    def like(self, dims, type):
        dims = tuple(dims)
        same = [x for x in self.values if x.dims == dims]
        if same and self.chance(0.55):
            return self.convert(self.random.choice(same), type)
        if not self.values or self.chance(0.45 if self.depth == 0 else 0.15):
            return self.fresh(dims, type)
        return self.convert(self.fit(self.pick(), dims), type)

    def fit(self, x, dims):
        """Index ops that make that shape of x."""
        if sorted(x.dims) == sorted(dims) and self.chance(0.7):
            unused = self.shuffled(range(x.rank))
            order = [unused.pop([x.dims[d] for d in unused].index(size)) for size in dims]
            return build.transpose(x, order)
        if x.size == math.prod(dims):
            return build.reshape(x, dims)
        if x.rank > len(dims) or (x.rank and self.chance(0.2)):
            flat = self.resize(build.reshape(x, [x.size]), [math.prod(dims)])
            return build.reshape(flat, dims)
        places = sorted(self.random.sample(range(len(dims)), x.rank))
        return build.broadcast(self.resize(x, [dims[d] for d in places]), dims, places)

    def resize(self, x, dims):
        kept = list(map(min, x.dims, dims))
        if tuple(kept) != x.dims:
            starts = [self.random.randint(0, whole - part) for whole, part in zip(x.dims, kept)]
            x = build.slice_of(x, ((start, start + part, 1) for start, part in zip(starts, kept)))
        if x.dims == tuple(dims):
            return x
        lows = [self.random.randint(0, whole - part) for whole, part in zip(dims, kept)]
        return build.pad(x, 1, ((low, whole - part - low, 0) for low, whole, part in zip(lows, dims, kept)))

    def index(self, dims, extent, type=S32):
        """Mostly within the extent, but some below and some beyond."""
        if not dims and self.chance(0.25):
            return build.constant(self.random.randint(0, min(extent + 1, 127)), type)
        x = self.like(dims, type)
        return x if self.chance(0.3) else build.elementwise("remainder", x, min(extent + 2, 127))
