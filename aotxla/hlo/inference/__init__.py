"""Shape inference: the shape that each instruction gives, and whether its operands and attributes fit."""

from __future__ import annotations

from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.inference import contraction, control, elementwise, movement
from aotxla.hlo.inference.checks import UNKNOWN, refuse, show
from aotxla.hlo.ops import OPS
from aotxla.hlo.shapes import Shape

__all__ = ["UNKNOWN", "check", "infer", "refuse", "verify"]

_RULES = elementwise.rule | movement.rule | contraction.rule | control.rule


def infer(node: Node) -> Shape:
    """The shape that a node should have. Its own is read for what the operands leave open."""
    op, count = OPS.get(node.opcode), len(node.operands)
    if op:
        if isinstance(op.arity, int):
            if count != op.arity:
                refuse(
                    node,
                    f"{node.opcode} has the wrong number of operands",
                    f"It takes {op.arity}, not {count}.",
                )
        elif count not in op.arity:
            refuse(
                node,
                f"{node.opcode} has too few operands",
                f"It takes at least {op.arity.start}, not {count}.",
            )
        for x in node.operands:
            if x.shape.type.kind not in op.types:
                refuse(
                    node,
                    f"{node.opcode} cannot take {show(x)}",
                    f"It takes these types: {', '.join(op.types)}.",
                )
    return _RULES[node.opcode](node)


def check(node: Node) -> None:
    shape = infer(node)
    if shape is not node.shape and shape != node.shape:
        detail = f"It is declared {node.shape}, but this {node.opcode} gives {shape}."
        refuse(node, f"%{node.name or node.opcode} has the wrong shape", detail)


def verify(computation: Computation) -> None:
    """Checks a computation and all that it calls. An op that only passes build may have no rule."""
    for callee in Module(computation.name, computation).computations():
        parameters = set(callee.parameters)
        for node in callee.nodes:
            if node.opcode == "parameter" and node not in parameters:
                refuse(
                    node, f"%{callee.name} uses {show(node)}", "That is a parameter of another computation."
                )
            if node.opcode in OPS and (
                missing := OPS[node.opcode].attributes.keys() - node.attributes.keys()
            ):
                refuse(node, f"{node.opcode} lacks attributes", f"It needs {', '.join(sorted(missing))}.")
            if node.opcode in _RULES:
                check(node)
