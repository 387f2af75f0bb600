"""What users choose, under the same names in Python and on the command line. docs/options.md describes it.

`resolve` checks the choices once. Only `pipeline.py` takes the result apart, into a record for each stage.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aotxla.codegen import names
from aotxla.errors import Error
from aotxla.targets.flags import c_flags
from aotxla.targets.processors import Target, find_targets

SWITCHES = {
    "fast_math": "reassociate constants, divide by reciprocals and ignore the sign of zero",
    "no_nans": "assume that no value is NaN",
    "no_infinities": "assume that no value is infinite",
    "finite_math": "all three of those, which also drops products with zero",
    "fast_min_max": "let minimum and maximum ignore NaN and the sign of zero",
    "flush_subnormals": "treat subnormal numbers as zero during a run",
    "optimize_size": "prefer small code to fast code",
    "separate_weights": "keep the weights in NAME.weights, which can be replaced without a rebuild",
    "mpi": "run a sharded program on one MPI rank for each of its devices",
    "profile": "count each kernel's time in options.profile_counters",
    "debug_info": "keep frames and line numbers for gdb and perf",
    "dump_constants": "write constants in the dump in full",
}
NAMES = (*SWITCHES, "target", "cflags", "log", "dump")

# Our math functions reduce their arguments by exact steps, and reductions start from infinity.
_RUINOUS_FLAGS = (
    "-Ofast",
    "-ffast-math",
    "-fassociative-math",
    "-funsafe-math-optimizations",
    "-ffinite-math-only",
    "-fno-honor-nans",
    "-fno-honor-infinities",
    "-ffp-model=fast",
)


@dataclass(frozen=True)
class Options:
    name: str  # the C identifier that starts every file and external symbol
    target: Target
    # With variants, each entry point is compiled once for each, best first, and a run chooses.
    variants: tuple[Target, ...] = ()
    custom_calls: Mapping[str, str] = field(default_factory=dict)  # target name -> the user's C function
    separate_weights: bool = False
    # Nobody reads the C, which is for this process. It names no instructions, whose numbers an edit changes,
    # and it is handed its large constants as weights, unless those are separate.
    is_transient: bool = False
    needs_plain_c: bool = True  # the sources may meet a compiler that has no vectors of the target's width
    with_examples: bool = False  # define each program's examples as a constant struct
    casadi: bool = False  # add the functions that CasADi looks for
    mpi: bool = False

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

    @property
    def is_private(self) -> bool:
        """Nobody reads the sources, and no file of weights must fit another build of them."""
        return self.is_transient and not self.separate_weights

    @property
    def finite_math(self) -> bool:
        return self.fast_math and self.no_nans and self.no_infinities

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        """All of the C compiler's. The user's own come last."""
        flags = c_flags(self.target, self.variants)
        if self.optimize_size:
            flags += ["-Os", "-ffunction-sections", "-fdata-sections"]
        if self.debug_info:
            flags += ["-g", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"]
        return (*flags, *self.cflags)


def resolve(
    module_name: str, name: str | None, custom_calls: Mapping[str, str], chosen: Mapping[str, Any]
) -> Options:
    if unknown := chosen.keys() - set(NAMES):
        raise Error(f"error: there is no option {min(unknown)}\n  the compiler's are {', '.join(NAMES)}")
    switches = {key: chosen.get(key, False) for key in SWITCHES}
    for key, value in switches.items():
        if not isinstance(value, bool):
            raise wrong(key, value, "True or False")
    if switches.pop("finite_math"):
        switches.update(fast_math=True, no_nans=True, no_infinities=True)
    target, variants = find_targets(",".join(_texts("target", chosen.get("target", "native"))))
    options = Options(
        names.library_name(module_name) if name is None else name,
        target,
        variants,
        custom_calls,
        cflags=_cflags(chosen.get("cflags", ())),
        log=tuple(name.removeprefix("%") for name in _texts("log", chosen.get("log", ()))),
        dump=path("dump", chosen.get("dump")),
        **switches,
    )
    names.check_library_name(options.name)
    for symbol in custom_calls.values():
        names.check_symbol(symbol)
    if options.profile and options.variants:
        raise Error("error: each variant has kernels of its own to count\n  profile one target at a time")
    if options.dump_constants and options.dump is None:
        raise Error("error: there is no dump to put the constants in\n  name its folder with --dump or dump=")
    return options


def path(option: str, value: Any) -> Path | None:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise wrong(option, value, "a path")
    return None if value is None else Path(value)


def _texts(option: str, value: Any) -> list[str]:
    texts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise wrong(option, value, "a string or a list of them")
    return list(texts)


def _cflags(value: Any) -> tuple[str, ...]:
    try:
        flags = shlex.split(value) if isinstance(value, str) else _texts("cflags", value)
    except ValueError as error:
        raise Error(f"error: cannot read the C flags {value}: {error}\n  quote them as for a shell") from None
    for flag in flags:
        if flag in _RUINOUS_FLAGS:
            raise Error(
                f"error: the C flag {flag} would break the model's math functions\n"
                "  use aotxla's own options: fast math, no NaNs and no infinities"
            )
    return tuple(flags)


def wrong(option: str, value: Any, wanted: str) -> Error:
    remedy = f"if it is an example for your function, pass kwargs={{{option!r}: ...}}"
    return Error(f"error: the option {option} must be {wanted}, but is a {type(value).__name__}\n  {remedy}")
