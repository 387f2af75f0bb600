"""The C routines whose results are settled by what they compute, and not by how.

That leaves out most decompositions, whose signs, orders and work arrays are the algorithm's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cmp_to_key
from typing import Any

import numpy as np

from aotxla.hlo import internal
from aotxla.hlo.evaluator.conversion import in_double
from aotxla.hlo.evaluator.interpreter import rule, run
from aotxla.hlo.evaluator.values import Array, Value, give_up
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.table import OpcodeTable

# By macro. Each takes one batch item of every operand, then the macro's keywords, and returns the results.
ROUTINES = OpcodeTable[Callable[..., Sequence[Any]]]()


@rule("routine")
def routine(node: Node, *operands: Array) -> Value:
    function: internal.Routine = node["routine"]
    if function.macro not in ROUTINES:
        give_up(node, f"It has no NumPy version of {function.macro}.")
    results = tuple(np.empty(shape.dims, shape.type.dtype) for shape in node.shape.elements)
    for item in np.ndindex(results[0].shape[: node["batch_rank"]]):
        parts = (x if number in function.shared else x[*item, ...] for number, x in enumerate(operands))
        values = ROUTINES[function.macro](*parts, **dict(function.arguments), less=node["less"])
        for result, value in zip(results, values, strict=True):
            result[item] = value
    return results


@ROUTINES("bytes.hint")
def _hint(row: Array, **_: Any) -> list[Array]:
    """All ones say that there is none."""
    return [
        np.concatenate([row, np.full_like(row, -1)]).astype("<i2").view("<u4"),
        np.array(row.sum(), np.int32),
    ]


@ROUTINES("sort.by_network", "sort.by_rank")
def _by_rank(keys: Array, values: Array, **_: Any) -> list[Array]:
    return [values[np.argsort(keys, kind="stable")]]


@ROUTINES("sort.by_radix")
def _by_radix(items: Array, **_: Any) -> list[Array]:
    return [items[np.argsort(items.astype(np.uint32), kind="stable")]]


@ROUTINES("sort.smallest", "sort.few_smallest")
def _smallest(keys: Array, k: int, **_: Any) -> list[Array]:
    return [np.argsort(keys, kind="stable")[:k]]


@ROUTINES("sort.by_merging")
def _by_merging(*rows: Array, n: int, less: Computation, **_: Any) -> list[list[int]]:
    def compare(i: int, j: int) -> int:
        return -int(run(less, *(x[at, ...] for x in rows for at in (i, j))))

    return [sorted(range(n), key=cmp_to_key(compare))]


@ROUTINES("fft.transform")
def _transform(block: Array, *tables: Array, kind: str, scale: float, **_: Any) -> list[Array]:
    """It does not read the tables of twiddles. Only an inverse transform is scaled."""
    x = in_double(block)
    if kind.startswith(("from", "to")):
        samples = 2 * x.shape[-1] - (1 if kind == "to_odd" else 2)
        return [np.fft.rfft(x) if kind.startswith("from") else np.fft.irfft(x, samples)]
    result = (np.fft.fft if scale == 1 else np.fft.ifft)(x, axis=int(kind == "rows"))
    return [result.T if kind == "columns_to_rows" else result]


@ROUTINES("linalg/triangular.trsm", "linalg/triangular.blocked_trsm")
def _solve_rows(a: Array, b: Array, lower: bool, unit: bool, **_: Any) -> list[Array]:
    a, x = in_double(a), in_double(b).copy()
    for i in range(len(a))[:: 1 if lower else -1]:
        solved = slice(i) if lower else slice(i + 1, None)
        x[i] = (x[i] - a[i, solved] @ x[solved]) / (1 if unit else a[i, i])
    return [x]


@ROUTINES("linalg/triangular.trsv")
def _solve_columns(a: Array, columns: Array, transposed: bool, **arguments: Any) -> list[Array]:
    return [x.T for x in _solve_rows(a.T if transposed else a, columns.T, **arguments)]


@ROUTINES("linalg/cholesky.potrf", "linalg/cholesky.blocked_potrf")
def _cholesky(columns: Array, **_: Any) -> tuple[Array, int]:
    a = in_double(columns).T.copy()
    for j in range(len(a)):
        a[j:, j] -= a[j:, :j] @ a[j, :j].conj()
        if not a[j, j].real > 0:
            return a.T, j + 1
        a[j, j] = np.sqrt(a[j, j].real)
        a[j + 1 :, j] /= a[j, j]
    return a.T, 0


@ROUTINES("linalg/lu.getrf")
def _lu(columns: Array, **_: Any) -> tuple[Array, list[int], int]:
    a, pivots, info = in_double(columns).T.copy(), [], 0
    for j in range(min(a.shape)):
        best = j + int(np.argmax(abs(a[j:, j].real) + abs(a[j:, j].imag)))
        pivots.append(best + 1)
        a[[j, best]] = a[[best, j]]
        if a[j, j] == 0:
            info = info or j + 1
        else:
            a[j + 1 :, j] /= a[j, j]
        a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
    return a.T, pivots, info


@ROUTINES("linalg/lu.blocked_getrf")
def _lu_of_rows(a: Array, **_: Any) -> tuple[Array, list[int], int]:
    columns, pivots, info = _lu(a.T)
    return columns.T, pivots, info


@ROUTINES("linalg/lu.permute")
def _permute(pivots: Array, order: Array, **_: Any) -> list[Array]:
    order = order.copy()
    for i, pivot in enumerate(pivots):
        if 0 <= pivot < len(order):
            order[[i, pivot]] = order[[pivot, i]]
    return [order]
