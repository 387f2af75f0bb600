"""A plan: the steps that run a computation, in order, and the home of each value that is stored.

A value is in one of four places. It is a set of C locals; or it is stored in a home; or it is a reference to
one of some stored values, its sources; or it is nowhere, because each step that reads it computes it anew.
A reshape is always its operand.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index
from aotxla.hlo.shapes import Shape
from aotxla.hlo.views import unreshaped
from aotxla.plan.schedule.records import Nest, Product, Scatter, Schedule, Share

Kind = Literal[
    "unrolled",  # computes every element of its outputs into C locals
    "fusion",  # one loop nest that stores all its outputs
    "reference",  # passes on stored values, and touches none of their elements
    "special",  # an op with an emitter of its own: control flow, an update in place, a routine
]

# How a computation hands back a result. A window is a part of a larger array, and need not be contiguous.
# A reference is to wherever the result happens to lie.
Delivery = Literal["registers", "memory", "window", "reference", "unchanged"]


@dataclass(frozen=True)
class Interface:
    """What a computation's caller has decided about its parameters and results."""

    register_parameters: frozenset[int]
    results: tuple[Delivery, ...]
    # For a result, the parameter that starts in its memory, or in which a reference had best be built.
    shared: Mapping[int, int] = field(default_factory=dict)
    # For a result, a read-only parameter that may have its address.
    aliased: Mapping[int, int] = field(default_factory=dict)
    owned: frozenset[int] = frozenset()  # the parameters that it may overwrite
    # For an owned parameter that may share its memory, all the parameters and constants that might.
    overlaps: Mapping[int, tuple[Node, ...]] = field(default_factory=dict)


class Pool(NamedTuple):
    """Arrays in which some of a loop's carries take turns."""

    carries: list[int]
    spares: list[Home]  # of the body, each of which gets an array that no carry holds as the trip begins
    arrays: list[Node]  # as many as the carries and the spares, or none if there are no spares


@dataclass(eq=False)
class Step:
    kind: Kind
    node: Node
    outputs: list[Node]
    position: int  # in an order in which every step follows those that it reads
    # A reduce or matmul whose loops a fusion runs. Outputs are computed from each of its finished elements.
    hero: Node | None = None
    side_outputs: list[Node] = field(default_factory=list)  # stored as a reduce reads its operand's elements
    # What it reads that is stored or in locals, and whether only ever at the offset that it is writing.
    reads: dict[Node, bool] = field(default_factory=dict)
    seeds: dict[Node, Node] = field(default_factory=dict)  # output -> the value that it holds to begin with
    # Operands of a concatenate or a pad that their own steps write straight into its result.
    parts: list[Node] = field(default_factory=list)
    seed_reads: set[Node] = field(default_factory=set)  # read only to fill those outputs
    # For an operand of a matmul, the array that it is read from in place.
    bases: dict[Node, Node] = field(default_factory=dict)
    in_place: bool = False  # a fusion that overwrites something that it reads
    callees: list[Plan] = field(default_factory=list)
    # For each output that is a reference, the values of which it is one.
    choices: dict[Node, tuple[Node, ...]] = field(default_factory=dict)
    # Values outside the graph, which stand for the memory that a loop or a switch gives its callees.
    stand_ins: list[Node] = field(default_factory=list)
    owned: dict[int, Node] = field(default_factory=dict)  # what is passed for an operand that they overwrite
    loans: dict[Home, Node] = field(default_factory=dict)  # where a branch's temporary is a result
    pools: list[Pool] = field(default_factory=list)
    # The scheduler's part: the step's own loops, and those that write a seed, an update or a part of it.
    schedule: Schedule | None = None
    writes: Mapping[Node, Nest] = field(default_factory=dict)
    margins: Sequence[tuple[Node, Sequence[Index]]] = ()  # of a pad, each with its corner

    @property
    def stores_last(self) -> bool:
        """Whether it loads all that an element needs before it stores that, and so can work in place."""
        return self.kind == "fusion" or self.node.opcode == "straight"

    @property
    def needs(self) -> list[Node]:
        return [*self.reads, *self.seed_reads]

    @property
    def shares(self) -> list[Share]:
        """Those of its own kernels."""
        own = self.schedule
        if isinstance(own, Scatter):
            own = own.share or own.window
        if isinstance(own, Product):
            own = own.share
        nests = (nest for nest in (own, *self.writes.values()) if isinstance(nest, Nest))
        boxes = [box.share for nest in nests for box in nest.boxes]
        return [own, *boxes] if isinstance(own, Share) else boxes


class Claim(NamedTuple):
    """Copy on write: a home is the memory of its seed, unless at run time a rival has that address too."""

    rivals: tuple[Node, ...]  # the values that must stay intact
    sources: tuple[Node, ...]  # those of the seed whose memory it may so become


@dataclass(eq=False)
class Home:
    """Memory that holds one value after another: a parameter's, a result's, or else a temporary."""

    shape: Shape
    name: str
    parameter: int | None = None
    result: int | None = None
    is_writable: bool = True
    claim: Claim | None = None


@dataclass
class Plan:
    computation: Computation
    interface: Interface
    steps: list[Step]
    registers: set[Node]
    homes: dict[Node, Home]
    references: dict[Node, tuple[Node, ...]]  # the sources of each

    def sources(self, node: Node) -> tuple[Node, ...]:
        """The stored values or constants of which the node is one."""
        node = unreshaped(node)
        return self.references.get(node, (node,))

    def holders(self, node: Node) -> tuple[Node, ...]:
        """The values in whose own memory the node may lie: its sources, and those that they may claim."""
        found: dict[Node, bool] = {}
        pending = list(self.sources(node))
        for x in pending:
            if x not in found:
                claim = self.homes[x].claim if x in self.homes else None
                found[x] = claim is None or bool(claim.rivals)  # with no rival, a claim cannot fail
                pending += claim.sources if claim else ()
        return tuple(x for x, has_memory in found.items() if has_memory)

    @cached_property
    def wholes(self) -> dict[Node, Node]:
        """The concatenate or pad of each value that is written as a part of one."""
        return {part: step.node for step in self.steps for part in step.parts}
