"""Whole random programs: their control flow, their results and what they donate."""

import random
from functools import reduce

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node, postorder
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import PRED, S32

from . import batches, lanes, operations, rounding
from .values import MAX_ELEMENTS, NARROW_TYPES, TYPES, Scope, fixed

_TINY = [1, 2, 2, 3, 3, 4, 4, 5, 6]
_SMALL = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24]
_MEDIUM = [8, 16, 17, 20, 31, 32, 33, 48, 49, 63, 64, 65, 100, 127, 128, 129]
_LARGE = [255, 256, 257, 512, 513, 600, 1024, 1025, 4096, 4097, 8192, 8193, 9001]
_WITH_TAILS = [19, 35, 37, 67, 71, 97, 131, 203, 259, 515, 1003]  # some vectors, and then a part of one
_SCALES = [[_TINY], [_SMALL], [_TINY, _MEDIUM], [_SMALL, _MEDIUM], [_MEDIUM], [_SMALL, _LARGE]]
_SCALES += [[_TINY, _WITH_TAILS], [_SMALL, _WITH_TAILS], [_WITH_TAILS]]
_CARRIED_BOUND = 100
_DEEPEST = 3
_WEIGHTS = (5, 3, 1, 2, 1.5, 2, 3, 1.2, 0.5)  # of the families of operations


def generate(seed, shows_rounding=True):
    """Each program has a few sizes and types, so that values meet, and its own taste in operations."""
    rng = random.Random(seed)
    scales = rng.choice(_SCALES)
    sizes = [rng.choice(scale) for scale in scales * (4 // len(scales))] + [0] * (rng.random() < 0.04)
    scope = Scope(rng, sizes, [rng.choice(NARROW_TYPES if rng.random() < 0.15 else TYPES) for _ in range(2)])
    writer = _Writer(scope, rounding.PATTERNS if shows_rounding else [rounding.barrier])
    scope.values.append(scope.parameter(Shape(scope.types[0], scope.dims())))
    writer.extend(scope, rng.randint(2, 7) if rng.random() < 0.95 else 20)

    used = {x for node in postorder(scope.values) for x in node.operands}
    results = [x for x in scope.values if (x not in used and x.operands) or scope.chance(0.08)]
    donated = scope.some(scope.parameters, 0.5) if scope.chance(0.4) else []
    results += [writer.successor(scope, x) for x in donated[:2]]
    if scope.chance(0.04):
        leaves, successors = writer.many_leaves(scope)
        donated, results = donated + scope.some(leaves, 0.7), results + successors
    results = scope.shuffled(results or scope.values[-1:])
    entry = Computation("main", tuple(scope.parameters), build.tuple_of(results))
    return Module("fuzzed", entry, _aliases(results, donated))


def _aliases(results, donated):
    pairs = {}
    for parameter in donated:
        free = (n for n, x in enumerate(results) if x.shape == parameter.shape and n not in pairs)
        if (result := next(free, None)) is not None:
            pairs[result] = parameter["number"]
    return tuple(pairs.items())


class _Writer:
    def __init__(self, scope, roundings):
        families = [operations.INDEX_OPS, operations.ARITHMETIC, operations.UPDATES, operations.REDUCTIONS]
        control = [
            self.loop,
            self.loop,
            self.conditional,
            self.shuffling_loop,
            self.shuffling_loop,
            self.forward,
        ]
        self.families = [*families, operations.PRODUCTS, control, lanes.PATTERNS, roundings]
        self.families.append(batches.PATTERNS)
        self.weights = [usual * scope.random.choice([0.2, 1, 3]) for usual in _WEIGHTS]

    def extend(self, s, count):
        for _ in range(count):
            [family] = s.random.choices(self.families, self.weights)
            made = s.random.choice(family)(s)
            s.values += (
                x
                for x in (made if isinstance(made, list) else [made])
                if all(node.size <= 2 * MAX_ELEMENTS and node.rank <= 7 for node in postorder([x]))
            )

    def successor(self, s, x):
        """What takes the place of x: itself, another of its shape, or x changed in place."""
        roll = s.random.random()
        if roll < 0.1:
            return x
        if roll < 0.3 and x.rank:
            return s.random.choice([operations.update_of, operations.update_of, operations.scatter_into])(
                s, x
            )
        if roll < 0.55:
            return s.like(x.dims, x.type)
        moved = build.reverse(s.fit(x, x.dims), s.some(range(x.rank))) if s.chance(0.4) else x
        return operations.combine(s, moved, s.like(x.dims, x.type))

    def many_leaves(self, s):
        """Like an optimiser's step: parameters, and a new value for each that depends on them all."""
        kinds = [Shape(s.random.choice(s.types), s.dims(limit=300)) for _ in range(3)]
        leaves = [s.parameter(s.random.choice(kinds)) for _ in range(s.random.choice([12, 20, 40]))]
        digests = (operations.reduce_along(s, s.convert(x, S32), range(x.rank)) for x in s.some(leaves))
        total = reduce(build.add, digests, s.like((), S32))
        successors = []
        for x in leaves:
            twin = s.random.choice([other for other in leaves if other.shape == x.shape])
            step = build.broadcast(s.convert(total, x.type), x.dims, ()) if s.chance(0.5) else twin
            successors.append(twin if s.chance(0.2) else operations.combine(s, x, step))
        return leaves, successors

    def state(self, s):
        """Values to hand to a body or a branch. Some are there twice, or have twins to swap with."""
        state = [s.pick() for _ in range(s.random.randint(1, 3))]
        state += [x if s.chance(0.4) else s.like(x.dims, x.type) for x in s.some(state, 0.35)]
        return [s.within(x, _CARRIED_BOUND) for x in state]

    def enter(self, s, state):
        inner = s.inner()
        inner.values = self.unpack(s, inner.parameter(build.tuple_of(state).shape))
        return inner

    def unpack(self, s, whole):
        return [s.bounded(x, _CARRIED_BOUND) for x in build.elements(whole)]

    def successors(self, s, state):
        self.extend(s, s.random.randint(0, 3))
        results = []
        for x in state:
            results.append(s.within(self.successor(s, x), _CARRIED_BOUND))
            s.values += s.some(results[-1:])
        return results

    def twins(self, s):
        """Arrays of one shape, which can take each other's places."""
        x = s.pick(rank=1)
        twins = [x, *(s.like(x.dims, x.type) for _ in range(s.random.choice([1, 1, 2, 2, 3, 5])))]
        return [s.within(twin, _CARRIED_BOUND) for twin in twins]

    def shuffle(self, s, twins):
        """They are swapped, rotated, chosen between or repeated, and some are changed on the way."""
        for _ in range(s.random.choice([1, 1, 2, 3])):
            roll, n = s.random.random(), s.random.randrange(len(twins))
            others = s.shuffled(twins) if s.chance(0.8) else s.random.choices(twins, k=len(twins))
            if roll < 0.2:
                twins = [*twins[1:], twins[0]]
            elif roll < 0.35:
                twins = others
            elif roll < 0.5:
                test = self.unknown(s, PRED)
                twins = [build.select(test, a, b) for a, b in zip(others, twins)]
            elif roll < 0.6:
                choices = build.tuple_of(others), build.tuple_of(twins)
                twins = self.unpack(s, Node("select", (self.unknown(s, PRED), *choices), choices[0].shape))
            elif roll < 0.7 and s.depth < _DEEPEST:
                twins = self.switch(s, twins, self.shuffle)
            else:
                changed = operations.update_of(s, twins[n]) if s.chance(0.5) else self.successor(s, twins[n])
                twins = [*others[:n], changed, *others[n + 1 :]] if s.chance(0.5) else [*twins[1:], changed]
            twins = [s.within(x, _CARRIED_BOUND) for x in twins]
        return twins

    def unknown(self, s, type):
        """A selector. In a loop, it often changes from trip to trip."""
        counters = [x for x in s.values if x.shape == Shape(S32)]
        if counters and s.chance(0.6):
            phase = build.elementwise("remainder", counters[0], s.random.choice([2, 3]))
            return build.compare("EQ", phase, 0) if type is PRED else phase
        return operations.condition(s, ()) if type is PRED else s.index((), 2)

    def shuffling_loop(self, s):
        return self.loop(s, self.twins, self.shuffle)

    def forward(self, s):
        return s.some(self.switch(s, self.twins(s), self.shuffle), 0.8) if s.depth < _DEEPEST else []

    def loop(self, s, start=None, step=None):
        if s.depth >= _DEEPEST:
            return []
        trips = s.random.choice([0, 1, 2, 3, 3, 4, 5] + [8, 9, 10] * (s.depth == 0))
        first = build.constant(0, S32)
        if s.chance(0.6):  # the trip count is then unknown
            first = fixed(build.and_(s.like((), S32), 1))
        carried = (start or self.state)(s)
        stacks = [
            s.like((trips, *x.dims), x.type) for x in s.some(carried[:1], 0.4) if trips and x.size < 2000
        ]
        state = [first, *carried, *(s.within(x, _CARRIED_BOUND) for x in stacks)]

        test = self.enter(s, state)
        more = fixed(build.compare("LT", fixed(test.values[0]), trips))
        if s.chance(0.3):  # it may stop early, as a solver does
            x = test.convert(test.pick(), S32)
            digest = build.and_(operations.reduce_along(test, x, range(x.rank)), 3)
            more = build.and_(more, build.compare("NE", digest, 1))
        body = self.enter(s, state)
        counter, *inside = body.values
        at = [counter] + [build.constant(0, S32)] * carried[0].rank
        for stack in inside[len(carried) :]:  # as a scan reads its inputs
            row = build.dynamic_slice(stack, at, (1, *stack.dims[1:]))
            body.values.append(build.reshape(row, stack.dims[1:]))
        results = (step or self.successors)(body, inside[: len(carried)])
        for stack in inside[len(carried) :]:
            row = build.reshape(s.random.choice([results[0], inside[0]]), (1, *stack.dims[1:]))
            results.append(build.dynamic_update_slice(stack, row, at) if s.chance(0.7) else stack)
        root = build.tuple_of([fixed(build.add(fixed(counter), 1)), *results])
        callees = {
            "condition": Computation("more", tuple(test.parameters), more),
            "body": Computation("body", tuple(body.parameters), root),
        }
        results = self.unpack(s, Node("while", (build.tuple_of(state),), root.shape, callees))
        return s.some(results, 0.8)

    def conditional(self, s):
        return s.some(self.switch(s, self.state(s), self.successors), 0.8) if s.depth < _DEEPEST else []

    def switch(self, s, state, step):
        selector, branches = self.unknown(s, PRED if s.chance(0.6) else S32), []
        for _ in range(2 if selector.type is PRED else s.random.randint(1, 3)):
            inner = self.enter(s, state)
            root = build.tuple_of(step(inner, list(inner.values)))
            branches.append(Computation("branch", tuple(inner.parameters), root))
        operand = build.tuple_of(state)
        operands = (selector, *[operand] * len(branches))
        node = Node("conditional", operands, operand.shape, {"branch_computations": tuple(branches)})
        return self.unpack(s, node)
