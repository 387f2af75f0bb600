"""Removes the statements that neither a result nor an effect depends on, element by element."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from aotxla.loops import ir
from aotxla.loops.ir import Block, Pointer, Statement


def prune(root: Block, needed: Iterable[ir.Value] = ()) -> None:
    sources: dict[object, list[Statement]] = defaultdict(list)  # what defines a name, or writes a buffer
    parents: dict[Statement, Statement | None] = {}
    pending: list[object] = list(needed)

    def index(block: Block, parent: Statement | None) -> None:
        for statement in block.statements:
            parents[statement] = parent
            if type(statement) is ir.Value:
                continue
            if isinstance(statement, ir.Effect):
                pending.append(statement)
            pointers = (x for x in ir.parts(statement) if type(x) is Pointer and x.is_written)
            written = [buffer for x in pointers for buffer in x.buffer.arrays]
            pending.extend(buffer for buffer in written if buffer.storage == "result")
            for name in (*ir.defined(statement), *written):
                sources[name].append(statement)
            for inner in ir.blocks(statement):
                index(inner, statement)

    index(root, None)
    live: set[object] = {None}
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        pending += sources.get(item, ())
        if item in parents:
            statement: Statement = item
            pending.append(parents[statement])
            if type(statement) is ir.Repeat:  # it needs all that the original writes
                pending += (x for x in statement.parameters if type(x) is ir.Buffer)
            # A call may read what it writes. So may a store's loop, but that is a load of its own.
            is_store = isinstance(statement, ir.Store | ir.Scatter)
            for x in ir.operands(statement):
                if type(x) is not Pointer:
                    pending.append(x)
                elif not is_store or x.buffer.targets:
                    pending += (x.buffer, *x.buffer.targets)
    _sweep(root, live)


def _sweep(block: Block, live: set[object]) -> None:
    block.statements = [statement for statement in block.statements if statement in live]
    for statement in block.statements:
        if type(statement) is not ir.Value:
            for inner in ir.blocks(statement):
                _sweep(inner, live)
