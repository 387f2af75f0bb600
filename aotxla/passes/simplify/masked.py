"""Products that skip the terms which a mask makes zero, as only finite math allows.

A solver's J^T diag(active) J has a row for every constraint that might hold, and few do at any time.
"""

from __future__ import annotations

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
    """The sum becomes a loop, each trip of which gathers the next few rows that count."""
    depths = (*dot["lhs_contracting_dims"], *dot["rhs_contracting_dims"])
    if dot["lhs_batch_dims"] or len(depths) != 2 or {dot.type, *(x.type for x in dot.operands)} - {F32, F64}:
        return None
    depth = dot.operands[0].dims[depths[0]]
    if depth < cost.MASKED_DEPTH or min(x.size for x in dot.operands) < cost.MASKED_WIDTH * depth:
        return None
    mask = next(filter(None, map(_mask, dot.operands, depths)), None)
    if mask is None:
        return None
    rows = (build.transpose(x, [d, *other_dims(x.rank, [d])]) for x, d in zip(dot.operands, depths))
    state = [build.constant(0, S32), build.full(dot.dims, 0, dot.type), _running_count(mask), *rows]
    shapes = [Shape(x.type, x.dims) for x in state]
    callees = build.function("has_terms", shapes, _has_terms), build.function("terms", shapes, _add)
    return build.element(internal.loop(state, *callees), 1)


def _running_count(mask: Node) -> Node:
    attributes = {"dimension": 0, "reverse": False, "to_apply": build.combiner("add", S32)}
    operands = build.convert(mask, S32), build.constant(0, S32)
    return build.element(Node("cumulative", operands, tuple_shape([Shape(S32, mask.dims)]), attributes), 0)


def _has_terms(done: Node, total: Node, counts: Node, *_: Node) -> Node:
    last = build.slice_along(counts, 0, counts.size - 1, counts.size)
    return build.compare("LT", done, build.reshape(last, ()))


def _add(done: Node, total: Node, counts: Node, a: Node, b: Node) -> Node:
    """`counts` has how many rows count, up to each. So the nth follows all whose count is n at most."""
    dims = max(cost.MASKED_ROWS, counts.size // cost.MASKED_TRIPS), counts.size
    wanted = build.add(build.iota(dims[:1], 0), done)
    is_before = build.compare("LE", build.broadcast(counts, dims, [1]), build.broadcast(wanted, dims, [0]))
    chosen = build.fold("add", build.convert(is_before, S32), [1])
    left, right = (build.take_along(x, chosen, 0) for x in (a, b))
    left = build.select(build.broadcast(build.compare("LT", chosen, counts.size), left.dims, [0]), left, 0)
    part = build.dot(left, right, ([0], [0]))
    total = build.add(total, part.with_operands(part.operands, Shape(total.type, total.dims)))
    return build.tuple_of([build.add(done, dims[0]), total, counts, a, b])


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
