"""The HLO graph. Nodes are never changed once built: a pass builds new ones.

Attributes have the names that HLO text gives them, and every attribute that has a default is present.
Lists of integers are tuples, callees are computations, and enumerations are their words. Besides:

    parameter     number                constant      value (a Literal, or nested tuples of them)
    slice         slice                 ((start, limit, stride), ..)
    pad           padding               ((low, high, interior), ..)
    conditional   branch_computations   true then false, if the selector is a pred
    compare       type                  "TOTALORDER", or None for the operands' usual order
    custom-call   backend_config        its raw text, without the quotes of a string
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from aotxla.hlo.literal import Literal
from aotxla.hlo.origin import Origin
from aotxla.hlo.ranks import Ranks
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import ElementType


class WindowDimension(NamedTuple):
    """One dimension of a `window=` attribute."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    lhs_dilate: int = 1
    rhs_dilate: int = 1
    rhs_reversal: bool = False


class DimensionLabels(NamedTuple):
    """A convolution's `dim_labels=`, as positions in each array."""

    lhs: tuple[int, ...]  # batch, feature, spatial..
    rhs: tuple[int, ...]  # output feature, input feature, spatial..
    result: tuple[int, ...]  # batch, feature, spatial..


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One instruction."""

    opcode: str
    operands: tuple[Node, ...]
    shape: Shape
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    origin: Origin | None = None
    titles: tuple[str, ...] = field(default=(), init=False)  # of its results, from passes/titles.py
    known_axes: tuple[Any, ...] | None = field(default=None, init=False)  # kept for dimensions.py

    def __repr__(self) -> str:
        return f"%{self.name or self.opcode} = {self.shape} {self.opcode}"

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def own_title(self) -> str:
        """What the user calls its value, if that is known."""
        if self.titles or self.opcode != "get-tuple-element":
            return self.titles[0] if self.titles else ""
        titles = self.operands[0].titles or ("",)
        return titles[min(int(self["index"]), len(titles) - 1)]

    @property
    def title(self) -> str:
        """What the C calls its value."""
        return self.own_title or self.name

    @property
    def type(self) -> ElementType:
        return self.shape.type

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def rank(self) -> int:
        return len(self.shape.dims)

    @property
    def size(self) -> int:
        return self.shape.size

    @property
    def literal(self) -> Literal:
        """Of a constant array."""
        literal: Literal = self.attributes["value"]
        return literal

    def callees(self) -> Iterator[Computation]:
        for value in self.attributes.values():
            if isinstance(value, Computation):
                yield value
            elif isinstance(value, tuple) and value and isinstance(value[0], Computation):
                yield from value

    def with_operands(self, operands: Iterable[Node], shape: Shape | None = None, **attributes: Any) -> Node:
        """The same instruction on other operands, with the given attributes changed."""
        merged = {**self.attributes, **attributes} if attributes else self.attributes
        return Node(self.opcode, tuple(operands), shape or self.shape, merged, self.name, self.origin)


@dataclass(eq=False, repr=False)
class Computation:
    name: str
    parameters: tuple[Node, ...]
    root: Node
    # Instructions that run whether or not the root needs them, in order: rng, custom calls with side
    # effects, and whatever calls a computation that has some. Flattening turns these into dependencies.
    effects: tuple[Node, ...] = ()

    def __repr__(self) -> str:
        return f"%{self.name}"

    @cached_property
    def nodes(self) -> list[Node]:
        """Every live instruction, each after its operands."""
        return postorder([*self.parameters, *self.effects, self.root])

    @property
    def results(self) -> tuple[Node, ...]:
        """The operands of a root `tuple`, or else the root alone."""
        return self.root.operands if self.root.opcode == "tuple" else (self.root,)


@dataclass(frozen=True)
class Module:
    name: str
    entry: Computation
    # (result, argument) pairs that may have the same address. Each counts array leaves, depth first.
    aliases: tuple[tuple[int, int], ...] = ()
    ranks: Ranks = field(default_factory=Ranks)  # of a partitioned module, which each of them runs

    def computations(self) -> list[Computation]:
        """Every computation that the entry reaches, each after those that it calls."""
        order: dict[Computation, None] = {}

        def visit(computation: Computation) -> None:
            for node in computation.nodes:
                for callee in node.callees():
                    if callee not in order:
                        visit(callee)
            order[computation] = None

        visit(self.entry)
        return list(order)

    def nodes(self) -> list[Node]:
        """Those of all its computations."""
        return [node for computation in self.computations() for node in computation.nodes]


def postorder(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, each after its operands."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for operand in stack[-1][1]:
            if operand not in seen:
                seen.add(operand)
                stack.append((operand, iter(operand.operands)))
                break
        else:
            if (node := stack.pop()[0]) is not None:
                order.append(node)
    return order


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The distinct users of each node of a postorder."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
    return users
