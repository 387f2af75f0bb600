"""Prints the workspace of each network beside the most that is live at once, and what weights cost."""

from __future__ import annotations

import os
import tempfile
from functools import partial

import jax

import aotxla
from aotxla import frontends
from aotxla.codegen.compute import Compute
from aotxla.options import Options
from aotxla.pipeline import compile_module
from aotxla.targets.processors import host_target
from benchmarks.timing import timed
from benchmarks.workloads import GROUPS, Workload, models, others

_WORKERS = 2


def _compute(work: Workload) -> Compute:
    examples = frontends.Examples(work.args, {})
    model = frontends.load_model(partial(work.fn, work.weights), examples, None, None)
    return compile_module(model.module, Options("model", host_target()))


def _peak(compute: Compute) -> int:
    """The most bytes of stored values that are live together, with each worker's counted."""

    def live(time: int) -> int:
        alive = (x for x in compute.temporaries if x.span[0] <= time <= x.span[1])
        return sum(x.bytes * (_WORKERS if x.storage == "scratch" else 1) for x in alive)

    return max((live(x.span[0]) for x in compute.temporaries), default=0)


def main() -> None:
    print("| Program | Workspace, KB | Live at the peak, KB | Weights given, MB | Stored, MB |")
    print("| --- | --: | --: | --: | --: |")
    for build in (*GROUPS["model"].values(), others.pairwise_sum):
        compute = _compute(work := build())
        workspace = compute.shared_bytes + _WORKERS * compute.worker_bytes
        given, stored = (
            sum(x.nbytes for x in xs) for xs in (jax.tree.leaves(work.weights), compute.constants.values())
        )
        sizes = (
            f"{workspace / 1e3:,.0f} | {_peak(compute) / 1e3:,.0f} | {given / 1e6:.1f} | {stored / 1e6:.1f}"
        )
        print(f"| {build.__name__} | {sizes} |", flush=True)
    work = models.text_encoder(layers=8)
    megabytes = sum(x.nbytes for x in jax.tree.leaves(work.weights)) / 1e6
    _, seconds = timed(partial(aotxla.compile, partial(work.fn, work.weights), *work.args))
    print(f"\nAn encoder with {megabytes:.0f} MB of weights compiles in {seconds:.1f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["AOTXLA_CACHE_DIR"]:
        main()
