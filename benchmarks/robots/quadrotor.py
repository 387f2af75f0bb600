"""A quadrotor's Runge-Kutta step, on small arrays and again on lists of scalars, which CasADi can run."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.robots.arm import GRAVITY, Z

HOVER = GRAVITY / 4
INERTIA = [0.01, 0.01, 0.02]
STATE_COST = [10.0] * 3 + [1.0] * 7 + [0.1] * 3


def quadrotor(x, u):
    """x is position, attitude quaternion, velocity and body rates; u is four thrusts."""
    quaternion, velocity, w = x[3:7], x[7:10], x[10:]
    s, r = quaternion[0], quaternion[1:]
    inertia = jnp.array(INERTIA)
    thrust = jnp.array([0.0, 0.0, u.sum()])
    moment = jnp.array([0.2 * (u[1] - u[3]), 0.2 * (u[2] - u[0]), 0.02 * (u[0] - u[1] + u[2] - u[3])])
    turning = 0.5 * jnp.concatenate([-(r @ w)[None], s * w + jnp.cross(r, w)])
    pushed = thrust + 2 * jnp.cross(r, jnp.cross(r, thrust) + s * thrust)
    spin = (moment - jnp.cross(w, inertia * w)) / inertia
    return jnp.concatenate([velocity, turning, pushed - GRAVITY * Z, spin])


def fly(x, u, dt=0.02):
    k1 = quadrotor(x, u)
    k2 = quadrotor(x + dt / 2 * k1, u)
    k3 = quadrotor(x + dt / 2 * k2, u)
    k4 = quadrotor(x + dt * k3, u)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


LEVEL = np.eye(13)[3]
DISPLACED = LEVEL + np.r_[0.5, -0.3, 0.2, np.zeros(10)]


def flight_cost(x, u):
    return (np.array(STATE_COST) * (x - LEVEL) ** 2).sum() + 0.1 * ((u - HOVER) ** 2).sum()


def rollout_cost(x, plan):
    def step(x, u):
        return fly(x, u), flight_cost(x, u)

    return lax.scan(step, x, plan)[1].sum()


def fly_by_numbers(x, u, dt=0.02):
    """`fly` for lists of scalars, of any kind."""

    def cross(a, b):
        return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]

    def rate(x):
        s, r, w, lift = x[3], x[4:7], x[10:], u[0] + u[1] + u[2] + u[3]
        moment = [0.2 * (u[1] - u[3]), 0.2 * (u[2] - u[0]), 0.02 * (u[0] - u[1] + u[2] - u[3])]
        tilt, swing = cross(r, [r[1] * lift, -r[0] * lift, s * lift]), cross(r, w)
        gyro = cross(w, [j * v for j, v in zip(INERTIA, w)])
        turning = [-0.5 * (r[0] * w[0] + r[1] * w[1] + r[2] * w[2])] + [
            0.5 * (s * v + c) for v, c in zip(w, swing)
        ]
        pushed = [2 * tilt[0], 2 * tilt[1], lift + 2 * tilt[2] - GRAVITY]
        return [*x[7:10], *turning, *pushed, *((m - g) / j for m, g, j in zip(moment, gyro, INERTIA))]

    k1 = rate(x)
    k2 = rate([v + dt / 2 * k for v, k in zip(x, k1)])
    k3 = rate([v + dt / 2 * k for v, k in zip(x, k2)])
    k4 = rate([v + dt * k for v, k in zip(x, k3)])
    return [v + dt / 6 * (a + 2 * b + 2 * c + d) for v, a, b, c, d in zip(x, k1, k2, k3, k4)]


def cost_by_numbers(x, u):
    return sum(w * (v - r) ** 2 for w, v, r in zip(STATE_COST, x, LEVEL)) + 0.1 * sum(
        (v - HOVER) ** 2 for v in u
    )


def rollout_cost_by_numbers(x, plan):
    def step(x, u):
        return fly_by_numbers(x, list(u)), cost_by_numbers(x, list(u))

    return lax.scan(step, list(x), plan)[1].sum()


def example(name: str):
    """The Jacobians of 50 stages, as for an SQP solver, or the costs of 1,024 plans, as for MPPI."""
    if name == "quadrotor_linearise":
        random = np.random.default_rng(4)
        states = LEVEL + 0.1 * random.standard_normal((50, 13))
        return jax.vmap(jax.jacfwd(fly, (0, 1))), (states, HOVER + random.standard_normal((50, 4)))
    cost = rollout_cost if name == "quadrotor_rollouts" else rollout_cost_by_numbers
    plans = HOVER + 0.3 * np.random.default_rng(6).standard_normal((1024, 30, 4))
    return jax.vmap(cost, (None, 0)), (DISPLACED, plans)


NAMES = "quadrotor_linearise", "quadrotor_rollouts", "quadrotor_rollouts_by_numbers"
