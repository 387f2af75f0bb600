"""Loops over a batch, as `vmap` makes them. Some mix their rows or forget a mask, and must not be tiled."""

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.types import S32

from .values import fixed


def _while(state, more, step):
    whole = build.tuple_of(state)
    callees = {
        "condition": build.function("more", [whole.shape], lambda x: more(*build.elements(x))),
        "body": build.function("body", [whole.shape], lambda x: build.tuple_of(step(*build.elements(x)))),
    }
    return build.elements(Node("while", (whole,), whole.shape, callees))


def _counted(trips, state, step):
    first = build.constant(0, S32)
    return _while(
        [first, *state],
        lambda i, *_: fixed(build.compare("LT", fixed(i), trips)),
        lambda i, *xs: [fixed(build.add(fixed(i), 1)), *step(i, *xs)],
    )[1:]


def _batch(s):
    """An array, and the dimension that its rows run along."""
    rows, columns = s.random.choice([9, 32, 67, 128, 150]), s.random.choice([1, 2, 3, 9])
    d = s.random.randint(0, 1)
    return s.like((columns, rows) if d else (rows, columns), S32), d


def _changed(s, x, d, depth=0):
    moves = [
        lambda: build.add(build.multiply(x, 3), 1),
        lambda: build.xor(x, build.reverse(x, [1 - d])),
        lambda: build.add(x, build.broadcast(build.fold("add", x, [1 - d]), x.dims, [d])),
        lambda: build.add(x, build.iota(x.dims, 1 - d)),
    ]
    if depth == 0:
        moves.append(lambda: _counted(9, [x], lambda _, y: [_changed(s, y, d, 1)])[0])
    mixers = [lambda: build.reverse(x, [d]), lambda: build.add(x, build.iota(x.dims, d))]
    x = s.random.choice(mixers if s.chance(0.08) else moves)()
    return _changed(s, x, d, depth) if s.chance(0.4) else x


def scans(s):
    """One stacks its states, backwards at times, and another reads them."""
    (x, d), trips, zero = _batch(s), s.random.choice([9, 11]), build.constant(0, S32)
    is_backwards, is_invariant = s.chance(0.5), s.chance(0.2)

    def forward(i, y, same, stack):
        at = build.subtract(build.constant(trips - 1, S32), i) if is_backwards else i
        row = build.reshape(same if is_invariant else y, (1, *y.dims))
        return [_changed(s, y, d), same, build.dynamic_update_slice(stack, row, [at, zero, zero])]

    def backward(i, y, stack):
        row = build.reshape(build.dynamic_slice(stack, [i, zero, zero], (1, *y.dims)), y.dims)
        return [build.add(_changed(s, y, d), row), stack]

    y, _, stack = _counted(trips, [x, x, s.like((trips + s.chance(0.2), *x.dims), S32)], forward)
    results = [y, build.transpose(stack, s.shuffled(range(3)))]
    return s.some(results) + _counted(trips, [y, stack], backward)[:1]


def waits(s):
    """Each row makes its own number of trips."""
    x, d = _batch(s)
    is_negated = s.chance(0.3)

    def unfinished(left):
        return fixed(
            build.not_(fixed(build.compare("LE", left, 0))) if is_negated else build.compare("GT", left, 0)
        )

    def step(left, y, z, trips):
        mask = unfinished(left)
        masked = (build.select(build.broadcast(mask, v.dims, [d]), _changed(s, v, d), v) for v in (y, z))
        fewer = fixed(build.select(mask, fixed(build.subtract(fixed(left), 1)), left))
        return [fewer, next(masked), build.add(z, 1) if s.chance(0.3) else next(masked), build.add(trips, 1)]

    left = fixed(build.and_(build.add(s.like([x.dims[d]], S32), build.iota([x.dims[d]], 0)), 127))
    state = [fixed(build.elementwise("shift-right-logical", left, 4)), x, x, build.constant(0, S32)]
    _, y, *others = _while(
        state, lambda left, *_: fixed(build.fold("or", unfinished(fixed(left)), [0])), step
    )
    return [*s.some(others, 0.3), y]


def sums_both_ways(s):
    """Pairs are summed along rows and along columns, as forces are."""
    a, b = (s.like([s.random.choice([23, 64, 101])], S32) for _ in range(2))
    dims = a.size, b.size
    pairs = _changed(s, build.subtract(build.broadcast(a, dims, [0]), build.broadcast(b, dims, [1])), 0, 1)
    pairs = build.multiply(pairs, pairs)
    opcodes = s.random.choices(["add", "add", "maximum", "xor"], k=3)
    terms = [build.add(pairs, n) for n in range(3)]
    sums = list(map(build.fold, opcodes, terms, ([0], [1], [0, 1])))
    centred = build.subtract(pairs, build.broadcast(sums[0], dims, [1]))
    return [*s.some([build.fold("add", centred, [1]), pairs], 0.2), *s.shuffled(sums)]


PATTERNS = [scans, waits, sums_both_ways]
