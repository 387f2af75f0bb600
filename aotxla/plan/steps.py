"""A plan: the steps that run a computation, in order, and the home of each value that is stored.

A value is in one of three places. It is a set of C locals; or it is stored in a home; or it is nowhere,
because each step that reads it computes it anew. A reshape is always its operand.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.shapes import Shape

Kind = Literal[
    "unrolled",  # computes every element of its outputs into C locals
    "fusion",  # one loop nest that stores all its outputs
    "special",  # an op with an emitter of its own: control flow, an update in place, a routine
]

# How a computation hands back a result. A window is a part of a larger array, and need not be contiguous.
Delivery = Literal["registers", "memory", "window", "unchanged"]


@dataclass(frozen=True)
class Interface:
    """What a computation's caller has decided about its parameters and results."""

    register_parameters: frozenset[int]
    results: tuple[Delivery, ...]
    # For a result, the parameter that starts in its memory.
    shared: Mapping[int, int] = field(default_factory=dict)
    is_in_vector_loop: bool = False  # then it should be scalar code itself
    # For a result, a read-only parameter that may have its address.
    aliased: Mapping[int, int] = field(default_factory=dict)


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

    @property
    def needs(self) -> list[Node]:
        return [*self.reads, *self.seed_reads]


@dataclass(eq=False)
class Home:
    """Memory that holds one value after another: a parameter's, a result's, or else a temporary."""

    shape: Shape
    name: str
    parameter: int | None = None
    result: int | None = None


@dataclass
class Plan:
    computation: Computation
    interface: Interface
    steps: list[Step]
    registers: set[Node]
    homes: dict[Node, Home]

    @cached_property
    def wholes(self) -> dict[Node, Node]:
        """The concatenate or pad of each value that is written as a part of one."""
        return {part: step.node for step in self.steps for part in step.parts}
