"""Model-predictive control of a two-rotor drone that flies a figure of eight, round an obstacle.

Each call improves last call's plan by iterative LQR, applies its first command and keeps the rest.
"""

import jax
import jax.numpy as jnp
import numpy as np

PERIOD, HORIZON, ITERATIONS = 0.02, 50, 2
MASS, INERTIA, ARM, GRAVITY = 1.0, 0.02, 0.2, 9.81
STEP_SIZES = np.array([0, 1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003], "f4")  # tried at once, in a vector's lanes


def thrust(command):
    """Any command is within a rotor's limits, and zero hovers."""
    return MASS * GRAVITY / 2 * (1 + jnp.tanh(command))


def advance(motion, command):
    """The motion is x, height and tilt, and then their rates."""
    left, right = thrust(command)
    lift, tilt = (left + right) / MASS, motion[2]
    acceleration = [-lift * jnp.sin(tilt), lift * jnp.cos(tilt) - GRAVITY, ARM * (right - left) / INERTIA]
    rates = motion[3:] + PERIOD * jnp.array(acceleration)
    return jnp.concatenate([motion[:3] + PERIOD * rates, rates])


def reference(time):
    return jnp.array([2 * jnp.sin(np.pi / 4 * time), jnp.sin(np.pi / 2 * time)])


def residuals(motion, command, time, gains, obstacle):
    """A stage costs the sum of their squares."""
    intrusion = jnp.maximum(
        obstacle["radius"] + gains["margin"] - jnp.linalg.norm(motion[:2] - obstacle["centre"]), 0
    )
    return jnp.hstack(
        [
            gains["position"] * (motion[:2] - reference(time)),
            gains["spin"] * motion[5],
            gains["effort"] * command,
            gains["avoidance"] * intrusion,
        ]
    )


def control(state, gains, obstacle, motion):
    times = state["time"] + PERIOD * jnp.arange(HORIZON)

    def stage(point, time):
        return residuals(point[:6], point[6:], time, gains, obstacle)

    def roll_out(size, points, steps, feedbacks):
        """A point is a motion and its command. Returns the new ones, and their cost."""

        def step(motion, planned):
            point, step, feedback = planned
            command = point[6:] + size * step + feedback @ (motion - point[:6])
            return advance(motion, command), jnp.concatenate([motion, command])

        _, points = jax.lax.scan(step, motion, (points, steps, feedbacks))
        return points, jnp.sum(jax.vmap(stage)(points, times) ** 2)

    def riccati(value, linearised):
        (slope, curvature), (dynamics, residual, jacobian) = value, linearised
        g = jacobian.T @ residual + dynamics.T @ slope
        h = jacobian.T @ jacobian + dynamics.T @ curvature @ dynamics
        gain = -jnp.linalg.solve(h[6:, 6:], jnp.column_stack([g[6:], h[6:, :6]]))
        step, feedback = gain[:, 0], gain[:, 1:]
        return (g[:6] + h[:6, 6:] @ step, h[:6, :6] + h[:6, 6:] @ feedback), (step, feedback)

    def improve(_, points):
        dynamics = jax.vmap(jax.jacfwd(lambda point: advance(point[:6], point[6:])))(points)
        linearised = dynamics, jax.vmap(stage)(points, times), jax.vmap(jax.jacfwd(stage))(points, times)
        _, policy = jax.lax.scan(riccati, (jnp.zeros(6), jnp.zeros((6, 6))), linearised, reverse=True)
        candidates, costs = jax.vmap(lambda size: roll_out(size, points, *policy))(STEP_SIZES)
        return candidates[jnp.argmin(costs)]

    guess = jnp.pad(state["commands"], ((0, 0), (6, 0)))
    points, _ = roll_out(0, guess, jnp.zeros((HORIZON, 2)), jnp.zeros((HORIZON, 2, 6)))
    commands = jax.lax.fori_loop(0, ITERATIONS, improve, points)[:, 6:]
    return {
        "state": {"time": times[1], "commands": jnp.pad(commands[1:], ((0, 1), (0, 0)))},
        "thrust": thrust(commands[0]),
        "target": reference(times[0]),
    }


# C gets these as drone_example_arguments.
state = {"time": 0.0, "commands": np.zeros((HORIZON, 2), "f4")}
gains = {"position": 5.0, "spin": 0.1, "effort": 1.0, "avoidance": 40.0, "margin": 0.15}
obstacle = {"centre": np.array([-1.9, 0.35], "f4"), "radius": 0.25}
model = control, (state, gains, obstacle, np.array([0, -0.5, 0, 0, 0, 0], "f4"))
