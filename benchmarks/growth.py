"""Shows that run time grows linearly with a loop's steps, and compile time with a program's size."""

from __future__ import annotations

import os
import random
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import aotxla
from benchmarks.timing import timed, typical_seconds
from benchmarks.workloads import small


def _run_seconds(builder: Callable[..., small.Workload], steps: int) -> float:
    work = builder(steps=steps)
    return typical_seconds(partial(aotxla.compile(partial(work.fn, work.weights), *work.args), *work.args))


def _compile_seconds(elements: int, instructions: int) -> float:
    """Each instruction reads the one before and one of the twenty before that."""
    choose, shape = random.Random(0), f"f32[{elements}]"
    lines = [f"v{n} = {shape} parameter({n})" for n in range(2)]
    for n in range(2, instructions):
        opcode = choose.choice(["add", "multiply", "subtract", "maximum", "tanh"])
        second = "" if opcode == "tanh" else f", v{choose.randrange(max(0, n - 20), n)}"
        lines.append(f"v{n} = {shape} {opcode}(v{n - 1}{second})")
    return timed(partial(aotxla.compile, "\n".join(["ENTRY chain {", *lines, "}"])))[1]


def _leaves(count: int) -> Any:
    tree = [np.ones(32, np.float32)] * count
    return jax.jit(lambda a, b: jax.tree.map(jax.numpy.subtract, a, b)).lower(tree, tree)


def _donations(count: int) -> Any:
    negate = jax.jit(partial(jax.tree.map, jax.numpy.negative), donate_argnums=0)
    return negate.lower([np.ones(32, np.float32)] * count)


def _branches(count: int) -> Any:
    branches = [partial(jax.numpy.multiply, n) for n in range(count)]
    return jax.jit(lambda k, x: jax.lax.switch(k, branches, x)).lower(0, np.ones(32, np.float32))


def _compile_costs(lowered: Any) -> tuple[float, float]:
    """The seconds, and Python's peak megabytes in a second compile."""
    _, seconds = timed(partial(aotxla.compile, lowered))
    tracemalloc.start()
    aotxla.compile(lowered)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> None:
    aotxla.compile(lambda x: x + x, 1.0)  # builds the runtime, which all models share
    print("| Job | At 2,000 | At 20,000 | Factor |\n| --- | --: | --: | --: |")
    for builder in (small.kalman_scan, small.orbit_grad, small.gru_stream):
        few, many = (_run_seconds(builder, steps) for steps in (2_000, 20_000))
        print(f"| Run {builder.__name__} | {few * 1e3:.2f} ms | {many * 1e3:.2f} ms | {many / few:.1f} |")
    for elements in (1, 3, 1000):
        few, many = (_compile_seconds(elements, instructions) for instructions in (2_000, 20_000))
        print(f"| Compile instructions on f32[{elements}] | {few:.1f} s | {many:.1f} s | {many / few:.1f} |")
    print("\n| Compile | 300 | 3,000 | Factor |\n| --- | --: | --: | --: |")
    for what, lower in {"Leaves": _leaves, "Donations": _donations, "Branches": _branches}.items():
        for unit, few, many in zip(("s", "MB"), _compile_costs(lower(300)), _compile_costs(lower(3_000))):
            print(f"| {what}, {unit} | {few:.1f} | {many:.1f} | {many / few:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["AOTXLA_CACHE_DIR"]:
        main()
