"""Whole random programs: their control flow, their results and what they donate."""

import random

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node, postorder
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import PRED, S32

from . import operations
from .values import MAX_ELEMENTS, TYPES, Scope, fixed

_TINY = [1, 2, 2, 3, 3, 4, 4, 5, 6]
_SMALL = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24]
_MEDIUM = [8, 16, 17, 20, 31, 32, 33, 48, 49, 63, 64, 65, 100, 127, 128, 129]
_LARGE = [255, 256, 257, 512, 513, 600, 1024, 1025, 4096, 4097, 8192, 8193, 9001]
_CARRIED_BOUND = 100
_DEEPEST = 3


def generate(seed):
    """Each program has a few sizes and types, so that values meet, and its own taste in operations."""
    rng = random.Random(seed)
    scales = rng.choice([[_TINY], [_SMALL], [_TINY, _MEDIUM], [_SMALL, _MEDIUM], [_MEDIUM], [_SMALL, _LARGE]])
    sizes = [rng.choice(scale) for scale in scales * (4 // len(scales))] + [0] * (rng.random() < 0.04)
    scope = Scope(rng, sizes, rng.choices(TYPES, k=2))
    writer = _Writer(scope)
    scope.values.append(scope.parameter(Shape(scope.types[0], scope.dims())))
    writer.extend(scope, rng.randint(2, 7) if rng.random() < 0.95 else 20)

    used = {x for node in postorder(scope.values) for x in node.operands}
    results = [x for x in scope.values if (x not in used and x.operands) or scope.chance(0.08)]
    donated = scope.some(scope.parameters, 0.5) if scope.chance(0.4) else []
    results += [writer.successor(scope, x) for x in donated[:2]]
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
    def __init__(self, scope):
        families = [operations.INDEX_OPS, operations.ARITHMETIC, operations.UPDATES, operations.REDUCTIONS]
        self.families = [*families, operations.PRODUCTS, [self.loop, self.loop, self.conditional]]
        self.weights = [usual * scope.random.choice([0.2, 1, 3]) for usual in (5, 3, 1, 2, 1.5, 1.2)]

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

    def loop(self, s):
        if s.depth >= _DEEPEST:
            return []
        trips = s.random.choice([0, 1, 2, 3, 3, 4, 5] + [8, 9, 10] * (s.depth == 0))
        first = build.constant(0, S32)
        if s.chance(0.6):  # the trip count is then unknown
            first = fixed(build.and_(s.like((), S32), 1))
        carried = self.state(s)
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
        results = self.successors(body, inside[: len(carried)])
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
        if s.depth >= _DEEPEST:
            return []
        selector = operations.condition(s, ()) if s.chance(0.6) else s.index((), 2)
        state, branches = self.state(s), []
        for _ in range(2 if selector.type is PRED else s.random.randint(1, 3)):
            inner = self.enter(s, state)
            root = build.tuple_of(self.successors(inner, list(inner.values)))
            branches.append(Computation("branch", tuple(inner.parameters), root))
        operand = build.tuple_of(state)
        operands = (selector, *[operand] * len(branches))
        node = Node("conditional", operands, operand.shape, {"branch_computations": tuple(branches)})
        return s.some(self.unpack(s, node), 0.8)
