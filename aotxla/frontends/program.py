"""What a front end makes of a source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aotxla.frontends.traced import Traced
from aotxla.hlo.graph import Module
from aotxla.hlo.ops import SIZE_TARGET_PREFIX


@dataclass(frozen=True)
class Program:
    module: Module
    argument_names: tuple[str, ...]  # the user's own, for each array leaf of the parameters, depth first
    result_names: tuple[str, ...]
    # How Python nests those leaves, as JSON. The library stores it for `aotxla.load`.
    structure: Mapping[str, Any] = field(default_factory=dict)
    examples: Mapping[str, Any] = field(default_factory=dict)  # what a function was traced with, by leaf name
    fixed: tuple[Any, ...] = ()  # the arrays of those constants that were arguments
    traced: Traced | None = None  # if it came from a function
    variables: Mapping[str, str] = field(default_factory=dict)  # what each "file:line" of that assigns
    derivatives: Mapping[str, Program] = field(default_factory=dict)  # to be compiled with it, for CasADi

    @property
    def has_open_sizes(self) -> bool:
        calls = (
            x for callee in self.module.computations() for x in callee.effects if x.opcode == "custom-call"
        )
        return any(call["custom_call_target"].startswith(SIZE_TARGET_PREFIX) for call in calls)
