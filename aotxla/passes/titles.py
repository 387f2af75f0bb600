"""Chooses what the C calls each value. Instructions keep their names, for logs, profiles and comments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aotxla.hlo.graph import Computation, Module, Node, users_of
from aotxla.hlo.views import VIEWS

_CONTROL = ("loop", "switch", "tiled")
_SAME_VALUE = ("reshape", "store")
_REARRANGED = VIEWS | {"convert", "pad"}


class Variable(NamedTuple):
    name: str = ""
    is_inexact: bool = False
    is_indexed: bool = False  # its line gathers or scatters


Variables = Mapping[str, Variable]  # by line


def typed(names: Mapping[str, str], source: Module) -> Variables:
    """A variable is of the kind of the last array that its line computes."""
    lines = [(x.origin.python_line, x) for x in source.nodes() if names and x.origin and x.shape.is_array]
    indexed = {line for line, x in lines if x.opcode in ("gather", "scatter")}
    return {
        line: Variable(names[line], x.type.is_inexact, line in indexed) for line, x in lines if line in names
    }


def entitle(computation: Computation, parameters: Sequence[str], variables: Variables) -> None:
    """`variables` says what each line of Python assigns. A value that the user never named goes by its op."""
    for parameter, title in zip(computation.parameters, parameters):
        parameter.titles = (title,)
    users = users_of(computation.nodes)
    for node in computation.nodes:
        node.name = node.name or node.opcode
        if node.opcode in _CONTROL:
            given = ["", *(x.own_title for x in node.operands)]
            for callee in node.callees():  # a switch's selector is not passed on, and a tile's start is
                entitle(callee, given[-len(callee.parameters) :], variables)
            node.titles = _results(node, variables)
        elif node.opcode == "constant":
            node.titles = (node.name if node.name.isidentifier() and node.name != "constant" else "",)
        elif node.opcode != "parameter" and not any(x.opcode in _CONTROL for x in node.operands):
            node.titles = (_title(node, users[node], variables),)


def _title(node: Node, users: Sequence[Node], variables: Variables) -> str:
    op, source = node.name.partition(".")[0], node.operands[0].own_title if node.operands else ""
    variable, is_inexact, is_indexed = _variable(node, variables)
    if variable and is_inexact and node.shape.is_array and not node.type.is_inexact:
        return f"{variable}_{'indices' if is_indexed and node.type.bits >= 32 else op}"
    if variable:
        is_assigned = not users or any(_variable(x, variables).name != variable for x in users)
        return variable if is_assigned else f"{variable}_{op}"
    if node.opcode in _REARRANGED and node.opcode not in _SAME_VALUE and source:
        return f"{source.removesuffix('_' + node.opcode)}_{node.opcode}"
    return source if node.opcode in _SAME_VALUE else ""


def _results(control: Node, variables: Variables) -> tuple[str, ...]:
    made = [*control.callees()][-1].results
    if control.opcode == "loop":
        return tuple(map(_carry, control.operands, made))
    return tuple(x.own_title or _variable(control, variables).name for x in made)


def _carry(initial: Node, updated: Node) -> str:
    if initial.own_title and initial.opcode == "parameter":
        return f"{initial.own_title}_carry"
    if initial.type.is_integer and not initial.rank:
        return "counter"
    return updated.own_title or initial.own_title or "carry"


def _variable(node: Node, variables: Variables) -> Variable:
    """A gradient has the line of the value that it is the gradient of."""
    origin = node.origin
    line = origin.python_line if origin and "transpose(" not in origin.op_name else ""
    return variables.get(line, Variable())
