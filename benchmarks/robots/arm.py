"""The dynamics of a serial arm. They take `ops`, so the same Python runs on JAX's arrays and CasADi's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

GRAVITY = 9.81
Z = np.array([0.0, 0.0, 1.0])
# Modified Denavit-Hartenberg rows (a, d, quarter turns of twist) of a Franka-like arm.
DH = [
    (0, 0.333, 0),
    (0, 0, -1),
    (0, 0.316, 1),
    (0.0825, 0, 1),
    (-0.0825, 0.384, -1),
    (0, 0, 1),
    (0.088, 0, 1),
]


@dataclass(frozen=True)
class Link:
    twist: np.ndarray  # the joint's frame in its parent, at q = 0
    offset: np.ndarray
    mass: float
    centre: np.ndarray
    inertia: np.ndarray  # about the centre of mass


def links(joints: int) -> list[Link]:
    random, chain = np.random.default_rng(1), []
    for i in range(joints):
        a, d, turns = DH[i % len(DH)]
        c, s = 1.0 - abs(turns), float(turns)
        twist = np.array([[1, 0, 0], [0, c, -s], [0, s, c]])
        root = 0.05 * random.standard_normal((3, 3))
        centre, inertia = 0.05 * random.standard_normal(3), root @ root.T + 0.01 * np.eye(3)
        chain.append(Link(twist, np.array([a, -s * d, c * d]), 1 + 3 * random.random(), centre, inertia))
    return chain


class JaxOps:
    sin, cos, cross = staticmethod(jnp.sin), staticmethod(jnp.cos), staticmethod(jnp.cross)
    const = vector = matrix = staticmethod(jnp.array)
    block, jacfwd, jacrev = staticmethod(jnp.block), staticmethod(jax.jacfwd), staticmethod(jax.jacrev)

    @staticmethod
    def solve(matrix, vector):
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), vector)


def rotation(ops, link, angle):
    c, s = ops.cos(angle), ops.sin(angle)
    return ops.const(link.twist) @ ops.matrix([[c, -s, 0.0], [s, c, 0.0], [0.0, 0.0, 1.0]])


def skew(ops, v):
    return ops.matrix([[0.0, -v[2], v[1]], [v[2], 0.0, -v[0]], [-v[1], v[0], 0.0]])


def tip(ops, chain, q):
    turn, place = ops.const(np.eye(3)), ops.const(np.zeros(3))
    for i, link in enumerate(chain):
        turn, place = turn @ rotation(ops, link, q[i]), place + turn @ ops.const(link.offset)
    return place + turn @ ops.const(0.107 * Z)


def newton_euler(ops, chain, q, rate, acceleration):
    """Inverse dynamics with 3-vectors, as in Craig's book."""
    z, zero, cross = ops.const(Z), ops.const(np.zeros(3)), ops.cross
    w, dw, dv, loads = zero, zero, GRAVITY * z, []
    for i, link in enumerate(chain):
        turn = rotation(ops, link, q[i])
        p, c, inertia = ops.const(link.offset), ops.const(link.centre), ops.const(link.inertia)
        dv = turn.T @ (dv + cross(dw, p) + cross(w, cross(w, p)))
        dw = turn.T @ dw + cross(turn.T @ w, z * rate[i]) + z * acceleration[i]
        w = turn.T @ w + z * rate[i]
        force = link.mass * (dv + cross(dw, c) + cross(w, cross(w, c)))
        loads.append((turn, p, force, inertia @ dw + cross(w, inertia @ w) + cross(c, force)))
    f, n, torques = zero, zero, []
    for turn, p, force, moment in reversed(loads):
        f, n = f + force, n + moment
        torques.append(n[2])
        f = turn @ f
        n = turn @ n + cross(p, f)
    return ops.vector(torques[::-1])


def spatial_inertia(link):
    c = np.cross(np.eye(3), link.centre)
    m = link.mass
    return np.block([[link.inertia + m * c @ c.T, m * c], [m * c.T, m * np.eye(3)]])


def plucker(ops, link, angle):
    e = rotation(ops, link, angle).T
    return ops.block(
        [[e, ops.const(np.zeros((3, 3)))], [-e @ ops.const(np.cross(np.eye(3), link.offset)), e]]
    )


def motion_cross(ops, v):
    w = skew(ops, v[:3])
    return ops.block([[w, ops.const(np.zeros((3, 3)))], [skew(ops, v[3:]), w]])


def featherstone(ops, chain, q, rate, acceleration):
    """Inverse dynamics with 6 x 6 spatial matrices, as in Featherstone's book."""
    axis = ops.const(np.eye(6)[2])
    v, a, loads = ops.const(np.zeros(6)), ops.const(GRAVITY * np.eye(6)[5]), []
    for i, link in enumerate(chain):
        x, inertia = plucker(ops, link, q[i]), ops.const(spatial_inertia(link))
        v = x @ v + axis * rate[i]
        a = x @ a + axis * acceleration[i] + motion_cross(ops, v) @ (axis * rate[i])
        loads.append((x, inertia @ a - motion_cross(ops, v).T @ (inertia @ v)))
    f, torques = ops.const(np.zeros(6)), []
    for x, force in reversed(loads):
        f = f + force
        torques.append(f[2])
        f = x.T @ f
    return ops.vector(torques[::-1])


def composite_bodies(ops, chain, q):
    """The mass matrix."""
    n = len(chain)
    xs = [plucker(ops, link, q[i]) for i, link in enumerate(chain)]
    inertias = [ops.const(spatial_inertia(link)) for link in chain]
    for i in range(n - 1, 0, -1):
        inertias[i - 1] = inertias[i - 1] + xs[i].T @ inertias[i] @ xs[i]
    mass = [[0.0] * n for _ in range(n)]
    for i in range(n):
        f = inertias[i][:, 2]
        for j in range(i, -1, -1):
            mass[i][j] = mass[j][i] = f[2]
            f = xs[j].T @ f
    return ops.matrix(mass)


def forward_dynamics(ops, chain, q, rate, torque):
    bias = newton_euler(ops, chain, q, rate, ops.const(np.zeros(len(chain))))
    return ops.solve(composite_bodies(ops, chain, q), torque - bias)


def functions(ops, joints: int) -> dict[str, tuple[Callable[..., Any], int]]:
    """Each function, with the number of joint-sized vectors that it takes."""
    chain = links(joints)
    rnea, forward = partial(newton_euler, ops, chain), partial(forward_dynamics, ops, chain)
    return {
        "tip_jacobian": (ops.jacfwd(partial(tip, ops, chain)), 1),
        "rnea": (rnea, 3),
        "rnea_spatial": (partial(featherstone, ops, chain), 3),
        "mass_matrix": (partial(composite_bodies, ops, chain), 1),
        "forward": (forward, 3),
        "rnea_jacfwd": (ops.jacfwd(rnea, (0, 1, 2)), 3),
        "rnea_jacrev": (ops.jacrev(rnea, (0, 1, 2)), 3),
        "forward_jacfwd": (ops.jacfwd(forward, (0, 1, 2)), 3),
        "forward_jacrev": (ops.jacrev(forward, (0, 1, 2)), 3),
    }


def example(name: str, joints: int) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
    fn, count = functions(JaxOps, joints)[name]
    return fn, tuple(np.random.default_rng(2).standard_normal((count, joints)))


NAMES = tuple(functions(JaxOps, 1))
