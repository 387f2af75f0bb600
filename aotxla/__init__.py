"""Compiles HLO and JAX programs ahead of time into plain C."""

from aotxla.api import compile, compile_entries, load, load_entries
from aotxla.errors import Error
from aotxla.executable import Executable

__all__ = ["Error", "Executable", "compile", "compile_entries", "load", "load_entries"]
