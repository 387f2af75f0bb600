"""Sparse Jacobians and Hessians, with no sparse IR: they are ordinary JAX programs, compiled like any other.

dependence   finds the pattern, by following each tangent through the HLO of a directional derivative
colouring    groups the columns, or rows, whose nonzeros one directional derivative can give together
derivatives  traces those derivatives and gathers the nonzeros from them
"""
