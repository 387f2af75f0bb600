"""The options of `aotxla.jit`, divided between aotxla and JAX."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from aotxla import options
from aotxla.api import PathName
from aotxla.calls.settings import run_settings
from aotxla.errors import Error

_OWN = ("name", "threads", "seed", "custom_calls", "link")
# The other options of `aotxla.compile`, each with what to do without it.
_REMEDIES = {
    "constants": "close over the arrays",
    "dims": "each new shape compiles by itself",
    "kwargs": "pass them when you call the function",
    "mpi": "compile the sharded function with aotxla.compile",
    "profile": "profile the same function with aotxla.compile",
    "separate_weights": "pass the weights as arguments",
}


@dataclass(frozen=True)
class Settings:
    name: str | None
    threads: int | None
    seed: int | None
    custom_calls: Mapping[Any, str]
    link: tuple[PathName, ...]
    compiler: Mapping[str, Any]  # for `options.resolve`


def divide(given: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Ours are checked now, and not at the first call."""
    jaxs = [key for key in inspect.signature(jax.jit).parameters if key != "fun"]
    known = [key for key in (*jaxs, *_OWN, *options.NAMES) if key not in _REMEDIES]
    for key in given:
        if key not in known:
            remedy = _REMEDIES.get(key, f"its options are {', '.join(known)}")
            raise Error(f"error: aotxla.jit has no option {key}\n  {remedy}")
    link = given.get("link", ())
    settings = Settings(
        given.get("name"),
        *run_settings(given.get("threads"), given.get("seed")),
        dict(given.get("custom_calls") or {}),
        (link,) if isinstance(link, str | os.PathLike) else tuple(link),
        {key: given[key] for key in options.NAMES if key in given},
    )
    options.resolve("model", settings.name, settings.custom_calls, settings.compiler)
    return settings, {key: given[key] for key in jaxs if key in given}
