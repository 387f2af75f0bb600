"""The ops that only passes build. Every array in them is row-major, and no tuple nests.

loop(state..)             `while` on separate values. `condition` and `body` take one parameter for each,
                          and `body` returns a tuple of them, as the loop does.
switch(selector, x..)     `conditional` whose `branch_computations` all take every x and return a tuple.
routine(x..)              A call to a C function from the templates, once for each index of the first
                          `batch_rank` dimensions, which all operands and results share. Returns a tuple.
effect(token, x..)        Something that must happen, in order. Returns a tuple of a token and its results.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.shapes import Shape, tuple_shape


@dataclass(frozen=True)
class Routine:
    """A function of `templates/kernels/`, at one type and size.

    It returns nothing and takes `restrict` pointers to one batch item: the operands that are not updated,
    then the results, then the scratch arrays, whose contents it may not rely on.
    """

    macro: str  # "lu.getrf" is the macro getrf of templates/kernels/lu.c.j2
    arguments: tuple[tuple[str, Hashable], ...]  # passed to the macro by keyword
    work: int  # about how many arithmetic operations one call makes
    updates: tuple[tuple[int, int], ...] = ()  # (result, operand): the result starts as a copy of the operand
    scratch: tuple[Shape, ...] = ()
    shared: tuple[int, ...] = ()  # operands without batch dimensions, which every call gets whole


def routine(
    function: Routine, operands: Iterable[Node], results: Iterable[Shape], batch_rank: int, **callees: Computation
) -> Node:
    """Each callee, on scalars, becomes a C function whose name the macro gets under the same keyword."""
    attributes: dict[str, Any] = {"routine": function, "batch_rank": batch_rank, **callees}
    return Node("routine", tuple(operands), tuple_shape(results), attributes)


def loop(state: Sequence[Node], condition: Computation, body: Computation) -> Node:
    return Node("loop", tuple(state), tuple_shape(x.shape for x in state), {"condition": condition, "body": body})


def switch(selector: Node, operands: Iterable[Node], branches: Sequence[Computation]) -> Node:
    return Node("switch", (selector, *operands), branches[0].root.shape, {"branch_computations": tuple(branches)})
