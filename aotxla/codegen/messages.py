"""Spells the messages between ranks, as calls to the library's own NAME_mpi.c."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from aotxla.hlo.messages import Collective, FinishPermute, Message, Rank, StartPermute
from aotxla.hlo.ranks import Lists
from aotxla.hlo.shapes import Shape


class Pattern(NamedTuple):
    """Who talks to whom. A library has one table for each, however many messages follow it."""

    lists: Lists
    is_permute: bool


def pattern_of(action: object) -> Pattern | None:
    match action:
        case Collective(groups=groups):
            return Pattern(groups, is_permute=False)
        case StartPermute(pairs):
            return Pattern(pairs, is_permute=True)
    return None


def spell_message(
    macros: Any,
    library: str,
    action: Message,
    shapes: Sequence[Shape],
    pointers: Sequence[str],
    patterns: dict[Pattern, int],
) -> str:
    """Adds the message's pattern to `patterns`, which numbers them."""
    pattern = pattern_of(action)
    number = patterns.setdefault(pattern, len(patterns)) if pattern else None
    match action:
        case Rank():
            text = macros.rank(library, *pointers)
        case StartPermute(slot=slot):
            text = macros.call(library, "start_permute", [number, slot, *pointers, shapes[0].bytes])
        case FinishPermute(slot):
            text = macros.call(library, "finish_permute", [slot, *pointers[1:], shapes[0].bytes])
        case Collective(kind, groups, combiner):
            # MPI counts what one rank gives to one other.
            share = len(groups[0]) if kind in ("all-to-all", "reduce-scatter") else 1
            amount = [shapes[0].bytes // share]
            if combiner:
                amount = [shapes[0].size // share, macros.reduction(shapes[0].type, combiner)]
            text = macros.call(library, kind.replace("-", "_"), [number, *pointers, *amount])
    return str(text)
