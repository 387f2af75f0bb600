"""A compiled function that runs on several MPI ranks. mpi4py is imported only when the ranks are needed."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aotxla.calls.caller import Caller
from aotxla.calls.leaves import Array, Leaf
from aotxla.calls.library import Library, shared_ffi
from aotxla.calls.signature import Signature
from aotxla.errors import Error
from aotxla.hlo.ranks import Placement, placements_from_json


class _RunError(Error):
    """Of the run itself, which all ranks know of."""


class RankCaller(Caller):
    def __init__(
        self, library: Library, signature: Signature, threads: int | None, seed: int | None, entry: str
    ) -> None:
        super().__init__(library, signature, threads, seed, entry)
        described = library.entries[entry]["mpi"]
        self.ranks: int = described["ranks"]
        stored, count = described["placements"], len(self.arguments) + len(self.results)
        # Where the source does not say, the whole is the ranks' arrays, stacked.
        self._placements: Sequence[Placement | None] = (
            [None] * count if stored is None else placements_from_json(stored)
        )
        self._most_workers, self._shares_cores = self.options.workers, threads is None
        self._communicator: Any = None
        self._has_run = False

    @property
    def communicator(self) -> Any:
        if self._communicator is None:
            self.communicator = _mpi().COMM_WORLD
        return self._communicator

    @communicator.setter
    def communicator(self, given: Any) -> None:
        mpi, name = _mpi(), self.library.name
        if not isinstance(given, mpi.Intracomm) or given == mpi.COMM_NULL:
            raise Error(f"the communicator of {name} must be an MPI.Intracomm that this process is in")
        if given.size != self.ranks:
            raise Error(
                f"{name} is for {self.ranks} ranks, but its communicator has {given.size}. "
                f"Start the program with `mpiexec -n {self.ranks}`, or set the function's communicator."
            )
        self._communicator, self._has_run = given, False
        self.options.communicator = shared_ffi().cast("void *", mpi._addressof(given))

    def together(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """A rank that refuses its arguments still tells the others, which would wait for it."""

        def on_all_ranks(*args: Any, **kwargs: Any) -> Any:
            if not self._has_run:
                self._connect()
            try:
                return call(*args, **kwargs)
            except Exception as error:
                if not isinstance(error, _RunError):
                    self.run_table(self.options, shared_ffi().NULL, shared_ffi().NULL)
                raise

        return on_all_ranks

    def failure(self, status: int) -> Error:
        return _RunError(*super().failure(status).args)

    def _connect(self) -> None:
        communicator = self.communicator
        # MPI calls into the library to free its communicators, which may be after Python's modules have gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.library))
        if self.library.entries[self.entry]["forks"]:
            sharers = _sharers(communicator)
            if self._shares_cores:
                self.options.workers = max(1, self._most_workers // sharers)
        self._has_run = True

    def shard(self, /, *args: Any, **kwargs: Any) -> Any:
        rank = self.communicator.rank
        parts = []
        for leaf, placement, whole in zip(
            self.arguments, self._placements, self.signature.flatten(args, kwargs)
        ):
            dims = self._whole_dims(leaf, placement)
            if (
                isinstance(whole, np.ndarray) and whole.shape == dims
            ):  # so that a mapped file is not read whole
                parts.append(leaf.convert(whole[_part(leaf, placement, rank)]).copy())
            else:
                parts.append(leaf._replace(dims=dims).convert(whole)[_part(leaf, placement, rank)].copy())
        values = self.signature.arguments.unflatten(iter(parts))
        return values if kwargs else tuple(values[name] for name in self.signature.positional)

    def gather(self, result: Any) -> Any:
        communicator, wholes, refusal = self.communicator, [], None
        try:
            values = self.signature.result.flatten(result, "result")
            leaves = (
                leaf._replace(name=name) for leaf, name in zip(self.results, self.signature.result_names)
            )
            parts = [leaf.convert(value) for leaf, value in zip(leaves, values)]
        except Error as error:
            refusal = f"on rank {communicator.rank}, {error}"
        if first := next(filter(None, communicator.allgather(refusal)), None):
            raise Error(first)
        for leaf, placement, part in zip(self.results, self._placements[len(self.arguments) :], parts):
            whole = np.empty(self._whole_dims(leaf, placement), leaf.dtype)
            numbers = range(self.ranks) if placement is None else placement.parts
            holders = {number: rank for rank, number in enumerate(numbers)}
            for rank in holders.values():
                whole[_part(leaf, placement, rank)] = _broadcast(communicator, part, rank)
            wholes.append(whole if holders else part)
        return self.signature.result.unflatten(iter(wholes))

    def _whole_dims(self, leaf: Leaf, placement: Placement | None) -> tuple[int, ...]:
        return (self.ranks, *leaf.dims) if placement is None else placement.whole_dims(leaf.dims)


def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"running on ranks needs mpi4py and an MPI: pip install 'aotxla[mpi]'\n  {error}"
        ) from None
    return MPI


def _part(leaf: Leaf, placement: Placement | None, rank: int) -> tuple[Any, ...]:
    """As an index of the whole."""
    if placement is None:
        return rank, ...
    return *(slice(first, first + n) for first, n in zip(placement.start(leaf.dims, rank), leaf.dims)), ...


def _broadcast(communicator: Any, part: Array, root: int) -> Array:
    shared = part if communicator.rank == root else np.empty_like(part)
    data = shared.reshape(-1).view(np.uint8)
    for start in range(0, data.size, 1 << 30):  # MPI before version 4 counts in ints
        communicator.Bcast(data[start : start + (1 << 30)], root)
    return shared


def _sharers(communicator: Any) -> int:
    """How many ranks of this machine, with this one, may run on its cores."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    machine = communicator.Split_type(_mpi().COMM_TYPE_SHARED)
    count = sum(not cores.isdisjoint(other) for other in machine.allgather(cores))
    machine.Free()
    return count
