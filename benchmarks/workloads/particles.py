"""Molecular dynamics in the idiom of jax-md, whose dense neighbour list and smoothed potential these follow.

The package is not used, because jax-md 0.2.29 imports flax.nnx, which in Flax 0.12.12 fails on JAX 0.12.2.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F64, Workload, group, normal

_ONSET, _CUTOFF, _SKIN = 2.0, 2.5, 0.3
_HEADROOM = 1.25  # of a buffer, over what the first positions need


class _Neighbours(NamedTuple):
    index: jax.Array  # a row for each particle, padded with the number of particles
    reference: jax.Array  # the positions that the list was built from
    overflow: jax.Array


def _squared_distance(box: float, a, b):
    return jnp.sum((jnp.mod(a - b + box / 2, box) - box / 2) ** 2, -1)


def _cells(box: float, x):
    """The number of cells along a side, each particle's cell, and the strides that number the cells."""
    side = int(box / (_CUTOFF + _SKIN))
    assert side >= 3, "the 27 cells around a particle must differ"
    return side, (x / (box / side)).astype(np.int32) % side, side ** np.arange(3, dtype=np.int32)


def _build(box: float, cell_capacity: int, capacity: int, x) -> _Neighbours:
    n = len(x)
    ids = jnp.arange(n, dtype=jnp.int32)
    side, cell, strides = _cells(box, x)
    hashes = jnp.sum(cell * strides, 1)
    order = jnp.argsort(hashes)
    slots = hashes[order] * cell_capacity + ids % cell_capacity
    members = jnp.full(side**3 * cell_capacity, n, jnp.int32).at[slots].set(ids[order])
    crowded = jax.ops.segment_sum(jnp.ones_like(hashes), hashes, side**3).max() > cell_capacity

    shifts = np.array(list(np.ndindex(3, 3, 3)), np.int32) - 1
    around = jnp.sum((cell[:, None] + shifts) % side * strides, -1)
    candidates = members.reshape(-1, cell_capacity)[around].reshape(n, -1)
    near = _squared_distance(box, x[:, None], x[candidates]) < (_CUTOFF + _SKIN) ** 2
    mask = near & (candidates < n) & (candidates != ids[:, None])
    count = jnp.cumsum(mask, 1)
    column = jnp.where(mask, count - 1, candidates.shape[1] - 1)
    index = jnp.full_like(candidates, n).at[ids[:, None], column].set(candidates)
    return _Neighbours(index[:, :capacity], x, crowded | (count[:, -1].max() > capacity))


def _energy(box: float, x, index):
    r2 = _squared_distance(box, x[:, None], x[index])
    r = jnp.where(r2 > 0, jnp.sqrt(jnp.where(r2 > 0, r2, 1)), 0)
    mask = index < len(x)
    inverse6 = (1 / jnp.where(mask, r, _CUTOFF)) ** 6
    outer, inner = _CUTOFF**2, _ONSET**2
    taper = (outer - r**2) ** 2 * (outer + 2 * r**2 - 3 * inner) / (outer - inner) ** 3
    switch = jnp.where(r < _ONSET, 1, jnp.where(r < _CUTOFF, taper, 0))
    return jnp.sum(mask * switch * 4 * (inverse6**2 - inverse6)) / 2


@group("particles", cells=(7, 9, 9))
def lennard_jones_nve(cells=(8, 8, 8), steps=10) -> Workload:
    """Velocity Verlet on a melting crystal. The list is rebuilt once a particle has crossed half its skin."""
    dt, basis = 0.005, np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    lattice = ((np.indices(cells).reshape(3, -1).T[:, None] + basis + 0.25) / cells).reshape(-1, 3)
    n = len(lattice)
    box = (n / 0.8442) ** (1 / 3)
    x, v = box * lattice + normal(n, 3, dtype=F64, scale=0.02), normal(n, 3, dtype=F64, scale=1.2)

    _, cell, strides = _cells(box, x)
    cell_capacity = int(_HEADROOM * np.bincount(cell @ strides).max())
    index = np.asarray(jax.jit(partial(_build, box, cell_capacity, n))(x).index)
    capacity = int(_HEADROOM * (index < n).sum(1).max())
    build, energy = partial(_build, box, cell_capacity, capacity), partial(_energy, box)

    def update(x, old):
        def rebuild():
            new = build(x)
            return new._replace(overflow=new.overflow | old.overflow)

        stale = jnp.any(_squared_distance(box, x, old.reference) > (_SKIN / 2) ** 2)
        return lax.cond(stale, rebuild, lambda: old)

    def step(_, state):
        x, v, force, neighbours = state
        v += dt / 2 * force
        x = jnp.mod(x + dt * v, box)
        neighbours = update(x, neighbours)
        force = -jax.grad(energy)(x, neighbours.index)
        return x, v + dt / 2 * force, force, neighbours

    def fn(_, x, v, index):
        start = x, v, -jax.grad(energy)(x, index), _Neighbours(index, x, jnp.array(False))
        x, v, _, neighbours = lax.fori_loop(0, steps, step, start)
        return x, v, energy(x, neighbours.index), neighbours.overflow

    return Workload(fn, (x, v - v.mean(0), index[:, :capacity].copy()))
