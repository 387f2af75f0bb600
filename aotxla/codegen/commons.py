"""What the compute functions of one library have in common: constants, statuses and the user's functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from aotxla.codegen.compute import ExternalFunction
from aotxla.codegen.messages import Pattern
from aotxla.errors import Error
from aotxla.hlo.literal import Literal
from aotxla.loops.workspace import round_up

OnFile = Callable[[str, str], None]  # takes the name and the text of a file that is finished

WEIGHTS_HEADER_BYTES = 64
# Smaller weights are too often equal by chance, as fresh biases are. A layout that relied on it would not
# fit their replacements.
_SHARED_WEIGHT_BYTES = 16 << 10


class Section:
    """Arrays one after another. Compute functions share an array if its elements are the same."""

    def __init__(self, start: int = 0, shared_above: int = 0) -> None:
        self._end = start
        self._shared_above = shared_above
        self._offsets: dict[Literal, list[int]] = {}

    def place(self, array: np.ndarray[Any, Any], taken: dict[int, np.ndarray[Any, Any]]) -> int:
        """Adds the array to those that one compute function has `taken`, and returns its offset."""
        equals = []
        if array.nbytes > self._shared_above:
            equals = self._offsets.setdefault(Literal(array), [])
        offset = next((offset for offset in equals if offset not in taken), None)
        if offset is None:
            offset, self._end = self._end, round_up(self._end + array.nbytes)
            equals.append(offset)
        taken[offset] = array
        return offset


class Commons:
    def __init__(self, on_file: OnFile = lambda file, text: None) -> None:
        self.on_file = on_file
        self.constants = Section()
        self.weights = Section(WEIGHTS_HEADER_BYTES, _SHARED_WEIGHT_BYTES)
        self.patterns: dict[Pattern, int] = {}  # of the messages between ranks
        self._first_checks: dict[Hashable, int] = {}
        self._check_count = 0
        self._externals: dict[str, ExternalFunction] = {}

    def first_check(self, place: Hashable, messages: tuple[str, ...]) -> int:
        """Numbers the checks of one instruction. Each variant of an entry point gets the same numbers."""
        if (place, messages) not in self._first_checks:
            self._first_checks[place, messages] = self._check_count
            self._check_count += len(messages)
        return self._first_checks[place, messages]

    def declare(self, external: ExternalFunction) -> None:
        if self._externals.setdefault(external.symbol, external) != external:
            raise Error(
                f"error: the C function {external.symbol} is called with different shapes in different "
                "places\n  it is told no sizes, so bind each shape of call to a function of its own"
            )
