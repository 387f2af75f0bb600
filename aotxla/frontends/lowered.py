"""A program that JAX has lowered. This is the one place that reads a `Lowered`'s private attributes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from aotxla.calls.leaves import Array, to_numpy
from aotxla.calls.signature import Kind, Signature, container
from aotxla.errors import Error
from aotxla.frontends import stablehlo
from aotxla.frontends.callbacks import Host, make_portable
from aotxla.frontends.donation import pair_donations
from aotxla.frontends.model import Bounds, Dims, Model, rewire
from aotxla.frontends.partitioner import partition
from aotxla.frontends.pytrees import placeholder, tree_of
from aotxla.frontends.symbolic import at_upper_bounds, is_symbolic, written
from aotxla.frontends.xla_formats import stablehlo_to_text
from aotxla.hlo import parser, types
from aotxla.hlo.graph import Module
from aotxla.hlo.shapes import Shape


class WholeProgram(mlir.LoweringParameters):
    """Says that a module is for aotxla, so that an `aotxla.jit` function in it is lowered like any other."""


def lower(traced: Any) -> Any:
    return traced.lower(lowering_platforms=("cpu",), _private_parameters=WholeProgram())


def from_lowered(
    lowered: Any,
    signature: Signature | None = None,
    constants: Sequence[Any] = (),
    host: Host | None = None,
    devices: int | None = None,
    bounds: Bounds | None = None,
) -> Model:
    """`constants` are the values of the leading arguments, which `signature` leaves out.

    With `devices`, the model is the part that each device runs, of at least that many.
    `bounds` are those of its symbolic sizes.
    """
    lowering = lowered._lowering
    details = lowering.compile_args
    check_platforms(lowering._platforms or (details["backend"].platform,))
    if details["mut"]:
        raise Error(
            "the function uses a mutable array (jax.Ref), whose updates would be lost. "
            "Pass the state as an argument and return the new one."
        )
    module, callbacks = make_portable(_module(lowered, devices, bounds), details["host_callbacks"], host)

    infos = jax.tree.leaves(lowered.args_info)[len(constants) :]
    shapes = [_shape(info, bounds) for info in infos]
    sources: list[int | Array] = [_constant(value) for value in (*lowering.const_args, *constants)]
    sources += range(len(shapes))
    module = rewire(module, shapes, [sources[kept] for kept in sorted(details["kept_var_idx"])])
    if signature is None:
        names = details["all_args_info"].debug_info.arg_names or ()
        signature = signature_of(lowered, names[len(lowering.const_args) :])
    donated = [number for number, info in enumerate(infos) if info.donated]
    return pair_donations(Model(module, signature, callbacks), donated)


def refuse_symbolic(lowered: Any, dims: Dims) -> None:
    if any(map(is_symbolic, jax.tree.leaves(lowered.args_info))):
        raise Error(
            "the Lowered has symbolic sizes. Compile the function or its Exported, and give them with dims."
        )
    if dims:
        raise Error(f"dims gives a size for {', '.join(dims)}, but the source has no symbolic dimension")


def check_platforms(platforms: Sequence[str]) -> None:
    if "cpu" not in platforms:
        raise Error(
            f"the module was lowered for {', '.join(platforms)}, but aotxla compiles for the CPU. "
            'Lower it with jax.jit(f).trace(*args).lower(lowering_platforms=("cpu",)), '
            'or export it with platforms=["cpu"].'
        )


def signature_of(lowered: Any, leaf_names: Sequence[str]) -> Signature:
    """Names each positional argument after its first leaf, as `params` after `params['w']`."""
    args, kwargs = lowered.args_info
    names, first = [], 0
    for number, argument in enumerate(args):
        count = len(jax.tree.leaves(argument))
        stem = re.match(r"\w+", leaf_names[first]) if count and first < len(leaf_names) else None
        names.append(stem[0] if stem else f"arg{number}")
        first += count
    uses = Counter([*names, *kwargs])
    names = [f"arg{n}" if uses[name] > 1 else name for n, name in enumerate(names)]
    arguments = {name: tree_of(value) for name, value in [*zip(names, args), *sorted(kwargs.items())]}
    return Signature(container(Kind.DICT, arguments), tuple(names), tree_of(lowered.out_info))


def _module(lowered: Any, devices: int | None, bounds: Bounds | None) -> Module:
    lowering = lowered._lowering
    platforms, path = list(lowering._platforms or ()), f"<{lowering._name}>"
    index = {stablehlo.PLATFORM_INDEX: platforms.index("cpu")} if len(platforms) > 1 else {}
    if bounds:
        shapes = [written(_stored(x).shape) for x in jax.tree.leaves(lowered.args_info) if is_symbolic(x)]
        code = stablehlo.settled(mlir.module_to_bytecode(lowered.compiler_ir()), {**bounds, **index}, shapes)
    elif index:
        code = stablehlo.settled(lowered.as_text(debug_info=True).encode(), index)
    elif lowering.compile_args["shape_poly_state"].uses_dim_vars:
        code = stablehlo.refined(lowered.as_text(debug_info=True).encode())
    elif devices:
        code = mlir.module_to_bytecode(lowered.compiler_ir())
    else:
        return parser.parse(str(lowered.as_text("hlo", debug_info=True)), path)
    return partition(code, path, devices) if devices else parser.parse(stablehlo_to_text(code), path)


def device_count(lowered: Any) -> int:
    return int(lowered._lowering.compile_args["num_devices"])


def _stored(info: Any) -> Any:
    """A typed key is its words."""
    if isinstance(info.dtype, np.dtype):
        return info
    return jax.eval_shape(jax.random.key_data, placeholder(info.shape, info.dtype))


def _shape(info: Any, bounds: Bounds | None = None) -> Shape:
    info = _stored(info)
    dims = at_upper_bounds(written(info.shape), bounds) if bounds else info.shape
    return Shape(types.PRED if info.dtype == jax.dtypes.float0 else types.from_dtype(info.dtype), dims)


def _constant(value: Any) -> Array:
    """Shares the caller's memory, unless JAX has narrowed the type."""
    return np.require(to_numpy(value), _shape(jax.typeof(value)).type.dtype, ["C", "A"])
