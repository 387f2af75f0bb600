"""Products that skip the terms which a mask makes zero, as only finite math allows.

A solver's J^T diag(active) J has a row for every constraint that might hold, and few do at any time.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from aotxla.hlo import build, internal, views
from aotxla.hlo.dimensions import Role, along
from aotxla.hlo.graph import Node
from aotxla.hlo.patterns import is_literal, is_splat
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape
from aotxla.hlo.types import F32, F64, PRED, S32
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost

RULES = Rules()

_DEEPEST = 6  # ops between a mask and its product


@RULES("dot")
def skip_masked_terms(dot: Node) -> Node | None:
    """A call chooses between the whole product and one over the rows that count."""
    depths = (*dot["lhs_contracting_dims"], *dot["rhs_contracting_dims"])
    if dot["lhs_batch_dims"] or len(depths) != 2 or dot.type not in (F32, F64):
        return None
    if any(x.type is not dot.type for x in dot.operands):
        return None
    depth = dot.operands[0].dims[depths[0]]
    if depth < cost.MASKED_DEPTH or min(x.size for x in dot.operands) < cost.MASKED_WIDTH * depth:
        return None
    mask = next(filter(None, map(_mask, dot.operands, depths)), None)
    if mask is None:
        return None
    left, right = map(_factors, dot.operands, depths)
    operands = _running_count(mask), *left, *right
    is_dense = build.compare("GT", _count(operands[0]), int(depth * cost.MASKED_SHARE))
    shapes = [Shape(x.type, x.dims) for x in operands]
    branches = (
        build.function("few_terms", shapes, partial(_few_terms, len(left))),
        build.function("terms", shapes, lambda _, *factors: build.tuple_of([_product(len(left), factors)])),
    )
    return build.element(internal.switch(build.convert(is_dense, S32), operands, branches), 0)


def _few_terms(on_left: int, counts: Node, *factors: Node) -> Node:
    """A loop, each trip of which gathers the next few rows that count."""
    a, b = factors[0], factors[on_left]
    zeros = build.full((*a.dims[1:], *b.dims[1:]), 0, a.type)
    state = [build.constant(0, S32), zeros, counts, *factors]
    shapes = [x.shape for x in state]
    condition = build.function("has_terms", shapes, _has_terms)
    body = build.function("next_terms", shapes, partial(_add, on_left))
    return build.tuple_of([build.element(internal.loop(state, condition, body), 1)])


def _product(on_left: int, factors: Sequence[Node], is_real: Node | None = None) -> Node:
    """Each side is scaled in the program's own order, since any other might overflow."""
    left, right = (
        reduce(lambda x, scale: build.multiply(x, build.broadcast(scale, x.dims, [0])), side)
        for side in (factors[:on_left], factors[on_left:])
    )
    if is_real:
        left = build.select(build.broadcast(is_real, left.dims, [0]), left, 0)
    return build.dot(left, right, ([0], [0]))


def _factors(x: Node, d: int) -> list[Node]:
    """Its rows along a dimension, and then vectors that scale them. Only rows that count will be scaled."""
    if x.opcode == "transpose" and x.rank == 2:
        return _factors(x.operands[0], x["dimensions"][d])
    for rest, scale in (x.operands, x.operands[::-1]) if x.opcode == "multiply" else ():
        if scale.opcode == "broadcast" and scale["dimensions"] == (d,):
            return [*_factors(rest, d), scale.operands[0]]
    return [build.transpose(x, [d, *other_dims(x.rank, [d])])]


def _running_count(mask: Node) -> Node:
    attributes = {"dimension": 0, "reverse": False, "to_apply": build.combiner("add", S32)}
    operands = build.convert(mask, S32), build.constant(0, S32)
    return build.element(Node("cumulative", operands, tuple_shape([Shape(S32, mask.dims)]), attributes), 0)


def _count(counts: Node) -> Node:
    return build.reshape(build.slice_along(counts, 0, counts.size - 1, counts.size), ())


def _has_terms(done: Node, total: Node, counts: Node, *_: Node) -> Node:
    return build.compare("LT", done, _count(counts))


def _add(on_left: int, done: Node, total: Node, counts: Node, *factors: Node) -> Node:
    """`counts` has how many rows count, up to each. So the nth follows all whose count is n at most."""
    dims = max(cost.MASKED_ROWS, counts.size // cost.MASKED_TRIPS), counts.size
    wanted = build.add(build.iota(dims[:1], 0), done)
    is_before = build.compare("LE", build.broadcast(counts, dims, [1]), build.broadcast(wanted, dims, [0]))
    chosen = build.fold("add", build.convert(is_before, S32), [1])
    rows = [build.take_along(x, chosen, 0) for x in factors]
    part = _product(on_left, rows, build.compare("LT", chosen, counts.size))
    return build.tuple_of([build.add(done, dims[0]), build.add(total, part), counts, *factors])


def _mask(x: Node, d: int, reach: int = _DEEPEST) -> Node | None:
    """A pred for each row along a dimension. Where it is false, the whole row is zero."""
    if x.type is PRED and x.size == x.dims[d]:
        is_data = not is_literal(x) and views.source(x).opcode != "prefix"
        return build.reshape(x, (x.size,)) if is_data else None
    keeps_zeros = x.opcode in ("broadcast", "convert", "multiply", "negate", "reshape", "transpose")
    is_masking = x.opcode == "select" and is_splat(x.operands[2], 0)
    axis = along(x, d) if reach and (keeps_zeros or is_masking) else None
    if axis is None or axis.role is not Role.PARALLEL:
        return None
    sources = ((y, e) for y, e in zip(x.operands[:2], axis.operands) if e is not None)
    return next(filter(None, (_mask(y, e, reach - 1) for y, e in sources)), None)
