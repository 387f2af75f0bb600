"""What a library for MPI has besides: the tables of NAME_mpi.c, and where each rank's parts lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aotxla.codegen.messages import Pattern
from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.messages import StartPermute
from aotxla.hlo.ranks import Placement
from aotxla.library.entries import Entry

_NOBODY = -1
_FALLIBLE = (internal.CallExternal, internal.Draw, internal.Fail)


@dataclass(frozen=True)
class Table:
    """For each rank, its source and target in a permute, or else its group and its place in that."""

    is_permute: bool
    rows: list[tuple[int, int]]  # none for the one group of all ranks in order


@dataclass(frozen=True)
class Ranks:
    count: int
    tables: list[Table]
    slots: int  # the most permutes that are under way at once
    may_fail: frozenset[str]  # the entry points that can stop half way
    grids: dict[tuple[int, ...], int]  # a number for each distinct `Placement.parts`

    def describe(self, entry: Entry) -> dict[str, Any]:
        return {"ranks": self.count, "placements": entry.program.module.ranks.placements}

    def divisions(self, placement: Placement) -> list[tuple[int, int, int]]:
        """Each divided dimension, with its count of parts and its stride in their numbers."""
        stride, found = 1, []
        for d, count in reversed(list(enumerate(placement.counts))):
            found += [(d, count, stride)] * (count > 1)
            stride *= count
        return found[::-1]


def survey(entries: Sequence[Entry], patterns: Sequence[Pattern]) -> Ranks:
    counts = {entry.name: entry.program.module.ranks.count for entry in entries}
    count, *others = set(counts.values())
    if others:
        listed = ", ".join(f"{name} for {ranks}" for name, ranks in counts.items())
        raise Error(f"error: the entry points are for different numbers of ranks: {listed}\n  use one mesh")
    actions = {e.name: [action for compute in e.computes for action in compute.actions] for e in entries}
    slots = (x.slot + 1 for own in actions.values() for x in own if isinstance(x, StartPermute))
    placements = (x for entry in entries for x in entry.program.module.ranks.placements or ())
    return Ranks(
        count,
        [_table(pattern, count) for pattern in patterns],
        max(slots, default=0),
        frozenset(name for name, own in actions.items() if any(isinstance(x, _FALLIBLE) for x in own)),
        {parts: n for n, parts in enumerate(dict.fromkeys(x.parts for x in placements if x.parts))},
    )


def _table(pattern: Pattern, count: int) -> Table:
    if pattern.is_permute:
        sources, targets = {b: a for a, b in pattern.lists}, {a: b for a, b in pattern.lists}
        return Table(
            True, [(sources.get(rank, _NOBODY), targets.get(rank, _NOBODY)) for rank in range(count)]
        )
    if pattern.lists == (tuple(range(count)),):
        return Table(False, [])
    seats = {rank: (n, place) for n, group in enumerate(pattern.lists) for place, rank in enumerate(group)}
    return Table(False, [seats.get(rank, (_NOBODY, 0)) for rank in range(count)])
