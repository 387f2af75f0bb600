"""Gives reductions a type and a shape that are quick and accurate, and that threads can share."""

from __future__ import annotations

import math
from functools import partial, reduce

from aotxla.hlo import build, internal, sizes
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import is_arg_extreme, monoid, monoids, splat
from aotxla.hlo.restate import resized
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.sizes import Extent
from aotxla.hlo.types import F32, F64, S32, S64, signed
from aotxla.hlo.views import stored_stride
from aotxla.passes.rewrite import Rules
from aotxla.passes.schedule.masks import first_rows, masked_terms
from aotxla.targets import cost
from aotxla.targets.processors import Target

RULES = Rules()


@RULES("reduce")
def accumulate_in_f32(node: Node) -> Node | None:
    """Sums and products of narrow floats are rounded once, and maxima need no rounding."""
    opcode = monoid(node["to_apply"])
    if not opcode or node.type.kind != "float" or node.type.compute is node.type:
        return None
    operands = (build.convert(x, F32) for x in node.operands)
    wide = node.with_operands(operands, Shape(F32, node.dims), to_apply=build.combiner(opcode, F32))
    return build.convert(wide, node.type)


def find_with_one_mask(target: Target, node: Node) -> Node | None:
    """An argmax selects its value as it does its index, which is as wide. Only tied zeros could tell."""
    if not (better := _preference(node["to_apply"])):
        return None
    x, counter, initial, first = node.operands
    iota, start = counter.operands[0] if counter.opcode == "broadcast" else counter, splat(first)
    if iota.opcode != "iota" or iota.type not in (S32, S64) or start is None:
        return None
    type = signed(max(32, x.type.bits)) if max(abs(int(start)), *iota.dims) <= S32.limits.max else iota.type

    def combine(a: Node, i: Node, b: Node, j: Node) -> Node:
        wins, wins_or_ties = (build.compare(direction, a, b) for direction in (better, better[0] + "E"))
        is_better = build.select(build.compare("LT", i, j), wins_or_ties, wins)
        keeps = build.or_(is_better, build.compare("NE", a, a))
        return build.tuple_of([build.select(keeps, a, b), build.select(keeps, i, j)])

    d = iota["iota_dimension"]
    counted = build.iota(x.dims, d if iota is counter else counter["dimensions"][d], type)
    combiner = build.function(node["to_apply"].name, [Shape(x.type), Shape(type)] * 2, combine)
    initials = [initial, build.constant(int(start), type)]
    both = build.reduce([x, counted], initials, node["dimensions"], combiner)
    value, position = build.elements(_in_chunks(target, both) or both)
    return build.tuple_of([value, build.convert(position, iota.type)])


def _preference(combiner: Computation) -> str | None:
    """GT or LT, for JAX's combiner of floats: `a > b || a != a` keeps a, and a tie the lower index."""
    if not is_arg_extreme(combiner):
        return None
    (a, i, b, j), (value, position) = combiner.parameters, combiner.results

    def direction(test: Node, *operands: Node) -> str | None:
        is_usual = test.opcode == "compare" and test["type"] != "TOTALORDER"
        return test["direction"] if is_usual and test.operands == operands else None

    match (*value.operands, *position.operands):
        case [Node("or", [wins, is_nan]) as keeps, x, y, Node("or", [same, Node("and", [ties, lt])]), m, n]:
            found = direction(is_nan, a, a), direction(ties, a, b), direction(lt, i, j)
            if (same, x, y, m, n) == (keeps, a, b, i, j) and found == ("NE", "EQ", "LT"):
                return better if (better := direction(wins, a, b)) in ("GT", "LT") else None
    return None


def maximum_by_minimum(node: Node) -> Node | None:
    """On x86, a minimum that heeds NaN and the sign of zero takes three instructions, and a maximum six."""
    x, initial = node.operands[:2]
    if monoid(node["to_apply"]) != "maximum" or node.type not in (F32, F64) or cost.fits_registers(x):
        return None
    negated = map(build.negate, (x, initial))
    return build.negate(node.with_operands(negated, to_apply=build.combiner("minimum", node.type)))


def rules(target: Target) -> Rules:
    table = Rules(RULES)
    table("reduce")(partial(reduce_in_chunks, target))
    table("reduce")(partial(find_with_one_mask, target))
    if target.architecture == "x86_64":
        table("reduce")(maximum_by_minimum)
    return table


def reduce_in_chunks(target: Target, node: Node) -> Node | None:
    """Reduces each chunk of the outermost long dimension, and then the chunks' results.

    The chunks depend only on the shape, so results are the same at every thread count.
    """
    return _in_chunks(target, node) if monoid(node["to_apply"]) else None


def _in_chunks(target: Target, node: Node) -> Node | None:
    """Of a monoid, or of an argmax, which may meet its initial pair any number of times."""
    count, combiner = len(node.operands) // 2, node["to_apply"]
    xs, initials, x = node.operands[:count], node.operands[count:], node.operands[0]
    reduced = sorted(d for d in node["dimensions"] if x.dims[d] > 1)
    if not reduced:
        return None
    # A long chunk is accurate only if the lanes of vectors share it.
    along_rows = math.prod(x.dims[reduced[-1] + 1 :]) == 1
    along_rows &= target.vector_bytes > 0 and abs(stored_stride(x, reduced[-1]) or 0) <= 1
    chunk, terms = cost.REDUCE_CHUNK if along_rows else cost.COLUMN_REDUCE_CHUNK, cost.terms(node)
    if terms <= 2 * chunk or not (x.type.is_inexact or cost.work(node) >= cost.FORK_WORK):
        return None
    along, size = reduced[0], x.dims[reduced[0]]
    wanted = max(1, chunk * size // terms)
    stretch = cost.divisor_near(size, wanted, range(wanted // 16 * 16, wanted // 2, -16)) or wanted
    whole = size // stretch * stretch
    starts = [build.constant(build.identity(opcode, x.type)) for opcode in monoids(combiner)] or initials
    split = (*x.dims[:along], size // stretch, stretch, *x.dims[along + 1 :])
    inner = [d + (d >= along) for d in node["dimensions"]]
    parts = [build.reshape(build.slice_along(y, along, 0, whole), split) for y in xs]
    chunks = build.elements(build.reduce(parts, starts, inner, combiner))
    counted, rests = other_dims(len(split), inner).index(along), []
    if (real := masked_terms(node, along)) is not None:
        # The chunk in which a call's terms end is taken apart, so that no loop needs a mask.
        full = sizes.minimum(real // stretch, size // stretch - 1)
        chunks = [first_rows(chunk, counted, full, start) for chunk, start in zip(chunks, starts)]
        corner = [_integer(full * stretch * (d == along)) for d in range(x.rank)]
        rests.append([build.dynamic_slice(y, corner, resized(x.dims, along, stretch)) for y in xs])
    if whole < size:
        rests.append([build.slice_along(y, along, whole, size) for y in xs])
    totals = [build.reduce(chunks, initials, [counted], combiner)]
    totals += [node.with_operands([*rest, *starts]) for rest in rests]
    if len(totals) == 1 or monoid(combiner):
        return reduce(partial(build.elementwise, combiner.root.opcode), totals)
    pairs = [build.stack(pair, 0) for pair in zip(*map(build.elements, totals))]
    return build.reduce(pairs, initials, [0], combiner)


def _integer(x: Extent) -> Node:
    return build.constant(x, S64) if isinstance(x, int) else internal.size(x, S64)
