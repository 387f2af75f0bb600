"""What a region costs to run, as loops over its arrays and as straight-line code. Both count operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from aotxla.hlo import views
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE, Listing, Term
from aotxla.hlo.patterns import is_known
from aotxla.hlo.views import VIEWS
from aotxla.passes.dissolve import soluble, systems
from aotxla.passes.dissolve.regions import Region
from aotxla.passes.schedule.forecast import is_repeating
from aotxla.targets import cost
from aotxla.targets.processors import Target


def arithmetic(node: Node) -> int:
    """Of all its elements, one by one."""
    op = soluble.maker(node)
    if op.opcode == "routine":
        return 2 * systems.products(op) if node["index"] == 0 else 0
    if op.opcode == "cumulative":
        return node.size
    if soluble.is_indexed(op):  # each element is selected, or loaded on its own
        return cost.steps(op) * (1 if soluble.is_lookup(op) else soluble.choices(op))
    return cost.arithmetic(op) * (2 if op is not node else 1)


def as_arrays(region: Region, target: Target) -> float:
    """Where rows are long, loops are given the benefit of the doubt: their loads are taken to be free."""
    fused = _fused(region)
    computed = sum(_array(x, region, target, x in fused) for x in region.members if x.opcode not in VIEWS)
    loaded = (x for x in _loaded(region) if region.is_narrow and not cost.fits_registers(x))
    return computed + sum(x.size * _element(x, target, 1, moves=1) for x in loaded)


def _fused(region: Region) -> set[Node]:
    """The elementwise members that would be computed where they are read."""
    places: dict[Node, set[tuple[Node, bool]]] = {}  # the loops that compute each, with whether repeatedly
    for node in reversed(region.members):
        read = {place for x in region.graph[node] for place in places.get(x, [(soluble.maker(x), False)])}
        if node.opcode in VIEWS:
            places[node] = {(x, is_repeated or is_repeating(node)) for x, is_repeated in read}
        elif node.opcode in ELEMENTWISE and cost.is_likely_fused(node, len(read), any(x for _, x in read)):
            places[node] = read
    return set(places)


def _loaded(region: Region) -> dict[Node, int]:
    """The arrays from outside, each with its stride from lane to lane, which for a broadcast is left out."""
    read = (pair for node in region.members for pair in region.reads(node)[soluble.is_lookup(node) :])
    outside = ((x, stride) for x, stride in read if x not in region.members and not is_known(x))
    return dict((x.operands[0], 0) if x.opcode == "broadcast" else (x, stride) for x, stride in outside)


def _element(node: Node, target: Target, work: float, moves: int) -> float:
    """In a vector loop along the last dimension, or else along the others, which loads or stores so often."""
    lanes, last = target.lanes(node.type), next((n for n in reversed(node.dims) if n > 1), 1)
    price = partial(
        cost.vector_element, work, lanes=lanes, interleaved=cost.UNROLLED_INNER_EXTENT, terms=None
    )
    return min(price(last, accesses=[]), price(node.size // last, accesses=[(last, False)] * moves))


def _array(node: Node, region: Region, target: Target, is_fused: bool) -> float:
    users = list(map(soluble.maker, region.graph[node]))
    op = soluble.maker(node)
    if op.opcode == "routine":  # each row of each item is a short loop
        return arithmetic(node) / 2 + cost.KERNEL_OVERHEAD * (node.size // max(node.dims[-1:], default=1))
    if node.opcode != "dot" and (cost.fits_registers(node) or all(map(_is_unrolled_reduce, users))):
        is_loaded = node.size >= cost.VECTOR_ELEMENTS and any(map(_loads_vectors, users))
        return arithmetic(node) + is_loaded * cost.GATHER_COST * min(node.size, cost.REGISTER_ELEMENTS)
    if soluble.is_indexed(node):
        return cost.steps(node) * (1 if node.opcode == "gather" else cost.SCALAR_SLOWDOWN)
    computed = node.size * _element(node, target, arithmetic(node) / node.size, moves=not is_fused)
    if is_fused:
        return computed
    # The first loop that reads it in step stores it too.
    is_hosted = node.opcode in ELEMENTWISE and any(
        x.opcode in ELEMENTWISE or x.opcode == "reduce" for x in users
    )
    stored = _written(node, region) * _element(node, target, cost.MEMORY_COST, moves=1)
    return computed + stored + (0 if is_hosted else cost.KERNEL_OVERHEAD)


def _loads_vectors(user: Node) -> bool:
    return user.opcode in (*ELEMENTWISE, "concatenate") and not cost.fits_registers(user)


def _written(node: Node, region: Region) -> int:
    """An update of a large array that nothing else reads happens in place."""
    is_large_update = node.opcode == "dynamic-update-slice" and node.shape.bytes >= cost.REUSED_BYTES
    return (
        node.operands[1].size if is_large_update and len(region.graph[node.operands[0]]) == 1 else node.size
    )


def _is_unrolled_reduce(node: Node) -> bool:
    is_small = node.opcode == "reduce" and not node.shape.is_tuple and cost.fits_registers(node)
    return is_small and cost.is_short_reduce(node)


def at_least(region: Region, width: int, surviving: float) -> float:
    """Before any term is made: the stores, and a share of the loads and of the arithmetic."""

    def share(stride: int) -> float:
        return math.ceil(region.extent / width) / region.extent if stride else 1

    def accesses(x: Node, stride: int, is_store: bool) -> float:
        return x.size * share(stride) * _access(stride, is_store, width)

    members = region.members
    loads = sum(accesses(x, stride, False) for x, stride in _loaded(region).items())
    computed = sum(
        arithmetic(x) * (1 / width if x.opcode in cost.TRANSCENDENTAL else share(stride))
        for x, stride in members.items()
    )
    stores = sum(accesses(x, members[x], True) for x in region.outputs)
    price = stores + surviving * (loads + computed)
    return cost.KERNEL_OVERHEAD + price * _for_length(region, price / math.ceil(region.extent / width))


def as_listing(listing: Listing, region: Region, operands: Sequence[Node], target: Target) -> float:
    shares = [1.0] * listing.shared
    for start, limit in listing.bundles:
        count = limit - start
        shares[start:limit] = [math.ceil(count / target.lanes(listing.terms[start].type)) / count] * count
    once = sum(share * _term(term, 1) for share, term in zip(shares, listing.terms))
    each = (
        math.ceil(listing.lanes / (lanes := target.lanes(term.type))) * _term(term, lanes)
        for term in listing.terms[listing.shared :]
    )
    in_lanes = {operands[x.detail[0]] for x in listing.terms if x.opcode == "load" and x.detail[2]}
    gathered = sum(cost.GATHER_COST * x.size for x in map(views.source, in_lanes) if _is_in_locals(x))
    return cost.KERNEL_OVERHEAD + gathered + (once + sum(each)) * _for_length(region, len(listing.terms))


def _for_length(region: Region, terms: float) -> float:
    return 1 + cost.LONG_LISTING_COST * (min(1, terms / cost.LONG_LISTING) if region.is_narrow else 1)


def _is_in_locals(x: Node) -> bool:
    return cost.fits_registers(x) and x.opcode not in ("constant", "dot", "get-tuple-element", "parameter")


def _access(stride: int | None, is_store: bool, lanes: int) -> float:
    if stride in (0, 1) or lanes == 1:
        return 1
    return min(lanes, 1 + lanes * cost.vector_access(stride, is_store, lanes, cost.UNROLLED_INNER_EXTENT))


def _term(term: Term, lanes: int) -> float:
    if term.opcode in ("load", "store"):
        return _access(None if term.detail[3:] else term.detail[2], term.opcode == "store", lanes)
    return 0 if term.opcode in ("constant", "negate") else cost.operation(term.opcode, term.type)
