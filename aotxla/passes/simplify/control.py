"""Simplifies loops, switches and barriers: short loops unroll, and nothing needless is passed or repeated."""

from __future__ import annotations

from collections.abc import Sequence

from aotxla.hlo import build, internal, views
from aotxla.hlo.counting import trip_count
from aotxla.hlo.graph import Computation, Node, postorder
from aotxla.hlo.patterns import is_invariant, is_literal, splat
from aotxla.hlo.types import PRED, TOKEN
from aotxla.hlo.views import VIEWS
from aotxla.passes.rewrite import Rules, Turn, inline, rebuilt, with_parameters
from aotxla.targets import cost

RULES = Rules()


@RULES("loop", turn=Turn.FIRST)
def unroll(node: Node) -> Node | None:
    trips, body = trip_count(node), node["body"]
    if trips is None or trips > cost.UNROLLED_LOOP_TRIPS:
        return None
    is_long = trips * len(body.nodes) > cost.UNROLLED_LOOP_NODES
    if trips > 1 and (is_long or any(map(_has_own_loops, body.nodes))):
        return None
    state = list(node.operands)
    for _ in range(trips):
        state = inline(body, state)
    return build.tuple_of(state)


def _has_own_loops(node: Node) -> bool:
    """Then trips would not fuse with one another, and unrolling would only add code."""
    is_pass = node.opcode in ("cumulative", "routine")
    is_pass |= node.opcode == "dot" and not node["lhs_batch_dims"]
    is_pass |= node.opcode == "reduce" and not cost.is_expression(node)
    is_large = any(x.size > cost.FOLDED_ELEMENTS for x in node.operands)
    return node.opcode in ("loop", "switch") or (is_pass and is_large)


@RULES("loop")
def separate_invariants(node: Node) -> Node | None:
    """Afterwards literals are inside the loop, and invariant work is ahead of it, carried last and once."""
    condition, body = node["condition"], node["body"]
    outside: dict[Node, Node] = {}  # the value ahead of the loop of each invariant node of the body
    for parameter, result, initial in zip(body.parameters, body.results, node.operands):
        if result is parameter or _same_scalar(result, initial):
            outside[parameter] = initial
    varying = [number for number, parameter in enumerate(body.parameters) if parameter not in outside]
    outside |= {p: outside[twin] for p, twin in zip(condition.parameters, body.parameters) if twin in outside}

    root = build.tuple_of(body.results[number] for number in varying)
    needed = postorder([root, condition.root])
    hoisted = _invariant_frontier(needed, outside)
    carried = [*dict.fromkeys(outside[x] for x in hoisted if not is_literal(outside[x]))]
    state = [*(node.operands[number] for number in varying), *carried]
    if state == list(node.operands) and all(is_invariant(node, n) for n in range(len(varying), len(state))):
        return None

    def remade(old: Computation, result: Node) -> Computation:
        parameters = build.parameters_for(state)
        inside = dict(zip(carried, parameters[len(varying) :]))
        values = {x: inside.get(outside[x], outside[x]) for x in hoisted}
        values |= {old.parameters[number]: parameter for number, parameter in zip(varying, parameters)}
        new = with_parameters(old, parameters, values, result)
        if old is condition:
            return new
        return Computation(new.name, new.parameters, build.tuple_of([*new.results, *inside.values()]))

    results = iter(
        build.elements(internal.loop(state, remade(condition, condition.root), remade(body, root)))
    )
    return build.tuple_of(outside[p] if p in outside else next(results) for p in body.parameters)


def _same_scalar(a: Node, b: Node) -> bool:
    values = splat(a), splat(b)
    return values[0] is not None and values[1] is not None and values[0].tobytes() == values[1].tobytes()


def _invariant_frontier(nodes: Sequence[Node], outside: dict[Node, Node]) -> list[Node]:
    """Extends `outside` to invariant work, and returns the part of it that the rest of the loop reads.

    Views and literals cost nothing where they are, and would have to be stored if they were carried.
    """
    free: set[Node] = set()
    for node in nodes:
        movable = node.opcode not in ("barrier", "parameter", "tuple") and node.type is not TOKEN
        movable |= node.opcode == "after-all"  # a fresh token orders nothing
        if movable and all(x in outside for x in node.operands) and _surely_ends(node):
            outside[node] = rebuilt(node, outside)
            grows = node.size > max([cost.FOLDED_ELEMENTS, *(_source_size(x) for x in node.operands)])
            if (
                not node.operands
                or node.opcode in VIEWS
                or node.shape.is_tuple
                or (grows and node.opcode != "store")
            ):
                free.add(node)
    frontier: dict[Node, None] = {}
    staying = {node for node in nodes if node not in outside} | {nodes[-1]}
    for node in reversed(nodes):
        if node in staying:
            if node in outside and node not in free:
                frontier[node] = None
            else:
                staying.update(node.operands)
    return sorted(frontier, key=lambda x: x["number"] if x.opcode == "parameter" else len(outside))


def _surely_ends(node: Node) -> bool:
    """Ahead of a loop it would run even if that loop makes no trips."""
    if node.opcode == "loop" and trip_count(node) is None:
        return False
    return all(_surely_ends(inner) for callee in node.callees() for inner in callee.nodes)


def _source_size(node: Node) -> int:
    while node.opcode in ("broadcast", "reshape"):
        node = node.operands[0]
    return 0 if node.opcode == "iota" else node.size


@RULES("switch", turn=Turn.FIRST)
def take_known_branch(node: Node) -> Node | None:
    selector, *operands = node.operands
    branches = node["branch_computations"]
    known = splat(selector)
    if known is None and len(branches) > 1:
        return None
    number = int(not known) if selector.type is PRED else int(known or 0)
    return build.tuple_of(inline(branches[number if 0 <= number < len(branches) else -1], operands))


@RULES("switch")
def pass_less(node: Node) -> Node | None:
    """Each operand is passed once, if it is read and is no literal. What no branch changes goes round."""
    selector, *operands = node.operands
    branches: Sequence[Computation] = node["branch_computations"]
    unchanged: dict[int, Node] = {}
    for number, choices in enumerate(zip(*(branch.results for branch in branches))):
        sources = {operands[x["number"]] if x.opcode == "parameter" else None for x in choices}
        if len(sources) == 1 and (source := sources.pop()):
            unchanged[number] = source
    roots = [build.tuple_of(x for n, x in enumerate(b.results) if n not in unchanged) for b in branches]
    read = {operands[x["number"]] for r in roots for x in postorder([r]) if x.opcode == "parameter"}
    passed = [x for x in dict.fromkeys(operands) if x in read and not is_literal(x)]
    if passed == operands and not unchanged:
        return None

    def remade(branch: Computation, root: Node) -> Computation:
        inside = dict(zip(passed, build.parameters_for(passed)))
        values = {parameter: inside.get(x, x) for parameter, x in zip(branch.parameters, operands)}
        return with_parameters(branch, list(inside.values()), values, root)

    results = iter(build.elements(internal.switch(selector, passed, list(map(remade, branches, roots)))))
    return build.tuple_of(unchanged.get(n) or next(results) for n in range(len(node.shape.elements)))


@RULES("barrier")
def hold_back_less(node: Node) -> Node | None:
    """barrier(view(x), large constant, y, y) -> view(x'), the constant, y', y' for x', y' = barrier(x, y)"""
    sources = [_held(x) for x in node.operands]
    held = [*dict.fromkeys(x for x in sources if x)]
    if held == list(node.operands):
        return None
    after = dict(zip(held, build.elements(internal.barrier(held))))

    def result(x: Node, source: Node | None) -> Node:
        if source is None:
            return x
        return after[x] if source is x else x.with_operands([after[source], *x.operands[1:]])

    return build.tuple_of(map(result, node.operands, sources))


def _held(x: Node) -> Node | None:
    """What passes the barrier for x. A part of a temporary does so itself, so that the rest can be freed."""
    if cost.fits_registers(x):
        return x
    if is_literal(x):
        return None
    if x.opcode not in VIEWS:
        return x
    source, whole = x.operands[0], views.source(x)
    return source if source.size <= x.size or whole.opcode in ("constant", "parameter") else x
