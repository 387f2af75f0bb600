"""Ways to read and write along the last dimension, and mixes of widths, that a vectoriser must get right."""

from aotxla.hlo import build, types
from aotxla.hlo.types import F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32

from .operations import combine, condition, reduce_along


def _long(s):
    x = s.pick(rank=1)
    return x if x.dims[-1] >= 8 else s.like((*s.dims(s.random.randint(0, 1), 8), max(8, *s.sizes)), x.type)


def interleave(s):
    """Channels are put side by side, as pixels and complex numbers are."""
    x = _long(s)
    channels = [x, *(s.like(x.dims, x.type) for _ in range(s.random.choice([1, 1, 2, 3])))]
    packed = build.stack([combine(s, *s.random.choices(channels, k=2)) for _ in channels], -1)
    return build.reshape(packed, (*x.dims[:-1], x.dims[-1] * len(channels))) if s.chance(0.5) else packed


def deinterleave(s):
    x = _long(s)
    step = s.random.choice([2, 2, 3, 4, 5, 8])
    count = x.dims[-1] // step
    firsts = s.random.sample(range(step), 2)
    return combine(s, *(build.slice_along(x, -1, i, i + (count - 1) * step + 1, step) for i in firsts))


def mirror(s):
    x = _long(s)
    backwards = build.reverse(x, [x.rank - 1])
    if s.chance(0.3):
        return build.slice_along(backwards, -1, s.random.randint(0, 2), x.dims[-1], s.random.choice([2, 3]))
    return combine(s, backwards, s.like(x.dims, x.type) if s.chance(0.5) else x)


def repeat(s):
    """Neighbouring lanes read one element."""
    x, times = _long(s), s.random.choice([2, 3, 4, 8])
    repeated = build.reshape(
        build.broadcast(x, (*x.dims, times), range(x.rank)), (*x.dims[:-1], x.dims[-1] * times)
    )
    return combine(s, repeated, s.like(repeated.dims, x.type))


def stencil(s):
    x = _long(s)
    n, reach = x.dims[-1], s.random.randint(1, 3)
    if s.chance(0.5):
        x, n = build.pad_along(x, s.like((), x.type), -1, reach, reach), n + 2 * reach
    left, middle, right = (build.slice_along(x, -1, i, n - 2 * reach + i) for i in (0, reach, 2 * reach))
    return combine(s, combine(s, left, right), middle)


def lookup(s):
    table, x = s.like([s.random.choice([4, 16, 17, 256])], s.random.choice(s.types)), _long(s)
    return build.take_along(table, s.index(x.dims, table.size, s.random.choice([S32, S32, U8, S64])), 0)


def mix_widths(s):
    """Values are widened, combined and narrowed, with or without saturation."""
    x = s.convert(_long(s), s.random.choice([S8, U8, S16, U16, PRED]))
    wide = s.random.choice([S16, S32, S32, U32, S64, F32, F64])
    y = combine(s, s.convert(x, wide), s.like(x.dims, wide))
    if s.chance(0.4):
        y = s.bounded(build.elementwise("clamp", 0, y, 127), 127)
    return s.convert(y, s.random.choice([x.type, x.type, S8, U16]))


def bits(s):
    x = s.convert(_long(s), s.random.choice([S8, U8, S16, U16, S32, U32, S64]))
    if s.chance(0.3):
        return build.bitcast_convert(x, types.unsigned(x.type.bits))
    if s.chance(0.5):  # by a constant, which is a multiplication and shifts
        return build.elementwise(
            s.random.choice(["divide", "remainder"]), x, s.random.choice([2, 3, 7, 8, 100])
        )
    return build.elementwise(s.random.choice(["count-leading-zeros", "popcnt", "not"]), x)


def masks(s):
    """Comparisons of one width select at another. The mask may be stored, moved or counted as well."""
    x = _long(s)
    compared = s.like(x.dims, s.random.choice([S8, U16, S32, F32, S64, F64]))
    mask = build.compare(s.random.choice(["LT", "GE", "NE"]), compared, s.like(x.dims, compared.type))
    if s.chance(0.5):
        mask = combine(s, mask, s.like(x.dims, PRED) if s.chance(0.5) else condition(s, x.dims))
    chosen = build.select(build.reverse(mask, [x.rank - 1] * s.chance(0.2)), x, s.like(x.dims, x.type))
    summary = reduce_along(s, s.convert(mask, s.random.choice([PRED, S32, U8])), [x.rank - 1])
    return [*s.some([build.not_(mask), summary]), chosen]


PATTERNS = [interleave, deinterleave, mirror, repeat, stencil, lookup, mix_widths, bits, masks, masks]
