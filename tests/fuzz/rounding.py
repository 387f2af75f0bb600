"""Floats that are not whole numbers, where it shows if one use of a product is rounded and another is not.

Each pattern ends in whole numbers that no permitted rounding can change.
"""

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import F32, F64

from .operations import combine, condition
from .values import fixed

_SCALES = [0.7, 1 / 3, 1.1]  # ten times exp(-k * scale) is never near a tie


def _op(opcode, *operands):
    return fixed(build.elementwise(opcode, *operands))


def _floats(s, rank):
    return s.within(s.convert(s.pick(rank), s.random.choice([F32, F32, F64])), 60)


def _spread(opcode, x, dimensions):
    total = fixed(build.fold(opcode, x, dimensions))
    return fixed(build.broadcast(total, x.dims, other_dims(x.rank, dimensions)))


def _rows(s, x):
    return [x.rank - 1] if s.chance(0.7) else s.some(range(x.rank), 0.6)


def distance_to_extreme(s):
    """max(p) - p is zero at the maximum, and never negative."""
    x = _floats(s, rank=1)
    product = _op("multiply", x, s.random.choice(_SCALES) * s.random.choice([1, -1, 1e20]))
    extreme = _spread(s.random.choice(["maximum", "minimum"]), product, _rows(s, x))
    return s.bounded(_op("sign", _op("subtract", *s.shuffled([extreme, product]))), 1)


def moved_product(s):
    """The two uses read it at different places, so it is stored or computed twice."""
    x = _floats(s, rank=1)
    product = _op("multiply", x, s.random.choice(_SCALES))
    moved = fixed(build.reverse(product, s.some(range(x.rank))))
    return s.bounded(_op("sign", _op("subtract", *s.shuffled([moved, product]))), 1)


def masked_softmax(s):
    """With a temperature and a huge fill. A row that is all fill is uniform, and not NaN."""
    x = _floats(s, rank=1)
    rows, scale = _rows(s, x), s.random.choice(_SCALES)
    fill = s.random.choice([-1e9, -1e30, 0.7 * float(np.finfo(x.type.dtype).min), -np.inf])
    shared = s.some(range(x.rank), 0.7)
    mask = build.broadcast(condition(s, [x.dims[d] for d in shared]), x.dims, shared)
    logits = fixed(build.select(mask, x, fill))
    logits = _op("multiply", logits, scale) if s.chance(0.5) else _op("divide", logits, 1 / scale)
    weights = _op("exponential", _op("subtract", logits, _spread("maximum", logits, rows)))
    weights = _op("round-nearest-even", _op("multiply", weights, 10))
    shares = _op("floor", _op("multiply", _op("divide", weights, _spread("add", weights, rows)), 64))
    return [s.bounded(weights, 10), s.bounded(shares, 64)][s.chance(0.6) :]


def _barrier(x):
    return fixed(Node("opt-barrier", (x,), x.shape))


def product_behind_barrier(s):
    """It is rounded, though one sum is all that reads it. A product of doubles is exact, for comparison."""
    x, scale = s.within(s.convert(s.pick(), F32), 60), float(np.float32(s.random.choice(_SCALES)))
    rounded = fixed(build.convert(_op("multiply", fixed(build.convert(x, F64)), scale), F32))
    return s.bounded(_op("sign", _op("subtract", _barrier(_op("multiply", x, scale)), rounded)), 1)


def barrier(s):
    """As `jax.checkpoint` writes it: some values are held, and one is computed again from them."""
    held = [s.pick() for _ in range(s.random.randint(1, 3))]
    again = s.random.choice(held)
    # What a name protects from the shrinker need not be whole numbers.
    is_repeated = again.operands and all(x.shape.is_array and not x.name for x in (again, *again.operands))
    held += again.operands if is_repeated else ()
    results = build.elements(_barrier(build.tuple_of(held))) if held[1:] else [_barrier(held[0])]
    results = [s.bounded(new, s.bound(old)) for new, old in zip(results, held)]
    if is_repeated:
        repeated = s.bounded(again.with_operands(results[-len(again.operands) :]), s.bound(again))
        return [results[0], combine(s, again, repeated)]
    return results[:1]


PATTERNS = [distance_to_extreme, moved_product, masked_softmax, masked_softmax, product_behind_barrier]
PATTERNS += [barrier] * 3
