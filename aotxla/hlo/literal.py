"""The value of a constant, and the one test of whether two constants are the same."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HASHED_BYTES = 1 << 16  # of a larger array, the hash reads only a sample
_SAMPLED_ELEMENTS = 256
_DIGESTED_ELEMENTS = 1 << 16  # at a time, so that a view is never copied whole


@dataclass(frozen=True, eq=False)
class Literal:
    """An array that nobody writes to. It may be a view of gigabytes that belong to the user.

    Literals are equal if their shapes and bits are. Large ones are read only if they lie apart and agree in
    a sample, and then once. Weights are equal only if they are one view of one memory: those that are equal
    by chance, as fresh biases are, may be replaced by arrays that differ.
    """

    array: NDArray[Any]
    # It can be replaced after the build, so it may be rearranged and folded, but no code may depend on it.
    is_weight: bool = False
    is_table: bool = False  # it is read where it lies, and never copied by folding
    growth: int = field(default=1, kw_only=True)  # how many times larger than its sources folding has made it
    span: tuple[int, int] | None = field(default=None, kw_only=True)  # of integers, from how they were folded

    def as_weight(self) -> Literal:
        return replace(self, is_weight=True)

    @cached_property
    def known_span(self) -> tuple[int, int] | None:
        """The least and the greatest of its integers, as far as code may depend on them."""
        if self.is_weight or not self.array.size or self.array.dtype.kind not in "iu":
            return self.span
        return int(self.array.min()), int(self.array.max())

    def __hash__(self) -> int:
        return hash(self._summary)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Literal) or self._summary != other._summary:
            return False
        if self.is_weight or self.array.nbytes <= _HASHED_BYTES:
            return True
        return self._view == other._view or self.digest == other.digest

    @cached_property
    def _summary(self) -> Hashable:
        """All that equality needs, except for the unsampled elements of a large array."""
        array = self.array
        if self.is_weight:
            content = self._view
        elif array.nbytes <= _HASHED_BYTES:
            content = array.tobytes()
        else:
            content = array.flat[np.linspace(0, array.size - 1, _SAMPLED_ELEMENTS, dtype=np.intp)].tobytes()
        return array.dtype, array.shape, self.is_table, content

    @cached_property
    def _view(self) -> Hashable:
        """The literal keeps its array alive, so no other array can come to have this address."""
        return self.array.ctypes.data, self.array.strides

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256()
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for part in np.nditer(self.array, flags, order="C", buffersize=_DIGESTED_ELEMENTS):
            digest.update(np.asarray(part).tobytes())
        return digest.digest()
