"""Gray and Scott's two chemicals, which react and spread on a torus, and their picture."""

import jax
import jax.numpy as jnp
import numpy as np

SIDE, STEPS = 192, 12
PAPER, INK = np.array([250, 246, 236, 255], np.float32), np.array([16, 62, 104, 255], np.float32)


def laplacian(x):
    return sum(jnp.roll(x, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * x


def frame(state, feed, kill):
    def step(_, state):
        u, v = state["u"], state["v"]
        reaction = u * v * v
        return {
            "u": u + 0.16 * laplacian(u) - reaction + feed * (1 - u),
            # WebAssembly cannot flush subnormals, and is slow on them, so v is kept from fading that far.
            "v": jnp.maximum(v + 0.08 * laplacian(v) + reaction - (feed + kill) * v, 1e-9),
        }

    state = jax.lax.fori_loop(0, STEPS, step, state)
    shade = jnp.clip(3 * state["v"], 0, 1)[..., None]
    pixels = (PAPER + shade * (INK - PAPER)).astype(jnp.uint8)
    return {"state": state, "pixels": pixels, "mean": state["v"].mean()}


field = np.zeros((SIDE, SIDE), np.float32)
model = frame, ({"u": field, "v": field}, 0.0, 0.0)
