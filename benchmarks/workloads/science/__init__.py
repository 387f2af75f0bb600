"""Programs as scientists write them: middle-sized arrays and ordinary JAX. Each builder stands alone."""

from benchmarks.workloads.science import algebra, grids, inference, meshes, signals, training  # noqa: F401
