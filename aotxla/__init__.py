"""Compiles HLO and JAX programs ahead of time into plain C."""

from aotxla.api import compile, compile_entries, load, load_entries
from aotxla.calls.executable import Executable
from aotxla.errors import Error

__all__ = ["Error", "Executable", "compile", "compile_entries", "load", "load_entries"]
