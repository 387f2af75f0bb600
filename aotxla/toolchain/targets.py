"""Targets by name, and the C compiler's flags for each. CMake asks for them through `aotxla flags`."""

from __future__ import annotations

import platform
from dataclasses import replace
from functools import cache

import numpy as np

from aotxla.errors import Error
from aotxla.target import AVX2, AVX512, NEON, PLAIN, SSE2, TARGETS, Target

TARGET_NAMES = ("native", *TARGETS)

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
    if name not in TARGET_NAMES:
        raise Error(f"error: there is no target {name!r}\n  the targets are {', '.join(TARGET_NAMES)}")
    return host_target() if name == "native" else TARGETS[name]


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
