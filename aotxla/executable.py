"""A compiled function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aotxla.calls import fast_path
from aotxla.calls.caller import Caller
from aotxla.calls.library import Library, open_copy
from aotxla.errors import Error
from aotxla.leaves import Array
from aotxla.signature import Signature

_PICKLE_VERSION = 1


class Executable:
    """What `aotxla.compile` and `aotxla.load` return.

    `f(*args, **kwargs)` takes and returns the source's own containers, with NumPy arrays for leaves.
    `f.call_flat(*leaves)` takes the arrays depth first and returns a list of them.
    Both take `out=`, the arrays to write the results to.
    """

    __module__ = "aotxla"
    # With `__call__` a slot and not a method, a call reaches C without a Python frame.
    __slots__ = ("__call__", "__weakref__", "_caller", "_threads", "call_flat")
    __call__: Callable[..., Any]
    call_flat: Callable[..., list[Array]]

    def __init__(self, library: Library, signature: Signature, threads: int | None, seed: int | None) -> None:
        self._threads = threads
        self._caller = Caller(library, signature, threads, seed)
        self.__call__, self.call_flat = fast_path.entry_points(self._caller)

    @property
    def name(self) -> str:
        return self._caller.library.name

    def __repr__(self) -> str:
        return f"<aotxla.Executable {self.name}({', '.join(self._caller.signature.arguments.keys)})>"

    def __getstate__(self) -> dict[str, Any]:
        caller = self._caller
        return {
            "version": _PICKLE_VERSION,
            "library": bytes(caller.library.image),
            "signature": caller.signature,
            "threads": self._threads,
            "seed": caller.seed,
            "calls": caller.rng.counter_high,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Error(
                f"the pickle is in format {state['version']}, but this aotxla reads {_PICKLE_VERSION}. "
                "Use the same aotxla on both sides."
            )
        Executable.__init__(
            self, open_copy(state["library"]), state["signature"], state["threads"], state["seed"]
        )
        self._caller.rng.counter_high = state["calls"]
