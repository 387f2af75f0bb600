"""Data-parallel training: each rank has the whole network and a part of the batch.

mpiexec -n 4 python examples/training/regression.py
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import aotxla

WIDTHS, BATCH, STEPS, RATE = (16, 64, 64, 4), 256, 100, 0.1


def mesh_of(ranks):
    return AbstractMesh((ranks,), ("batch",), (AxisType.Auto,))


def loss_of(layers, x, y):
    for layer in layers[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return jnp.mean((x @ layers[-1]["w"] + layers[-1]["b"] - y) ** 2)


def trainer(mesh):
    """The step is written for one device. The shardings bring in the sums of the gradients over the ranks."""

    def step(layers, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(layers, x, y)
        return {"layers": jax.tree.map(lambda p, g: p - RATE * g, layers, gradients), "loss": loss}

    whole, rows = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))
    return jax.jit(step, in_shardings=(whole, rows, rows), out_shardings=whole)


def noise(rows, columns):
    """In [-1, 1), from each element's position, so that main.c can make any part of it."""
    n = np.arange(rows * columns, dtype=np.uint32).reshape(rows, columns)
    return ((n * n * np.uint32(2654435761) >> 16) / 32768 - 1).astype(np.float32)


def problem(widths=WIDTHS, batch=BATCH):
    layers = [
        {"w": noise(m, n) / np.float32(m**0.5), "b": np.zeros(n, np.float32)}
        for m, n in itertools.pairwise(widths)
    ]
    x = noise(batch, widths[0])
    return layers, x, np.sin(2 * x[:, : widths[-1]])


def model(ranks):
    return trainer(mesh_of(ranks)), problem()


if __name__ == "__main__":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    function, arguments = model(world.size)
    # Every rank could compile for itself. One is enough, since the result pickles.
    step = world.bcast(aotxla.compile(function, *arguments, mpi=True) if world.rank == 0 else None)
    layers, x, y = step.shard(*arguments)
    for number in range(STEPS + 1):
        result = step(layers, x, y)
        layers = result["layers"]
        if number % 20 == 0 and world.rank == 0:
            print(f"loss {result['loss']:.7g}")
