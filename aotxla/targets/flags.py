"""Targets by name, and the C compiler's flags for each. CMake asks for them through `aotxla flags`."""

from __future__ import annotations

import platform
from dataclasses import replace
from functools import cache

import numpy as np

from aotxla.errors import Error
from aotxla.options import Options
from aotxla.targets.processors import AVX2, AVX512, NEON, PLAIN, SSE2, TARGETS, Target

_VARIANTS = (AVX512, AVX2, SSE2)  # best first
_ALL_VARIANTS = "x86-64"
TARGET_NAMES = ("native", *TARGETS, _ALL_VARIANTS)

# None of these changes a result, but for fusing a product with a sum, as XLA does too.
_COMMON_FLAGS = (
    "-O2",
    "-fopenmp-simd",  # needs no OpenMP library
    "-DAOTXLA_OPENMP_SIMD",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",  # the workspace holds many types in turn
)
_NAMED_FLAGS = {AVX512.name: "-march=x86-64-v4", AVX2.name: "-march=x86-64-v3"}
_NATIVE_FLAGS = {"x86_64": "-march=native", "amd64": "-march=native", "aarch64": "-mcpu=native"}

# Best first, with the names that NumPy has had for the instructions that each needs.
_EXTENSIONS = (
    (AVX512, {"AVX512_SKX", "X86_V4"}),
    (AVX2, {"AVX2", "X86_V3"}),
    (SSE2, {"SSE2", "X86_V2"}),
    (NEON, {"ASIMD"}),
)


@cache
def host_target() -> Target:
    """This machine's processor. Finding it needs no C compiler."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return replace(next((target for target, names in _EXTENSIONS if names & present), PLAIN), native=True)


def find_target(name: str) -> Target:
    if name != "native" and name not in TARGETS:
        raise Error(f"error: there is no target {name!r}\n  the targets are {', '.join(TARGET_NAMES)}")
    return host_target() if name == "native" else TARGETS[name]


def find_targets(names: str) -> tuple[Target, tuple[Target, ...]]:
    """The target that a library is built for, and its variants if `names` has several, between commas."""
    if names == _ALL_VARIANTS:
        return SSE2, _VARIANTS
    chosen = {find_target(name.strip()) for name in names.split(",")}
    if len(chosen) == 1:
        return chosen.pop(), ()
    if not chosen <= set(_VARIANTS):
        allowed = ", ".join(variant.name for variant in _VARIANTS)
        raise Error(f"error: one library cannot hold the targets {names}\n  its variants are among {allowed}")
    return SSE2, tuple(variant for variant in _VARIANTS if variant in chosen)


def option_flags(options: Options) -> tuple[str, ...]:
    """These follow the target's flags, and the user's own come last."""
    flags = []
    if AVX512 in options.variants:
        flags.append("-mprefer-vector-width=512")
    if options.optimize_size:
        flags += ["-Os", "-ffunction-sections", "-fdata-sections"]
    if options.debug_info:
        flags += ["-g", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"]
    return (*flags, *options.cflags)


def c_flags(target: Target) -> list[str]:
    flags = list(_COMMON_FLAGS)
    processor = (
        _NATIVE_FLAGS.get(platform.machine().lower()) if target.native else _NAMED_FLAGS.get(target.name)
    )
    if processor:
        flags.append(processor)
    if target.name == AVX512.name:
        flags.append("-mprefer-vector-width=512")
    return flags
