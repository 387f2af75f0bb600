"""Dense linear algebra, quantum states and tensors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal


@group("science", n=397)
def eigh_density_matrix(n=400) -> Workload:
    """Fermi-Dirac density matrix of a Hamiltonian, by eigh."""

    def fn(_, h):
        energies, orbitals = jnp.linalg.eigh(h + h.T)
        return energies, (orbitals * jax.nn.sigmoid(-energies)) @ orbitals.T

    return Workload(fn, (normal(n, n, dtype=F64, scale=0.1),))


@group("science", rows=301, columns=149)
def svd_shrinkage(rows=300, columns=150) -> Workload:
    """Singular value thresholding, the step of robust PCA and matrix completion."""

    def fn(_, x):
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        return (u * jnp.maximum(s - 10, 0)) @ vt

    return Workload(fn, (normal(rows, columns, dtype=F64),))


@group("science", rows=997, columns=151)
def qr_least_squares(rows=1000, columns=150) -> Workload:
    """Least squares by a thin QR factorisation."""

    def fn(_, a, b):
        q, r = jnp.linalg.qr(a)
        return jax.scipy.linalg.solve_triangular(r, q.T @ b)

    return Workload(fn, (normal(rows, columns, dtype=F64), normal(rows, dtype=F64)))


@group("science", n=127)
def stability_eigvals(n=128) -> Workload:
    """Growth rates of a linearised system: the sorted real parts of a general matrix's eigenvalues."""
    return Workload(lambda _, a: jnp.sort(jnp.linalg.eigvals(a).real), (normal(n, n, dtype=F64),))


@group("science", n=97)
def expm_propagator(n=96) -> Workload:
    """Transition probabilities from the exponential of a complex Hamiltonian."""

    def fn(_, h):
        return jnp.abs(jax.scipy.linalg.expm(-1j * (h + h.T))) ** 2

    return Workload(fn, (normal(n, n, dtype=F64, scale=0.2),))


@group("science", points=4001)
def polar_rotations(points=4000) -> Workload:
    """Nearest rotations to many 3 x 3 deformation gradients by SVD, as in the material point method."""

    def fn(_, f):
        u, s, vt = jnp.linalg.svd(f)
        return u @ vt, s

    return Workload(fn, (np.eye(3, dtype=F32) + normal(points, 3, 3, scale=0.15),))


@group("science", qubits=13, layers=3)
def quantum_circuit(qubits=14, layers=2) -> Workload:
    """A state vector with one axis for each qubit, under rotations and CNOTs by tensordot and moveaxis."""
    cnot = np.eye(4, dtype=np.complex64)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)

    def fn(_, angles):
        psi = jnp.zeros(2**qubits, np.complex64).at[0].set(1).reshape((2,) * qubits)
        for layer in angles:
            for q in range(qubits):
                c, s = jnp.cos(layer[q]), -1j * jnp.sin(layer[q])
                psi = jnp.moveaxis(jnp.tensordot(jnp.array([[c, s], [s, c]]), psi, (1, q)), 0, q)
            for q in range(qubits - 1):
                psi = jnp.moveaxis(jnp.tensordot(cnot, psi, ((2, 3), (q, q + 1))), (0, 1), (q, q + 1))
        return jnp.abs(psi.ravel()) ** 2

    return Workload(fn, (normal(layers, qubits),))


@group("science", basis=29, occupied=5)
def fock_and_mp2(basis=28, occupied=6) -> Workload:
    """Coulomb and exchange matrices, and the MP2 energy, from a four-index tensor of integrals."""

    def fn(_, eri, c, e):
        o, v = c[:, :occupied], c[:, occupied:]
        density = o @ o.T
        fock = 2 * jnp.einsum("pqrs,rs->pq", eri, density) - jnp.einsum("prqs,rs->pq", eri, density)
        g = jnp.einsum("pqrs,pi,qa,rj,sb->iajb", eri, o, v, o, v)
        gap = e[:occupied, None] - e[occupied:]
        return fock, (g * (2 * g - g.swapaxes(1, 3)) / (gap[:, :, None, None] + gap)).sum()

    args = (normal(*(basis,) * 4, dtype=F64), normal(basis, basis, dtype=F64), np.arange(basis, dtype=F64))
    return Workload(fn, args)


@group("science", n=7)
def lattice_gauge_plaquette(n=6) -> Workload:
    """Mean plaquette of a 4D lattice of complex 3 x 3 links."""

    def fn(_, re, im):
        u, total = lax.complex(re, im), 0.0
        for mu in range(4):
            for nu in range(mu):
                up, over = u[mu] @ jnp.roll(u[nu], -1, mu), u[nu] @ jnp.roll(u[mu], -1, nu)
                total += jnp.trace(up @ over.conj().mT, axis1=-2, axis2=-1).real
        return total / 6

    return Workload(fn, tuple(normal(2, 4, n, n, n, n, 3, 3, dtype=F64)))
