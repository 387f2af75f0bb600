"""`dims=`: numbers for symbolic sizes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

from aotxla.errors import Error
from aotxla.frontends import xla_formats

_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")  # floordiv(, mod(, max( and min( are not
_SPECIFICATION = re.compile(r"\.shape = \((.*?)\)(?=,k?w?args|\.)")


def pin(shapes: Iterable[str], dims: Mapping[str, int]) -> list[tuple[int, ...]]:
    """The sizes of shapes such as "2*batch, 4"."""
    shapes = list(shapes)
    variables = sorted({name for shape in shapes for name in _VARIABLE.findall(shape)})
    if unknown := sorted(dims.keys() - set(variables)):
        raise Error(
            f"the module has no symbolic dimension {unknown[0]}. It has: {', '.join(variables) or 'none'}"
        )
    if missing := [name for name in variables if name not in dims]:
        flags = " ".join(f"--dim {name}=8" for name in missing)
        raise Error(
            f"the size of dimension {', '.join(missing)} is symbolic. "
            f"Pin it, as in {flags} or dims={dict.fromkeys(missing, 8)}."
        )
    if bad := [name for name in variables if not hasattr(dims[name], "__index__") or dims[name] < 1]:
        raise Error(f"dimension {bad[0]} must be an integer of at least 1, but is {dims[bad[0]]!r}")
    numeric = (_VARIABLE.sub(lambda variable: str(dims[variable[0]]), shape) for shape in shapes)
    return [tuple(map(int, jax.export.symbolic_shape(shape))) for shape in numeric]


def pin_stablehlo(code: bytes, dims: Mapping[str, int]) -> bytes:
    """Gives a size to each `?` of main's arguments."""
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(code)
        functions = ir.SymbolTable(module.operation)
        if "main" not in functions:
            return code
        main: Any = functions["main"]
        tensors = [x for x in main.arguments if isinstance(x.type, ir.RankedTensorType)]
        dynamic = [x for x in tensors if not x.type.has_static_shape]
        shapes = [
            ", ".join(str(n) if n >= 0 else f"arg{x.arg_number}_{d}" for d, n in enumerate(x.type.shape))
            for x in dynamic
        ]
        # JAX leaves the user's names for the sizes only in the messages of its assertions.
        message = re.search(r"shapes specifications: (.*)", str(main)) if dynamic else None
        named = _SPECIFICATION.findall(message[1]) if message else []
        for argument, sizes in zip(
            dynamic, pin(named if len(named) == len(shapes) else shapes, dims), strict=True
        ):
            _make_static(argument, sizes)
        if not dynamic:
            return code
        function_type = ir.FunctionType.get([x.type for x in main.arguments], main.type.results)
        main.attributes["function_type"] = ir.TypeAttr.get(function_type)
        return xla_formats.refine_shapes(mlir.module_to_bytecode(module))


def _make_static(argument: Any, sizes: tuple[int, ...]) -> None:
    """Its users see it through a conversion to its old type, so that the module stays valid."""
    with ir.InsertionPoint.at_block_begin(argument.owner):
        conversion = ir.Operation.create("stablehlo.convert", [argument.type], [argument])
    argument.replace_all_uses_except(conversion.result, conversion)
    argument.set_type(ir.RankedTensorType.get(sizes, argument.type.element_type))
