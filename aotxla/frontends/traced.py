"""A model as JAX traced it, which can still be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Traced(NamedTuple):
    function: Callable[..., Sequence[Any]]  # from the arguments' leaves to the results'
    arguments: tuple[Any, ...]  # each has a shape and a dtype

    def fixing(self, constants: Mapping[int, Any]) -> Traced:
        def function(*leaves: Any) -> Sequence[Any]:
            given = iter(leaves)
            numbered = enumerate(self.arguments)
            return self.function(
                *(_typed(constants[n], x) if n in constants else next(given) for n, x in numbered)
            )

        return Traced(function, tuple(x for n, x in enumerate(self.arguments) if n not in constants))


def _typed(array: Any, like: Any) -> Any:
    """A constant holds a key as its words."""
    import jax

    is_key = jax.numpy.issubdtype(like.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(array, dtype=like.dtype) if is_key else array
