"""Shape inference: the shape that each instruction gives, and whether its operands and attributes fit."""

from __future__ import annotations

from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.inference import contraction, control, elementwise, internal, movement
from aotxla.hlo.inference.checks import UNKNOWN, refuse, show
from aotxla.hlo.internal import ALL_OPS
from aotxla.hlo.internal import Op as InternalOp
from aotxla.hlo.shapes import Shape

__all__ = ["UNKNOWN", "check", "infer", "refuse", "verify"]

_RULES = elementwise.rule | movement.rule | contraction.rule | control.rule | internal.rule
_FLATTENED = ("add-dependency", "bitcast", "call", "conditional", "copy", "domain", "fusion", "rng", "while")


def infer(node: Node) -> Shape:
    """The shape that a node should have. Its own is read for what the operands leave open."""
    op, count = ALL_OPS[node.opcode], len(node.operands)
    if isinstance(op.arity, int):
        if count != op.arity:
            refuse(
                node, f"{node.opcode} has the wrong number of operands", f"It takes {op.arity}, not {count}."
            )
    elif count < op.arity.start:
        refuse(
            node, f"{node.opcode} has too few operands", f"It takes at least {op.arity.start}, not {count}."
        )
    for x in node.operands:
        if x.shape.type.kind not in op.types:
            refuse(
                node, f"{node.opcode} cannot take {show(x)}", f"It takes these types: {', '.join(op.types)}."
            )
    if isinstance(op, InternalOp):
        for key, kind in op.attribute_types.items():
            if not isinstance(node[key], kind):
                refuse(node, f"{node.opcode} cannot have {key}={node[key]!r}", f"That must be a {kind}.")
    return _RULES[node.opcode](node)


def check(node: Node) -> None:
    shape = infer(node)
    if shape is not node.shape and shape != node.shape:
        detail = f"It is declared {node.shape}, but this {node.opcode} gives {shape}."
        refuse(node, f"%{node.name or node.opcode} has the wrong shape", detail)


def verify(entry: Computation, is_flat: bool = False) -> None:
    """Checks a computation and all that it calls."""
    for computation in Module(entry.name, entry).computations():
        numbers = {parameter: number for number, parameter in enumerate(computation.parameters)}
        for node in computation.nodes:
            _check_row(node)
            check(node)
            if node.opcode == "parameter" and numbers.get(node) != node["number"]:
                detail = f"That is not its parameter {node['number']}."
                refuse(node, f"%{computation.name} uses {show(node)}", detail)
            if is_flat and (node.opcode in _FLATTENED or any(x.is_tuple for x in node.shape.elements)):
                refuse(
                    node, f"{show(node)} is not flat", "Flattening leaves no such op, and no nested tuple."
                )


def _check_row(node: Node) -> None:
    """What the parser makes sure of as it reads."""
    if node.opcode not in ALL_OPS:
        refuse(node, f"{node.opcode} is no opcode", "Give it a row in hlo/internal.py.")
    declared = ALL_OPS[node.opcode].attributes
    if node.attributes.keys() != declared.keys():
        detail = f"It has {sorted(node.attributes)}, but its row declares {sorted(declared)}."
        refuse(node, f"{node.opcode} has the wrong attributes", detail)
    try:
        hash(tuple(node.attributes.values()))
    except TypeError as error:
        refuse(node, f"{node.opcode} has an attribute that can change", str(error))
