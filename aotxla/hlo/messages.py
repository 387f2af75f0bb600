"""The actions of an `effect` by which ranks talk. Each is one call to MPI, on one array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from aotxla.hlo.ranks import Lists

Kind = Literal["all-gather", "all-reduce", "all-to-all", "broadcast", "reduce-scatter"]


@dataclass(frozen=True)
class Rank:
    """Returns the rank as a u32. That never changes, so it takes a token of its own and may move."""


@dataclass(frozen=True)
class Collective:
    """Among the ranks of each group. A rank in none gets zeros.

    What is gathered, scattered or exchanged has a leading dimension, with an item for each rank of the group
    in its order. A broadcast is from the first.
    """

    kind: Kind
    groups: Lists
    combiner: str = ""  # of a reduction: an opcode that MPI has for the operand's type, with HLO's meaning


@dataclass(frozen=True)
class StartPermute:
    """Starts to send x along each (source, target) pair. Returns an inbox, which only its finish may read."""

    pairs: Lists
    slot: int = 0  # no other permute that is under way has the same


@dataclass(frozen=True)
class FinishPermute:
    """Takes x and the inbox, which so stay intact until now. Returns what arrived, or zeros if none sent."""

    slot: int = 0


Message = Rank | Collective | StartPermute | FinishPermute
