"""Samples the posterior of a logistic regression with BlackJAX's No-U-Turn sampler."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import aotxla

TRUTH = np.float32([1.5, -1.0, 0.5, 0.0, 2.0])
rng = np.random.default_rng(0)
features = rng.standard_normal((200, len(TRUTH)), np.float32)
labels = np.sign(features @ TRUTH + rng.logistic(size=len(features))).astype(np.float32)


def log_density(weights):
    return jax.nn.log_sigmoid(labels * (features @ weights)).sum() - weights @ weights / 8


nuts = blackjax.nuts(log_density, step_size=0.1, inverse_mass_matrix=jnp.ones(len(TRUTH)))


@aotxla.jit(static_argnames="count")
def sample(key, count):
    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    return jax.lax.scan(step, nuts.init(jnp.zeros(len(TRUTH))), jax.random.split(key, count))[1]


def main():
    return sample(jax.random.key(0), count=2000)[200:].mean(0)


if __name__ == "__main__":
    print("posterior mean", main(), "true", TRUTH)
