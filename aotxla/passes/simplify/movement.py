"""Simplifies the ops that move data: chains of them become one, and those that move nothing go."""

from __future__ import annotations

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_splat, splat
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import S64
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


@RULES("slice", "dynamic-slice")
def slice_of_repeats(node: Node) -> Node | None:
    """A broadcast is the same wherever it is cut along the dimensions that it repeats."""
    x = node.operands[0]
    if x.opcode != "broadcast" or any(node.dims[d] != x.dims[d] for d in x["dimensions"]):
        return None
    return build.broadcast(x.operands[0], node.dims, x["dimensions"])


@RULES("add")
def add_in_place(node: Node) -> Node | None:
    """x + pad(small, 0) -> x with the sum in that part alone. This is the gradient of a slice."""
    for x, padded in (node.operands, node.operands[::-1]):
        if padded.opcode != "pad" or not is_splat(padded.operands[1], 0) or not cost.is_patch(padded):
            continue
        small, padding = padded.operands[0], padded["padding"]
        if any(gap for *_, gap in padding):
            small = build.pad(small, 0, [(0, 0, gap) for *_, gap in padding])
        corner = [low for low, *_ in padding]
        old = build.slice_of(x, ((low, low + size, 1) for low, size in zip(corner, small.dims)))
        return build.dynamic_update_slice(x, build.add(old, small), (build.constant(n, S64) for n in corner))
    return None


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


@RULES("select")
def select_inside_scatter(node: Node) -> Node | None:
    """select(p, scatter(x, i, u), x) -> scatter(x, select(p, i, -1), u), for p along batch dimensions."""
    condition, *choices = node.operands
    if cost.fits_registers(node) or condition.opcode != "broadcast":
        return None
    for updated, other in (choices, choices[::-1]):
        if updated.opcode != "scatter" or updated.operands[0] is not other:
            continue
        _, indices, updates = updated.operands
        batching = dict(zip(updated["input_batching_dims"], updated["scatter_indices_batching_dims"]))
        can_miss = indices.type.kind == "signed" and updated["scatter_dims_to_operand_dims"]
        if can_miss and batching.keys() >= set(condition["dimensions"]):
            places = [batching[d] for d in condition["dimensions"]]
            mask = build.broadcast(condition.operands[0], indices.dims, places)
            missing = build.select(mask, *(indices if choice is updated else -1 for choice in choices))
            return updated.with_operands([other, missing, updates])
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


@RULES(*cost.COSTLY)
def compute_before_gather(node: Node) -> Node | None:
    """f(x[i], y[i]) -> f(x, y)[i], for a costly f and indices that repeat, as the edges of a graph do."""
    cone, gathers = [node], []
    for x in cone:
        if x.opcode == "gather":
            gathers.append(x)
        elif x.opcode in ELEMENTWISE and x.dims == node.dims and len(cone) < cost.CHEAP_BODY:
            cone += [operand for operand in dict.fromkeys(x.operands) if operand not in cone]
        elif x.opcode != "broadcast" or x.operands[0].rank:
            return None
    ways = {(x.operands[0].dims, x.operands[1], frozenset(x.attributes.items())) for x in gathers}
    if len(ways) != 1 or 2 * gathers[0].operands[0].size > node.size:
        return None
    [(dims, indices, _)] = ways

    def before(x: Node) -> Node:
        if x.opcode == "gather":
            return x.operands[0]
        if x.opcode == "broadcast":
            return build.broadcast(x.operands[0], dims, ())
        return x.with_operands(map(before, x.operands), Shape(x.type, dims))

    return gathers[0].with_operands([before(node), indices], node.shape)
