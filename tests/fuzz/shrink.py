"""Makes a failing case smaller, one change at a time, for as long as it fails in the same way."""

import itertools
from dataclasses import replace

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node, postorder
from aotxla.hlo.parser import parse
from aotxla.hlo.printer import to_text

from .values import FIXED

_AT_ONCE = 4


def kind(fault):
    return fault and fault.split(":")[0]


def shrink(case, fault, judge):
    """After a success it goes on from the same position, since the changes before it have just failed."""
    position, has_shrunk = 0, False
    while True:
        candidates = list(itertools.islice(_smaller(case), position, position + _AT_ONCE))
        if not candidates and not has_shrunk:
            return case, fault
        if not candidates:
            position, has_shrunk = 0, False
            continue
        candidates = [make() for make in candidates]
        for candidate, found in zip(candidates, judge(candidates)):
            if kind(found) == kind(fault):
                case, fault, has_shrunk = candidate, found, True
                break
            position += 1


def _smaller(case):
    """Functions that make the candidates, since most are skipped."""
    module = parse(case.text)

    def edited(old, new):
        return lambda: replace(case, text=to_text(_replaced(module, old, new)))

    entry = module.entry
    results = list(entry.results)
    if len(results) > 1:
        yield from (
            edited(entry.root, build.tuple_of(results[:n] + results[n + 1 :])) for n in range(len(results))
        )
    else:
        earlier = (x for x in postorder(results)[:-1] if x.operands and _may_change(x))
        yield from (edited(entry.root, build.tuple_of([x])) for x in earlier)
    for computation in reversed(module.computations()):
        if computation.name.split(".")[0] not in ("main", "body", "branch"):
            continue
        for node in filter(_may_change, reversed(computation.nodes)):
            if node.operands and computation is entry:
                yield edited(node, build.parameter(0, node.shape))
            elif node.operands and node.opcode != "broadcast":
                yield edited(node, build.full(node.dims, 1, node.type))
            yield from (edited(node, x) for x in node.operands if x.shape == node.shape and _may_change(x))
    for name in case.thresholds:
        thresholds = {other: value for other, value in case.thresholds.items() if other != name}
        yield lambda thresholds=thresholds: replace(case, thresholds=thresholds)
    if case.math != "exact":
        yield lambda: replace(case, math="exact")
    if case.cache_divisor > 1:
        yield lambda: replace(case, cache_divisor=1)


def _may_change(node):
    return node.shape.is_array and not node.name.startswith(FIXED)


def _replaced(module, old, new):
    def rebuilt(computation):
        twins = {}
        for node in computation.nodes:
            twin = node.with_operands(twins[x] for x in node.operands) if node.operands else node
            if node.opcode == "while":
                twin = twin.with_operands(twin.operands, body=rebuilt(node["body"]))
            elif node.opcode == "conditional":
                branches = tuple(map(rebuilt, node["branch_computations"]))
                twin = twin.with_operands(twin.operands, branch_computations=branches)
            if node is old:
                twin = twins.get(new) or new.with_operands(twins.get(x, x) for x in new.operands)
            twins[node] = twin
        return Computation(computation.name, computation.parameters, twins[computation.root])

    root = rebuilt(module.entry).root
    # Parameters keep their numbers, and so their values. An unused one becomes a scalar.
    live = postorder([root])
    parameters = [
        x if x in live else Node("parameter", (), build.constant(False).shape, x.attributes)
        for x in module.entry.parameters
    ]
    for added in (x for x in live if x.opcode == "parameter" and x not in parameters):
        added.attributes = {"number": len(parameters)}
        parameters.append(added)
    before = module.entry.results
    kept = (
        [before.index(x) if x in before else None for x in new.operands]
        if old is module.entry.root
        else range(len(before))
    )
    aliases = {
        kept.index(result): number
        for result, number in module.aliases
        if result in kept and module.entry.parameters[number] in live
    }
    return Module(module.name, Computation("main", tuple(parameters), root), tuple(aliases.items()))
