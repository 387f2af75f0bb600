"""Each simplification rule alone: what it returns is valid, and evaluates to what it replaces."""

import importlib
import inspect
import pkgutil
from functools import partial

import numpy as np
import pytest

from aotxla.hlo import inference, internal
from aotxla.hlo.build import (
    add,
    and_,
    bitcast_convert,
    broadcast,
    combiner,
    compare,
    concatenate,
    constant,
    constant_of,
    convert,
    divide,
    dot,
    dynamic_slice,
    dynamic_update_slice,
    element,
    elementwise,
    fold,
    full,
    function,
    iota,
    map_over,
    multiply,
    negate,
    not_,
    or_,
    pad,
    parameter,
    reduce,
    reshape,
    reverse,
    select,
    slice_along,
    slice_of,
    subtract,
    take_along,
    transpose,
    tuple_of,
)
from aotxla.hlo.evaluator import evaluate
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import C64, F32, PRED, S8, S32, S64, U32, U64
from aotxla.passes import simplify
from aotxla.passes.rewrite import Rules

# A case is a function of some of these, by name.
SHAPES = {
    "x": Shape(F32, (4, 6)),
    "y": Shape(F32, (4, 6)),
    "row": Shape(F32, (6,)),
    "column": Shape(F32, (4, 1)),
    "cube": Shape(F32, (2, 3, 4)),
    "empty": Shape(F32, (0, 6)),
    "s": Shape(F32),
    "n": Shape(S32, (4, 6)),
    "i": Shape(S32),
    "z": Shape(C64, (4, 6)),
    "mask": Shape(PRED, (4, 6)),
    "flags": Shape(PRED, (4,)),
    "counts": Shape(S32, (40, 16)),
    "active": Shape(PRED, (40,)),
    "places": Shape(S32, (4, 1)),
    "p": Shape(PRED),
}
TABLE = np.arange(24, dtype=np.float32).reshape(4, 6)
WEIGHT = constant_of(Literal(np.ones((), np.float32), is_weight=True))
power = partial(elementwise, "power")
remainder = partial(elementwise, "remainder")


def gram(counts, active):
    """Of the active rows. Small integers sum exactly in any order."""
    rows = convert(counts, F32)
    return dot(select(broadcast(active, rows.dims, [0]), rows, 0), rows, ([0], [0]))


def scaled_gram(counts, active):
    rows = convert(counts, F32)
    columns = multiply(flipped(rows), broadcast(convert(active, F32), (16, 40), [1]))
    return dot(columns, multiply(broadcast(iota((40,), 0, F32), rows.dims, [0]), rows), ([1], [0]))


def substitution(x, lower, view):
    """With a matrix of small powers of two, whose sums are exact."""
    matrix = view(constant(2 ** (np.arange(36, dtype=np.float32).reshape(6, 6) % 4 - 1), F32))
    sizes = {"type": F32, "n": 6, "sides": 4, "lower": lower, "unit": False, "transposed": False}
    trsv = internal.Routine("linalg/triangular.trsv", tuple(sizes.items()), 1, updates=((0, 1),))
    return internal.routine(trsv, [matrix, convert(x, F32)], [Shape(F32, x.dims)], 0)


def lower_triangle(a, k=0):
    return select(constant(np.tri(6, k=k, dtype=bool), PRED), a, 0)


def rows_at(indices, *xs):
    gather = take_along(xs[0], concatenate([indices] * 3, 1), 1)
    return [gather.with_operands([x, gather.operands[1]]) for x in xs]


def index(number):
    return constant(number, S32)


def flipped(x):
    return transpose(x, (1, 0))


def kept(opcode, x, dims, **attributes):
    """An op that `build` would see through."""
    return Node(opcode, (x,), Shape(x.type, dims), attributes)


def counted(first, limit, step, *state):
    """A loop whose state is a counter and the rest, which `step` changes."""
    shapes = [x.shape for x in (first, *state)]
    condition = function("condition", shapes, lambda i, *_: compare("LT", i, limit))
    body = function("body", shapes, lambda i, *rest: tuple_of([add(i, 1), *step(*rest)]))
    return internal.loop([first, *state], condition, body)


def stacking(trips, stack, row):
    def step(i, stack, row):
        return tuple_of([add(i, 1), dynamic_update_slice(stack, reshape(negate(row), (1, 6)), [i, i]), row])

    shapes = [Shape(S32), stack.shape, row.shape]
    condition = function("condition", shapes, lambda i, *_: compare("LT", i, trips))
    return internal.loop([index(0), stack, row], condition, function("body", shapes, step))


def canonical(x):
    zero = full(x.dims, 0, F32)
    return select(compare("NE", x, x), np.nan, select(compare("EQ", x, zero), zero, x))


def put(x, places, column):
    """Adds each row's value at its place."""
    attributes = {
        "update_window_dims": (1,),
        "inserted_window_dims": (),
        "scatter_dims_to_operand_dims": (1,),
        "input_batching_dims": (0,),
        "scatter_indices_batching_dims": (0,),
        "index_vector_dim": 1,
        "indices_are_sorted": False,
        "unique_indices": False,
        "to_apply": combiner("add", F32),
    }
    return Node("scatter", (x, places, column), x.shape, attributes)


def switch(selector, operands, *branches):
    shapes = [x.shape for x in operands]
    computations = [function("branch", shapes, lambda *xs, f=f: tuple_of(f(*xs))) for f in branches]
    return internal.switch(selector, operands, computations)


def update(x, y, i):
    return dynamic_update_slice(x, slice_of(y, [(0, 2, 1), (1, 4, 1)]), [i, i])


def mapped(body, *xs):
    return map_over(function("scalars", [Shape(x.type) for x in xs], body), xs)


# Where each rule must fire.
CASES = {
    "algebra.cancel_twice": [lambda x: negate(negate(x)), lambda n: not_(not_(n))],
    "algebra.combine_with_true": [
        lambda mask: and_(mask, True),
        lambda mask: or_(mask, True),
        lambda n: and_(n, n),
    ],
    "algebra.convert_to_itself": [lambda x: kept("convert", x, x.dims)],
    "algebra.expand_small_power": [
        lambda x, exponent=exponent: power(x, exponent) for exponent in (2, 3, -1, -2, 0.5, -0.5, 1.5, -2.5)
    ],
    "algebra.literal_goes_last": [lambda x: add(3, x), lambda x: elementwise("maximum", 1, x)],
    "algebra.map_elementwise": [lambda x, y: mapped(lambda a, b: multiply(add(a, 2), b), x, y)],
    "algebra.multiply_by_reciprocal": [lambda x: divide(x, 3)],
    "algebra.one_changes_nothing": [lambda x: multiply(x, 1), lambda n: divide(n, 1), lambda x: power(x, 1)],
    "algebra.part_of_complex": [
        lambda x: elementwise("real", x),
        lambda x: elementwise("imag", x),
        lambda x, y: elementwise("imag", elementwise("complex", x, y, type=C64), type=F32),
    ],
    "integers.compare_apart": [
        *(
            lambda way=way, limit=limit: compare(way, iota((4, 6), 1), limit)
            for way, limits in {"LT": (0, 6), "GE": (0, 6), "GT": (-1, 5), "LE": (-1, 5)}.items()
            for limit in limits
        ),
        lambda n: compare("LT", multiply(and_(n, 7), iota((4, 6), 0)), 22),
    ],
    "integers.compute_in_32_bits": [
        lambda n: subtract(convert(and_(n, 255), S64), iota((4, 6), 1, S64)),
        lambda n, mask: select(mask, reverse(convert(n, S64), [0]), -1),
        lambda n: compare("GT", convert(n, S64), iota((4, 6), 1, S64)),
        lambda: convert(iota((4, 6), 1, U64), F32),
        lambda: elementwise("shift-right-logical", iota((4, 6), 1, U64), 32),
    ],
    "integers.count_in_32_bits": [lambda mask: fold("add", convert(mask, S64), [1])],
    "algebra.compare_predicates": [
        lambda mask, n, way=way: compare(way, mask, compare("LT", n, 0))
        for way in ("EQ", "NE", "LT", "LE", "GT", "GE")
    ],
    "algebra.remainder_by_power_of_two": [lambda x: remainder(x, 1), lambda x: remainder(x, 4)],
    "algebra.reduce_one_term": [
        lambda column, s: reduce([column], [s], [1], combiner("add", F32)),
        lambda x, s: reduce([x], [s], [], combiner("maximum", F32)),
    ],
    "algebra.shift_unsigned": [
        lambda n: divide(bitcast_convert(n, U32), 4),
        lambda n: remainder(bitcast_convert(n, U32), 1 << 31),
    ],
    "algebra.select_known": [
        lambda x, y: select(constant(True), x, y),
        lambda x, y: select(constant(False), x, y),
        lambda mask, x: select(mask, x, x),
        lambda mask, x, y: select(not_(mask), x, y),
    ],
    "algebra.zero_absorbs_integers": [lambda n: multiply(n, 0), lambda n: and_(n, 0)],
    "algebra.zero_changes_nothing": [lambda x: add(x, 0), lambda n: elementwise("shift-left", n, 0)],
    "carries.repeat_inside": [
        lambda i, x, row: counted(i, 5, lambda a, b: [add(a, b), b], x, broadcast(row, x.dims, [1]))
    ],
    "carries.repeat_outside": [lambda x, row: stacking(4, x, row)],
    "comparisons.put_nan_last": [
        lambda x, y: compare("LT", canonical(x), canonical(y), "TOTALORDER"),
        lambda x, y: compare("LE", canonical(x), canonical(y), "TOTALORDER"),
        lambda x: compare("LE", 0, canonical(x), "TOTALORDER"),
    ],
    "control.hold_back_less": [
        lambda x, y: internal.barrier([flipped(x), constant(TABLE), y, y]),
        lambda x, s: internal.barrier([broadcast(s, (4, 6), ()), slice_along(negate(x), 1, 0, 5)]),
    ],
    "control.pass_less": [
        lambda p, x, y: switch(p, [x, x, y], lambda a, b, _: [add(a, b)], lambda a, b, _: [negate(b)]),
        lambda p, x, y: switch(p, [x, y], lambda a, b: [a, b], lambda a, b: [a, a]),
        lambda i, x: switch(i, [x, constant(TABLE)], lambda a, b: [b], lambda a, b: [a], lambda a, b: [b]),
    ],
    "control.separate_invariants": [
        lambda i, x, y: counted(i, 5, lambda a, b: [add(a, negate(b)), b], x, y),
        lambda i, x, y: counted(i, 5, lambda a, b: [a, subtract(b, a)], x, y),
        lambda i, x: counted(i, 5, lambda a, b: [add(a, b), constant(2, F32)], x, constant(2, F32)),
    ],
    "control.take_known_branch": [
        *(
            lambda x, y, known=known: switch(known, [x, y], lambda a, b: [a], lambda a, b: [negate(b)])
            for known in (constant(True), constant(False), *map(index, (-1, 0, 1, 2)))
        ),
        lambda i, x: switch(i, [x], lambda a: [negate(a)]),
    ],
    "control.unroll": [
        lambda x, y, first=first: counted(index(first), 2, lambda a, b: [b, add(a, b)], x, y)
        for first in (0, 1, 2, 7)
    ],
    "fast_math.cancel": [lambda x: subtract(x, x)],
    "fast_math.compare_with_infinity": [
        lambda x: compare("EQ", x, np.inf),
        lambda x: compare("NE", -np.inf, x),
    ],
    "fast_math.compare_with_itself": [
        lambda x, direction=direction: compare(direction, x, x)
        for direction in ("EQ", "NE", "LT", "LE", "GT", "GE")
    ],
    "fast_math.divide_by_reciprocal": [
        lambda x, row: divide(x, broadcast(row, x.dims, [1])),
        lambda x: divide(x, constant(TABLE + 1)),
    ],
    "fast_math.drop_zero": [lambda x: subtract(x, 0)],
    "fast_math.finite_unless_nan": [lambda x: elementwise("is-finite", x, type=PRED)],
    "fast_math.gather_constants": [lambda x: add(add(x, 2), 300), lambda x: multiply(multiply(x, 3), 5)],
    "fast_math.multiply_by_zero": [
        lambda x: multiply(0, x),
        lambda x: dot(x, full((6, 3), 0, F32), ([1], [0])),
    ],
    "fast_math.never_choose_nan": [
        lambda x: select(compare("EQ", x, x), x, np.nan),
        lambda x: select(compare("NE", x, x), np.nan, x),
    ],
    "folding.element_of_tuple": [lambda x, y: element(tuple_of([x, y]), 1)],
    "folding.fold": [
        lambda: add(constant(TABLE), iota((4, 6), 1, F32)),
        lambda: flipped(constant(TABLE)),
        lambda: fold("add", constant(TABLE), [0]),
        lambda: dot(constant(TABLE), constant(TABLE), ([1], [1])),
        lambda: internal.store(constant(TABLE)),
    ],
    "folding.pad_nothing": [lambda empty, s: pad(empty, s, [(1, 2, 3), (0, 1, 1)])],
    "folding.read_nothing": [lambda empty: dot(empty, empty, ([0], [0]))],
    "folding.recognise_splat": [lambda: constant(np.full((4, 6), 2.5, np.float32))],
    "folding.reduce_nothing": [lambda empty: fold("maximum", empty, [0])],
    "folding.remove_empty": [lambda empty: negate(empty), lambda x: slice_along(x, 0, 2, 2)],
    "folding.update_nothing": [lambda x, empty, i: dynamic_update_slice(x, empty, [i, i])],
    "masked.skip_masked_terms": [gram, scaled_gram],
    "triangles.substitute_in_place": [
        lambda n: substitution(n, True, flipped),
        lambda n: substitution(n, True, lower_triangle),
        lambda n: substitution(n, False, lambda a: select(constant(np.tri(6, k=-1, dtype=bool), PRED), 0, a)),
    ],
    "movement.add_in_place": [
        lambda x, s: add(broadcast(s, (40, 60), ()), pad(x, 0, [(3, 33, 0), (1, 43, 2)])),
        lambda x, s: add(pad(x, 0, [(0, 36, 0), (54, 0, 0)]), broadcast(s, (40, 60), ())),
    ],
    "movement.compute_before_broadcast": [
        lambda row, s: add(broadcast(row, (4, 6), [1]), s),
        lambda row: bitcast_convert(broadcast(row, (6, 2, 3), [0]), S32),
    ],
    "movement.compute_before_gather": [
        lambda x, n: elementwise("tanh", multiply(*rows_at(n, x), 2)),
        lambda x, y, n: divide(*rows_at(n, x, y)),
    ],
    "movement.concatenate_less": [
        lambda x, empty: concatenate([empty, x], 0),
        lambda x, y, empty: concatenate([y, empty, x], 0),
    ],
    "movement.merge_broadcasts": [
        lambda cube: broadcast(cube, (4, 1, 2, 3), (2, 3, 0)),
        lambda column: broadcast(column, (3, 4, 1), (1, 2)),
        lambda row: broadcast(broadcast(row, (6, 2), [0]), (2, 3, 6), (2, 0)),
    ],
    "movement.merge_reshapes": [
        lambda x: reshape(reshape(x, (24,)), (3, 8)),
        lambda x: kept("reshape", x, x.dims),
        lambda row: reshape(broadcast(row, (1, 4, 6), [2]), (4, 1, 6)),
    ],
    "movement.merge_reverses": [
        lambda cube: reverse(reverse(cube, (0, 1)), (1, 2)),
        lambda column: reverse(column, [1]),
    ],
    "movement.merge_slices": [
        lambda x: slice_of(slice_of(x, [(1, 4, 1), (1, 6, 2)]), [(0, 3, 2), (1, 3, 1)]),
        lambda x, y: slice_along(concatenate([x, y], 1), 1, 7, 12, 2),
    ],
    "movement.merge_transposes": [
        lambda cube: transpose(transpose(cube, (1, 2, 0)), (0, 2, 1)),
        lambda column: flipped(column),
        lambda x: transpose(reshape(flipped(x), (6, 1, 4)), (2, 1, 0)),
        lambda x: transpose(broadcast(x, (4, 2, 6), (0, 2)), (1, 2, 0)),
    ],
    "movement.pad_by_nothing": [lambda x, s: pad(x, s, [(-1, 0, 0), (-2, -1, 0)])],
    "movement.select_inside_scatter": [
        lambda flags, x, places, column: select(broadcast(flags, x.dims, [0]), put(x, places, column), x),
        lambda p, x, places, column: select(broadcast(p, x.dims, ()), x, put(x, places, column)),
    ],
    "movement.slice_of_repeats": [
        lambda row, i: dynamic_slice(broadcast(row, (4, 6), [1]), [i, i], (2, 6)),
        lambda row: slice_along(broadcast(row, (4, 6), [1]), 0, 1, 4, 2),
    ],
    "movement.select_inside_update": [
        lambda p, x, y, i: select(p, update(x, y, i), x),
        lambda p, x, y, i: select(p, x, update(x, y, i)),
    ],
    "movement.slice_at_constant": [
        lambda x: dynamic_slice(x, [index(-1), index(5)], (2, 3)),
        lambda x, i: dynamic_slice(x, [i, index(1)], (4, 3)),
    ],
    "movement.update_everything": [lambda x, y, i: dynamic_update_slice(x, y, [i, i])],
    "movement.view_everything": [
        lambda x: slice_along(x, 0, 0, 4),
        lambda x, i: dynamic_slice(x, [i, i], x.dims),
        lambda x: internal.windows(x, (1, 1), (1, 1), (2, 1)),
    ],
    "movement.view_of_splat": [lambda s: slice_along(broadcast(s, (4, 6), ()), 1, 1, 6, 2)],
}

# Where a rule would give a wrong value, or waste memory, if it fired.
NEAR_MISSES = {
    "triangles.substitute_in_place": [
        lambda n: substitution(n, False, lower_triangle),
        lambda n: substitution(n, True, partial(lower_triangle, k=-1)),
    ],
    "algebra.combine_with_true": [lambda n: and_(n, 1)],
    "algebra.expand_small_power": [lambda x: power(x, 0.25), lambda x: power(x, 0)],
    "algebra.literal_goes_last": [lambda z: elementwise("maximum", 1, z)],
    "algebra.multiply_by_reciprocal": [
        lambda x: divide(x, 3e38),
        lambda x: divide(x, 0),
        lambda n: divide(n, 3),
    ],
    "algebra.one_changes_nothing": [lambda x: multiply(x, WEIGHT)],
    "algebra.remainder_by_power_of_two": [lambda x: remainder(x, 3), lambda x: remainder(x, 0.5)],
    "algebra.zero_absorbs_integers": [lambda x: multiply(x, 0)],
    "control.separate_invariants": [lambda i, x, y: counted(i, 5, lambda a, b: [b, a], x, y)],
    "algebra.shift_unsigned": [lambda n: divide(n, 4), lambda n: divide(bitcast_convert(n, U32), 0)],
    "carries.repeat_outside": [lambda x, row: stacking(3, x, row)],
    "comparisons.put_nan_last": [
        lambda x, y: compare("LT", canonical(x), y, "TOTALORDER"),
        lambda x: compare("LT", -0.0, canonical(x), "TOTALORDER"),
    ],
    "control.unroll": [lambda i, x: counted(i, 2, lambda a: [negate(a)], x)],
    "fast_math.gather_constants": [lambda x: multiply(multiply(x, 1e30), 1e30)],
    "folding.fold": [
        lambda: add(iota((1 << 20,), 0), 1),
        lambda: elementwise("convert", constant(np.zeros(1 << 20), S8), type=F32),
    ],
    "folding.recognise_splat": [lambda: constant([0.0, -0.0], F32)],
    "integers.compare_apart": [
        lambda way=way, limit=limit: compare(way, iota((4, 6), 1), limit)
        for way, limit in (("LT", 1), ("LT", 5), ("GE", 5), ("GT", 0), ("GT", 4), ("LE", 4))
    ],
    "integers.compute_in_32_bits": [
        lambda n: add(convert(n, S64), 1),
        lambda n: compare("LT", convert(n, U64), 9),
        lambda: subtract(iota((4, 6), 1, U64), 1),
        lambda: multiply(iota((4, 6), 1, S64), 1 << 30),
        lambda n: elementwise("shift-right-logical", convert(n, S64), 40),
    ],
    "integers.count_in_32_bits": [lambda n: fold("add", convert(n, S64), [1])],
    "movement.compute_before_gather": [lambda x, n: divide(*rows_at(n, x), *rows_at(negate(n), x))],
    "movement.merge_slices": [lambda x, y: slice_along(concatenate([x, y], 1), 1, 5, 7)],
    "movement.pad_by_nothing": [lambda x, s: pad(x, s, [(-1, 0, 1), (0, 0, 0)])],
    "movement.view_everything": [lambda row: internal.windows(row, [2], [2], [1])],
}
# These may round differently. Those of fast_math also meet no NaN, infinity or zero.
INEXACT = ("algebra.expand_small_power", "algebra.multiply_by_reciprocal", "fast_math.")
# XLA too drops an added zero, which would turn -0 into +0.
DROP_ZEROS = ("algebra.zero_changes_nothing", "fast_math.", "movement.add_in_place")


def _all_rules():
    """By name, each with the opcodes that it is registered for."""
    found = {}
    for module in pkgutil.iter_modules(simplify.__path__):
        members = vars(importlib.import_module(f"{simplify.__name__}.{module.name}"))
        for table in (member for member in members.values() if isinstance(member, Rules)):
            for opcode, rules in table.by_opcode.items():
                for rule in rules:
                    found.setdefault(f"{module.name}.{rule.__name__}", (rule, set()))[1].add(opcode)
    return found


RULES = _all_rules()


def _each(cases):
    return [pytest.param(name, x, id=f"{name}-{n}") for name, xs in cases.items() for n, x in enumerate(xs)]


def _applied(name, case):
    """The case's computation, and what the rule makes of its root."""
    names = [name for name in inspect.signature(case).parameters if name in SHAPES]
    parameters = tuple(parameter(number, SHAPES[name]) for number, name in enumerate(names))
    before = Computation("before", parameters, case(*parameters))
    inference.verify(before)
    rule, opcodes = RULES[name]
    assert opcodes & {before.root.opcode, "*"}
    return before, rule(before.root)


def _argument(rng, shape, has_special_values):
    if shape.type is PRED:
        return rng.random(shape.dims) < 0.5
    if shape.type.is_integer:
        return rng.integers(-2, 6, shape.dims).astype(shape.type.dtype)
    values = 10 * rng.standard_normal(shape.dims)
    special = rng.choice([0.0, -0.0, 1.0, -8.0, np.inf, -np.inf, np.nan], shape.dims)
    return np.where(has_special_values & (rng.random(shape.dims) < 0.4), special, values).astype(
        shape.type.dtype
    )


def test_no_rule_lacks_a_case():
    assert RULES.keys() == {name for name, cases in CASES.items() if cases}


@pytest.mark.parametrize(("name", "case"), _each(CASES))
def test_a_rule_keeps_the_value(name, case):
    before, replacement = _applied(name, case)
    assert replacement is not None and replacement.shape == before.root.shape
    after = Computation("after", before.parameters, replacement)
    inference.verify(after)
    rng = np.random.default_rng(0)
    for _ in range(8):
        arguments = [_argument(rng, x.shape, not name.startswith("fast_math")) for x in before.parameters]
        got, wanted = (evaluate(computation, *arguments) for computation in (after, before))
        for a, b in zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]:
            np.testing.assert_allclose(a, b, rtol=3e-7 * name.startswith(INEXACT), strict=True)
            if b.dtype.kind == "f" and not name.startswith(DROP_ZEROS):
                assert (np.signbit(a) == np.signbit(b))[b == 0].all()


@pytest.mark.parametrize(("name", "case"), _each(NEAR_MISSES))
def test_a_rule_declines(name, case):
    assert _applied(name, case)[1] is None
