"""Simplifies the ops that move data: chains of them become one, and those that move nothing go."""

from __future__ import annotations

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import splat
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import Rules
from aotxla.targets import cost

RULES = Rules()


def _long_dims(node: Node) -> list[int]:
    return [d for d, size in enumerate(node.dims) if size != 1]


def _unit_reshape(node: Node) -> dict[int, int] | None:
    """For a reshape that only adds or drops dimensions of size 1: where each of the operand's others goes."""
    if node.opcode != "reshape":
        return None
    [x] = node.operands
    before, after = _long_dims(x), _long_dims(node)
    return dict(zip(before, after)) if [x.dims[d] for d in before] == [node.dims[d] for d in after] else None


def _broadcast(x: Node, dims: tuple[int, ...], places: dict[int, int]) -> Node:
    """A broadcast that puts each long dimension of x in its place."""
    long = _long_dims(x)
    return build.broadcast(build.reshape(x, [x.dims[d] for d in long]), dims, [places[d] for d in long])


@RULES(*VIEWS)
def view_of_splat(node: Node) -> Node | None:
    match node.operands[0]:
        case Node("broadcast", [scalar]) if scalar.rank == 0:
            return build.broadcast(scalar, node.dims, ())
    return None


@RULES("reshape")
def merge_reshapes(node: Node) -> Node | None:
    [x] = node.operands
    if x.opcode == "reshape" or x.dims == node.dims:
        return build.reshape(x.operands[0] if x.opcode == "reshape" else x, node.dims)
    if x.opcode == "broadcast" and (moved := _unit_reshape(node)) is not None:
        return _broadcast(x.operands[0], node.dims, {d: moved[to] for d, to in enumerate(x["dimensions"])})
    return None


@RULES("broadcast")
def merge_broadcasts(node: Node) -> Node | None:
    """Afterwards a broadcast's operand has no dimension of size 1, and is smaller than its result."""
    [x], places = node.operands, node["dimensions"]
    if x.size == node.size:
        return build.reshape(build.transpose(x, build.inverse(places)), node.dims)
    if 1 in x.dims:
        return _broadcast(x, node.dims, dict(enumerate(places)))
    if x.opcode == "broadcast":
        return build.broadcast(x.operands[0], node.dims, [places[d] for d in x["dimensions"]])
    return None


@RULES("transpose")
def merge_transposes(node: Node) -> Node | None:
    [x], order = node.operands, node["dimensions"]
    if [d for d in order if x.dims[d] != 1] == _long_dims(x):
        return build.reshape(x, node.dims)
    if x.opcode == "transpose":
        return build.transpose(x.operands[0], [x["dimensions"][d] for d in order])
    if x.opcode == "broadcast":
        return build.broadcast(x.operands[0], node.dims, [order.index(d) for d in x["dimensions"]])
    if (moved := _unit_reshape(x)) is not None and (inner := x.operands[0]).opcode == "transpose":
        sources = {to: inner["dimensions"][d] for d, to in moved.items()}
        long = [sources[d] for d in order if d in sources]
        return build.reshape(
            build.transpose(inner.operands[0], [*long, *other_dims(inner.rank, long)]), node.dims
        )
    return None


@RULES("reverse")
def merge_reverses(node: Node) -> Node | None:
    [x], reversed_dims = node.operands, {d for d in node["dimensions"] if node.dims[d] > 1}
    if x.opcode == "reverse":
        return build.reverse(x.operands[0], sorted(reversed_dims ^ set(x["dimensions"])))
    return None if reversed_dims else x


@RULES("slice", "dynamic-slice", "windows")
def view_everything(node: Node) -> Node | None:
    [x, *_] = node.operands
    return build.reshape(x, node.dims) if node.dims[: x.rank] == x.dims and node.size == x.size else None


@RULES("slice")
def merge_slices(node: Node) -> Node | None:
    [x], bounds = node.operands, list(node["slice"])
    if x.opcode == "slice":
        ranges = (range(*inner)[slice(*outer)] for inner, outer in zip(x["slice"], bounds))
        return build.slice_of(x.operands[0], ((r[0], r[-1] + 1, r.step) for r in ranges))
    if x.opcode == "concatenate":
        [along] = x["dimensions"]
        start, limit, stride = bounds[along]
        for part in x.operands:
            if start >= 0 and limit <= part.dims[along]:
                bounds[along] = start, limit, stride
                return build.slice_of(part, bounds)
            start, limit = start - part.dims[along], limit - part.dims[along]
    return None


@RULES("dynamic-slice")
def slice_at_constant(node: Node) -> Node | None:
    x, *starts = node.operands
    known = [0 if whole == part else splat(start) for start, whole, part in zip(starts, x.dims, node.dims)]
    if any(start is None for start in known):
        return None
    firsts = (min(max(int(start), 0), whole - part) for start, whole, part in zip(known, x.dims, node.dims))
    return build.slice_of(x, ((first, first + size, 1) for first, size in zip(firsts, node.dims)))


@RULES("dynamic-update-slice")
def update_everything(node: Node) -> Node | None:
    return node.operands[1] if node.operands[1].dims == node.dims else None


@RULES("select")
def select_inside_update(node: Node) -> Node | None:
    """select(p, update(x, u), x) -> update(x, select(p, u, the same part of x)), which happens in place."""
    condition, *choices = node.operands
    if cost.fits_registers(node) or condition.opcode != "broadcast" or condition.operands[0].rank:
        return None
    for updated, other in (choices, choices[::-1]):
        if updated.opcode == "dynamic-update-slice" and updated.operands[0] is other:
            _, update, *starts = updated.operands
            old = build.dynamic_slice(other, starts, update.dims)
            parts = (update if choice is updated else old for choice in choices)
            return build.dynamic_update_slice(other, build.select(condition.operands[0], *parts), starts)
    return None


@RULES("pad")
def pad_by_nothing(node: Node) -> Node | None:
    x, padding = node.operands[0], node["padding"]
    if any(low > 0 or high > 0 or (gap and n > 1) for (low, high, gap), n in zip(padding, x.dims)):
        return None
    return build.slice_of(x, ((-low, n + high, 1) for (low, high, _), n in zip(padding, x.dims)))


@RULES("concatenate")
def concatenate_less(node: Node) -> Node | None:
    parts = [x for x in node.operands if x.size]
    if len(parts) == 1:
        return parts[0]
    return node.with_operands(parts) if len(parts) < len(node.operands) else None


@RULES(*ELEMENTWISE)
def compute_before_broadcast(node: Node) -> Node | None:
    """op(broadcast(x), broadcast(y)) -> broadcast(op(x, y))"""
    if any(x.rank != node.rank for x in node.operands) and node.opcode in ("clamp", "select"):
        return node.with_operands(x if x.rank else build.broadcast(x, node.dims, ()) for x in node.operands)
    if any(x.opcode != "broadcast" or x.dims != node.dims for x in node.operands):
        return None
    kept = sorted({d for x in node.operands for d in x["dimensions"]})
    dims = tuple(node.dims[d] for d in kept)
    if len(kept) == len(_long_dims(node)):
        return None
    small = (build.broadcast(x.operands[0], dims, map(kept.index, x["dimensions"])) for x in node.operands)
    return build.broadcast(node.with_operands(small, Shape(node.type, dims)), node.dims, kept)
