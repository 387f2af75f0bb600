"""What a case is, and how it is judged."""

import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import aotxla

TOLERANCE = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "float64": 1e-11}


class Case(NamedTuple):
    name: str
    group: str
    function: Callable
    arguments: Callable  # from a RandomState
    invariants: Callable = lambda arguments, results: results  # what every right answer shares


def judge(cases, seed):
    """A verdict and a reason for each case. They are compiled as one function, halved if it fails."""
    verdicts, runnable = {}, []
    with warnings.catch_warnings(action="ignore"), jax.enable_x64():
        for case in cases:
            try:
                arguments = case.arguments(np.random.RandomState(zlib.crc32(f"{seed} {case.name}".encode())))
                runnable.append((case, arguments, _leaves(jax.jit(case.function)(*arguments))))
            except Exception as error:
                verdicts[case] = "skipped", f"XLA cannot run it: {_summary(error)}"
        jax.clear_caches()
        verdicts |= _compare(runnable) if runnable else {}
    return [verdicts[case] for case in cases]


def _compare(runnable):
    def together(every):
        return [case.function(*arguments) for (case, _, _), arguments in zip(runnable, every)]

    every = [arguments for _, arguments, _ in runnable]
    try:
        results = aotxla.compile(together, every)(every)
    except Exception as error:
        if len(runnable) > 1:
            return _compare(runnable[::2]) | _compare(runnable[1::2])
        return {
            runnable[0][0]: ("refused" if isinstance(error, aotxla.Error) else "crashed", _summary(error))
        }
    verdicts = {}
    for (case, arguments, expected), result in zip(runnable, results):
        pairs = zip(*(case.invariants(arguments, x) for x in (_leaves(result), expected)), strict=True)
        reason = next(filter(None, (_difference(*pair) for pair in pairs)), None)
        verdicts[case] = ("wrong", reason) if reason else ("agree", "")
    return verdicts


def _summary(error):
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def _leaves(tree):
    def is_key(x):
        return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)

    return [np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in jax.tree.leaves(tree)]


def _difference(ours, theirs):
    """None if they agree: integers exactly, and floats to rounding at the scale of the array."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    if jnp.issubdtype(theirs.dtype, jnp.inexact):
        tolerance = TOLERANCE.get(jnp.finfo(theirs.dtype).dtype.name, 0)
        ours, theirs = (x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs))
        sizes = np.abs(theirs[np.isfinite(theirs)])
        scale = min(sizes.max(), max(1, 4 * np.median(sizes))) if sizes.size else 0
        close = np.isclose(ours, theirs, rtol=tolerance, atol=tolerance * scale + 1e-37, equal_nan=True)
    else:
        close = ours == theirs
    if close.all():
        return None
    return f"{(~close).sum()} of {close.size} differ, first {ours[~close][0]} for {theirs[~close][0]}"
