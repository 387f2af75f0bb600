"""Times aotxla beside CasADi's C and `mj_step`: in f64, from C, on one thread and in turn.

A time is the least over many short rounds. Both peers take x * 0 as 0, so aotxla has `finite_math`.
"""

from __future__ import annotations

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

import aotxla
from benchmarks.robots import arm, physics, quadrotor, symbolic

_ROUND_SECONDS, _RACE_SECONDS = 3e-4, 1.5
_GROUPS = {"arm": arm.NAMES, "control": quadrotor.NAMES, "physics": physics.NAMES}


class Runner(NamedTuple):
    timer: str  # a function of timer.c
    arguments: Sequence[Any]
    results: list[np.ndarray]
    alive: Any
    calls: int = 1  # that do the whole job


def _library(source: Path, folder: Path, *flags: str) -> ctypes.CDLL:
    path = folder / f"{source.stem}.so"
    subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", path, "-lm"], check=True)
    return ctypes.CDLL(path)


def _table(arrays: Sequence[np.ndarray], spare: int = 0) -> Any:
    return (ctypes.c_void_p * (len(arrays) + spare))(*(x.ctypes.data for x in arrays))


def _ours(fn: Callable[..., Any], args: Sequence[np.ndarray], folder: Path) -> Runner:
    library = ctypes.CDLL(aotxla.build(fn, *args, output=folder, name="model", finite_math=True))
    library.model_workspace_bytes.restype = ctypes.c_size_t
    workspace = np.zeros(library.model_workspace_bytes(1) + 64, np.uint8)
    aligned = ctypes.c_void_p(workspace.ctypes.data + -workspace.ctypes.data % 64)
    results = [np.zeros(x.shape, x.dtype) for x in jax.tree.leaves(jax.eval_shape(fn, *args))]
    return Runner("ours", (library.model_run_table, aligned, _table([*args, *results])), results, workspace)


def _casadi(name: str, args: Sequence[np.ndarray], folder: Path) -> Runner:
    function = symbolic.casadi_function(name, args)
    run = _library(symbolic.write_c(function, folder), folder, "-O3", "-march=native")[function.name()]
    results = [np.zeros(function.nnz_out(n)) for n in range(function.n_out())]
    work = np.zeros(function.sz_iw(), np.int64), np.zeros(function.sz_w())
    tables = _table(args, function.sz_arg()), _table(results, function.sz_res())
    return Runner("casadi", (run, *tables, *(x.ctypes for x in work)), results, work)


def _mujoco(name: str, args: Sequence[np.ndarray], folder: Path) -> Runner:
    """Each step starts from the same state."""
    model, data = physics.scene(name.removesuffix("_batch"))
    step = ctypes.CDLL(next(Path(mujoco.__file__).parent.glob("libmujoco.*"))).mj_step
    state = [data.qpos, data.qvel, data.qacc_warmstart]
    start, sizes = [x.copy() for x in state], (ctypes.c_long * 3)(*(x.nbytes for x in state))
    addresses = ctypes.c_void_p(model._address), ctypes.c_void_p(data._address)
    arguments = step, *addresses, _table(state), _table(start), sizes
    return Runner("mujoco", arguments, state[:2], (model, data, start), args[0].size // model.nq)


def _race(timers: ctypes.CDLL, ours: Runner, peer: Runner) -> list[float]:
    def seconds(runner: Runner, count: int) -> float:
        timer = timers[runner.timer]
        timer.restype = ctypes.c_double
        spent = timer(*runner.arguments, ctypes.c_long(count * runner.calls))
        assert spent >= 0, "a call failed"
        return spent * runner.calls

    best = [seconds(runner, 3) for runner in (ours, peer)]
    counts, end = [max(1, int(_ROUND_SECONDS / x)) for x in best], time.perf_counter() + _RACE_SECONDS
    while time.perf_counter() < end:
        best = [min(x, seconds(r, n), seconds(r, n)) for x, r, n in zip(best, (ours, peer), counts)]
    share = 1e-6 if peer.timer == "mujoco" else 1e-9
    for got, want in zip(ours.results, peer.results):
        assert np.abs(got.reshape(-1, want.size) - want.ravel()).max() <= share * np.abs(want).max()
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.robots", description=__doc__)
    parser.add_argument("only", nargs="*", help="groups (arm, control, physics) or programs")
    parser.add_argument("--joints", type=int, default=7, help="of the arm")
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    examples = {
        "arm": lambda name: arm.example(name, given.joints),
        "control": quadrotor.example,
        "physics": physics.example,
    }
    with tempfile.TemporaryDirectory() as temporary:
        timers = _library(Path(__file__).with_name("timer.c"), Path(temporary), "-O2")
        for group, names in _GROUPS.items():
            ratios = []
            for name in [x for x in names if not given.only or {group, x} & set(given.only)]:
                (fn, args), folder = examples[group](name), Path(temporary, name)
                ours = _ours(fn, args, folder)
                own, other = _race(
                    timers, ours, (_mujoco if group == "physics" else _casadi)(name, args, folder)
                )
                ratios.append(other / own)
                print(f"| {name} | {1e6 * own:,.2f} | {1e6 * other:,.2f} | {ratios[-1]:.2f} |", flush=True)
            if ratios:
                print(f"| {group}, geometric mean | | | **{geometric_mean(ratios):.2f}** |", flush=True)


if __name__ == "__main__":
    main()
