"""A whole call in Python, which needs no C compiler.

It handles every call and words every refusal. `fast_path` takes the usual calls away from it.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aotxla.calls import log, pool
from aotxla.calls.leaves import Array, Leaf, aligned_array
from aotxla.calls.library import Library, shared_ffi
from aotxla.calls.signature import Kind, Signature
from aotxla.errors import Error
from aotxla.hlo.types import TYPES

_LARGE_BYTES = 4096  # a smaller result is not worth aligning


class Caller:
    def __init__(
        self, library: Library, signature: Signature, threads: int | None, seed: int | None, entry: str
    ) -> None:
        description = library.entries[entry]
        self.library = library
        self.entry = entry
        self.signature = signature
        self.seed = seed
        self.arguments = _leaves("argument", description["arguments"], signature.arguments.leaves(""))
        self.results = _leaves("out= for", description["results"], signature.result.leaves(""))
        self.aliases = frozenset((result, argument) for result, argument in description["aliases"])
        is_plain = all(tree.kind is Kind.ARRAY for tree in signature.arguments.children)
        is_plain &= signature.positional == signature.arguments.keys
        self._plain_arity = len(self.arguments) if is_plain else None  # such a call needs no flattening
        self.run_table = library.function(f"{entry}_run_table" if entry else "run_table")

        self._ffi = shared_ffi()
        self.rng = self._ffi.new("aotxla_rng_state *")
        self.rng.key = int.from_bytes(os.urandom(8)) if seed is None else seed % 2**64
        self.options = self._ffi.new("aotxla_run_options *")
        self.options.size = self._ffi.sizeof(self.options[0])
        self.options.workers = (threads or pool.usable_cores()) if description["forks"] else 1
        self.options.rng = self.rng
        self.options.log = log.hook()
        if library.weights is not None:
            self.options.weights = self._ffi.from_buffer(library.weights)
            self.options.weights_bytes = library.weights.size
        self.profiled_kernels: list[Any] | None = description["kernels"]
        self.counters = np.zeros(len(self.profiled_kernels or ()), np.uint64)
        self.options.profile_counters = self._ffi.from_buffer("uint64_t[]", self.counters)
        self._pool = pool.join(self, library) if self.options.workers > 1 else None
        self.workspace_bytes: int = library.function("workspace_bytes")(self.options.workers)
        self._idle: list[tuple[Any, Any, Any]] = []

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        out = None if "out" in self.signature.arguments.keys else kwargs.pop("out", None)
        outputs = None if out is None else list(self.signature.result.flatten(out, "out"))
        if kwargs or len(args) != self._plain_arity:
            args = tuple(self.signature.flatten(args, kwargs))
        results = self.call_flat(*args, out=outputs)
        return self.signature.result.unflatten(iter(results))

    def call_flat(self, /, *leaves: Any, out: Sequence[Any] | None = None) -> list[Array]:
        if len(leaves) != len(self.arguments):
            names = ", ".join(self.signature.argument_names)
            raise Error(f"call_flat takes {len(self.arguments)} arrays ({names}), but got {len(leaves)}")
        arguments = [leaf.convert(value) for leaf, value in zip(self.arguments, leaves)]
        results = list(map(_fresh, self.results)) if out is None else self._outputs(out, arguments)
        self._run([*arguments, *results])
        return results

    def failure(self, status: int) -> Error:
        message = self._ffi.string(self.library.function("status_message")(status))
        return Error(f"{self.library.name} failed with status {status}: {message.decode(errors='replace')}")

    def _outputs(self, out: Sequence[Any], arguments: Sequence[Array]) -> list[Array]:
        if not isinstance(out, list | tuple) or len(out) != len(self.results):
            raise Error(f"out= must be a list of {len(self.results)} arrays")
        results = [leaf.check_output(value) for leaf, value in zip(self.results, out)]
        # An argument whose place a result takes is covered by that result.
        replaced = {a for r, a in self.aliases if results[r].ctypes.data == arguments[a].ctypes.data}
        numbered = [*enumerate(results), *((~a, x) for a, x in enumerate(arguments) if a not in replaced)]
        if pair := _overlap(numbered):
            other, result = sorted(pair)
            name = self.results[result].name
            if other >= 0:
                earlier = self.signature.result_names[other]
                raise Error(f"{name} overlaps {earlier}. Each result needs an array of its own.")
            raise Error(
                f"{name} overlaps {self.arguments[~other].name}, which is not donated to it. "
                "Pass another array, or donate the argument when you compile."
            )
        return results

    def _run(self, arrays: Sequence[Array]) -> None:
        try:
            workspace, options, rng = idle = self._idle.pop()
        except IndexError:
            workspace, options, rng = idle = self._new_run_state()
        # Each run has a stream of its own, so that concurrent ones share no state.
        stream, self.rng.counter_high = self.rng.counter_high, self.rng.counter_high + 1
        rng[0] = self.rng.key, 0, stream
        options[0] = self.options[0]
        options.rng = rng
        status = self.run_table(options, workspace, list(map(self._ffi.from_buffer, arrays)))
        self._idle.append(idle)
        if status != 0:
            raise self.failure(status)

    def _new_run_state(self) -> tuple[Any, Any, Any]:
        ffi = self._ffi
        workspace = ffi.from_buffer(aligned_array((self.workspace_bytes,)))
        return workspace, ffi.new("aotxla_run_options *"), ffi.new("aotxla_rng_state *")


def _leaves(role: str, described: Sequence[Mapping[str, Any]], trees: Iterator[Any]) -> tuple[Leaf, ...]:
    return tuple(
        Leaf(f"{role} {leaf['name']}", TYPES[leaf["type"]].dtype, tuple(leaf["dims"]), tree.detail)
        for leaf, (_, tree) in zip(described, trees, strict=True)
    )


def _overlap(arrays: Sequence[tuple[int, Array]]) -> tuple[int, int] | None:
    """The numbers of two that share bytes. Two arguments, whose numbers are negative, may."""
    furthest = furthest_result = (0, 0)  # of those that start earlier: a limit and a number
    for start, size, number in sorted((x.ctypes.data, x.nbytes, number) for number, x in arrays if x.size):
        limit, other = furthest if number >= 0 else furthest_result
        if start < limit:
            return other, number
        furthest = max(furthest, (start + size, number))
        if number >= 0:
            furthest_result = furthest
    return None


def _fresh(leaf: Leaf) -> Array:
    is_large = math.prod(leaf.dims) * leaf.dtype.itemsize >= _LARGE_BYTES
    return aligned_array(leaf.dims, leaf.dtype) if is_large else np.empty(leaf.dims, leaf.dtype)
