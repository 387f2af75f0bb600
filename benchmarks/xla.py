"""Times aotxla beside XLA's CPU back end, and prints a Markdown table for each group of workloads.

Both are called from Python with default options. XLA's arguments are already on its device, and it gets the
faster of weights as arguments and weights as constants. Results must agree. Compile times include tracing,
and start from an empty cache.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import jax
import numpy as np

import aotxla
from benchmarks import chart, limits
from benchmarks.timing import Call, check_agreement, race, seconds_per_call, timed
from benchmarks.workloads import GROUPS, ODD_SIZES, Workload

jax.config.update("jax_cpu_enable_async_dispatch", False)  # spares XLA a thread hop for each call


def _xla_calls(work: Workload) -> list[Call]:
    args, weights = jax.device_put((work.args, work.weights))
    jitted = [partial(jax.jit(work.fn), weights, *args)]
    if jax.tree.leaves(weights):
        jitted.append(partial(jax.jit(partial(work.fn, work.weights)), *args))
    if isinstance(jitted[0](), jax.Array):
        return [lambda f=f: f().block_until_ready() for f in jitted]
    return [lambda f=f: jax.block_until_ready(f()) for f in jitted]


def _share(work: Workload, call: Call, hardware: limits.Limits) -> str:
    """The limit is measured in turn with the kernel, since on a shared host it changes by the second."""
    if work.flops:
        amount, limit, unit = work.flops * work.args[0].itemsize / 4, hardware.flops, "peak"
    else:
        amount = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves((work.args, call())))
        limit, unit = hardware.bytes, "bandwidth"
    return f"{median(amount / seconds_per_call(call) / limit() for _ in range(9)):.0%} of {unit}"


def _row(
    name: str, work: Workload, hardware: limits.Limits | None, target: str
) -> tuple[float, float, float]:
    """The ratio, and each side's seconds to compile."""
    theirs, their_seconds = timed(partial(_xla_calls, work))
    compiled, our_seconds = timed(
        partial(aotxla.compile, partial(work.fn, work.weights), *work.args, target=target)
    )
    check_agreement(compiled(*work.args), theirs[0]())
    times = race(partial(compiled, *work.args), theirs)
    cells = [name, f"{times.ours * 1e6:,.1f}", f"{times.theirs * 1e6:,.1f}", f"{times.ratio:.2f}"]
    cells += [f"{our_seconds:.2f}", f"{their_seconds:.2f}"]
    cells += [_share(work, partial(compiled, *work.args), hardware)] if hardware else []
    print(f"| {' | '.join(cells)} |", flush=True)
    return times.ratio, our_seconds, their_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"workloads, or groups of them: {', '.join(GROUPS)}")
    parser.add_argument("--odd", action="store_true", help="use sizes that fit no vector or tile")
    parser.add_argument(
        "--target", default="native", help="aotxla's target, and the one whose peak is measured"
    )
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this SVG file")
    options = parser.parse_args()
    if unknown := set(options.only).difference(GROUPS, ODD_SIZES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    aotxla.compile(lambda x: x + x, 1.0)  # builds the runtime, which all models share
    ratios: dict[str, dict[str, float]] = {}
    for group, builders in GROUPS.items():
        names = [name for name in builders if not options.only or {group, name} & set(options.only)]
        if not names:
            continue
        hardware = limits.build(options.target) if group == "kernel" else None
        columns = [group, "aotxla, µs", f"XLA {jax.__version__}, µs", "Ratio", "Compile, s", "XLA's, s"]
        if hardware:
            flops, bandwidth = (median(limit() for _ in range(9)) / 1e9 for limit in hardware)
            print(f"\nPeak {flops:.0f} GFLOP/s in f32, and {bandwidth:.0f} GB/s.")
            columns.append("Share")
        print(f"\n| {' | '.join(columns)} |\n| --- |{' --: |' * (len(columns) - 1)}")
        works = ((name, builders[name](**(ODD_SIZES[name] if options.odd else {}))) for name in names)
        rows = {name: _row(name, work, hardware, options.target) for name, work in works}
        ratios[group] = {name: row[0] for name, row in rows.items()}
        mean, ours, theirs = map(geometric_mean, zip(*rows.values()))
        print(f"| Geometric mean | | | **{mean:.2f}** | {ours:.2f} | {theirs:.2f} |{' |' * bool(hardware)}")
    if options.chart:
        chart.draw(ratios, options.chart)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["AOTXLA_CACHE_DIR"]:
        main()
