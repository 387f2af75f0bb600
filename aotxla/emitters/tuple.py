"""The tuple emitter: a select, a conditional's result and a loop's carry move pointers, never data.

`tuple` and `get-tuple-element` themselves leave nothing to emit, since flattening makes each element a value
of its own. What moves at run time is an element's address, or its values if it is small enough for C locals.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from aotxla.emitters import updates
from aotxla.emitters.elemental import Elemental
from aotxla.emitters.places import Memory, Place, Registers
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32, F64, OPAQUE, PRED, TOKEN, ElementType
from aotxla.loops import ir
from aotxla.loops.ir import Buffer, Value
from aotxla.loops.scalars import Scalars
from aotxla.plan.steps import Step


class Slot:
    """C variables that take a value across control flow: the address of one of `choices`, or its elements."""

    def __init__(self, b: Scalars, node: Node, name: str, choices: Sequence[Memory]) -> None:
        self.b, self.name, self.arrays = b, name, _arrays(choices)
        type, count = (OPAQUE, 1) if choices else (node.type, node.size * (node.type is not TOKEN))
        self.variables = [b.local(type, 1, name) for _ in range(count)]

    def assign(self, source: Place) -> None:
        if self.arrays:
            self.b.store(
                self.variables[0], 0, _on_pointers(self.b, OPAQUE, "address", [source.stored(self.b)])
            )
            return
        assert isinstance(source, Registers)
        for variable, value in zip(self.variables, source.values):
            self.b.store(variable, 0, value)

    def snapshot(self) -> Place:
        """It stays as it is when the slot is assigned, so assigning several slots is a parallel move."""
        values = [self.b.load(variable) for variable in self.variables]
        return (
            _refer(self.b, values[0], self.arrays, self.name) if self.arrays else Registers(values, self.name)
        )


def select(e: Elemental, step: Step) -> Sequence[Place]:
    b, arms = e.b, [e.stored(x) for x in step.choices[step.node]]
    condition = e.value(step.node.operands[0].operands[0])
    address = b.select(condition, *(_on_pointers(b, OPAQUE, "address", [arm]) for arm in arms))
    return [_refer(b, address, _arrays(arms), step.node.title)]


def barrier(e: Elemental, step: Step) -> Sequence[Place]:
    """Its work was done by the plan, except that the C compiler must not see through a value in a local."""
    return [
        e.stored(x)
        if output in step.choices
        else Registers([_rounded(e.b, v) for v in e.elements(x)], x.title)
        for output, x in zip(step.outputs, step.node.operands)
    ]


def _rounded(b: Scalars, x: Value) -> Value:
    if x.op == "constant" or x.type.real not in (F32, F64):
        return x
    if x.type.kind == "complex":
        parts = (_rounded(b, b.op(part, x, type=x.type.real)) for part in ("real", "imag"))
        return b.op("complex", *parts, type=x.type)
    return b.define(x.type, "rounded", (x,))


def first_free(b: Scalars, choices: Sequence[Memory], taken: Sequence[Memory], name: str) -> Memory:
    """The first of the choices that is none of `taken`, to be written. The last is not tested."""
    address = _on_pointers(b, OPAQUE, "first-free", [*choices, *taken], len(choices))
    return _refer(b, address, tuple(x for x in _arrays(choices) if not x.is_read_only), name)


def move(b: Scalars, destination: Memory, source: Memory, shape: Shape, has_donations: bool) -> None:
    """Copies an array, unless it is there already. A donated argument may be at a result's address."""
    ours, theirs = destination.buffer.arrays, source.buffer.arrays
    is_donated = has_donations and _has(ours, "result") and _has(theirs, "argument")
    may_coincide = is_donated or not set(ours).isdisjoint(theirs)
    is_elsewhere = _on_pointers(b, PRED, "differ", [destination, source]) if may_coincide else None
    for _ in b.only_if(is_elsewhere) if is_elsewhere else [None]:
        updates.copy(b, destination, source, shape)


def _has(arrays: Iterable[Buffer], storage: ir.Storage) -> bool:
    return any(x.storage == storage for x in arrays)


def _arrays(memories: Iterable[Memory]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(x for memory in memories for x in memory.buffer.arrays))


def _on_pointers(b: Scalars, type: ElementType, op: str, memories: Iterable[Memory], *detail: int) -> Value:
    return b.read(type, op, *(memory.pointer() for memory in memories), detail=detail)


def _refer(b: Scalars, address: Value, arrays: tuple[Buffer, ...], name: str) -> Memory:
    reference = Buffer(
        arrays[0].type, min(x.size for x in arrays), "reference", name, b.block, targets=arrays
    )
    b.add(ir.Refer(reference, address))
    return Memory(reference)


EMITTERS = {"barrier": barrier, "select": select}
