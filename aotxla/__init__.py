"""Compiles HLO and JAX programs ahead of time into plain C."""

from aotxla.api import compile, load
from aotxla.errors import Error
from aotxla.executable import Executable

__all__ = ["Error", "Executable", "compile", "load"]
