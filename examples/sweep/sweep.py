"""Sweeps the drive of a forced pendulum over a Dask cluster, to find where its motion turns chaotic.

The simulation is compiled once, here. It travels as a pickle, so a worker needs aotxla but no C compiler,
build cache or JAX, and starts at full speed. Its processor must have this one's instructions.

    python sweep.py [SCHEDULER_ADDRESS]
"""

import sys

import numpy as np
from dask.distributed import Client, LocalCluster

import aotxla

STEP, STEPS, DAMPING, FREQUENCY = 0.02, 50_000, 0.5, 2 / 3
DRIVES = np.linspace(0.9, 1.5, 13, dtype=np.float32)


def lyapunov_exponent(drive):
    """How fast nearby motions part. It is positive in chaos."""
    import jax  # only the machine that compiles has it
    import jax.numpy as jnp

    def advance(state, time):
        angle, spin = state
        spin += STEP * (drive * jnp.cos(FREQUENCY * time) - DAMPING * spin - jnp.sin(angle))
        return jnp.stack([angle + STEP * spin, spin])

    def step(carry, time):
        state, offset = jax.jvp(lambda state: advance(state, time), carry[:1], carry[1:])
        growth = jnp.linalg.norm(offset)
        return (state, offset / growth), jnp.log(growth)

    start = jnp.array([0.2, 0.0]), jnp.array([1.0, 0.0])
    _, growths = jax.lax.scan(step, start, STEP * jnp.arange(STEPS))
    return growths.mean() / STEP


def sweep(client):
    compiled = aotxla.compile(lyapunov_exponent, DRIVES[0], threads=1)
    on_workers = client.scatter(compiled, broadcast=True)  # so that each loads it once
    return client.gather([client.submit(lambda f, drive: float(f(drive)), on_workers, d) for d in DRIVES])


if __name__ == "__main__":
    cluster = (
        sys.argv[1] if len(sys.argv) > 1 else LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0")
    )
    with Client(cluster) as client:
        for drive, exponent in zip(DRIVES, sweep(client)):
            print(f"drive {drive:.2f}  exponent {exponent:6.3f}  {'chaos' * (exponent > 0.02)}")
