"""Which of the arrays that would fit in C locals are better off as a vector or two in memory.

Elementwise ops that feed one another decide together, since moving between scalars and vectors is not free.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from aotxla.hlo import views
from aotxla.hlo.graph import Computation, Node, users_of
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.views import unreshaped
from aotxla.targets import cost

_known: WeakKeyDictionary[Computation, set[Node]] = WeakKeyDictionary()


def vectorised(computation: Computation) -> set[Node]:
    if computation not in _known:
        _known[computation] = _decide(computation)
    return _known[computation]


def carried_in_registers(node: Node) -> list[bool]:
    """For each operand of a loop, a switch or a tiling: whether it is passed as C locals."""
    small = [cost.fits_registers(x) for x in node.operands]
    if node.opcode != "loop":
        return small
    body = node["body"]
    return [fits and unreshaped(result) not in vectorised(body) for fits, result in zip(small, body.results)]


def _decide(computation: Computation) -> set[Node]:
    users = users_of(computation.nodes)
    candidates = [
        node
        for node in computation.nodes
        if node.opcode in ELEMENTWISE and cost.VECTOR_ELEMENTS <= node.size <= cost.REGISTER_ELEMENTS
    ]
    chosen = {node for node in computation.nodes if _has_loops(node)}
    unvisited = set(candidates)
    for first in candidates:
        if first in unvisited:
            component = _connected(first, unvisited, users)
            if _pays(component, users, chosen):
                chosen |= component
    return chosen


def _has_loops(node: Node) -> bool:
    source = node.operands[0] if node.opcode == "get-tuple-element" else node
    return source.opcode == "matmul" or (source.opcode == "reduce" and not cost.is_short_reduce(source))


def _connected(first: Node, unvisited: set[Node], users: dict[Node, list[Node]]) -> set[Node]:
    component, stack = {first}, [first]
    unvisited.remove(first)
    while stack:
        node = stack.pop()
        for neighbour in unvisited.intersection((*node.operands, *users[node])):
            unvisited.remove(neighbour)
            component.add(neighbour)
            stack.append(neighbour)
    return component


def _pays(component: set[Node], users: dict[Node, list[Node]], vectors: set[Node]) -> bool:
    sources = {views.source(x) for node in component for x in node.operands if x not in component}
    gathered = [x for x in sources if x.size > 1 and _is_scalars(x, vectors)]
    scattered = [node for node in component if any(user not in component for user in users[node])]
    size = next(iter(component)).size
    work = sum(cost.operation(node.opcode, node.operands[0].type) for node in component)
    overhead = 0 if sources & vectors else cost.KERNEL_OVERHEAD
    return size * work >= size * (cost.GATHER_COST * len(gathered) + len(scattered)) + overhead


def _is_scalars(node: Node, vectors: set[Node]) -> bool:
    return (
        cost.fits_registers(node)
        and node not in vectors
        and node.opcode not in ("constant", "iota", "parameter")
    )
