"""What the compiler knows of a processor. It only tunes the sources: they are right for any."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

from aotxla.errors import Error
from aotxla.hlo.types import ElementType
from aotxla.targets.features import DOTPROD, FEATURES, X86_64_V3, X86_64_V4, Feature, named


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int  # 0 for a processor without vectors
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    architecture: str = ""  # as `uname -m` says it on Linux
    features: tuple[Feature, ...] = ()  # beyond those that every processor of the architecture has
    native: bool = False  # this machine: the C compiler may use all that it has
    strip_bytes: int = 64  # of the sums of a weight's columns that are packed together; variants agree on it
    # A variant with dot instructions reads the weights that this target packs, and is built only if it helps.
    packs_like: Target | None = None

    def lanes(self, type: ElementType) -> int:
        return max(1, self.vector_bytes // type.bytes)

    @property
    def late_features(self) -> tuple[Feature, ...]:
        """Those that only gcc 11 can ask a processor for, and that its other features do not vouch for."""
        return tuple(x for x in self.features if x.needs_gcc_11 and x not in X86_64_V3)


AVX512 = Target("avx512", 64, 32, 32 << 10, 1 << 20, "x86_64", X86_64_V4)
AVX2 = Target("avx2", 32, 16, 32 << 10, 512 << 10, "x86_64", X86_64_V3)
SSE2 = Target("sse2", 16, 16, 32 << 10, 256 << 10, "x86_64")
NEON = Target("neon", 16, 32, 32 << 10, 512 << 10, "aarch64")
PLAIN = Target("plain", 0, 16, 16 << 10, 64 << 10)
TARGETS = {target.name: target for target in (AVX512, AVX2, SSE2, NEON, PLAIN)}  # best first
# On x86-64 an engine keeps two of the 16 registers, and with no fused multiply-add a product needs another.
WASM = Target("wasm", 16, 13, 32 << 10, 512 << 10, "wasm32", strip_bytes=48)  # for tiles of 3 x 3

# With dot instructions. The last feature of each is the one that it is named for.
_AVX512_VNNI = replace(AVX512, name="avx512-vnni", features=X86_64_V4 + named("avx512vnni"))
_WITH_DOTS = (
    replace(AVX512, name="avx512-bf16", features=_AVX512_VNNI.features + named("avx512bf16")),
    _AVX512_VNNI,
    replace(AVX2, name="avx2-vnni", features=X86_64_V3 + named("avxvnni")),
    replace(NEON, name="neon-dot", features=(DOTPROD,)),
)
_BY_NAME = TARGETS | {target.name: target for target in (*_WITH_DOTS, WASM)}

_VARIANTS = tuple(target for target in TARGETS.values() if target.architecture == "x86_64")
_ALL_VARIANTS = "x86-64"
TARGET_NAMES = ("native", *_BY_NAME, _ALL_VARIANTS)

# NumPy has already asked the processor, and the system. These are the names that its versions have had.
_IN_NUMPY = {
    AVX512: {"AVX512_SKX", "X86_V4"},
    AVX2: {"AVX2", "X86_V3"},
    SSE2: {"SSE2", "X86_V2"},
    NEON: {"ASIMD"},
}
_DOTS_IN_NUMPY = {
    "AVX512VNNI": FEATURES["avx512vnni"],
    "AVX512BF16": FEATURES["avx512bf16"],
    "ASIMDDP": DOTPROD,
}


@cache
def host_target() -> Target:
    """This machine's processor. Finding it needs no C compiler."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    best = next((target for target, names in _IN_NUMPY.items() if names & present), PLAIN)
    dots = tuple(feature for name, feature in _DOTS_IN_NUMPY.items() if __cpu_features__.get(name))
    return replace(best, features=best.features + dots, native=True)


def find_target(name: str) -> Target:
    if name != "native" and name not in _BY_NAME:
        raise Error(f"error: there is no target {name!r}\n  the targets are {', '.join(TARGET_NAMES)}")
    return host_target() if name == "native" else _BY_NAME[name]


def find_targets(names: str) -> tuple[Target, tuple[Target, ...]]:
    """The target that a library is built for, and its variants if `names` has several, between commas."""
    if names == _ALL_VARIANTS:
        with_dots = (replace(x, packs_like=SSE2) for x in _WITH_DOTS if x.architecture == "x86_64")
        return SSE2, tuple(sorted((*with_dots, *_VARIANTS), key=lambda x: -x.vector_bytes))
    chosen = {find_target(name.strip()) for name in names.split(",")}
    if len(chosen) == 1:
        return chosen.pop(), ()
    if not chosen <= set(_VARIANTS):
        allowed = ", ".join(variant.name for variant in _VARIANTS)
        raise Error(f"error: one library cannot hold the targets {names}\n  its variants are among {allowed}")
    return SSE2, tuple(variant for variant in _VARIANTS if variant in chosen)
