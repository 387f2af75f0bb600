"""Genes, neurons, epidemics, animals and patients."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("fields", reads=251, length=151, motifs=17)
def motif_scan(reads=256, length=150, motifs=16, width=11, k=5) -> Workload:
    """Genomics: the best score of each motif on either strand of each read, and the spectrum of k-mers."""

    def fn(matrices, bases, quality):
        good = quality >= 10
        forward = jax.nn.one_hot(bases, 4, dtype=F32) * good[..., None]
        numbers = ("NWC", "OWI", "NWC")
        scores = [
            lax.conv_general_dilated(strand, matrices, (1,), "VALID", dimension_numbers=numbers).max(1)
            for strand in (forward, forward[:, ::-1, ::-1])
        ]
        windows = jnp.arange(length - k + 1)[:, None] + jnp.arange(k)
        codes = jnp.sum(bases[:, windows].astype(jnp.int32) << 2 * jnp.arange(k), -1)
        spectrum = jnp.zeros(4**k, jnp.int32).at[codes].add(good[:, windows].all(-1).astype(jnp.int32))
        return jnp.maximum(*scores), spectrum

    args = tuple(rng.integers(*ends, (reads, length), np.uint8) for ends in ((0, 4), (8, 42)))
    return Workload(fn, args, np.log2(4 * rng.dirichlet([1] * 4, (motifs, width))).astype(F32))


@group("fields", neurons=251, steps=199)
def hodgkin_huxley_network(neurons=256, steps=200) -> Workload:
    """Conductance-based neurons with graded synapses, by exponential Euler, recording every voltage."""
    dt = 0.025

    def relax(gate, opening, closing):
        steady = opening / (opening + closing)
        return steady + (gate - steady) * jnp.exp(-dt * (opening + closing))

    def fn(synapses, v, current):
        def step(state, _):
            v, m, h, n, s = state
            m = relax(m, -0.1 * (v + 40) / jnp.expm1(-(v + 40) / 10), 4 * jnp.exp(-(v + 65) / 18))
            h = relax(h, 0.07 * jnp.exp(-(v + 65) / 20), jax.nn.sigmoid((v + 35) / 10))
            n = relax(n, -0.01 * (v + 55) / jnp.expm1(-(v + 55) / 10), 0.125 * jnp.exp(-(v + 65) / 80))
            s = relax(s, 1.1 * jax.nn.sigmoid((v - 2) / 5), 0.19)
            sodium, potassium = 120 * m**3 * h, 36 * n**4
            total = sodium + potassium + 0.3 + synapses @ s
            steady = (50 * sodium - 77 * potassium - 0.3 * 54.4 + current) / total
            v = steady + (v - steady) * jnp.exp(-dt * total)
            return (v, m, h, n, s), v

        gates = (jnp.full(neurons, rest) for rest in (0.05, 0.6, 0.32, 0.0))
        trace = lax.scan(step, (v, *gates), length=steps)[1]
        return trace, jnp.sum((trace[:-1] < 0) & (trace[1:] >= 0), 0)

    synapses = rng.exponential(0.01, (neurons, neurons)) * (rng.random((neurons, neurons)) < 0.1)
    return Workload(fn, (rng.uniform(-70, -60, neurons), rng.uniform(0, 15, neurons)), synapses)


@group("fields", people=5003, contacts=24_989)
def network_epidemic(people=5000, contacts=25_000, days=20) -> Workload:
    """A stochastic SEIR outbreak among agents on a weighted contact network, with daily counts."""

    def fn(_, key_data, status, pairs, hours):
        source, target = jnp.concatenate([pairs, pairs[::-1]], 1)

        def day(status, key):
            exposure = jnp.zeros(people).at[target].add(jnp.tile(hours, 2) * (status[source] == 2))
            chance = jnp.select(
                [status == 0, status == 1, status == 2], [-jnp.expm1(-0.05 * exposure), 1 / 3, 1 / 7], 0
            )
            status += jax.random.bernoulli(key, chance).astype(jnp.int8)
            return status, jnp.bincount(status, length=4)

        return lax.scan(day, status, jax.random.split(jax.random.wrap_key_data(key_data), days))

    sociability = rng.lognormal(0, 0.8, people)
    pairs = rng.choice(people, (2, contacts), p=sociability / sociability.sum()).astype(np.int32)
    status = 2 * (rng.random(people) < 0.02).astype(np.int8)
    return Workload(fn, (np.array([1, 2], np.uint32), status, pairs, rng.exponential(2, contacts)))


@group("fields", sites=199, visits=5, most=47)
def abundance_mixture_grad(sites=200, visits=4, most=60, covariates=3) -> Workload:
    """Ecology's N-mixture model of repeated counts, summed over the unseen abundance, and its gradient."""

    def loss(params, habitat, weather, counts, surveyed):
        stats, abundance = jax.scipy.stats, jnp.arange(most + 1)
        expected = jnp.exp(params["level"] + habitat @ params["habitat"])
        detection = jax.nn.sigmoid(weather @ params["weather"])
        seen = stats.binom.logpmf(counts[..., None], abundance, detection[..., None])
        joint = stats.poisson.logpmf(abundance, expected[:, None]) + seen.sum(1, where=surveyed[..., None])
        return -jax.nn.logsumexp(joint, axis=1).sum()

    params = {name: normal(covariates, dtype=F64, scale=0.2) for name in ("habitat", "weather")}
    counts = rng.binomial(rng.poisson(10, (sites, 1)), 0.5, (sites, visits))
    data = (normal(sites, covariates, dtype=F64), normal(sites, visits, covariates, dtype=F64), counts)
    args = (params | {"level": np.array(2.0)}, *data, rng.random((sites, visits)) < 0.9)
    return Workload(lambda _, *a: jax.value_and_grad(loss)(*a), args)


@group("fields", patients=3001, covariates=11)
def cox_regression(patients=3000, covariates=12, iterations=3) -> Workload:
    """Newton steps on Cox's partial likelihood, with Breslow's rule for tied days, and standard errors."""

    def fn(_, x, days, died):
        order = jnp.argsort(-days)
        x, days, died = x[order], days[order], died[order]
        last_at_risk = jnp.searchsorted(-days, -days, side="right") - 1

        def loss(beta):
            risk = x @ beta
            return -jnp.sum(died * (risk - jnp.log(jnp.cumsum(jnp.exp(risk)))[last_at_risk]))

        def newton(beta, _):
            information = jax.hessian(loss)(beta)
            return beta - jnp.linalg.solve(information, jax.grad(loss)(beta)), information

        beta, information = lax.scan(newton, jnp.zeros(covariates), length=iterations)
        return beta, jnp.sqrt(jnp.diag(jnp.linalg.inv(information[-1])))

    x = normal(patients, covariates, dtype=F64)
    days = rng.exponential(400 * np.exp(-x @ normal(covariates, dtype=F64, scale=0.2))).astype(np.int32)
    return Workload(fn, (x, days, rng.random(patients) < 0.7))
