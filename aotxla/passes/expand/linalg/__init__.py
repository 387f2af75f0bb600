"""Linear algebra without LAPACK: rewrites its custom calls and opcodes into plain HLO and routines.

calls      each target's operands, attributes and results
contract   checks them, and refuses a call that is malformed
solve      LU, Cholesky and triangular solves, which take one of three routes by their size
unrolled   the route for tiny matrices
decompose  QR, eigenvalues, singular values and the forms that lead to them
jacobi     their route for a batch of tiny matrices
sparse     tridiagonal and compressed-row matrices
matrices   what they all build with, and the call to a function of `templates/routines/linalg/`
"""

from aotxla.passes.expand.linalg.calls import RULES, handles

__all__ = ["RULES", "handles"]
