"""Control and science code: many tiny operations, bound by overhead."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, affine, dense, group, normal


@group("small", widths=(37, 201, 93, 7))
def policy_mlp(widths=(48, 256, 128, 12)) -> Workload:
    def fn(layers, x):
        for layer in layers[:-1]:
            x = jax.nn.elu(affine(layer, x))
        return jnp.tanh(affine(layers[-1], x))

    return Workload(fn, (normal(widths[0]),), [dense(a, b) for a, b in pairwise(widths)])


@group("small", steps=333, beacons=5)
def kalman_scan(steps=500, beacons=3) -> Workload:
    sites = normal(beacons, 3, dtype=F64, scale=10)
    move = np.eye(6) + 0.05 * np.eye(6, k=3)

    def ranges(state):
        return jnp.linalg.norm(state[:3] - sites, axis=1)

    def step(carry, measured):
        state, cov = move @ carry[0], move @ carry[1] @ move.T + 1e-3 * jnp.eye(6)
        h = jax.jacfwd(ranges)(state)
        gain = jnp.linalg.solve(h @ cov @ h.T + 0.1 * jnp.eye(beacons), h @ cov).T
        state = state + gain @ (measured - ranges(state))
        return (state, (jnp.eye(6) - gain @ h) @ cov), state

    def fn(_, state, measured):
        return lax.scan(step, (state, jnp.eye(6)), measured)[1]

    measured = np.linalg.norm(sites, axis=1) + normal(steps, beacons, dtype=F64, scale=0.1)
    return Workload(fn, (normal(6, dtype=F64, scale=0.1), measured))


@group("small", joints=9)
def arm_dynamics(joints=7) -> Workload:
    offsets = normal(joints, 3, dtype=F64, scale=0.3)

    def link_positions(q):
        pose, positions = jnp.eye(4), []
        for i in range(joints):
            c, s = jnp.cos(q[i]), jnp.sin(q[i])
            a, b = [(0, 1), (1, 2), (2, 0)][i % 3]
            local = jnp.eye(4).at[:3, 3].set(offsets[i])
            pose = pose @ local.at[a, a].set(c).at[b, b].set(c).at[a, b].set(-s).at[b, a].set(s)
            positions.append((pose @ np.array([0.1, 0.2, 0.1, 1.0]))[:3])
        return jnp.stack(positions)

    def fn(_, q, torque):
        jacobian = jax.jacfwd(link_positions)(q)
        mass = jnp.einsum("lxi,lxj->ij", jacobian, jacobian) + 0.1 * jnp.eye(joints)
        gravity = 9.81 * jacobian[:, 2].sum(0)
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(mass), torque - gravity)

    return Workload(fn, (normal(joints, dtype=F64), normal(joints, dtype=F64)))


def orbit(state, steps):
    def rate(s):
        gap = s[0][:, None] - s[0][None]
        cube = ((gap**2).sum(-1) + 1.0) ** 1.5
        return jnp.stack([s[1], -(gap / cube[..., None]).sum(1)])

    def rk4(s, _):
        k1 = rate(s)
        k2 = rate(s + 0.001 * k1)
        k3 = rate(s + 0.001 * k2)
        k4 = rate(s + 0.002 * k3)
        return s + 0.002 / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    return lax.scan(rk4, state, None, length=steps)[0]


@group("small", bodies=5, steps=211)
def orbit_grad(bodies=3, steps=500) -> Workload:
    def fn(_, state):
        return jax.value_and_grad(lambda s: (orbit(s, steps) ** 2).sum())(state)

    return Workload(fn, (normal(2, bodies, 3, dtype=F64),))


@group("small", leaves=37, steps=301)
def scalar_carry_grad(leaves=24, steps=400) -> Workload:
    def total(rates, forcing):
        def step(pools, force):
            flows = [rates[i] * p / (1.0 + p * p) for i, p in enumerate(pools)]
            pools = [p + 0.05 * (flows[i - 1] - flows[i] + force) for i, p in enumerate(pools)]
            return pools, pools[-1]

        return lax.scan(step, [jnp.float64(1 + 0.1 * i) for i in range(leaves)], forcing)[1].sum()

    args = (1 + normal(leaves, dtype=F64, scale=0.1), normal(steps, dtype=F64, scale=0.1))
    return Workload(lambda _, rates, forcing: jax.grad(total)(rates, forcing), args)


@group("small", states=17, controls=5, horizon=41)
def riccati(states=12, controls=4, horizon=50) -> Workload:
    def step(cost, model):
        a, b = model
        factor = jax.scipy.linalg.cho_factor(jnp.eye(controls) + b.T @ cost @ b)
        gain = jax.scipy.linalg.cho_solve(factor, b.T @ cost @ a)
        return jnp.eye(states) + a.T @ cost @ (a - b @ gain), gain

    a = 0.9 * np.eye(states) + normal(horizon, states, states, dtype=F64, scale=0.05)
    b = normal(horizon, states, controls, dtype=F64, scale=0.3)
    return Workload(lambda _, a, b: lax.scan(step, jnp.eye(states), (a, b), reverse=True)[1], (a, b))


@group("small", rows=101, features=13, steps=257)
def langevin_chain(rows=64, features=8, steps=300) -> Workload:
    def fn(_, key_data, x, y):
        def log_density(w):
            return jax.nn.log_sigmoid(y * (x @ w)).sum() - 0.5 * w @ w

        def step(carry, _):
            key, draw = jax.random.split(carry[0])
            noise = jax.random.normal(draw, (features,), F32)
            w = carry[1] + 0.005 * jax.grad(log_density)(carry[1]) + 0.1 * noise
            return (key, w), w

        start = (jax.random.wrap_key_data(key_data), jnp.zeros(features, F32))
        return lax.scan(step, start, None, length=steps)[1]

    return Workload(fn, (np.array([1, 2], np.uint32), normal(rows, features), np.sign(normal(rows))))


@group("small", hidden=45, inputs=11, steps=199)
def gru_stream(hidden=32, inputs=8, steps=256) -> Workload:
    def fn(weights, xs):
        def step(h, x):
            a, b = jnp.split(affine(weights[0], x), 3), jnp.split(affine(weights[1], h), 3)
            reset, keep = jax.nn.sigmoid(a[0] + b[0]), jax.nn.sigmoid(a[1] + b[1])
            h = keep * h + (1 - keep) * jnp.tanh(a[2] + reset * b[2])
            return h, affine(weights[2], h)

        return lax.scan(step, jnp.zeros(hidden, F32), xs)[1]

    weights = (dense(inputs, 3 * hidden), dense(hidden, 3 * hidden), dense(hidden, 1))
    return Workload(fn, (normal(steps, inputs),), weights)


@group("small", batch=1501, n=5)
def batched_solve(batch=2000, n=3) -> Workload:
    a = normal(batch, n, n, scale=0.3) + 2 * np.eye(n, dtype=F32)
    return Workload(lambda _, a, b: jax.vmap(jnp.linalg.solve)(a, b), (a, normal(batch, n)))


@group("small", states=13, steps=1501)
def viterbi(states=8, steps=2000) -> Workload:
    def fn(_, transition, emissions):
        def forward(score, emission):
            options = score[:, None] + transition
            return options.max(0) + emission, options.argmax(0)

        score, parents = lax.scan(forward, jnp.zeros(states), emissions)
        return lax.scan(lambda s, p: (p[s], s), score.argmax(), parents, reverse=True)[1]

    return Workload(fn, (normal(states, states, dtype=F64), normal(steps, states, dtype=F64)))
