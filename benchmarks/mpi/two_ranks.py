"""Two MPI ranks beside XLA on two CPU devices: python -m benchmarks.mpi.two_ranks"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

import aotxla
from benchmarks.mpi import HERE, example
from benchmarks.timing import check_agreement, timed

ROUNDS, CALLS = 5, 9

stencil, training = example("stencil/poisson.py"), example("training/regression.py")


def conjugate_gradients(mesh: Any, iterations: int) -> Any:
    def dot(a: Any, b: Any) -> Any:
        return lax.psum(jnp.sum(a * b), ("y", "x"))

    def iterate(_: Any, state: Any) -> Any:
        x, r, p, norm = state
        product = 4 * p - stencil["neighbours"](p)
        step = norm / dot(p, product)
        x, r = x + step * p, r - step * product
        new_norm = dot(r, r)
        return x, r, r + new_norm / norm * p, new_norm

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=stencil["TILES"], out_specs=(stencil["TILES"], PartitionSpec()))
    def solve(b: Any) -> Any:
        x, _, _, norm = lax.fori_loop(0, iterations, iterate, (jnp.zeros_like(b), b, b, dot(b, b)))
        return x, norm

    return solve


def workloads() -> Iterator[tuple[str, AbstractMesh, Any, Any]]:
    """Each with its mesh, a function from a mesh to the program, and its arguments."""
    u, source = np.random.default_rng(0).random((2, 1024, 1024), np.float32)
    tiles = stencil["mesh_of"](2)
    yield "stencil", tiles, lambda mesh: stencil["solver"](mesh, 50), (u, source)
    yield (
        "conjugate gradients",
        tiles,
        lambda mesh: conjugate_gradients(mesh, 50),
        (source[:512, :512] - 0.5,),
    )
    yield (
        "training step",
        training["mesh_of"](2),
        training["trainer"],
        training["problem"]((256, 512, 512, 16), 1024),
    )


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    jobs, peers = {}, {}
    for name, mesh, program, arguments in workloads():
        jobs[name] = aotxla.compile(program(mesh), *arguments, mpi=True), arguments, CALLS
        devices = Mesh(np.reshape(jax.devices(), mesh.axis_sizes), mesh.axis_names, mesh.axis_types)
        compiled = program(devices).lower(*arguments).compile()
        peers[name] = compiled, jax.device_put(arguments, compiled.input_shardings[0])

    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        for _ in range(ROUNDS):
            command = ["mpiexec", "-n", "2", sys.executable, str(HERE / "rank.py"), folder]
            subprocess.run(command, check=True, timeout=300)
            for name, (result, ours) in pickle.loads(Path(folder, "outcomes").read_bytes()).items():
                compiled, parts = peers[name]
                check_agreement(result, compiled(*parts))
                calls = (
                    timed(lambda f=compiled, x=parts: jax.block_until_ready(f(*x))) for _ in range(CALLS)
                )
                rounds[name].append((ours, median(seconds for _, seconds in calls)))

    ratios = {name: median(theirs / ours for ours, theirs in times) for name, times in rounds.items()}
    print(f"{'':20} {'aotxla, ms':>10} {'XLA, ms':>10} {'ratio':>6}")
    for name, times in rounds.items():
        ours, theirs = (1e3 * median(side) for side in zip(*times))
        print(f"{name:20} {ours:10.2f} {theirs:10.2f} {ratios[name]:6.2f}")
    print(f"geometric mean {geometric_mean(ratios.values()):.2f}")


if __name__ == "__main__":
    main()
