"""The JAX programs that speed is judged on. Sizes are arguments, because users' sizes differ from these."""

from benchmarks.workloads import kernels, libraries, models, others, small  # noqa: F401
from benchmarks.workloads.common import GROUPS, ODD_SIZES, Workload

__all__ = ["GROUPS", "ODD_SIZES", "Workload"]
