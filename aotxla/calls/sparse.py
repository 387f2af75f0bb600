"""A sparse matrix, as a model takes or returns it. Only its values exist at run time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


@dataclass(frozen=True, repr=False)
class Pattern:
    """Where the nonzeros are, column after column. To a signature it is a tree definition, like JAX's."""

    shape: tuple[int, int]
    starts: tuple[int, ...]  # of each column, and then the number of nonzeros
    rows: tuple[int, ...]

    @staticmethod
    def of(shape: tuple[int, int], rows: Indices, columns: Indices) -> Pattern:
        """The pairs may come in any order, and more than once."""
        columns, rows = np.divmod(np.unique(columns * shape[0] + rows), max(shape[0], 1))
        starts = np.searchsorted(columns, np.arange(shape[1] + 1))
        return Pattern(shape, tuple(starts.tolist()), tuple(rows.tolist()))

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """The row and the column of each nonzero."""
        return np.array(self.rows, np.intp), np.repeat(np.arange(self.shape[1]), np.diff(self.starts))

    def __repr__(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]} with {len(self.rows)} nonzeros"

    def unflatten(self, items: Sequence[Any]) -> SparseMatrix:
        return SparseMatrix(items[0], self)

    def flatten_up_to(self, matrix: Any) -> list[Any]:
        if not isinstance(matrix, SparseMatrix) or matrix.pattern != self:
            raise ValueError(f"it must be a SparseMatrix of the same pattern, {self}")
        return [matrix.values]

    def to_json(self) -> dict[str, Any]:
        return {"shape": self.shape, "column_starts": self.starts, "row_indices": self.rows}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Pattern:
        height, width = stored["shape"]
        pattern = Pattern((height, width), tuple(stored["column_starts"]), tuple(stored["row_indices"]))
        rows, columns = pattern.pairs
        if pattern != Pattern.of(pattern.shape, rows, columns):
            raise ValueError("the pattern is damaged")
        return Pattern.of((int(height), int(width)), rows, columns)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`values[k]` is at row `row_indices[k]` and column `column_indices[k]`, sorted by column, then row."""

    values: Any  # under `vmap`, with batch dimensions in front
    pattern: Pattern

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def row_indices(self) -> Indices:
        return self.pattern.pairs[0].copy()

    @property
    def column_indices(self) -> Indices:
        return self.pattern.pairs[1].copy()

    @property
    def column_starts(self) -> Indices:
        return np.array(self.pattern.starts, np.intp)

    def toarray(self) -> Any:
        """A NumPy or JAX array, as `values` is."""
        places = np.full(self.shape, len(self.pattern.rows))
        places[self.pattern.pairs] = np.arange(len(self.pattern.rows))
        module = self.values.__array_namespace__()
        zero = module.zeros((*self.values.shape[:-1], 1), dtype=self.values.dtype)
        return module.concat([self.values, zero], axis=-1)[..., places]
