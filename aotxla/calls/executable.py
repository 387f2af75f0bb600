"""A compiled function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from aotxla.calls import fast_path
from aotxla.calls.caller import Caller
from aotxla.calls.leaves import Array, aligned_array
from aotxla.calls.library import Library, open_copy
from aotxla.calls.ranks import RankCaller
from aotxla.calls.signature import Signature
from aotxla.errors import Error

_PICKLE_VERSION = 1


class KernelProfile(NamedTuple):
    name: str  # of the C function
    instructions: tuple[str, ...]  # the names of the HLO instructions whose values it gives
    python_line: str  # "file:line", or empty if the module does not say
    ticks: int  # of the processor's cycle counter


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

    def __init__(
        self, library: Library, signature: Signature, threads: int | None, seed: int | None, entry: str = ""
    ) -> None:
        self._threads = threads
        kind = RankCaller if "mpi" in library.entries[entry] else Caller
        self._caller = kind(library, signature, threads, seed, entry)
        self.__call__, self.call_flat = fast_path.entry_points(self._caller)
        if isinstance(self._caller, RankCaller):
            self.__call__, self.call_flat = map(self._caller.together, (self.__call__, self.call_flat))

    @property
    def name(self) -> str:
        return self._caller.library.name

    @property
    def ranks(self) -> int:
        """How many processes call it together."""
        return self._caller.ranks if isinstance(self._caller, RankCaller) else 1

    @property
    def communicator(self) -> Any:
        """mpi4py's, on which a function for MPI runs. It is MPI.COMM_WORLD until another is assigned."""
        return self._on_ranks().communicator if isinstance(self._caller, RankCaller) else None

    @communicator.setter
    def communicator(self, communicator: Any) -> None:
        self._on_ranks().communicator = communicator

    def shard(self, /, *args: Any, **kwargs: Any) -> Any:
        """This rank's parts of whole arguments: a tuple, or a dict by name if any is given by keyword."""
        return self._on_ranks().shard(*args, **kwargs)

    def gather(self, result: Any) -> Any:
        """The whole result, from the parts that a call returned. All ranks call it, and all get it."""
        return self._on_ranks().gather(result)

    def _on_ranks(self) -> RankCaller:
        if not isinstance(self._caller, RankCaller):
            raise Error(f"{self.name} runs in one process. Compile it with mpi=True or --mpi.")
        return self._caller

    def profile(self, reset: bool = False) -> list[KernelProfile]:
        """Each kernel's total time so far, in the program's order. Concurrent calls may lose some counts."""
        kernels, counters = self._caller.profiled_kernels, self._caller.counters
        if kernels is None:
            raise Error(f"{self.name} counts nothing. Compile it with profile=True or --profile.")
        rows = [
            KernelProfile(name, tuple(instructions), line, int(ticks))
            for (name, instructions, line), ticks in zip(kernels, counters)
        ]
        if reset:
            counters.fill(0)
        return rows

    def __repr__(self) -> str:
        return f"<aotxla.Executable {self.name}({', '.join(self._caller.signature.arguments.keys)})>"

    def __getstate__(self) -> dict[str, Any]:
        caller = self._caller
        return {
            "version": _PICKLE_VERSION,
            "library": bytes(caller.library.image),
            "weights": caller.library.weights,
            "entry": caller.entry,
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
        library = open_copy(state["library"])
        if state["weights"] is not None:
            weights = aligned_array(state["weights"].shape)
            weights[:] = state["weights"]
            library.keep_weights(weights)
        Executable.__init__(
            self, library, state["signature"], state["threads"], state["seed"], state["entry"]
        )
        self._caller.rng.counter_high = state["calls"]
