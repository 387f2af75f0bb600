"""The C compiler's flags for generated sources. CMake asks for them through `aotxla flags`."""

from __future__ import annotations

import platform
from collections.abc import Sequence

from aotxla.targets.features import DOTPROD
from aotxla.targets.processors import WASM, Target

# None of these changes a result. Contraction serves the routines, since kernels pin their products.
_COMMON_FLAGS = (
    "-O2",
    "-fopenmp-simd",  # needs no OpenMP library
    "-DAOTXLA_OPENMP_SIMD",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",  # the workspace holds many types in turn
)
# On x86-64 these passes take a tenth of GCC's time. They mostly repeat ours, and on the whole gain nothing.
NEEDLESS_GCC_PASSES = (
    "-fno-tree-bit-ccp",
    "-fno-tree-vrp",
    "-fno-tree-pre",
    "-fno-code-hoisting",
    "-fno-tree-slp-vectorize",
    "-fno-gcse",
    "-fno-schedule-insns2",
)
WASM_VECTORS = "-msimd128"
_NATIVE_FLAGS = {"x86_64": ["-march=native"], "amd64": ["-march=native"], "aarch64": ["-mcpu=native"]}
_USUAL_VECTOR_BYTES = 32  # C compilers use no wider vectors unless they are asked


def c_flags(target: Target, variants: Sequence[Target] = ()) -> list[str]:
    """The files of variants ask for their own instructions."""
    flags = list(_COMMON_FLAGS)
    if target.native:
        flags += _NATIVE_FLAGS.get(platform.machine().lower(), [])
    elif target is WASM:
        flags.append(WASM_VECTORS)
    elif DOTPROD in target.features:
        flags.append("-march=armv8.2-a+dotprod")
    else:  # one by one, as -march=x86-64-v3 and its kin came only with gcc 11
        flags += [f"-m{feature.name}" for feature in target.features]
    if (widest := max(x.vector_bytes for x in (target, *variants))) > _USUAL_VECTOR_BYTES:
        flags.append(f"-mprefer-vector-width={8 * widest}")
    return flags
