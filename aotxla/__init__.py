"""Compiles HLO and JAX programs ahead of time into plain C."""

from aotxla.errors import Error

__all__ = ["Error"]
