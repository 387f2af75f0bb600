"""Each function adds some instructions to a scope, and returns the new value or a list of them."""

import math

from aotxla.hlo import build
from aotxla.hlo.graph import DimensionLabels, Node, WindowDimension
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import BF16, F32, PRED, S8, S32, S64, U8, U32

from .values import MAX_ELEMENTS, fixed

_INTEGER_OPS = ["add", "subtract", "multiply", "xor"] * 4 + [
    *("and", "or", "maximum", "minimum", "divide", "remainder"),
    *("shift-left", "shift-right-logical", "shift-right-arithmetic"),
]
_INTEGER_MONOIDS = ["maximum", "minimum", "multiply", "xor"]
_DIRECTIONS = ["LT", "LE", "GT", "GE", "EQ", "NE"]
_WIDER = {S8: S32, U8: S32, BF16: F32}
_INDEX_TYPES = [S32] * 5 + [S64, U32, U8, S8]

# Arithmetic


def combine(s, a, b):
    if a.type is PRED:
        return build.elementwise(s.random.choice(["and", "or", "xor"]), a, b)
    if a.type.is_integer:
        opcode = s.random.choice(_INTEGER_OPS)
        # What XLA makes of 0 / 0 depends on what it can simplify.
        return build.elementwise(opcode, a, build.or_(b, 1) if opcode in ("divide", "remainder") else b)
    if a.type.kind == "float" and s.chance(0.15):
        return build.elementwise(s.random.choice(["maximum", "minimum"]), a, b)
    if s.chance(0.3):
        a, b = s.multipliable(a), s.multipliable(b)
        return s.bounded(build.multiply(a, b), s.bound(a) * s.bound(b))
    a, b = s.summable(a, 2), s.summable(b, 2)
    return s.bounded(build.elementwise(s.random.choice(["add", "subtract"]), a, b), s.bound(a) + s.bound(b))


def binary(s):
    x = s.pick()
    return combine(s, *s.shuffled([x, s.like(x.dims, x.type)]))


def unary(s):
    x = s.ordered()
    if x.type is PRED:
        return build.not_(x)
    if x.type.kind == "unsigned":
        return build.elementwise(s.random.choice(["not", "popcnt", "negate"]), x)
    x = build.elementwise(s.random.choice(["negate", "abs", "sign"]), x)
    return build.negate(x) if s.chance(0.2) else x


def transcendental(s):
    """Rounded, on so few inputs that none is near a tie. A huge angle takes the slow path."""
    opcode = s.random.choice(["sine", "cosine", "tanh", "logistic"])
    scale = s.random.choice([1, 2.0**40]) if opcode in ("sine", "cosine") else 0.125
    x = s.ordered()
    x = s.within(s.convert(x, F32), 60)
    y = fixed(build.elementwise(opcode, fixed(build.multiply(x, scale))))
    return s.bounded(fixed(build.elementwise("round-nearest-even", fixed(build.multiply(y, 10)))), 10)


def convert(s):
    return s.convert(s.pick(), s.random.choice(s.types))


def condition(s, dims):
    a = s.like(dims, s.random.choice([S32, F32]))
    test = build.compare(s.random.choice(_DIRECTIONS), a, s.like(dims, a.type) if s.chance(0.6) else 0)
    return build.not_(test) if s.chance(0.2) else test


def select(s):
    x = s.pick()
    test = condition(s, x.dims if s.chance(0.7) else ())
    return build.select(test, *s.shuffled([x, s.like(x.dims, x.type)]))


def clamp(s):
    x = s.ordered()
    return build.elementwise("clamp", s.like(x.dims, x.type), x, s.like((), x.type))


# Index ops


def reshape(s):
    x = s.pick()
    dims = list(x.dims)
    for _ in range(s.random.randint(1, 3)):
        at = s.random.randint(0, len(dims))
        if s.chance(0.2) or at == len(dims):
            dims.insert(at, 1)
            continue
        end = at + s.random.randint(1, 3)
        size = math.prod(dims[at:end])
        factor = s.random.choice([n for n in range(1, 70) if size % n == 0])
        dims[at:end] = s.shuffled([factor, size // factor]) if factor > 1 else [size]
    return build.reshape(x, dims if len(dims) <= 5 else [x.size])


def transpose(s):
    x = s.pick(rank=2)
    return build.transpose(x, s.shuffled(range(x.rank)))


def reverse(s):
    x = s.pick(rank=1)
    return build.reverse(x, s.some(range(x.rank), 0.6))


def broadcast(s):
    x = s.pick()
    extra = s.dims(s.random.randint(1, 2) if x.rank < 4 else 0, MAX_ELEMENTS // max(x.size, 1))
    wide = build.broadcast(x, x.dims + extra, range(x.rank))
    return build.transpose(wide, s.shuffled(range(wide.rank)))


def part(s, size):
    if s.chance(0.4) or size == 0:
        return size
    return s.random.choice([1, max(size - 1, 1), s.random.randint(1, size), min(s.size(), size)])


def slice_(s):
    x = s.pick(rank=1)
    lengths = [part(s, size) for size in x.dims]
    starts = [s.random.randint(0, size - length) for size, length in zip(x.dims, lengths)]
    strides = s.random.choices([1, 1, 1, 2, 3], k=x.rank)
    return build.slice_of(x, ((at, at + n, step) for at, n, step in zip(starts, lengths, strides)))


def pad(s):
    x = s.pick(rank=1)
    padding = [(0, 0, 0)] * x.rank
    for d in s.some(range(x.rank), 0.6):
        low, high = (s.random.randint(-min(x.dims[d] // 2, 3), 4) for _ in range(2))
        padding[d] = low, high, s.random.choice([0, 0, 0, 1, 2])
    return build.pad(x, s.like((), x.type), padding)


def concatenate(s):
    x = s.pick(rank=1)
    d = s.random.randrange(x.rank)
    if s.chance(0.25):  # a rotation
        cut = s.random.randint(0, x.dims[d])
        return build.concatenate(
            [build.slice_along(x, d, cut, x.dims[d]), build.slice_along(x, d, 0, cut)], d
        )
    sizes = [part(s, x.dims[d]) for _ in range(s.random.choice([1, 1, 1, 2, 3, 4, 5]))]
    parts = [s.like((*x.dims[:d], size, *x.dims[d + 1 :]), x.type) for size in sizes]
    return build.concatenate(s.shuffled([x, *parts]), d)


def starts(s, x):
    type = s.random.choice(_INDEX_TYPES)
    return [s.index((), size, type) for size in x.dims]


def dynamic_slice(s):
    x = s.pick(rank=1)
    return build.dynamic_slice(x, starts(s, x), [part(s, size) for size in x.dims])


def update_of(s, x):
    dims = [part(s, size) for size in x.dims]
    at = starts(s, x)
    update = s.like(dims, x.type)
    if s.chance(0.5):  # it reads the array that it writes
        old = build.dynamic_slice(x, at if s.chance(0.5) else starts(s, x), dims)
        update = combine(s, build.reverse(old, s.some(range(x.rank), 0.3)), update)
    updated = build.dynamic_update_slice(x, update, at)
    return build.select(condition(s, ()), *s.shuffled([updated, x])) if s.chance(0.2) else updated


def dynamic_update_slice(s):
    return update_of(s, s.pick(rank=1))


def _indexing(s, x):
    """What gather and scatter share: the indices, the slices' sizes, the role of each dimension."""
    batching = s.some((d for d in range(x.rank) if x.dims[d]), 0.2)
    rest = other_dims(x.rank, batching)
    collapsed = s.some(d for d in rest if x.dims[d])
    mapped = s.shuffled(s.some(rest, 0.7))
    sizes = [1 if d in batching + collapsed else part(s, size) for d, size in enumerate(x.dims)]
    window = [sizes[d] for d in rest if d not in collapsed]
    room = min(300, MAX_ELEMENTS // max(1, math.prod(window))) // math.prod(x.dims[d] for d in batching)
    batch = [x.dims[d] for d in batching] + list(s.dims(s.random.randint(0, 2), room))
    order = s.shuffled(range(len(batch)))
    batch = [batch[d] for d in order]
    vector = s.random.randint(0, len(batch))
    is_implicit = len(mapped) == 1 and vector == len(batch) and s.chance(0.5)
    dims = batch if is_implicit else [*batch[:vector], len(mapped), *batch[vector:]]
    indices = s.index(dims, max((x.dims[d] for d in mapped), default=1), s.random.choice(_INDEX_TYPES))
    paired = [order.index(n) + (order.index(n) >= vector) for n in range(len(batching))]
    offsets = sorted(s.random.sample(range(len(batch) + len(window)), len(window)))
    result = [(window if d in offsets else batch).pop(0) for d in range(len(batch) + len(window))]
    roles = (*map(tuple, (offsets, collapsed, mapped, batching, paired)), vector)
    return indices, tuple(sizes), roles, tuple(result)


def gather(s):
    x = s.pick(rank=1)
    indices, sizes, roles, dims = _indexing(s, x)
    names = ["offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims"]
    names += ["start_indices_batching_dims", "index_vector_dim"]
    return Node(
        "gather", (x, indices), Shape(x.type, dims), {**dict(zip(names, roles)), "slice_sizes": sizes}
    )


def scatter_into(s, x):
    indices, _, roles, dims = _indexing(s, x)
    names = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"]
    names += ["input_batching_dims", "scatter_indices_batching_dims", "index_vector_dim"]
    updates, terms = s.like(dims, x.type), 1
    opcode = _monoid(s, x.type)
    if opcode == "add":
        terms = math.prod(dims) + 1
        if s.accumulator(x.type, terms) is not x.type:
            return x
        x, updates = s.summable(x, terms), s.summable(updates, terms)
    combiner = build.combiner(opcode, x.type)
    if s.chance(0.3):
        combiner = build.function("assign", [Shape(x.type)] * 2, lambda old, new: new)
    node = Node("scatter", (x, indices, updates), x.shape, {**dict(zip(names, roles)), "to_apply": combiner})
    return s.bounded(node, terms * max(s.bound(x), s.bound(updates)))


def scatter(s):
    return scatter_into(s, s.pick(rank=1))


# Reductions


def _monoid(s, type):
    if type is PRED:
        return s.random.choice(["and", "or", "xor"])
    others = {"complex": [], "float": ["maximum", "minimum"]}.get(type.kind, _INTEGER_MONOIDS)
    return s.random.choice(["add"] * 4 + others)


def _reduction(s, x, terms):
    """The operand, the initial value and the combiner, and the bound of the result."""
    opcode = _monoid(s, x.type)
    if opcode == "add":
        x = s.summable(s.convert(x, s.accumulator(x.type, terms)), terms)
    init = build.constant(0 if opcode == "add" else build.identity(opcode, x.type), x.type)
    if opcode in ("maximum", "minimum") and terms > 1 and s.chance(0.3):  # XLA drops it from one term
        init = s.like((), x.type)
    bound = s.bound(x) * terms if opcode == "add" else max(s.bound(x), s.bound(init))
    return x, init, build.combiner(opcode, x.type), bound


def reduce_along(s, x, dimensions):
    x, init, combiner, bound = _reduction(s, x, math.prod(x.dims[d] for d in dimensions))
    return s.bounded(build.reduce([x], [init], dimensions, combiner), bound)


def reduce(s):
    x = s.pick(rank=1)
    return reduce_along(s, x, s.shuffled(s.some(range(x.rank)) or [s.random.randrange(x.rank)]))


def reduce_pair(s):
    """Two reductions in one, whose combiner is no single op."""
    x = s.pick(rank=1)
    dimensions = s.some(range(x.rank), 0.6)
    terms = math.prod(x.dims[d] for d in dimensions)
    both = (_reduction(s, y, terms) for y in (x, s.like(x.dims, s.random.choice(s.types))))
    xs, inits, combiners, bounds = zip(*both)

    def combine_each(*scalars):
        pairs = zip(combiners, scalars, scalars[2:])
        return build.tuple_of(build.elementwise(combiner.root.opcode, a, b) for combiner, a, b in pairs)

    combiner = build.function("pair", [init.shape for init in inits] * 2, combine_each)
    return list(map(s.bounded, build.elements(build.reduce(xs, inits, dimensions, combiner)), bounds))


def argmax(s):
    """As JAX writes it: the first NaN wins, or else the first of equals."""
    x = s.convert(s.pick(rank=1), s.random.choice([S32, F32]))
    d = s.random.randrange(x.rank)

    def better(a, i, b, j):
        wins = build.or_(build.compare("GT", a, b), build.compare("NE", a, a))
        first = build.or_(wins, build.and_(build.compare("EQ", a, b), build.compare("LT", i, j)))
        return build.tuple_of([fixed(build.select(wins, a, b)), fixed(build.select(first, i, j))])

    inits = [build.constant(build.identity(op, type)) for op, type in (("maximum", x.type), ("minimum", S32))]
    combiner = build.function("argmax", [Shape(x.type), Shape(S32)] * 2, better)
    value, position = build.elements(build.reduce([x, build.iota(x.dims, d)], inits, [d], combiner))
    return [position, s.bounded(value, s.bound(x))][: s.random.randint(1, 2)]


def normalise(s):
    """Like softmax: rows are reduced, and each element is combined with its row's result."""
    x = s.pick(rank=2)
    summed = [x.rank - 1] if s.chance(0.6) else s.some(range(x.rank))
    steps = []
    for _ in range(s.random.randint(1, 3)):
        total = reduce_along(s, x, summed)
        spread = build.broadcast(total, x.dims, other_dims(x.rank, summed))
        x = combine(s, s.convert(x, total.type), spread)
        steps += s.some([total, x], 0.3)
    return [*steps, x]


def rows(s):
    """A batch of tiny arrays, each taken apart and put together again."""
    x = s.pick(rank=2)
    if x.dims[-1] > 8 or 0 in x.dims:
        x = s.like((s.random.choice([16, 17, 33, 64, max(s.sizes)]), s.random.randint(2, 5)), x.type)
    last = x.rank - 1
    for _ in range(2):
        columns = [build.slice_along(x, last, n, n + 1) for n in range(x.dims[last])]
        total = build.reshape(reduce_along(s, x, [last]), columns[0].dims)
        columns.append(s.convert(total, x.type))
        x = build.concatenate([combine(s, *s.random.choices(columns, k=2)) for _ in columns[1:]], last)
    return x


def _window(s, extent):
    size, stride = s.random.choice([1, 2, 3, 3, 4]), s.random.choice([1, 1, 2, 3])
    low, high = (s.random.randint(-(extent > 3), size - 1) if s.chance(0.6) else 0 for _ in range(2))
    return WindowDimension(size, stride, low, high, *s.random.choices([1, 1, 1, 1, 2], k=2))


def _positions(extent, w):
    padded = w.low + max(0, (extent - 1) * w.lhs_dilate + 1) + w.high
    return max(0, (padded - (w.size - 1) * w.rhs_dilate - 1) // w.stride + 1)


def reduce_window(s):
    x = s.pick(rank=1)
    window = [WindowDimension()] * x.rank
    d = s.random.randrange(x.rank)
    if s.chance(0.35) and 0 < x.dims[d] <= 70:  # cumulative
        window[d] = WindowDimension(x.dims[d], **{s.random.choice(["low", "high"]): x.dims[d] - 1})
    else:
        for moving in {d, s.random.randrange(x.rank)}:
            window[moving] = _window(s, x.dims[moving])
    x, init, combiner, bound = _reduction(s, x, math.prod(w.size for w in window))
    if combiner.root.opcode == "add" and s.chance(0.3):  # a sum that the compiler does not know for one
        combiner = build.function("sum", [init.shape] * 2, lambda a, b: build.subtract(a, build.negate(b)))
    shape = Shape(x.type, tuple(map(_positions, x.dims, window)))
    attributes = {"window": tuple(window), "to_apply": combiner}
    return s.bounded(Node("reduce-window", (x, init), shape, attributes), bound)


def select_and_scatter(s):
    """The gradient of a maximum over windows."""
    x = s.convert(s.pick(rank=1), S32)
    if not 0 < x.size <= 2000:
        return x
    moving = s.some(range(x.rank))[:2]
    window = [_window(s, n) if d in moving else WindowDimension() for d, n in enumerate(x.dims)]
    window = [w._replace(low=max(w.low, 0), high=max(w.high, 0), lhs_dilate=1, rhs_dilate=1) for w in window]
    source = s.like(map(_positions, x.dims, window), S32)
    wins = build.function("wins", [Shape(S32)] * 2, lambda a, b: build.compare("GE", a, b))
    attributes = {"window": tuple(window), "select": wins, "scatter": build.combiner("add", S32)}
    return Node("select-and-scatter", (x, source, build.constant(0, S32)), x.shape, attributes)


def sort(s):
    keys = s.convert(s.pick(rank=1), S32)
    if keys.size > 300:  # the evaluator is slow at it
        return keys
    payload = s.like(keys.dims, s.random.choice(s.types))
    shapes = [Shape(S32)] * 2 + [Shape(payload.type)] * 2
    mask, direction = s.random.choice([None, 3]), s.random.choice(["LT", "GT"])

    def precedes(a, b, *_):
        return build.compare(direction, *(build.and_(key, mask) if mask else key for key in (a, b)))

    less = build.function("less", shapes, precedes)
    attributes = {"dimensions": (s.random.randrange(keys.rank),), "to_apply": less, "is_stable": True}
    shape = build.results_shape([keys.shape, payload.shape])
    first, second = build.elements(Node("sort", (keys, payload), shape, attributes))
    return [first, s.bounded(second, s.bound(payload))]


# Products


def _factors(s, lhs, rhs, terms):
    type = s.accumulator(lhs.type, terms)
    lhs, rhs = (s.multipliable(s.convert(x, type), terms) for x in (lhs, rhs))
    return lhs, rhs, s.bound(lhs) * s.bound(rhs) * terms


def dot(s):
    lhs = s.numeric(rank=s.random.choice([1, 2, 2]))
    order = s.shuffled(range(lhs.rank)) if s.chance(0.5) else list(reversed(range(lhs.rank)))
    count = s.random.choice([1, 1, 1, 1, 1, 2, 0])
    summed, batch = order[:count], s.some(order[count:], 0.25)
    shared = [lhs.dims[d] for d in summed + batch]
    terms = math.prod(lhs.dims[d] for d in summed)
    room = MAX_ELEMENTS // max(1, lhs.size // max(terms, 1), math.prod(shared))
    dims = [*shared, *s.dims(s.random.choice([0, 1, 1, 1, 1, 2]), room)]
    order = s.shuffled(range(len(dims)))
    rhs = s.like([dims[d] for d in order], lhs.type)
    if rhs.rank and s.chance(0.15):  # one layer's weights, from a stack of them
        stack = s.like((rhs.dims[0] + 2, *rhs.dims[1:]), rhs.type)
        rhs = build.dynamic_slice(stack, starts(s, stack), rhs.dims)
    places = [order.index(d) for d in range(len(shared))]
    contracting, batches = (summed, places[: len(summed)]), (batch, places[len(summed) :])
    if lhs.size**2 <= MAX_ELEMENTS * terms**2 and s.chance(0.1):
        rhs, contracting, batches = lhs, (summed, summed), (batch, batch)
    lhs, rhs, bound = _factors(s, lhs, rhs, terms)
    if s.chance(0.3):
        lhs, rhs, contracting, batches = rhs, lhs, contracting[::-1], batches[::-1]
    product = build.dot(lhs, rhs, contracting, batches)
    if s.chance(0.5):
        product.shape = Shape(_WIDER.get(lhs.type, lhs.type), product.dims)
    return s.bounded(product, bound)


def convolution(s):
    lhs = s.numeric(rank=3)
    if lhs.rank > 5 or lhs.size > MAX_ELEMENTS // 8:
        return lhs
    labels = DimensionLabels(*(tuple(s.shuffled(range(lhs.rank))) for _ in range(3)))
    batch, features, *extents = (lhs.dims[d] for d in labels.lhs)
    window = [_window(s, extent)._replace(rhs_reversal=s.chance(0.2)) for extent in extents]
    feature_groups = batch_groups = 1
    if s.chance(0.4):
        feature_groups = s.random.choice([n for n in range(1, max(features, 1) + 1) if features % n == 0])
    elif s.chance(0.2):
        batch_groups = s.random.choice([n for n in range(1, 5) if batch % n == 0])
    groups = feature_groups * batch_groups
    outputs = groups * (min(s.size(), 40) if groups == 1 else s.random.choice([1, 1, 2, 5]))
    kernel = [outputs, features // feature_groups, *(w.size for w in window)]
    result = [batch // batch_groups, outputs, *map(_positions, extents, window)]
    # Whether padding times an infinite weight is NaN is not defined, so weights are finite.
    rhs = s.like([kernel[d] for d in build.inverse(labels.rhs)], S32)
    lhs, rhs, bound = _factors(s, lhs, s.convert(rhs, lhs.type), math.prod(kernel[1:]))
    attributes = {"window": tuple(window), "dim_labels": labels}
    attributes |= {"feature_group_count": feature_groups, "batch_group_count": batch_groups}
    shape = Shape(lhs.type, tuple(result[d] for d in build.inverse(labels.result)))
    return s.bounded(Node("convolution", (lhs, rhs), shape, attributes), bound)


INDEX_OPS = [reshape, transpose, reverse, broadcast, slice_, pad, concatenate, dynamic_slice, gather]
ARITHMETIC = [binary] * 5 + [unary, transcendental, convert, select, clamp]
UPDATES = [dynamic_update_slice, dynamic_update_slice, scatter]
REDUCTIONS = [reduce] * 3 + [normalise] * 2 + [argmax, rows, reduce_window, reduce_window]
REDUCTIONS += [reduce_pair, select_and_scatter, sort]
PRODUCTS = [dot, dot, dot, convolution]
