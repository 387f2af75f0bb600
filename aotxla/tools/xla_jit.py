"""Calls HLO text as a jitted function, so that a call costs what it does in JAX. It runs in `xla`'s child."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir
from jaxlib import _hlo, _jax  # type: ignore[attr-defined]
from jaxlib.cpu import _lapack

from aotxla.calls.leaves import Array
from aotxla.errors import Error
from aotxla.hlo.shapes import Shape

_QUOTED_CHARACTERS = 600


def prepare(
    text: str, results: Sequence[Shape], arguments: Sequence[Array], exact: bool
) -> Callable[[], Any]:
    """A call that waits for its results. Unless it is `exact`, XLA may skip roundings to narrow floats."""
    config: Any = jax.config
    config.update("jax_platforms", "cpu")
    config.update("jax_enable_x64", True)
    _lapack.initialize()  # JAX does this only when it lowers linear algebra itself
    function = jax.jit(
        _primitive(text, results).bind, compiler_options={"xla_allow_excess_precision": not exact}
    )

    def call() -> Any:
        arrays = function(*on_device)
        for array in arrays[:1]:  # all become ready together
            array.block_until_ready()
        return arrays

    try:
        on_device = jax.device_put(list(arguments))
        call()
    except (RuntimeError, TypeError, ValueError, ir.MLIRError) as error:
        raise Error(f"error: XLA cannot run this module\n  {str(error)[:_QUOTED_CHARACTERS]}") from None
    return call


def _primitive(text: str, results: Sequence[Shape]) -> Any:
    def lower(context: Any, *operands: Any) -> Any:
        proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
        inner = ir.Module.parse(_jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(proto)))
        outer = context.module_context
        name = mlir.merge_mlir_modules(outer.module, "model", inner, outer.symbol_table)
        types = outer.symbol_table[name].type.results
        return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results

    primitive: Any = core.Primitive("model")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_: [jax.core.ShapedArray(x.dims, x.type.dtype) for x in results])
    mlir.register_lowering(primitive, lower)
    return primitive
