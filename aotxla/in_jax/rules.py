"""An `aotxla.jit` is an equation of JAX's own `jit` primitive, with a marked name.

Every transformation rewrites such an equation's jaxpr and hands its name on. So all of them compose with
ours, those of other libraries too, and we need only take over three rules, for marked equations alone.

JAX lowers the outermost `jit` as the program itself, and asks no rule. So there are two, one in the other:
the outer is a `_Shell`, which dispatches as usual, and the inner is the `_Kernel` that becomes C.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
from jax._src import core
from jax._src.interpreters.partial_eval import custom_staging_rules
from jax.extend.core.primitives import jit_p
from jax.interpreters import mlir

from aotxla.frontends.lowered import WholeProgram
from aotxla.frontends.model import function_name
from aotxla.in_jax import gradients, lowering
from aotxla.in_jax.settings import Settings

_PLACEMENTS = ("in_shardings", "out_shardings", "device", "backend")
_HIDDEN_BYTES = 1 << 20  # of constants. JAX prints them, slowly, if the kernel is lowered as part of a whole.


class _Mark(str):
    settings: Settings

    def having(self, settings: Settings) -> Self:
        self.settings = settings
        return self


class _Shell(_Mark):
    pass


class _Kernel(_Mark):
    pass


def marked_jit(function: Callable[..., Any], settings: Settings, **jit_options: Any) -> Any:
    if not callable(function):
        raise TypeError(f"Expected a callable value, got {function}")
    name = function_name(function)
    jit_options.pop("inline", None)  # a kernel without its shell could become the outermost
    on_arguments = {key: value for key, value in jit_options.items() if key.startswith(("static", "donate"))}

    @functools.wraps(function, updated=())
    def shell(*args: Any, **kwargs: Any) -> Any:
        # A new one for each trace, so that the shell's caches are the only ones to clear.
        kernel = jax.jit(_renamed(function, _Kernel(name).having(settings)), **on_arguments)
        return kernel(*args, **kwargs)

    # Joining makes a new shell, which would lose the placement.
    is_placed = any(key in jit_options for key in _PLACEMENTS)
    shell.__name__ = name if is_placed else _Shell(name).having(settings)
    jitted: Any = jax.jit(shell, **jit_options)
    jitted.__wrapped__ = function
    return jitted


def _renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = name
    return call


_jax_stage = custom_staging_rules[jit_p]
_jax_lowering: Any = mlir._lowerings[jit_p]
_jax_hoisted = core.eqn_params_const_args


def _stage(trace: Any, source_info: Any, *operands: Any, **params: Any) -> Any:
    results, name = _jax_stage(trace, source_info, *operands, **params), params["name"]
    if isinstance(name, _Shell):

        def stage_function(function: Callable[..., Any], inputs: list[Any]) -> Any:
            shell = marked_jit(_renamed(function, f"{name}_gradient"), name.settings)
            [equation] = jax.make_jaxpr(shell)(*inputs).eqns
            return _jax_stage(trace, source_info, *inputs, **equation.params)

        return gradients.join(trace.frame, stage_function) or results
    return results


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    name, purpose = params["name"], context.module_context.lowering_parameters
    # An export must outlive this process, and what aotxla compiles whole needs no call.
    if isinstance(name, _Kernel) and not purpose.for_export and not isinstance(purpose, WholeProgram):
        jaxpr, donated = params["jaxpr"], params["donated_invars"]
        return lowering.custom_call(context, operands, jaxpr, donated, str(name), name.settings)
    return _jax_lowering.rule(context, *operands, **params)


def _hoisted(params: dict[str, Any]) -> list[Any]:
    """The constants that JAX passes to each call, at a microsecond apiece. A kernel has its own copy."""
    hoisted: list[Any] = _jax_hoisted(params)
    is_small = isinstance(params.get("name"), _Kernel) and sum(x.nbytes for x, _ in hoisted) <= _HIDDEN_BYTES
    return [] if is_small else hoisted


core.eqn_params_const_args = _hoisted
custom_staging_rules[jit_p] = _stage
mlir.register_lowering(jit_p, _lower, inline=_jax_lowering.inline, cacheable=False)
