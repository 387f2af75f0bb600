"""The JAX programs that speed is judged on. Sizes are arguments, because users' sizes differ from these."""

from benchmarks.workloads import fields, kernels, libraries, models, others, particles, science, small  # noqa: F401
from benchmarks.workloads.common import GROUPS, ODD_SIZES, Workload

__all__ = ["GROUPS", "ODD_SIZES", "Workload"]
