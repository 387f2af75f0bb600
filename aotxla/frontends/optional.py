"""Libraries that may not be installed."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from aotxla.errors import Error


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library, which has no instance unless it is imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def require(package: str, purpose: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"{purpose} needs {package}: pip install 'aotxla[jax]'")
