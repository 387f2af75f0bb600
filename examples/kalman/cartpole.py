"""Balances a pole on a cart from noisy positions: an extended Kalman filter, and an LQR on its estimate.

The state is the cart's position, the pole's angle from upright, and their rates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

PERIOD = 0.02  # seconds between calls
CART_MASS, POLE_MASS, POLE_LENGTH, GRAVITY = 1.0, 0.1, 0.5, 9.81
PROCESS_NOISE = jnp.diag(jnp.array([1e-6, 1e-6, 1e-4, 1e-4]))
SENSOR_NOISE = 1e-4 * jnp.eye(2)


class Belief(NamedTuple):
    mean: jax.Array
    covariance: jax.Array


class Step(NamedTuple):
    next: Belief
    force: jax.Array


def advance(state, force):
    _, angle, _, spin = state
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = force + POLE_MASS * sin * (POLE_LENGTH * spin**2 - GRAVITY * cos)
    cart = push / (CART_MASS + POLE_MASS * sin**2)
    rates = state[2:] + PERIOD * jnp.stack([cart, (GRAVITY * sin - cart * cos) / POLE_LENGTH])
    return jnp.concatenate([state[:2] + PERIOD * rates, rates])


def sense(state):
    """The horizontal positions of the cart and of the pole's tip."""
    return jnp.stack([state[0], state[0] + POLE_LENGTH * jnp.sin(state[1])])


def regulator_gain():
    """Iterates Riccati's equation for the upright pole, once, when the model is compiled."""
    a, b = jax.jacfwd(advance, argnums=(0, 1))(jnp.zeros(4), 0.0)
    state_cost, force_cost = jnp.diag(jnp.array([5.0, 10.0, 1.0, 1.0])), 0.5

    def gain(cost):
        return (b @ cost @ a) / (force_cost + b @ cost @ b)

    def improve(_, cost):
        return state_cost + a.T @ cost @ (a - jnp.outer(b, gain(cost)))

    return gain(jax.lax.fori_loop(0, 1000, improve, state_cost))


GAIN = regulator_gain()


def step(belief, measurement):
    """Corrects the belief by a measurement, chooses a force, and predicts the belief at the next call."""
    h = jax.jacfwd(sense)(belief.mean)
    innovation_covariance = h @ belief.covariance @ h.T + SENSOR_NOISE
    kalman_gain = jax.scipy.linalg.solve(innovation_covariance, h @ belief.covariance, assume_a="pos").T
    mean = belief.mean + kalman_gain @ (measurement - sense(belief.mean))
    kept = jnp.eye(4) - kalman_gain @ h  # Joseph's form keeps the covariance positive in float32
    covariance = kept @ belief.covariance @ kept.T + kalman_gain @ SENSOR_NOISE @ kalman_gain.T

    force = -GAIN @ mean
    f = jax.jacfwd(advance)(mean, force)
    return Step(Belief(advance(mean, force), f @ covariance @ f.T + PROCESS_NOISE), force)


# Donating the belief lets C update it in place. The self-test records the example's values.
example = Belief(jnp.array([0.4, 0.15, -0.1, 0.3]), 0.1 * jnp.eye(4) + 0.01), jnp.array([0.5, 0.6])
model = jax.jit(step, donate_argnames="belief"), example
