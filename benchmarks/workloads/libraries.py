"""Unmodified programs on JAX libraries, most of them this repository's examples."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads.common import F64, Workload, group, normal

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def _example(script: str) -> Workload:
    fn, args = runpy.run_path(str(_EXAMPLES / script))["model"]
    undonated = getattr(fn, "__wrapped__", fn)
    return Workload(lambda _, *leaves: undonated(*leaves), jax.tree.map(np.asarray, tuple(args)))


@group("library")
def ekf_lqr_step() -> Workload:
    return _example("kalman/cartpole.py")


@group("library")
def diffrax_gradient() -> Workload:
    return _example("ode/predator_prey.py")


@group("library")
def mjx_hopper_step() -> Workload:
    return _example("mjx/hopper.py")


@group("library", points=37)
def optimistix_curve_fit(points=64) -> Workload:
    import optimistix

    times = np.linspace(0, 4, points)

    def residuals(p, samples):
        return p[0] * jnp.exp(-p[1] * times) * jnp.cos(p[2] * times) - samples

    def fn(_, samples):
        solver = optimistix.LevenbergMarquardt(rtol=1e-12, atol=1e-12)
        return optimistix.least_squares(residuals, solver, jnp.array([1.0, 0.3, 2.8]), samples).value

    return Workload(
        fn, (2 * np.exp(-0.5 * times) * np.cos(3 * times) + normal(points, dtype=F64, scale=1e-4),)
    )
