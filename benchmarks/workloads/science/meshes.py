"""Meshes, graphs and particles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("science", n=15)
def fem_hyperelastic_force(n=14) -> Workload:
    """Nodal forces of a neo-Hookean tetrahedral mesh: grad of a vmapped element energy."""
    ids = np.arange(n**3).reshape(n, n, n)[:-1, :-1, :-1].ravel()
    paths = [(1, n, n * n), (1, n * n, n), (n, 1, n * n), (n, n * n, 1), (n * n, 1, n), (n * n, n, 1)]
    cells = np.concatenate([ids[:, None] + np.cumsum((0, *p)) for p in paths]).astype(np.int32)
    rest = np.indices((n, n, n)).reshape(3, -1).T.astype(F64)
    inverse = np.linalg.inv(rest[cells[:, 1:]] - rest[cells[:, :1]])

    def element(x, inverse):
        f = inverse @ (x[1:] - x[0])
        log_j = jnp.log(jnp.linalg.det(f))
        return 0.5 * (jnp.trace(f.T @ f) - 3) - log_j + 2 * log_j**2

    def fn(_, x, cells, inverse):
        return jax.grad(lambda x: jax.vmap(element)(x[cells], inverse).sum())(x)

    return Workload(fn, (rest + normal(n**3, 3, dtype=F64, scale=0.03), cells, inverse))


@group("science", elements=379, order=7)
def spectral_element(elements=256, order=8) -> Workload:
    """Matrix-free Laplacian of high-order hexahedra, by sum factorisation."""

    def fn(d, u, metric):
        g = jnp.stack([jnp.einsum(s, d, u) for s in ("ia,eajk->eijk", "ja,eiak->eijk", "ka,eija->eijk")], 1)
        g = jnp.einsum("eabijk,ebijk->eaijk", metric, g)
        back = ("ai,eajk->eijk", "aj,eiak->eijk", "ak,eija->eijk")
        return sum(jnp.einsum(s, d, g[:, i]) for i, s in enumerate(back))

    cube = (order,) * 3
    args = (normal(elements, *cube, dtype=F64), normal(elements, 3, 3, *cube, dtype=F64))
    return Workload(fn, args, normal(order, order, dtype=F64))


@group("science", nodes=10_007, edges=79_999)
def pagerank_coo(nodes=10_000, edges=80_000, steps=10) -> Workload:
    """Power iteration with a sparse matrix as coordinates: a gather and a scatter-add, as in BCOO."""

    def fn(_, data, indices):
        def step(_, x):
            return 0.85 * jax.ops.segment_sum(data * x[indices[:, 1]], indices[:, 0], nodes) + 0.15 / nodes

        return lax.fori_loop(0, steps, step, jnp.full(nodes, 1 / nodes))

    indices = rng.integers(0, nodes, (edges, 2), np.int32)
    indices = indices[np.argsort(indices[:, 0])]
    return Workload(fn, (1 / np.bincount(indices[:, 1])[indices[:, 1]], indices))


@group("science", n=199)
def floyd_warshall(n=200) -> Workload:
    """All-pairs shortest paths."""

    def fn(_, d):
        return lax.fori_loop(0, n, lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), d)

    return Workload(fn, (rng.random((n, n), F32),))


@group("science", side=7)
def lennard_jones_forces(side=8) -> Workload:
    """All-pairs forces in a periodic box, by grad of the energy."""
    n = side**3

    def energy(x):
        gap = x[:, None] - x[None]
        gap -= side * jnp.round(gap / side)
        r2 = jnp.where(jnp.eye(n, dtype=bool), 1e3, (gap**2).sum(-1))
        inverse6 = (0.8 / r2) ** 3
        return jnp.where(r2 < 6.25, 2 * (inverse6**2 - inverse6), 0).sum()

    x = np.indices((side,) * 3).reshape(3, -1).T + normal(n, 3, dtype=F64, scale=0.05)
    return Workload(lambda _, x: jax.value_and_grad(energy)(x), (x,))


@group("science", bodies=401)
def gravity_leapfrog(bodies=400, steps=4) -> Workload:
    """Direct N-body steps with positions as rows of three."""

    def fn(_, x, v, mass):
        def step(_, state):
            gap = state[0][None] - state[0][:, None]
            pull = mass[None, :, None] * gap / (jnp.sum(gap**2, -1, keepdims=True) + 0.01) ** 1.5
            v = state[1] + 1e-3 * pull.sum(1)
            return state[0] + 1e-3 * v, v

        return lax.fori_loop(0, steps, step, (x, v))

    return Workload(fn, (normal(bodies, 3), normal(bodies, 3), rng.random(bodies, F32)))


@group("science", atoms=5002)
def bonded_forces(atoms=5000) -> Workload:
    """Bond, angle and dihedral forces of a polymer, by grad through gathers, cross products and arctan2."""

    def energy(x, quads):
        a, b, c = (x[quads[:, i + 1]] - x[quads[:, i]] for i in range(3))
        la, lb = jnp.linalg.norm(a, axis=1), jnp.linalg.norm(b, axis=1)
        angle = jnp.arccos(0.999 * (a * b).sum(1) / (la * lb))
        n1, n2 = jnp.cross(a, b), jnp.cross(b, c)
        twist = jnp.arctan2(lb * (a * n2).sum(1), (n1 * n2).sum(1))
        return ((la - 1.5) ** 2 + (angle - 1.9) ** 2 + jnp.cos(3 * twist)).sum()

    quads = (np.arange(atoms - 3)[:, None] + np.arange(4)).astype(np.int32)
    return Workload(lambda _, x, q: jax.grad(energy)(x, q), (normal(atoms, 3, dtype=F64).cumsum(0), quads))


@group("science", atoms=701, most=39)
def neighbour_list(atoms=700, most=40) -> Workload:
    """A padded neighbour list by cumsum and scatter, and a pair list by jnp.nonzero."""

    def fn(_, x):
        near = (((x[:, None] - x[None]) ** 2).sum(-1) < 0.03) & ~jnp.eye(atoms, dtype=bool)
        slot = jnp.where(near, jnp.cumsum(near, 1) - 1, most)
        rows = jnp.arange(atoms)
        table = jnp.full((atoms, most), atoms).at[rows[:, None], slot].set(rows[None], mode="drop")
        return table, jnp.nonzero(near, size=atoms * most // 2, fill_value=-1)

    return Workload(fn, (rng.random((atoms, 3)),))
