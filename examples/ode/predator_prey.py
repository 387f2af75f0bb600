"""An adaptive diffrax solve of the Lotka-Volterra equations, and the gradient of its misfit."""

import diffrax
import jax
import jax.numpy as jnp

TIMES = jnp.linspace(0.0, 4.0, 16)


def growth(time, populations, rates):
    prey, predators = populations
    birth, predation, feeding, death = rates
    return jnp.stack([prey * (birth - predation * predators), predators * (feeding * prey - death)])


def misfit(rates, observed):
    solution = diffrax.diffeqsolve(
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
    )
    return jnp.mean((solution.ys - observed) ** 2), solution.ys


def solve(rates, observed):
    (loss, populations), gradient = jax.value_and_grad(misfit, has_aux=True)(rates, observed)
    return {"gradient": gradient, "loss": loss, "populations": populations}


model = solve, (jnp.ones(4), jnp.zeros((len(TIMES), 2)))
