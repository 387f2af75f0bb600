"""Plans loops and switches, which pass arrays in and out by reference.

A callee leaves each result where it lies: in a parameter, in a constant, or in a temporary that the caller
lends it. Where that proves to be always one place, the result simply has that home.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.views import unreshaped
from aotxla.plan import lineage
from aotxla.plan.buffers import Assigner
from aotxla.plan.registers import carried_in_registers
from aotxla.plan.steps import Delivery, Home, Interface, Plan, Pool, Step
from aotxla.targets import cost

PlanCallee = Callable[[Computation, Interface], Plan]


def numbers(flags: Iterable[bool]) -> frozenset[int]:
    return frozenset(number for number, flag in enumerate(flags) if flag)


def _stand_in(assigner: Assigner, step: Step, like: Node, seed: Node | None = None) -> Node:
    node = build.parameter(0, like.shape, like.title)
    if seed:
        step.seeds[node] = seed
    step.stand_ins.append(node)
    assigner.house(step, node)
    return node


# Switches


def switch(assigner: Assigner, step: Step, plan_callee: PlanCallee) -> None:
    node, operands = step.node, step.node.operands[1:]
    stored = {n: x for n, x in enumerate(step.outputs) if x not in assigner.plan.registers}
    shared = _hand_over_operands(assigner, step, stored)
    results: list[Delivery] = ["reference" if n in stored else "registers" for n in range(len(step.outputs))]
    in_registers = numbers(carried_in_registers(node)[1:])
    interface = Interface(in_registers, tuple(results), shared, owned=frozenset(step.owned))
    step.callees = [plan_callee(branch, interface) for branch in node["branch_computations"]]

    lent: dict[int, list[Node]] = defaultdict(list)  # for each result; only one branch runs, so they share
    choices: dict[int, dict[Node, None]] = {n: {} for n in stored}
    for branch in step.callees:
        for n, output in stored.items():
            supply = iter(list(lent[n]))
            for holder in branch.holders(branch.computation.results[n]):
                home = branch.homes.get(holder)
                if home is None:
                    choice = holder
                elif home.parameter is not None:
                    choice = step.owned.get(home.parameter, operands[home.parameter])
                elif home in step.loans:
                    choice = step.loans[home]
                else:
                    choice = step.loans[home] = next(supply, None) or _stand_in(assigner, step, output)
                    lent[n] += [choice] * (choice not in lent[n])
                choices[n][choice] = None
    counts = Counter(x for found in choices.values() for x in found)
    own = set(step.stand_ins)
    for n, (first, *others) in choices.items():
        if not others and first in own and counts[first] == 1:
            assigner.settle(stored[n], assigner.homes[first])
        else:
            step.choices[stored[n]] = (first, *others)


def _hand_over_operands(assigner: Assigner, step: Step, stored: Iterable[int]) -> dict[int, int]:
    """Lets the branches overwrite the operands that go on as results. Returns one for each such result."""
    operands = step.node.operands[1:]
    counts = Counter(map(unreshaped, operands))
    shared: dict[int, int] = {}
    for result in stored:
        sources = lineage.of_switch(step.node, result)
        for number in sources.overwritten:
            x = unreshaped(operands[number])
            # A claim may copy, which only an update that would have to copy anyway can afford.
            is_free = (
                assigner.claimable(x) if number in sources.updated else assigner.is_spent(x, assigner.time)
            )
            if number not in step.owned and counts[x] == 1 and is_free:
                del step.reads[x]
                step.seed_reads.add(x)
                step.owned[number] = _stand_in(assigner, step, x, seed=x)
                shared.setdefault(result, number)
    return shared


# Loops


def loop(assigner: Assigner, step: Step, plan_callee: PlanCallee) -> None:
    node = step.node
    carried = carried_in_registers(node)
    results = tuple(_delivery(node, n, in_registers) for n, in_registers in enumerate(carried))
    shared = {n: n for n, delivery in enumerate(results) if delivery in ("memory", "reference")}
    interface = Interface(numbers(carried), results, shared, owned=frozenset(shared))
    while True:  # at first each carry is taken to have an array to itself
        body = plan_callee(node["body"], interface)
        groups = list(_groups(body))
        overlaps = {n: both for carries, _ in groups if (both := _overlap(body, carries)) for n in carries}
        if overlaps == interface.overlaps:
            break
        interface = replace(interface, overlaps=overlaps)
    step.callees = [plan_callee(node["condition"], Interface(numbers(carried), ("registers",))), body]

    for n, delivery in enumerate(results):
        if delivery == "unchanged" and not carried[n]:
            step.choices[step.outputs[n]] = (node.operands[n],)
    # A carry that stays in its own array is an ordinary update in place.
    moving = [(c, spares) for c, spares in groups if len(c) > 1 or spares or c[0] in overlaps]
    written = _written_parameters(body)
    for carries, _ in moving:
        for n in carries if written.isdisjoint(carries) else ():
            _borrow(assigner, step, step.outputs[n])
    for carries, spares in moving:
        _pool(assigner, step, carries, spares)


def _delivery(loop: Node, number: int, in_registers: bool) -> Delivery:
    if is_invariant(loop, number):
        return "unchanged"
    if in_registers:
        return "registers"
    return "memory" if cost.fits_registers(loop.operands[number]) else "reference"


def _groups(body: Plan) -> Iterator[tuple[list[int], list[Home]]]:
    """The carries that pass arrays among them, with the temporaries that become such arrays."""
    carries = [n for n, delivery in enumerate(body.interface.results) if delivery == "reference"]
    links: dict[Hashable, list[Hashable]] = defaultdict(list)
    for n in carries:
        for holder in (*body.holders(body.computation.results[n]), *body.interface.overlaps.get(n, ())):
            if (home := body.homes.get(holder)) and home.is_writable:
                other = home if home.parameter is None else home.parameter
                links[n].append(other)
                links[other].append(n)
    seen: set[Hashable] = set()
    for first in carries:
        if first not in seen:
            seen.add(first)
            group: list[Hashable] = [first]
            for member in group:
                group += [x for x in dict.fromkeys(links[member]) if x not in seen]
                seen.update(links[member])
            yield sorted(x for x in group if isinstance(x, int)), [x for x in group if isinstance(x, Home)]


def _overlap(body: Plan, carries: list[int]) -> tuple[Node, ...]:
    """What each of the carries may share its array with, if it can ever have to."""
    results, parameters = body.computation.results, body.computation.parameters
    before = dict.fromkeys(x for n in carries for x in body.interface.overlaps.get(n, ()))
    sources = [x for n in carries for x in body.sources(results[n])]
    read_only = [x for x in (*before, *sources) if x not in body.homes or not body.homes[x].is_writable]
    if before or read_only or len(set(sources)) < len(sources):
        return tuple(dict.fromkeys([*(parameters[n] for n in carries), *read_only]))
    return ()


def _written_parameters(plan: Plan) -> set[int | None]:
    parameters = set(plan.computation.parameters)
    claimed = (x for home in plan.homes.values() if home.claim for x in home.claim.sources)
    return {plan.homes[x].parameter for x in (*claimed, *(x for x in plan.homes if x not in parameters))}


def _borrow(assigner: Assigner, step: Step, output: Node) -> None:
    """A carry that the body only reads can start as a reference to its initial value, with no copy."""
    x = unreshaped(step.seeds[output])
    if x in step.seed_reads and not assigner.is_spent(x, assigner.time):
        del step.seeds[output]
        step.reads[x] = False


def _pool(assigner: Assigner, step: Step, carries: list[int], spares: list[Home]) -> None:
    body, operands, outputs = step.callees[1], step.node.operands, step.outputs
    for n in carries:
        if outputs[n] in step.seeds:
            step.owned[n] = _stand_in(assigner, step, outputs[n], seed=step.seeds.pop(outputs[n]))
    arrays = [step.owned[n] for n in carries if n in step.owned] if spares else []
    while spares and len(arrays) < len(carries) + len(spares):
        arrays.append(_stand_in(assigner, step, outputs[carries[0]]))
    step.pools.append(Pool(carries, spares, arrays))

    choices = [*arrays, *(step.owned.get(n, operands[n]) for n in carries)]
    for x in body.interface.overlaps.get(carries[0], ())[len(carries) :]:
        choices.append(x if x.opcode == "constant" else operands[x["number"]])
    step.choices |= dict.fromkeys((outputs[n] for n in carries), tuple(dict.fromkeys(choices)))
