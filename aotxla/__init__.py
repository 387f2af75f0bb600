"""Compiles HLO and JAX programs ahead of time into plain C."""

import sys

from aotxla.api import (
    build,
    compile,
    compile_entries,
    generate,
    load,
    load_entries,
    sparse_hessian,
    sparse_jacobian,
)
from aotxla.calls import signature as _signature
from aotxla.calls.executable import Executable
from aotxla.calls.sparse import SparseMatrix
from aotxla.errors import Error
from aotxla.in_jax import jit

__all__ = [
    "Error",
    "Executable",
    "SparseMatrix",
    "build",
    "compile",
    "compile_entries",
    "generate",
    "jit",
    "load",
    "load_entries",
    "sparse_hessian",
    "sparse_jacobian",
]

sys.modules["aotxla.signature"] = _signature  # where the first release's pickles look for its classes
