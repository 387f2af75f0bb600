"""Finds the first instruction whose compiled value differs from the reference's.

Making every value a result would undo the fusion that may be at fault. So the search cuts the computation
in two, compiles the first part with only the values that the second reads, and bisects on the cut.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from aotxla.calls.leaves import Array
from aotxla.frontends.model import array_leaves
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.tools import compare
from aotxla.tools.excerpts import excerpt
from aotxla.tools.references import Reference

_SEARCHED_ITERATIONS = 1000

Run = Callable[[Sequence[Array]], list[Array]]


class Finding(NamedTuple):
    node: Node
    difference: str
    context: tuple[str, ...] = ()  # the calls and loops round it, from the inside out


@dataclass(frozen=True)
class Search:
    compile: Callable[[Module], Run]
    reference: Reference
    tolerance: float | None

    def first_difference(self, computation: Computation, arguments: Sequence[Array]) -> Finding | None:
        nodes = computation.nodes
        last_use = {x: position for position, node in enumerate(nodes) for x in node.operands}
        last_use[computation.root] = len(nodes)

        @cache
        def difference_after(cut: int) -> str | None:
            live = [node for node in nodes[: cut + 1] if last_use.get(node, 0) > cut]
            return self._difference(computation, live, arguments)

        cuts = range(len(nodes))
        cut = bisect.bisect_left(cuts, True, key=lambda cut: difference_after(cut) is not None)
        difference = difference_after(cut) if cut in cuts else None
        if difference is None:
            return None

        node = nodes[cut]
        for context, callee, inner_arguments in self._suspects(computation, node, arguments):
            if inner := self.first_difference(callee, inner_arguments):
                return inner._replace(context=(*inner.context, context))
        return Finding(node, difference)

    def _difference(
        self, computation: Computation, values: Sequence[Node], arguments: Sequence[Array]
    ) -> str | None:
        names = [
            f"%{value.name}" + "".join(f"{{{index}}}" for index in path)
            for value in values
            for path in value.shape.array_paths()
        ]
        module = excerpt(computation, values)
        return self._compare(names, self.compile(module)(arguments), self.reference.run(module, arguments))

    def _compare(self, names: Sequence[str], actual: list[Array], expected: list[Array]) -> str | None:
        found = (compare.difference(*leaf, self.tolerance) for leaf in zip(names, actual, expected))
        return next(filter(None, found), None)

    def _suspects(
        self, computation: Computation, node: Node, arguments: Sequence[Array]
    ) -> Iterator[tuple[str, Computation, list[Array]]]:
        """The run of a callee that may hold the fault, on the reference's values."""

        def values_of(nodes: Sequence[Node]) -> list[Array]:
            return self.reference.run(excerpt(computation, nodes), arguments) if array_leaves(nodes) else []

        if node.opcode == "call":
            yield f"%{node.name}", next(node.callees()), values_of(node.operands)
        elif node.opcode == "conditional":
            (selector,), branches = values_of(node.operands[:1]), node["branch_computations"]
            taken = int(not selector) if selector.dtype == bool else int(selector)
            taken = taken if 0 <= taken < len(branches) else len(branches) - 1
            yield f"branch {taken} of %{node.name}", branches[taken], values_of([node.operands[1 + taken]])
        elif node.opcode == "while":
            yield from self._wrong_iteration(node, values_of(node.operands))

    def _wrong_iteration(
        self, loop: Node, state: list[Array]
    ) -> Iterator[tuple[str, Computation, list[Array]]]:
        condition, body = (excerpt(loop[key], [loop[key].root]) for key in ("condition", "body"))
        compiled_body = self.compile(body)
        for iteration in range(_SEARCHED_ITERATIONS):
            if not self.reference.run(condition, state)[0]:
                return
            following = self.reference.run(body, state)
            if self._compare([loop.name] * len(state), compiled_body(state), following):
                yield f"iteration {iteration} of %{loop.name}", loop["body"], state
                return
            state = following
