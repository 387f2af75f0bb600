"""Statistics, and ensembles of small models."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("science", n=301, m=397)
def sinkhorn_log(n=300, m=400, steps=10) -> Workload:
    """Entropic optimal transport in the log domain."""

    def fn(_, x, y):
        cost = ((x[:, None] - y[None]) ** 2).sum(-1) / 0.1

        def step(_, duals):
            f = -jax.nn.logsumexp(duals[1][None] - cost, 1) - float(np.log(n))
            return f, -jax.nn.logsumexp(f[:, None] - cost, 0) - float(np.log(m))

        f, g = lax.fori_loop(0, steps, step, (jnp.zeros(n, F32), jnp.zeros(m, F32)))
        return f, g, (jnp.exp(f[:, None] + g - cost) * cost).sum()

    return Workload(fn, (normal(n, 2), normal(m, 2)))


@group("science", particles=1999)
def particle_filter(particles=2000, steps=20) -> Workload:
    """Bootstrap filter with systematic resampling by cumsum and searchsorted."""

    def fn(_, key_data, x, seen):
        def step(x, inputs):
            move, pick = jax.random.split(inputs[0])
            x = 0.9 * x + 0.3 * jnp.sin(x[:, ::-1]) + 0.3 * jax.random.normal(move, x.shape)
            w = jax.nn.softmax(-0.5 * ((x[:, :2] - inputs[1]) ** 2).sum(1))
            chosen = jnp.searchsorted(
                jnp.cumsum(w), (jnp.arange(particles) + jax.random.uniform(pick)) / particles
            )
            return x[chosen], w @ x

        return lax.scan(step, x, (jax.random.split(jax.random.wrap_key_data(key_data), steps), seen))[1]

    return Workload(
        fn, (np.array([1, 2], np.uint32), normal(particles, 4, dtype=F64), normal(steps, 2, dtype=F64))
    )


@group("science", n=397, features=5)
def gaussian_process_grad(n=400, features=4) -> Workload:
    """Marginal likelihood of a Matern Gaussian process, and its gradient through the Cholesky factor."""

    def loss(theta, x, y):
        z = x * jnp.exp(theta[2:])
        r = jnp.sqrt(3 * ((z[:, None] - z[None]) ** 2).sum(-1) + 1e-12)
        factor = jnp.linalg.cholesky(
            jnp.exp(theta[0]) * (1 + r) * jnp.exp(-r) + jnp.exp(theta[1]) * jnp.eye(n)
        )
        return 0.5 * y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    args = (normal(features + 2, dtype=F64, scale=0.3), normal(n, features, dtype=F64), normal(n, dtype=F64))
    return Workload(lambda _, *a: jax.value_and_grad(loss)(*a), args)


@group("science", points=10_007, features=7, clusters=21)
def kmeans(points=10_000, features=8, clusters=20, steps=4) -> Workload:
    """Lloyd's algorithm with argmin and segment_sum."""

    def fn(_, x):
        def step(_, centres):
            label = jnp.argmin(((x[:, None] - centres) ** 2).sum(-1), 1)
            return jax.ops.segment_sum(x, label, clusters) / jnp.bincount(label, length=clusters)[:, None]

        return lax.fori_loop(0, steps, step, x[:clusters])

    return Workload(fn, (normal(points, features, dtype=F64),))


@group("science", queries=199, points=4001, features=17, k=11)
def knn_top_k(queries=200, points=4000, features=16, k=10) -> Workload:
    """Distances to the k nearest neighbours, by a matrix product and lax.top_k."""

    def fn(_, q, x):
        return -lax.top_k(2 * q @ x.T - (q**2).sum(1)[:, None] - (x**2).sum(1), k)[0]

    return Workload(fn, (normal(queries, features), normal(points, features)))


@group("science", events=100_003, bins=61)
def histogram_interp(events=100_000, bins=64) -> Workload:
    """Calibrate events with jnp.interp and fill a weighted jnp.histogram2d."""

    def fn(_, x, y, w, curve):
        x = jnp.interp(x, jnp.linspace(-4, 4, len(curve)), curve)
        return jnp.histogram2d(x, y, bins, [[-4, 4], [-4, 4]], w)[0]

    return Workload(fn, (*normal(3, events, dtype=F64), np.sort(normal(200, dtype=F64))))


@group("science", steps=3001, states=5)
def parallel_recurrence(steps=4096, states=4) -> Workload:
    """A time-varying linear system by lax.associative_scan over small matrices."""

    def combine(first, second):
        return second[0] @ first[0], jnp.einsum("tij,tj->ti", second[0], first[1]) + second[1]

    a = 0.9 * np.eye(states) + normal(steps, states, states, dtype=F64, scale=0.05)
    return Workload(
        lambda _, *ab: lax.associative_scan(combine, ab)[1], (a, normal(steps, states, dtype=F64))
    )


@group("science", chains=61, rows=199, features=11)
def hmc_chains(chains=64, rows=200, features=10, draws=5, leaps=8) -> Workload:
    """Hamiltonian Monte Carlo for logistic regression, vmapped over chains."""

    def fn(_, key_data, start, x, y):
        def potential(w):
            return 0.5 * w @ w - jax.nn.log_sigmoid(y * (x @ w)).sum()

        def leap(_, state):
            w = state[0] + 0.025 * state[1]
            p = state[1] - 0.05 * jax.grad(potential)(w)
            return w + 0.025 * p, p

        def draw(w, key):
            kick, toss = jax.random.split(key)
            p = jax.random.normal(kick, w.shape)
            new, q = lax.fori_loop(0, leaps, leap, (w, p))
            gain = potential(w) + 0.5 * p @ p - potential(new) - 0.5 * q @ q
            w = jnp.where(jnp.log(jax.random.uniform(toss)) < gain, new, w)
            return w, w

        keys = jax.random.split(jax.random.wrap_key_data(key_data), (chains, draws))
        return jax.vmap(lambda w, keys: lax.scan(draw, w, keys)[1])(start, keys)

    data = (normal(rows, features, dtype=F64), np.sign(normal(rows, dtype=F64)))
    return Workload(fn, (np.array([1, 2], np.uint32), normal(chains, features, dtype=F64, scale=0.1), *data))


@group("science", walkers=499, steps=201)
def lattice_walks(walkers=500, steps=200) -> Workload:
    """End points of random walks, whose moves come from jax.random.randint with its default 64-bit type."""
    moves = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]], np.int32)

    def fn(_, key_data):
        picks = jax.random.randint(jax.random.wrap_key_data(key_data), (steps, walkers), 0, 6)
        return jnp.asarray(moves)[picks].sum(0)

    return Workload(fn, (np.array([1, 2], np.uint32),))


@group("science", n=20_011)
def special_functions(n=20_000) -> Workload:
    """p-values and likelihood terms from jax.scipy.special."""

    def fn(_, a, x, p):
        s = jax.scipy.special
        return s.gammainc(a, x), s.betainc(a, x, p), s.ndtri(p), s.digamma(a) + s.gammaln(x), s.i0e(x)

    return Workload(fn, (rng.uniform(0.5, 10, n), rng.uniform(0.5, 10, n), rng.uniform(0.01, 0.99, n)))


@group("science", members=997, steps=101)
def ode_ensemble(members=1000, steps=100) -> Workload:
    """RK4 on an SEIR model, vmapped over parameters, keeping every step."""

    def solve(theta):
        def rate(y):
            infect, onset, recover = theta[0] * y[0] * y[2], theta[1] * y[1], theta[2] * y[2]
            return jnp.array([-infect, infect - onset, onset - recover, recover])

        def step(y, _):
            k1 = rate(y)
            k2 = rate(y + 0.25 * k1)
            k3 = rate(y + 0.25 * k2)
            y = y + (k1 + 2 * k2 + 2 * k3 + rate(y + 0.5 * k3)) / 12
            return y, y

        return lax.scan(step, jnp.array([0.99, 0, 0.01, 0]), None, length=steps)[1]

    return Workload(lambda _, theta: jax.vmap(solve)(theta), (rng.uniform(0.1, 1, (members, 3)),))


@group("science", series=131, steps=41, states=7)
def kalman_ensemble(series=128, steps=40, states=8, sensors=3) -> Workload:
    """Log likelihoods of many series under a linear Gaussian model, each with its own noise level."""

    def fn(_, a, h, noise, seen):
        def one(noise, seen):
            def step(carry, y):
                mean, cov = a @ carry[0], a @ carry[1] @ a.T + 0.1 * jnp.eye(states)
                s, miss = h @ cov @ h.T + noise * jnp.eye(sensors), y - h @ mean
                gain = jnp.linalg.solve(s, h @ cov).T
                log_p = jax.scipy.stats.multivariate_normal.logpdf(miss, jnp.zeros(sensors), s)
                return (mean + gain @ miss, cov - gain @ s @ gain.T), log_p

            return lax.scan(step, (jnp.zeros(states), jnp.eye(states)), seen)[1].sum()

        return jax.vmap(one)(noise, seen)

    model = (normal(states, states, dtype=F64, scale=0.25), normal(sensors, states, dtype=F64))
    return Workload(fn, (*model, rng.uniform(0.5, 1, series), normal(series, steps, sensors, dtype=F64)))


@group("science", pairs=17, length=97)
def time_warping(pairs=16, length=100) -> Workload:
    """Dynamic time warping by a scan in a scan, vmapped over pairs of series."""

    def distance(a, b):
        def row(above, x):
            def cell(left, inputs):
                here = inputs[0] + jnp.minimum(left, inputs[1])
                return here, here

            new = lax.scan(cell, F32(1e9), ((x - b) ** 2, jnp.minimum(above[1:], above[:-1])))[1]
            return jnp.concatenate([jnp.full(1, 1e9, F32), new]), None

        return lax.scan(row, jnp.full(length + 1, 1e9, F32).at[0].set(0), a)[0][-1]

    return Workload(lambda _, a, b: jax.vmap(distance)(a, b), (normal(pairs, length), normal(pairs, length)))
