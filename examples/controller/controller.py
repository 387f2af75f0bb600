"""Swings a pendulum up and balances it, with a motor too weak to lift it directly.

controller.hlo is made from this file, so that building the example needs no JAX:

    aotxla export controller.py:model -o controller.hlo
"""

import jax
import jax.numpy as jnp

GRAVITY = 9.81  # over the pendulum's length, in 1/s^2
MAX_TORQUE = 4.0  # over its inertia, in rad/s^2
PERIOD = 0.01  # seconds between calls


def balancing_gain():
    """The linear-quadratic regulator for the upright pendulum, by iterating Riccati's equation."""
    a = jnp.array([[1.0, PERIOD], [GRAVITY * PERIOD, 1.0]])
    b = jnp.array([0.0, PERIOD])
    state_cost, torque_cost = jnp.diag(jnp.array([10.0, 1.0])), 0.1

    def gain(cost):
        return (b @ cost @ a) / (torque_cost + b @ cost @ b)

    def improve(_, cost):
        return state_cost + a.T @ cost @ (a - jnp.outer(b, gain(cost)))

    return gain(jax.lax.fori_loop(0, 1000, improve, state_cost))


GAIN = balancing_gain()


def controller(state):
    """The torque for a state of (angle from upright, angular velocity)."""
    angle = jnp.arctan2(jnp.sin(state[0]), jnp.cos(state[0]))
    velocity = state[1]
    energy = velocity**2 / 2 + GRAVITY * (jnp.cos(angle) - 1)  # zero at rest upright
    swing = -energy * jnp.where(velocity < 0, -1.0, 1.0)
    balance = -GAIN @ jnp.stack([angle, velocity])
    torque = jnp.where(jnp.abs(angle) < 0.3, balance, swing)
    return {"torque": jnp.clip(torque, -MAX_TORQUE, MAX_TORQUE)}


model = controller, (jnp.zeros(2),)
