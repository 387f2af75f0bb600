"""Compiles a jaxpr, and stands one custom call in its place in XLA's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax._src.core import NamedAxisEffect, abstract_token
from jax.extend.core import jaxpr_as_fun
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from aotxla.errors import Error
from aotxla.frontends.donation import pair_donations
from aotxla.frontends.model import Examples, Model
from aotxla.frontends.tracing import from_callable
from aotxla.hlo.ops import JIT_TARGET
from aotxla.in_jax import builds
from aotxla.in_jax.callbacks import Callbacks
from aotxla.in_jax.settings import Settings

_ALIGNMENT = 64  # of the workspace, which the handler rounds up to


def custom_call(
    context: Any, operands: Sequence[Any], jaxpr: Any, donated: Sequence[bool], name: str, settings: Settings
) -> Sequence[Any]:
    """Its operands are the arrays, then tokens. Its results are the arrays, tokens, then a large workspace.

    With the workspace among XLA's buffers or on the stack, concurrent and nested calls each have their own.
    """
    _check_place(context, jaxpr, name)
    callbacks = Callbacks(settings.custom_calls)
    model = pair_donations(_model(jaxpr, name, callbacks), np.flatnonzero(donated).tolist())
    program = builds.program(model, callbacks, settings)
    if callbacks.calls:
        context.module_context.add_host_callback(callbacks)  # XLA keeps them for as long as it may run

    effects = list(context.tokens_in.effects())
    tokens = [abstract_token] * len(effects)
    size = program.workspace_bytes
    workspace = [jax.core.ShapedArray((size + _ALIGNMENT,), np.uint8)] if size else []
    passed_in, passed_out = list(map(_passed, context.avals_in)), list(map(_passed, context.avals_out))
    call = jax.ffi.ffi_lowering(
        JIT_TARGET,
        has_side_effect=bool(jaxpr.effects),
        operand_output_aliases={argument: result for result, argument in model.module.aliases},
    )
    results = call(
        context.replace(avals_in=[*passed_in, *tokens], avals_out=[*passed_out, *tokens, *workspace]),
        *map(_converted, operands, context.avals_in, passed_in),
        *map(context.tokens_in.get, effects),
        callbacks=np.uint64(callbacks.number),
        program=np.uint64(program.number),
    )
    if effects:
        tokens_out = mlir.TokenSet(dict(zip(effects, results[len(passed_out) :])))
        context.set_tokens_out(context.tokens_in.update_tokens(tokens_out))
    return list(map(_converted, results, passed_out, context.avals_out))


def _check_place(context: Any, jaxpr: Any, name: str) -> None:
    platforms = context.platforms or context.module_context.platforms
    if set(platforms) != {"cpu"}:
        raise Error(
            f"error: {name} is an aotxla.jit function, and cannot run on {', '.join(platforms)}\n"
            '  put its arguments on jax.devices("cpu")[0], or set JAX_PLATFORMS=cpu'
        )
    if axes := sorted(str(effect.name) for effect in jaxpr.effects if isinstance(effect, NamedAxisEffect)):
        raise Error(
            f"error: {name} uses the axis {axes[0]} of a pmap or shard_map, but runs on each device apart\n"
            "  move the collective out of the aotxla.jit function"
        )
    devices = context.module_context.axis_context
    if jaxpr.effects and isinstance(devices, mlir.ShardingContext) and devices.num_devices > 1:
        raise Error(
            f"error: {name} prints or has other side effects, and XLA cannot place those on several devices\n"
            "  call it inside jax.shard_map, or move the effects out of it"
        )
    if abstract_token in (*context.avals_in, *context.avals_out):
        raise Error(
            f"error: {name} takes or returns a token\n  order its callbacks with ordered=True instead"
        )


def _model(jaxpr: Any, name: str, callbacks: Callbacks) -> Model:
    def function(*arguments: Any) -> list[Any]:
        results = jaxpr_as_fun(jaxpr)(*map(_cast, arguments, jaxpr.in_avals))
        return list(map(_cast, results, map(_passed, jaxpr.out_avals)))

    function.__name__ = name
    shape: Any = jax.ShapeDtypeStruct
    examples = tuple(shape(x.shape, x.dtype, weak_type=x.weak_type) for x in map(_passed, jaxpr.in_avals))
    return from_callable(function, Examples(examples), callbacks.claim)


def _passed(aval: Any) -> Any:
    """XLA may pack types narrower than a byte, and aotxla does not. They cross in a type that holds them."""
    for kind, wider in ((np.integer, np.int8), (np.floating, np.float16)):
        if jax.numpy.issubdtype(aval.dtype, kind) and jax.dtypes.itemsize_bits(aval.dtype) < 8:
            return aval.update(dtype=np.dtype(wider))
    return aval


def _cast(array: Any, aval: Any) -> Any:
    return array if jax.typeof(array).dtype == aval.dtype else jax.lax.convert_element_type(array, aval.dtype)


def _converted(value: Any, old: Any, new: Any) -> Any:
    if old.dtype == new.dtype:
        return value
    return stablehlo.convert(mlir.ir.RankedTensorType.get(new.shape, mlir.dtype_to_ir_type(new.dtype)), value)
