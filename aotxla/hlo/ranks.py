"""The devices of a partitioned module, as ranks: which take part in a collective, and what each one holds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Lists = tuple[tuple[int, ...], ...]  # of ids or ranks: a collective's groups, or a permute's pairs


class Placement(NamedTuple):
    """An array as a grid of equal parts. Several ranks may hold the same one."""

    counts: tuple[int, ...] = ()  # of parts along each dimension, or none if each rank holds the whole
    parts: tuple[int, ...] = ()  # for each rank, the row-major number of its part

    def fits(self, dimensions: int, ranks: int) -> bool:
        """Whether it divides such an array among that many, and some rank holds each part."""
        if len(self.counts) != dimensions or len(self.parts) != ranks or min(self.counts, default=0) < 1:
            return not self.counts and not self.parts
        return math.prod(self.counts) <= ranks and set(self.parts) == set(range(math.prod(self.counts)))

    def whole_dims(self, dims: Sequence[int]) -> tuple[int, ...]:
        """Given those of a part."""
        return tuple(n * count for n, count in zip(dims, self.counts)) if self.counts else tuple(dims)

    def start(self, dims: Sequence[int], rank: int) -> tuple[int, ...]:
        """The index in the whole at which a rank's part begins."""
        if not self.counts:
            return (0,) * len(dims)
        return tuple(int(i) * n for i, n in zip(np.unravel_index(self.parts[rank], self.counts), dims))


WHOLE = Placement()


def placements_from_json(stored: Any) -> tuple[Placement, ...]:
    return tuple(Placement(tuple(map(int, counts)), tuple(map(int, parts))) for counts, parts in stored)


@dataclass(frozen=True)
class Ranks:
    """A device's rank is `replica * partitions + partition`, which is XLA's flattened id."""

    replicas: int = 1
    partitions: int = 1
    # Of each array leaf of the arguments and then of the results. HLO text alone does not say.
    placements: tuple[Placement, ...] | None = None

    @property
    def count(self) -> int:
        return self.replicas * self.partitions

    def _grid(self, attributes: Mapping[str, Any]) -> np.ndarray[Any, Any]:
        """[copy, id, k]: a collective runs once in each copy, and there an id stands for k ranks."""
        ranks = np.arange(self.count).reshape(self.replicas, self.partitions)
        if attributes.get("use_global_device_ids"):
            return ranks.reshape(1, -1, 1)
        if attributes.get("channel_id") is None:
            return ranks.T[:, :, None]
        # With a channel, the ops that could have had global ids count replicas, and the rest partitions.
        return ranks[None] if "use_global_device_ids" in attributes else ranks[:, :, None]

    def id_count(self, attributes: Mapping[str, Any]) -> int:
        """How many ids a collective with these attributes may name."""
        return int(self._grid(attributes).shape[1])

    def of_ids(self, attributes: Mapping[str, Any], lists: Lists) -> Lists:
        return tuple(
            tuple(copy[list(ids)].ravel().tolist()) for copy in self._grid(attributes) for ids in lists
        )
