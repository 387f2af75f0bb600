"""Times the dense factorisations beside XLA's LAPACK at several sizes, and prints a Markdown table.

A figure is XLA's time divided by aotxla's. Both are called from Python with default options. So that the call
itself does not decide the result, a small matrix is factored many times in one sequential loop.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import aotxla
from benchmarks.timing import race

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # spares XLA a thread hop for each call

TYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
ROUTINES: dict[str, Callable[[Any], Any]] = {
    "qr": jnp.linalg.qr,
    "eigh": jnp.linalg.eigh,
    "svd": jnp.linalg.svd,
    "svdvals": jnp.linalg.svdvals,
    "lu": lambda a: jax.lax.linalg.lu(a)[:2],
    "cholesky": jnp.linalg.cholesky,
    "triangular": lambda a: jax.scipy.linalg.solve_triangular(a, a),
}


def problem(routine: str, type: str, n: int) -> tuple[Callable[[Any], Any], Any]:
    real, imag = np.random.default_rng(n).standard_normal((2, max(1, 128 // n), n, n))
    a = real + 1j * imag if type.startswith("c") else real
    if routine in ("cholesky", "triangular"):
        a = a @ a.conj().mT + n * np.eye(n)
    a, function = a.astype(TYPES[type]), ROUTINES[routine]
    return (partial(jax.lax.map, function), a) if len(a) > 1 else (function, a[0])


def ratio(routine: str, type: str, n: int) -> float:
    function, a = problem(routine, type, n)
    ours, theirs = aotxla.compile(function, a), partial(jax.jit(function), jax.device_put(a))
    for got, want in zip(jax.tree.leaves(ours(a)), jax.tree.leaves(theirs()), strict=True):
        if routine not in ("eigh", "svd") or want.ndim < a.ndim:  # vectors are free in their signs
            bound = 100 * n * np.finfo(a.dtype).eps * np.abs(want).max()
            np.testing.assert_allclose(got, want, rtol=0, atol=bound)
    return race(partial(ours, a), [lambda: jax.block_until_ready(theirs())], 3 if n < 500 else 1).ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routines", nargs="+", choices=ROUTINES, default=list(ROUTINES))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=["f64", "c128"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[8, 40, 200, 1000])
    arguments = parser.parse_args()
    print("| Routine | Type |", " | ".join(f"n = {n:,}" for n in arguments.sizes), "|")
    print("| --- | --- |" + " --: |" * len(arguments.sizes))
    for routine in arguments.routines:
        for type in arguments.types:
            ratios = (f"{ratio(routine, type, n):.1f}" for n in arguments.sizes)
            print(f"| `{routine}` | {type} |", " | ".join(ratios), "|", flush=True)


if __name__ == "__main__":
    main()
