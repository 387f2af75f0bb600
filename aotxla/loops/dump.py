"""The loop IR as text, one statement to a line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from aotxla.hlo.index import Quotient, Sum, Variable
from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer, Statement, Value


def to_text(root: Block) -> str:
    names = Names()
    body = list(names.lines(root, ""))
    buffers = (x for x in names.names if isinstance(x, Buffer))
    return "\n".join([*(f"{x.storage} {names.of(x)}: {x.type}[{x.size}]" for x in buffers), "", *body, ""])


class Names:
    """Numbers values, variables and buffers as they are met."""

    def __init__(self) -> None:
        self.names: dict[Value | Variable | Buffer, str] = {}

    def lines(self, block: Block, margin: str) -> Iterator[str]:
        for statement in block.statements:
            yield margin + self.line(statement)
            for number, inner in enumerate(ir.blocks(statement)):
                if number:
                    yield margin + _SECOND_BLOCKS[type(statement)]
                yield from self.lines(inner, margin + "  ")

    def line(self, statement: Statement) -> str:
        defined = ", ".join(map(self.of, ir.defined(statement)))
        parts = ", ".join(map(self.of, ir.parts(statement)))
        match statement:
            case Value(kind, op, _, detail):
                return f"{defined}: {kind} = {op} {parts}" + ("" if detail == () else f" {detail}")
            case ir.Bind(variable, _, is_exact):
                relation = "within" if is_exact else "clamped to"
                return f"{defined} = {parts} {relation} [{variable.low}, {variable.high}]"
            case ir.For():
                return f"for {'lane ' * statement.is_vector}{defined} in range({parts}):"
            case ir.Forms():
                return "with vectors:"
            case ir.Kernel():
                shared = (
                    f", items {defined} of {self.of(statement.partition.total)}"
                    if statement.partition
                    else ""
                )
                return f"kernel {statement.kind} ({', '.join(statement.label.instructions)}){shared}:"
            case ir.Repeat(original):
                return f"repeat {original.kind} ({', '.join(original.label.instructions)}) on {parts}"
            case ir.Call():
                return f"call {statement.macro}({parts})"
            case ir.Effect():
                return f"effect {statement.action}({parts})"
        text = f"{type(statement).__name__.lower()} {parts}".strip() + ":" * bool(ir.blocks(statement))
        return f"{defined} = {text}" if defined else text

    def of(self, part: Any) -> str:
        match part:
            case Value(op="constant"):
                return f"{part.type}({part.detail})"
            case Value() | Variable() | Buffer():
                stem = (
                    f"{part.name}."
                    if isinstance(part, Buffer)
                    else "i"
                    if isinstance(part, Variable)
                    else "v"
                )
                return self.names.setdefault(part, f"{stem}{len(self.names)}")
            case Pointer():
                return f"{self.of(part.buffer)}[{self.of(part.offset)}]"
            case Quotient():
                return f"({self.of(part.dividend)}) // {part.divisor}"
            case Sum():
                terms = [
                    self.of(x) if factor == 1 else f"{factor} * {self.of(x)}" for x, factor in part.terms
                ]
                return " + ".join(terms + [str(part.constant)] * bool(part.constant))
        return str(part)


_SECOND_BLOCKS = {ir.If: "else:", ir.While: "do:", ir.Forms: "in plain C:"}
