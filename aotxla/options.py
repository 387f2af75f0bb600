"""The choices that change the generated C, or how it is built. docs/options.md describes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aotxla.targets.processors import Target


@dataclass(frozen=True)
class Options:
    name: str  # the C identifier that starts every file and external symbol
    target: Target
    # With variants, each entry point is compiled once for each, best first, and a run chooses.
    variants: tuple[Target, ...] = ()
    custom_calls: Mapping[str, str] = field(default_factory=dict)  # target name -> the user's C function
    separate_weights: bool = False

    fast_math: bool = False
    no_nans: bool = False
    no_infinities: bool = False
    fast_min_max: bool = False
    flush_subnormals: bool = False

    optimize_size: bool = False
    cflags: tuple[str, ...] = ()

    profile: bool = False  # count the time of each kernel in the run options' profile counters
    debug_info: bool = False
    log: tuple[str, ...] = ()  # the names of instructions
    dump: Path | None = None
    dump_constants: bool = False
