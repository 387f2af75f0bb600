"""Settles what a StableHLO module leaves open, and HLO cannot: its entry, its platform and its sizes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from aotxla.errors import Error
from aotxla.frontends import open_sizes, xla_formats
from aotxla.frontends.model import Dims
from aotxla.frontends.resources import inline_resources
from aotxla.frontends.symbolic import at_upper_bounds, bounds_of, open_part

PLATFORM_INDEX = "_platform_index"  # JAX's name for the argument that says which platform is running

_SPECIFICATION = re.compile(r"\.shape = \((.*?)\)(?=,k?w?args|\.)")


def settled(code: bytes, dims: Dims, shapes: Sequence[str] = ()) -> bytes:
    """`code` is text or bytecode. `dims` has the symbolic sizes, and any platform index.

    `shapes` are those of the arguments that have symbolic sizes, if they are known.
    """
    sizes = {name: size for name, size in dims.items() if name != PLATFORM_INDEX}
    with parsed(code) as module:
        inline_resources(module)
        main = _entry(module)
        constants = {
            argument: attributes["jax.global_constant"].value
            for argument, attributes in _arguments(main)
            if "jax.global_constant" in attributes
        }
        indices = [argument for argument, name in constants.items() if name == PLATFORM_INDEX]
        values = {argument: _platform(module, argument, dims) for argument in indices}
        variables = {argument: name for argument, name in constants.items() if name != PLATFORM_INDEX}
        dynamic = _dynamic_shapes(main, shapes)
        bounds = bounds_of([*dynamic.values(), *variables.values()], sizes)
        for argument, shape in dynamic.items():
            _make_static(argument, at_upper_bounds(shape, bounds))
        if open_part(bounds):
            open_sizes.keep_sizes(_functions(module), dynamic | variables, bounds)
        values |= {argument: bounds[name][1] for argument, name in variables.items()}
        _fix_arguments(main, values)
        is_open = dynamic or constants or _uses_shape_polymorphism(module)
        code = mlir.module_to_bytecode(module)
    return refined(code) if is_open else code


def refined(code: bytes) -> bytes:
    """For a module whose entry is settled, but whose inside has symbolic sizes or several platforms."""
    with parsed(xla_formats.refine_shapes(code)) as module:
        for function in _functions(module).values():
            _take_known_branches(function)
        open_sizes.release_calls(_functions(module)["main"])
        return mlir.module_to_bytecode(module)


def donated_arguments(code: bytes) -> list[bool]:
    """For each of the entry's arguments."""
    with parsed(code) as module:
        marks = ("tf.aliasing_output", "jax.buffer_donor")
        return [any(mark in attributes for mark in marks) for _, attributes in _arguments(_entry(module))]


@contextmanager
def parsed(code: bytes) -> Iterator[Any]:
    with mlir.make_ir_context() as context, ir.Location.unknown():
        is_portable = code.startswith(b"ML\xefR") and b"StableHLO_v" in code[:32]
        yield stablehlo.deserialize_portable_artifact(context, code) if is_portable else ir.Module.parse(code)


def _uses_shape_polymorphism(module: Any) -> bool:
    attributes = module.operation.attributes
    return "jax.uses_shape_polymorphism" in attributes and bool(attributes["jax.uses_shape_polymorphism"])


def _functions(module: Any) -> dict[str, Any]:
    return {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}


def _entry(module: Any) -> Any:
    """`main`, or else the one public function or the one that nothing calls, which takes that name."""
    functions = _functions(module)
    if "main" in functions:
        return functions["main"]
    text = module.operation.get_asm(large_elements_limit=1)
    public = [name for name, op in functions.items() if not _is_private(op)]
    uncalled = [
        name
        for name in public or functions
        if len(re.findall(rf'@"?{re.escape(name)}"?(?![\w.$])', text)) < 2
    ]
    if len(uncalled) != 1:
        found = f"It could be any of {', '.join(uncalled)}" if uncalled else "The module has none"
        raise Error(f"no function is called main, so the entry is not known. {found}: name one @main.")
    entry = functions[uncalled[0]]
    ir.SymbolTable.set_symbol_name(entry, "main")
    entry.attributes["sym_visibility"] = ir.StringAttr.get("public")
    return entry


def _is_private(function: Any) -> bool:
    return "sym_visibility" in function.attributes and function.visibility.value == "private"


def _arguments(function: Any) -> list[tuple[Any, Any]]:
    """Each with its attributes."""
    if "arg_attrs" not in function.attributes:
        return [(argument, {}) for argument in function.arguments]
    return list(zip(function.arguments, function.arg_attrs))


def _platform(module: Any, argument: Any, dims: Mapping[str, Any]) -> int:
    if PLATFORM_INDEX in dims:
        return int(dims[PLATFORM_INDEX])
    if _is_read(argument, _functions(module)):
        raise Error(
            "the module is for several platforms, and does not say which is the CPU. Compile the Exported or "
            "what its serialize() gives, or give the CPU's place among its platforms, "
            f"as in --dim {PLATFORM_INDEX}=0."
        )
    return 0


def _is_read(value: Any, functions: Mapping[str, Any]) -> bool:
    """Whether anything is done with it but to pass it on."""
    return any(
        use.owner.operation.name != "func.call"
        or _is_read(functions[use.owner.attributes["callee"].value].arguments[use.operand_number], functions)
        for use in value.uses
    )


def _dynamic_shapes(main: Any, known: Sequence[str]) -> dict[Any, str]:
    """The arguments that have a `?`, each with a shape such as "batch, 4"."""
    tensors = [x for x in main.arguments if isinstance(x.type, ir.RankedTensorType)]
    dynamic = [x for x in tensors if not x.type.has_static_shape]
    shapes = [
        ", ".join(str(n) if n >= 0 else f"arg{x.arg_number}_{d}" for d, n in enumerate(x.type.shape))
        for x in dynamic
    ]
    # JAX leaves the user's names for the sizes only in the messages of its assertions.
    message = re.search(r"shapes specifications: (.*)", str(main)) if dynamic and not known else None
    named = _SPECIFICATION.findall(message[1]) if message else known
    return dict(zip(dynamic, named if len(named) == len(shapes) else shapes))


def _make_static(argument: Any, sizes: tuple[int, ...]) -> None:
    """Its users see it through a conversion to its old type, so that the module stays valid."""
    with ir.InsertionPoint.at_block_begin(argument.owner):
        conversion = ir.Operation.create("stablehlo.convert", [argument.type], [argument])
    argument.replace_all_uses_except(conversion.result, conversion)
    argument.set_type(ir.RankedTensorType.get(sizes, argument.type.element_type))


def _fix_arguments(main: Any, values: Mapping[Any, int]) -> None:
    """Puts constants in their place, and gives the function the type that its arguments now have."""
    if values:
        main.arg_attrs = ir.ArrayAttr.get(
            [own for argument, own in _arguments(main) if argument not in values]
        )
    for argument, value in values.items():
        number = ir.IntegerAttr.get(argument.type.element_type, value)
        with ir.InsertionPoint.at_block_begin(argument.owner):
            argument.replace_all_uses_with(
                stablehlo.constant(ir.DenseElementsAttr.get_splat(argument.type, number))
            )
        argument.owner.erase_argument(argument.arg_number)
    function_type = ir.FunctionType.get([x.type for x in main.arguments], main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(function_type)


def _take_known_branches(parent: Any) -> None:
    """JAX picks a platform's code by a `case`. The other platforms' custom calls would be refused."""
    for op in [op for region in parent.regions for block in region for op in block]:
        _take_known_branches(op)
        if op.operation.name == "stablehlo.case" and (index := _known(op.index)) is not None:
            *body, end = op.regions[index if 0 <= index < len(op.regions) else -1].blocks[0]
            for inner in body:
                inner.move_before(op)
            for result, value in zip(op.results, end.operands):
                result.replace_all_uses_with(value)
            op.erase()


def _known(index: Any) -> int | None:
    op = index.owner
    if isinstance(op, ir.Block) or op.operation.name != "stablehlo.constant":
        return None
    return int(ir.DenseIntElementsAttr(op.attributes["value"])[0])
