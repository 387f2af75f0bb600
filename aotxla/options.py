"""The choices that change the generated C."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from aotxla.target import Target


@dataclass(frozen=True)
class Options:
    name: str  # the C identifier that starts every file and external symbol
    target: Target
    custom_calls: Mapping[str, str] = field(default_factory=dict)  # target name -> the user's C function
    profile: bool = False  # count the time of each kernel in the run options' profile counters
