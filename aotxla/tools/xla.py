"""Runs a module on XLA's CPU back end, as a jitted function, so that calls cost what they do in JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir
from jaxlib import _hlo, _jax  # type: ignore[attr-defined]
from jaxlib.cpu import _lapack

from aotxla.errors import Error
from aotxla.frontends.model import array_leaves
from aotxla.hlo import printer
from aotxla.hlo.graph import Module
from aotxla.leaves import Array

_QUOTED_CHARACTERS = 600


def run(module: Module, arguments: Sequence[Array]) -> list[Array]:
    with prepared(module, arguments) as call:
        return [np.asarray(result) for result in call()]


@contextmanager
def prepared(module: Module, arguments: Sequence[Array]) -> Iterator[Callable[[], Any]]:
    """A call that waits for its results. The module is an excerpt."""
    _lapack.initialize()  # JAX does this only when it lowers linear algebra itself
    with jax.enable_x64():
        on_device = jax.device_put(list(arguments), jax.devices("cpu")[0])
        function = jax.jit(_primitive(module).bind)

        def call() -> Any:
            results = function(*on_device)
            for result in results[:1]:  # all become ready together
                result.block_until_ready()
            return results

        try:
            call()
        except (RuntimeError, ValueError, ir.MLIRError) as error:
            raise Error(f"error: XLA cannot run this module\n  {str(error)[:_QUOTED_CHARACTERS]}") from None
        yield call


def _primitive(module: Module) -> Any:
    def lower(context: Any, *operands: Any) -> Any:
        proto = _hlo.hlo_module_from_text(printer.to_text(module)).as_serialized_hlo_module_proto()
        code = _jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(proto))
        outer = context.module_context
        name = mlir.merge_mlir_modules(outer.module, module.name, ir.Module.parse(code), outer.symbol_table)
        types = outer.symbol_table[name].type.results
        return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results

    results = [jax.core.ShapedArray(s.dims, s.type.dtype) for s in array_leaves([module.entry.root])]
    primitive = core.Primitive(module.name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *arguments: results)
    mlir.register_lowering(primitive, lower)
    return primitive
