"""Shows that a loop which only passes arrays round costs the same for each trip, whatever their size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

import aotxla
from benchmarks.timing import typical_seconds

Step = Callable[..., tuple[Any, Any, Any]]

_SIZES = (10, 1000, 1_000_000)
_TRIPS = 1_000_000


def _swap_if(p: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return jnp.where(p, b, a), jnp.where(p, a, b)


def _update_first(i: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    return a.at[i % 10].set(b[i % 7] + 1), b, c


STEPS: dict[str, Step] = {
    "swap": lambda i, a, b, c: (b, a, c),
    "rotate": lambda i, a, b, c: (b, c, a),
    "select": lambda i, a, b, c: (*_swap_if(i % 3 == 0, a, b), c),
    "keep the best": lambda i, a, b, c: (b, a, jnp.where(i % 3 == 0, a, c)),
    "cond": lambda i, a, b, c: lax.cond(i % 3 == 0, lambda: (b, a, c), lambda: (a, c, b)),
    "switch": lambda i, a, b, c: lax.switch(i % 3, [lambda: (a, b, c), lambda: (b, c, a), lambda: (c, b, a)]),
    "swap and update": lambda i, a, b, c: _update_first(i, b, a, c),
    "rotate and update": lambda i, a, b, c: _update_first(i, b, c, a),
    "select and update": lambda i, a, b, c: _update_first(i, *_swap_if(i % 3 == 0, a, b), c),
    "update in a cond": lambda i, a, b, c: lax.cond(
        i % 3 == 0, lambda: _update_first(i, b, a, c), lambda: (a, c, b)
    ),
}

_SELECT_ON_TUPLES = """
test {{ state = (s32[], s32[], {array}, {array}) parameter(0)
  i = get-tuple-element(state), index=0  trips = get-tuple-element(state), index=1
  ROOT more = compare(i, trips), direction=LT }}
step {{ state = (s32[], s32[], {array}, {array}) parameter(0)
  i = get-tuple-element(state), index=0  trips = get-tuple-element(state), index=1
  a = get-tuple-element(state), index=2  b = get-tuple-element(state), index=3
  one = s32[] constant(1)  next = add(i, one)  swaps = pred[] convert(and(i, one))
  ROOT new = select(swaps, tuple(next, trips, b, a), tuple(next, trips, a, b)) }}
ENTRY main {{ trips = s32[] parameter(0)  a = {array} parameter(1)  b = {array} parameter(2)
  zero = s32[] constant(0)
  ROOT last = while(tuple(zero, trips, a, b)), condition=test, body=step }}
"""


def looped(step: Step) -> Callable[..., Any]:
    return lambda trips, *arrays: lax.fori_loop(0, trips, lambda i, state: step(i, *state), arrays)


def _nanoseconds(step: Step | None, size: int) -> float:
    """For one trip, without the time that a call of no trips takes to write its results."""
    arrays = [np.full(size, n, np.float32) for n in range(3 if step else 2)]
    if step:
        compiled = aotxla.compile(looped(step), np.int32(0), *arrays)
    else:
        compiled = aotxla.compile(_SELECT_ON_TUPLES.format(array=f"f32[{size}]"))
    none, many = (typical_seconds(partial(compiled, np.int32(trips), *arrays)) for trips in (0, _TRIPS))
    return (many - none) / _TRIPS * 1e9


def main() -> None:
    print("| Nanoseconds for a trip |", " | ".join(f"{size:,} elements" for size in _SIZES), "|")
    print("| --- |" + " --: |" * len(_SIZES))
    for name, step in {**STEPS, "select on tuples": None}.items():
        print(f"| {name} |", " | ".join(f"{_nanoseconds(step, size):.1f}" for size in _SIZES), "|")


if __name__ == "__main__":
    main()
