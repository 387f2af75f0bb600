"""Dissolves stretches of small arrays into straight-line code, where that is clearly quicker than loops.

Each element becomes a term of its own. Constants are followed through them, common terms merge and dead ones
go, so a rotation or a Jacobian costs only what its nonzeros do. One dimension may stay whole, and go in the
lanes: a batch, a horizon's stages, or a Jacobian's tangents.

`regions` finds the stretches of `soluble` ops, `elements` runs one by `operations` on the `terms` of an
algebra, `listing` writes those out in an `order`, and `prices` says whether to keep the result, which
is one `straight` op.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from aotxla.hlo import build, internal
from aotxla.hlo.graph import Computation, Node
from aotxla.passes.dissolve import prices
from aotxla.passes.dissolve.elements import Elements
from aotxla.passes.dissolve.listing import listing
from aotxla.passes.dissolve.regions import Finder, Region, operand_strides
from aotxla.passes.dissolve.soluble import axes
from aotxla.passes.dissolve.terms import Liberties, Terms
from aotxla.passes.rewrite import map_bodies, map_nodes
from aotxla.passes.schedule.contraction import fusions
from aotxla.targets import cost
from aotxla.targets.processors import Target


@dataclass(eq=False)
class _Solution:
    region: Region
    operands: list[Node]
    listing: internal.Listing
    gain: float


def dissolve(
    computation: Computation, target: Target, liberties: Liberties, is_open: bool = False
) -> Computation:
    """Dissolves what pays in a computation, and in the bodies and branches inside it."""
    is_open |= any(x.shape.extents for x in computation.parameters)
    computation = map_bodies(computation, lambda body: dissolve(body, target, liberties, is_open))
    for _ in range(cost.DISSOLVING_ROUNDS):
        solutions = _Solver(computation, target, liberties, is_open).solutions()
        chosen: list[_Solution] = []
        taken: set[Node] = set()
        for solution in sorted(solutions, key=lambda x: -x.gain):
            if taken.isdisjoint(solution.region.members):
                taken.update(solution.region.members)
                chosen.append(solution)
        computation = _outline(computation, chosen) if chosen else computation
        # What is left of a region that has lost some members to a better one may still pay.
        if all(2 * len(taken & x.region.members.keys()) > len(x.region.members) for x in solutions):
            break
    return computation


@dataclass
class _Solver:
    computation: Computation
    target: Target
    liberties: Liberties
    is_open: bool  # a call may have less of any dimension, and only the lanes can stop early

    @cached_property
    def fused(self) -> Mapping[Node, Node]:
        """Unless rounding is free to change, each product is fused or not as it would be in its array."""
        return {} if self.liberties.is_inexact else fusions(self.computation)

    def solutions(self) -> list[_Solution]:
        found: list[_Solution] = []
        tried: set[frozenset[tuple[Node, int]]] = set()
        most_elements = cost.REGISTER_ELEMENTS if self.is_open else cost.DISSOLVED_ELEMENTS
        finder = Finder(self.computation, most_elements, cost.DISSOLVED_SUM[self.liberties.is_finite])
        rivals: dict[Node, _Solution] = {}
        for region in finder.regions(has_lanes=self.target.vector_bytes > 0):
            if (key := frozenset(region.members.items())) in tried:
                continue
            tried.add(key)
            before = prices.as_arrays(region, self.target)
            lost = sum(rival.gain for rival in {rivals[x] for x in region.members if x in rivals})
            least = min(cost.LEAST_DISSOLVING_GAIN, cost.KERNEL_OVERHEAD if region.extent > 1 else math.inf)
            allowed = min(before * cost.DISSOLVING_MARGIN, before - max(least, lost or -math.inf))
            # The options promise that products with zero go, so the smallest regions need not gain.
            is_small = before <= 2 * cost.LEAST_DISSOLVING_GAIN and region.extent == 1 and not lost
            is_promised = is_small and self.liberties.is_finite
            lenient = 2 * (before + cost.KERNEL_OVERHEAD) if is_promised else allowed
            if solved := self.solve(region, allowed, max(allowed, lenient)):
                found.append(_Solution(region, *solved, before - self.price(region, *solved)))
                rivals |= dict.fromkeys(region.members, found[-1])
        return found

    def price(self, region: Region, operands: list[Node], code: internal.Listing) -> float:
        return prices.as_listing(code, region, operands, self.target)

    def solve(
        self, region: Region, allowed: float, lenient: float
    ) -> tuple[list[Node], internal.Listing] | None:
        """The operands and the listing, unless it costs more than is allowed, or more than `lenient` if it
        has dropped a product."""
        if lenient <= cost.KERNEL_OVERHEAD:
            return None
        extent = region.extent
        width = min(self.target.lanes(node.type) for node in region.members)
        vectors = math.ceil(extent / width)
        # Constants that differ from row to row, as a Jacobian's seeds do, are followed vector by vector.
        is_written_out = self.liberties.is_finite and vectors <= cost.WRITTEN_VECTORS and _has_seeds(region)
        is_written_out &= not self.is_open
        lanes, trips = (min(width, extent), 1) if is_written_out else (extent, vectors)
        least = prices.at_least(region, width, cost.LEAST_SURVIVING_SHARE[self.liberties.is_finite])
        if least > lenient or least / trips > cost.DISSOLVED_TERMS:
            return None
        terms = Terms(self.liberties)
        elements = Elements(region, terms, lanes, self.fused)
        firsts = [min(first, extent - lanes) for first in range(0, extent, lanes)]
        stores = elements.stores(firsts, int(cost.TERMS_MADE * min(lenient, cost.DISSOLVED_TERMS)))
        if stores is None:
            return None
        code = listing(terms, stores, lanes, self.target.vector_bytes > 0)
        price = self.price(region, list(elements.operands), code)
        is_cheap = price <= (lenient if terms.has_dropped_product else allowed)
        is_kept = is_cheap and len(code.terms) <= cost.DISSOLVED_TERMS
        return _without_unread(list(elements.operands), code) if is_kept else None


def _has_seeds(region: Region) -> bool:
    """Whether its lanes read a constant that is zero in most of them, but not in all."""
    read = ((x, stride) for node in region.members for x, stride in region.reads(node) if stride)
    for x, stride in read:
        if x.opcode == "broadcast" and (strides := operand_strides(x, axes(x), stride, region.extent)):
            x, stride = x.operands[0], strides[0]
        if stride and x.opcode == "constant" and x.type.kind == "float":
            counts = np.count_nonzero(x.literal.array.reshape(-1, region.extent, stride), axis=1)
            if 0 < 2 * counts.max() < region.extent:
                return True
    return False


def _without_unread(operands: list[Node], code: internal.Listing) -> tuple[list[Node], internal.Listing]:
    read = sorted({term.detail[0] for term in code.terms if term.opcode == "load"})
    numbers = {old: new for new, old in enumerate(read)}
    terms = (
        term._replace(detail=(numbers[term.detail[0]], *term.detail[1:])) if term.opcode == "load" else term
        for term in code.terms
    )
    return [operands[number] for number in read], replace(code, terms=tuple(terms))


def _outline(computation: Computation, solutions: list[_Solution]) -> Computation:
    owners = {node: solution for solution in solutions for node in solution.region.outputs}
    needs = {x: owners[x].operands if x in owners else x.operands for x in computation.nodes}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as cycle:  # regions with different lanes may each need the other first
        least = min((owners[x] for x in cycle.args[1] if x in owners), key=lambda x: x.gain)
        return _outline(computation, [x for x in solutions if x is not least])
    results: dict[Node, Node] = {}

    def outline(node: Node, new: dict[Node, Node]) -> Node:
        if node in owners and node not in results:
            solution = owners[node]
            outputs = solution.region.outputs
            operands = [new.get(x, x) for x in solution.operands]
            op = internal.straight(operands, solution.listing, [x.shape for x in outputs])
            op.name, op.origin = outputs[-1].name, outputs[-1].origin
            for output, result in zip(outputs, build.elements(op)):
                result.name, result.origin = output.name, output.origin
                results[output] = result
        return results.get(node, new[node])

    return map_nodes(computation, outline, order=order)
