"""Fits the rates of the Lotka-Volterra equations to data, through an adaptive diffrax solve."""

import diffrax
import jax
import jax.numpy as jnp
import optax

import aotxla

TIMES = jnp.linspace(0.0, 4.0, 16)
TRUTH = jnp.array([1.2, 0.8, 0.9, 1.1])
optimiser = optax.adam(0.02)


def growth(time, populations, rates):
    prey, predators = populations
    birth, predation, feeding, death = rates
    return jnp.stack([prey * (birth - predation * predators), predators * (feeding * prey - death)])


def populations(rates):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(growth),
        diffrax.Tsit5(),
        t0=TIMES[0],
        t1=TIMES[-1],
        dt0=0.1,
        y0=jnp.array([2.0, 1.0]),
        args=rates,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        max_steps=256,
    ).ys


observed = populations(TRUTH)


@aotxla.jit
def step(rates, state):
    gradient = jax.grad(lambda rates: jnp.mean((populations(rates) - observed) ** 2))(rates)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(rates, updates), state


def main():
    rates = jnp.ones(4)
    state = optimiser.init(rates)
    for _ in range(300):
        rates, state = step(rates, state)
    return rates


if __name__ == "__main__":
    print("fitted", main(), "true", TRUTH)
