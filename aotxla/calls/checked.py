"""The checks of a call, and the wording of every refusal. They need only NumPy: wheels hold this file too."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from aotxla.calls import sizes
from aotxla.calls.leaves import Array, Leaf, aligned_array, not_an_array, to_numpy
from aotxla.calls.signature import Kind, Signature
from aotxla.errors import Error

_LARGE_BYTES = 4096  # a smaller result is not worth aligning
_REMEMBERED_SHAPES = 1024

Dtypes = Mapping[str, np.dtype[Any]]  # by HLO's name


class CheckedCall(ABC):
    def __init__(self, description: Mapping[str, Any], signature: Signature, dtypes: Dtypes) -> None:
        self.signature = signature
        self.arguments = _leaves("argument", description["arguments"], signature.arguments.leaves(""), dtypes)
        self.results = _leaves("out= for", description["results"], signature.result.leaves(""), dtypes)
        self.aliases = frozenset((result, argument) for result, argument in description["aliases"])
        self.sizes = description.get("sizes", ())  # the name and bounds of each that is open
        self._fixed = sizes.Call(self.arguments, self.results, ())
        self._at_sizes = lru_cache(_REMEMBERED_SHAPES)(partial(sizes.fit, self.sizes, self._fixed))
        is_plain = all(tree.kind is Kind.ARRAY for tree in signature.arguments.children)
        is_plain &= signature.positional == signature.arguments.keys
        self._plain_arity = len(self.arguments) if is_plain else None  # such a call needs no flattening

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
        taken, given, numbers = self._at_sizes(tuple(map(_shape, leaves))) if self.sizes else self._fixed
        arguments = [leaf.convert(value) for leaf, value in zip(taken, leaves)]
        results = list(map(_fresh, given)) if out is None else self._outputs(out, given, arguments)
        self._run([*arguments, *results, *numbers])
        return results

    @abstractmethod
    def _run(self, arrays: Sequence[Array]) -> None:
        """Runs the model on its arguments, its results and its open sizes, which all fit."""

    def _outputs(self, out: Sequence[Any], leaves: Sequence[Leaf], arguments: Sequence[Array]) -> list[Array]:
        if not isinstance(out, list | tuple) or len(out) != len(self.results):
            raise Error(f"out= must be a list of {len(self.results)} arrays")
        results = [leaf.check_output(value) for leaf, value in zip(leaves, out)]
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


def _shape(value: Any) -> tuple[int, ...]:
    try:
        return tuple((value if type(value) is np.ndarray else to_numpy(value)).shape)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"an argument is {not_an_array(value, error)}") from None


def _leaves(
    role: str, described: Sequence[Mapping[str, Any]], trees: Iterator[Any], dtypes: Dtypes
) -> tuple[Leaf, ...]:
    return tuple(
        Leaf(f"{role} {leaf['name']}", dtypes[leaf["type"]], tuple(leaf["dims"]), tree.detail)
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
