"""How the ops with emitters of their own read their operands."""

from __future__ import annotations

from collections.abc import Callable

from aotxla.hlo import index, internal, positions
from aotxla.hlo.counting import stacks
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index, Variable
from aotxla.hlo.patterns import is_invariant
from aotxla.hlo.views import VIEWS, unreshaped
from aotxla.plan.registers import carried_in_registers
from aotxla.plan.steps import Step
from aotxla.plan.uses import ELSEWHERE, SAME, Use, Uses
from aotxla.targets import cost


def multiply(uses: Uses, step: Step, node: Node) -> None:
    depth = node["depth_rank"]

    def is_rows(address: Index, axes: list[Variable]) -> bool:
        return all(index.stride(address, axis) is not None for axis in axes[-depth:])

    def is_columns(address: Index, axes: list[Variable]) -> bool:
        return is_rows(address, axes[:-1]) and (axes[-1].high == 0 or index.stride(address, axes[-1]) == 1)

    rows, *columns = node.operands
    for x in columns:
        uses.read_in_place(x, step, is_columns)
    if rows not in columns:
        uses.read_in_place(rows, step, is_rows)


def read_elements(uses: Uses, step: Step) -> None:
    for number, x in enumerate(step.node.operands):
        uses.read(x, step, uses.path(number), Use(x.size))


def run_listing(uses: Uses, step: Step) -> None:
    """An operand of which each lane reads only its own element may be overwritten, as in a fusion."""
    listing: internal.Listing = step.node["listing"]
    loads = (term.detail for term in listing.terms if term.opcode == "load")
    scattered = {number for number, *address in loads if address != [0, 1]}
    stores_early = listing.cuts or any(term.opcode == "store" for term in listing.terms[: listing.shared])
    for number, x in enumerate(step.node.operands):
        if stores_early or number in scattered or x.size != listing.lanes or unreshaped(x).opcode in VIEWS:
            uses.read_in_place(x, step, lambda address, axes: True)
        else:
            step.bases[x] = x
            uses.read_whole(x, step, SAME)


def assemble(uses: Uses, step: Step) -> None:
    """An operand that has loops of its own is written where it belongs; the others are generated there."""
    for number, x in enumerate(step.node.operands):
        if uses.estimates.ends_hero(x) and step.node.operands.count(x) == 1 and x.rank:
            uses.read_whole(x, step)
            step.parts.append(unreshaped(x))
        else:
            uses.read(x, step, uses.path(number), Use(x.size))


def update(uses: Uses, step: Step) -> None:
    count = len(step.outputs)
    for output, x in zip(step.outputs, step.node.operands):
        uses.seed(step, output, x)
    for x in step.node.operands[count:]:
        uses.read(x, step, ELSEWHERE, Use(x.size))


def scatter(uses: Uses, step: Step) -> None:
    """Short windows go one element at a time, so what costs much is computed beforehand, in vectors."""
    update(uses, step)
    windows = positions.Scattering(step.node)
    if windows.window.size < cost.VECTOR_ELEMENTS and windows.batch.size >= cost.SHORT_LOOP_ELEMENTS:
        for x in (windows.indices, *windows.updates):
            if uses.estimates.cone.get(unreshaped(x), 0) > cost.SCATTERED_BODY:
                uses.read_whole(x, step)


def call_routine(uses: Uses, step: Step) -> None:
    routine: internal.Routine = step.node["routine"]
    for result, operand in routine.updates:
        uses.seed(step, step.outputs[result], step.node.operands[operand])
    for number, x in enumerate(step.node.operands):
        if all(number != operand for _, operand in routine.updates):
            uses.read_whole(x, step)


def run_loop(uses: Uses, step: Step) -> None:
    loop, overwritten = step.node, stacks(step.node)
    state = zip(loop.operands, carried_in_registers(loop), step.outputs)
    for number, (x, in_registers, output) in enumerate(state):
        if in_registers or is_invariant(loop, number):
            uses.read_value(x, step, in_registers)
        elif number not in overwritten:
            uses.seed(step, output, x)


def pass_operands(uses: Uses, step: Step) -> None:
    for x, in_registers in zip(step.node.operands, carried_in_registers(step.node)):
        uses.read_value(x, step, in_registers and step.node.opcode != "effect")


def choose(uses: Uses, step: Step) -> None:
    condition, *arms = step.node.operands
    uses.read_value(condition.operands[0], step, in_registers=True)
    for x in arms:
        uses.read_whole(x, step)
    step.choices[step.node] = tuple(arms)


def pass_barrier(uses: Uses, step: Step) -> None:
    pass_operands(uses, step)
    passed = zip(step.outputs, step.node.operands, carried_in_registers(step.node))
    step.choices = {output: (x,) for output, x, in_registers in passed if not in_registers}


SPECIAL: dict[str, Callable[[Uses, Step], None]] = {
    "concatenate": assemble,
    "cumulative": read_elements,
    "dynamic-update-slice": update,
    "effect": pass_operands,
    "loop": run_loop,
    "routine": call_routine,
    "scatter": scatter,
    "straight": run_listing,
    "switch": pass_operands,
    "tiled": pass_operands,
}
