"""The optional x86 instructions that a C compiler may use of its own accord.

This one table gives a target's flags, a variant's pragma and choice, and the check that starts every run.
"""

from __future__ import annotations

from typing import NamedTuple


class Feature(NamedTuple):
    name: str  # in `-m`, a `target` attribute and `__builtin_cpu_supports`
    macro: str  # defined when the C compiler may use it
    needs_gcc_11: bool  # older ones cannot ask the processor for it, nor can clang with an old libgcc


def _features(names: str, needs_gcc_11: bool = False) -> dict[str, Feature]:
    return {n: Feature(n, f"__{n.upper().replace('.', '_')}__", needs_gcc_11) for n in names.split()}


# Those whose bits share a word of the C runtime's record are neighbours, so that one instruction tests them.
FEATURES = {
    **_features("sse4.2 popcnt avx avx2 fma bmi bmi2"),
    **_features("avx512f avx512cd avx512vl avx512bw avx512dq"),
    **_features("avx512ifma avx512vbmi avx512vpopcntdq avx512vbmi2 gfni avx512vnni avx512bitalg"),
    **_features("avx512bf16 f16c lzcnt movbe avxvnni avx512fp16 avxvnniint8", needs_gcc_11=True),
}
WIDTH_MACROS = {32: FEATURES["avx"].macro, 64: FEATURES["avx512f"].macro}  # by the bytes of a wide vector
DOTPROD = Feature("dotprod", "__ARM_FEATURE_DOTPROD", False)  # Arm's, which only a product asks for


def named(names: str) -> tuple[Feature, ...]:
    return tuple(FEATURES[name] for name in names.split())


X86_64_V3 = named("popcnt avx2 fma bmi bmi2 f16c lzcnt movbe")
X86_64_V4 = X86_64_V3 + named("avx512f avx512cd avx512vl avx512bw avx512dq")


class Extension(NamedTuple):
    """Vector instructions that the templates call by their builtins."""

    macros: tuple[str, ...]
    variant_bytes: int = 0  # a variant with FMA and vectors this wide has it too


def _extension(names: str, variant_bytes: int = 0) -> Extension:
    return Extension(tuple(feature.macro for feature in _features(names).values()), variant_bytes)


EXTENSIONS = {
    "SSE2": _extension("sse2"),
    "SSE4": _extension("sse4.1", 32),
    "AVX": _extension("avx", 32),
    "AVX2": _extension("avx2", 32),
    "AVX512": _extension("avx512vl avx512bw avx512dq", 64),
    "NEON": Extension(("__AARCH64EL__", "__ARM_NEON")),
}
