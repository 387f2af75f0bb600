"""What a region costs to run, as loops over its arrays and as straight-line code. Both count operations."""

from __future__ import annotations

import math

from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE, Listing, Term
from aotxla.hlo.patterns import is_known
from aotxla.hlo.views import VIEWS
from aotxla.passes.dissolve.regions import Region
from aotxla.targets import cost
from aotxla.targets.processors import Target


def as_arrays(region: Region, target: Target) -> float:
    return sum(_array(node, region, target) for node in region.members if node.opcode not in VIEWS)


def _array(node: Node, region: Region, target: Target) -> float:
    users = region.graph[node]
    if node.opcode != "dot" and (cost.fits_registers(node) or all(map(_is_unrolled_reduce, users))):
        return cost.arithmetic(node)
    # Vectors run along the last dimension, or else along another with their elements shuffled.
    lanes, last = target.lanes(node.type), next((n for n in reversed(node.dims) if n > 1), 1)
    width = last / math.ceil(last / lanes) if last >= cost.VECTOR_ELEMENTS else max(1, lanes / 2)
    is_read_in_step = all(x.opcode in ELEMENTWISE or x.opcode == "reduce" for x in users)
    is_fused = node.opcode in ELEMENTWISE and (is_read_in_step or len(users) == 1)
    stored = 0 if is_fused else cost.MEMORY_COST * _written(node, region) / width + cost.KERNEL_OVERHEAD
    return cost.arithmetic(node) / width + stored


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

    def accesses(x: Node, stride: int) -> float:
        return x.size * (share(stride) if stride <= 1 else 1)

    members = region.members
    read = {x: stride for node, stride in members.items() for x in node.operands if x not in members}
    loads = sum(x.size * share(stride) for x, stride in read.items() if not is_known(x))
    arithmetic = sum(
        cost.arithmetic(x) * (1 / width if x.opcode in cost.TRANSCENDENTAL else share(stride))
        for x, stride in members.items()
    )
    stores = sum(accesses(x, members[x]) for x in region.outputs)
    return cost.KERNEL_OVERHEAD + stores + surviving * (loads + arithmetic)


def as_listing(listing: Listing, target: Target) -> float:
    shares = [1.0] * listing.shared
    for start, limit in listing.bundles:
        count = limit - start
        shares[start:limit] = [math.ceil(count / target.lanes(listing.terms[start].type)) / count] * count
    once = sum(share * _term(term, 1) for share, term in zip(shares, listing.terms))
    each = (
        math.ceil(listing.lanes / (lanes := target.lanes(term.type))) * _term(term, lanes)
        for term in listing.terms[listing.shared :]
    )
    return cost.KERNEL_OVERHEAD + once + sum(each)


def _term(term: Term, lanes: int) -> int:
    if term.opcode in ("load", "store"):
        return lanes if term.detail[2] > 1 else 1
    return 0 if term.opcode in ("constant", "negate") else cost.operation(term.opcode, term.type)
