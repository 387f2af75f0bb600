"""JAX's own test harnesses and library functions, compiled by aotxla and compared with XLA.

python -m tests.against_jax harnesses --seed 0 --count 600
python -m tests.against_jax functions --only stats.gamma
"""
