"""`aotxla.jit`: compiled C inside a JAX program. Only this file can be imported without JAX.

rules      marks a `jax.jit` as ours, and has JAX call the next two for it
gradients  joins a backward pass to its forward pass
lowering   compiles what the transformations have made of the function, and emits one custom call
builds     gets the library from this process, the disk or the compiler
handler    is what XLA calls
callbacks  leads from the library back to Python
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from jax.stages import Wrapped


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Wrapped: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Wrapped]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """As `jax.jit`, but the function runs as C, and so do its derivatives and batched forms.

    Args:
        function: what `jax.jit` takes. Without it, the result is a decorator.
        options: those of `jax.jit`, such as static_argnames and donate_argnums; name, threads, custom_calls,
            link and seed, as in `aotxla.compile`; and the compiler's, which docs/options.md describes.
    """
    from aotxla.frontends.optional import require

    require("jax", "aotxla.jit")
    from aotxla.in_jax import rules, settings

    ours, jaxs = settings.divide(options)
    decorate: Callable[..., Any] = partial(rules.marked_jit, settings=ours, **jaxs)
    return decorate if function is None else decorate(function)
