"""Poisson's equation on a square, by Jacobi sweeps, with one tile of the grid on each rank.

mpiexec -n 4 python examples/stencil/poisson.py
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

import aotxla

SIZE, SWEEPS, ROUNDS = 256, 100, 5
TILES = PartitionSpec("y", "x")


def mesh_of(ranks):
    """As square as it can be. An abstract mesh needs no devices."""
    columns = max(n for n in range(1, math.isqrt(ranks) + 1) if ranks % n == 0)
    return AbstractMesh((ranks // columns, columns), ("y", "x"), (AxisType.Auto,) * 2)


def neighbours(u):
    """The sum of each cell's four neighbours. At the square's edge nothing arrives, and the halo is zero."""
    total = 0
    for axis, name in enumerate(TILES):
        size = u.shape[axis]
        onward = [(n, n + 1) for n in range(lax.axis_size(name) - 1)]
        before = lax.ppermute(lax.slice_in_dim(u, size - 1, size, axis=axis), name, onward)
        after = lax.ppermute(lax.slice_in_dim(u, 0, 1, axis=axis), name, [pair[::-1] for pair in onward])
        haloed = jnp.concatenate([before, u, after], axis)
        total += lax.slice_in_dim(haloed, 0, size, axis=axis) + lax.slice_in_dim(haloed, 2, None, axis=axis)
    return total


def solver(mesh, sweeps=SWEEPS):
    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=TILES, out_specs={"field": TILES, "change": PartitionSpec()})
    def relax(u, source):
        field = lax.fori_loop(0, sweeps, lambda _, u: (neighbours(u) + source) / 4, u)
        return {"field": field, "change": lax.pmax(jnp.abs(field - u).max(), ("y", "x"))}

    return relax


def problem():
    """A cold square, and a source of heat that is off its centre."""
    source = np.zeros((SIZE, SIZE), np.float32)
    source[100:140, 120:150] = 1
    return np.zeros_like(source), source


def model(ranks):
    return solver(mesh_of(ranks)), problem()


if __name__ == "__main__":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    function, arguments = model(world.size)
    # Every rank could compile for itself. One is enough, since the result pickles.
    relax = world.bcast(aotxla.compile(function, *arguments, mpi=True) if world.rank == 0 else None)
    u, source = relax.shard(*arguments)
    for _ in range(ROUNDS):
        result = relax(u, source)
        u = result["field"]
        if world.rank == 0:
            print(f"change {result['change']:.7g}")
    field = relax.gather(result)["field"]
    if world.rank == 0:
        print(f"total {field.sum(dtype=np.float64):.7g}")
