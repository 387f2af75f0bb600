"""A Python callable with example arguments, traced by JAX."""

from __future__ import annotations

import enum
import inspect
import os
import re
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import jaxpr_as_fun
from jax.extend.core.primitives import jit_p

from aotxla.calls.signature import Kind, Signature, Tree, container, static
from aotxla.errors import Error
from aotxla.frontends import nnx_state, variables
from aotxla.frontends.callbacks import Host
from aotxla.frontends.fixed_sizes import refuse_open_sizes
from aotxla.frontends.lowered import device_count, from_lowered, lower
from aotxla.frontends.model import Bounds, Dims, Examples, Model, function_name
from aotxla.frontends.optional import is_instance
from aotxla.frontends.pytrees import NUMBERS, tree_of
from aotxla.frontends.symbolic import is_symbolic, pin_examples, within_bounds
from aotxla.frontends.traced import Traced

_INERT = (type(None), str, bytes, enum.Enum, np.dtype, *NUMBERS)
_REGISTER = "register its class with jax.tree_util.register_dataclass."
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Ours, the standard library, and the packages that are installed beside JAX.
_LIBRARIES = _PACKAGE, os.path.dirname(os.__file__) + os.sep, os.path.dirname(jax.__path__[0]) + os.sep

source_info_util.register_exclusion(_PACKAGE)  # no line here is the user's


@dataclass
class _Function:
    """A callable without its `jit`, and what the `jit` said of its arguments, by number or name."""

    call: Callable[..., Any]
    static: set[int | str] = field(default_factory=set)
    donated: set[int | str] = field(default_factory=set)
    traced_numbers: tuple[type, ...] = NUMBERS


def from_function(source: Callable[..., Any], examples: Examples, dims: Dims) -> Model:
    """JAX gets the bounds only if it needs them, since their scope shuts out sizes that are closed over."""
    examples, bounds = pin_examples(examples, dims)
    try:
        return from_callable(source, examples, bounds=bounds)
    except Error as error:
        if not bounds or not isinstance(error.__cause__, jax.errors.InconclusiveDimensionOperation):
            raise
    return from_callable(source, within_bounds(examples, bounds), bounds=bounds)


def from_callable(
    source: Callable[..., Any], examples: Examples, host: Host | None = None, bounds: Bounds | None = None
) -> Model:
    function = _unwrap(source)
    if examples.is_sharded and isinstance(source, jax.stages.Wrapped) and hasattr(source, "_jit_info"):
        function.call = source  # its `jit` has the shardings
    function.static |= examples.static
    function.donated |= examples.donated
    positional = examples.positional_names(function.call)
    values = examples.by_name(positional)
    static_names, donated_names = _names(function.static, positional), _names(function.donated, positional)
    if unknown := [
        key for key in examples.static | examples.donated if _names({key}, positional) - values.keys()
    ]:
        raise Error(
            f"static or donated argument {unknown[0]!r} is not among the examples: {', '.join(values)}"
        )

    trees = {
        name: static(value) if name in static_names else tree_of(value, function.traced_numbers)
        for name, value in values.items()
    }
    arguments = container(Kind.DICT, trees)
    _check_static_arguments(arguments)
    _warn_of_narrowing(arguments)
    owners = [name for name, tree in trees.items() for _ in tree.leaves(name)]
    donated = [number for number, owner in enumerate(owners) if owner in donated_names]
    result = static(None)

    def apply(call: Any, given: Mapping[str, Any]) -> Any:
        return examples.apply(call, positional, given)

    def flat(*leaves: Any) -> tuple[Any, ...]:
        nonlocal result
        value = apply(nnx_state.traceable(function.call), arguments.unflatten(iter(leaves)))
        result = tree_of(value, function.traced_numbers)
        _check_static_results(result, arguments)
        return tuple(result.flatten(value, "result"))

    flat.__name__ = function_name(function.call)
    leaves = list(arguments.flatten(values, "arguments"))
    try:
        nnx_state.refuse_lost_updates(function.call, arguments, values, apply)
        lowered, constants, closed = _lower(flat, leaves, donated)
    except Error:
        raise
    except Exception as error:
        raise Error(_mistake(error, flat.__name__, [name for name, _ in arguments.leaves("")])) from error
    devices = device_count(lowered) if examples.is_sharded else None
    model = from_lowered(lowered, Signature(arguments, positional, result), constants, host, devices, bounds)
    variables.name_constants(model.module, function.call)
    model = replace(model, variables=variables.assigned(model.module))
    traced = Traced(jaxpr_as_fun(closed), tuple(closed.in_avals))
    return replace(model, examples=dict(zip(model.signature.argument_names, leaves)), traced=traced)


def _mistake(error: Exception, function: str, leaves: Sequence[str]) -> str:
    """At the user's line and in the user's names. JAX knows only the wrapper that we gave it."""
    wrapper = rf"(?<=the function )\S+ at {re.escape(_PACKAGE)}\S+"
    text, is_of_wrapper = re.subn(wrapper, lambda _: function, str(error))
    if is_of_wrapper:
        names = {f"leaves[{number}]": name for number, name in enumerate(leaves)}
        text = re.sub(r"\bleaves\[\d+\]", lambda leaf: names.get(leaf[0], "of the module"), text)
    frames = [x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith(_LIBRARIES)]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: error: " if frames else ""
    remedy = f"\n{nnx_state.REMEDY}" if is_instance(error, "flax.errors", "TraceContextError") else ""
    return f"{place}JAX cannot trace {function}: {type(error).__name__}: {text}{remedy}"


def _lower(flat: Callable[..., Any], leaves: list[Any], donated: list[int]) -> tuple[Any, Sequence[Any], Any]:
    """The `Lowered`, the closed-over arrays that it takes as leading arguments, and the jaxpr."""
    traced = jax.jit(flat, keep_unused=True, donate_argnums=donated).trace(*leaves)
    closed, constants = traced.jaxpr, []
    if any(map(is_symbolic, leaves)):
        refuse_open_sizes(closed.jaxpr)
    # An older JAX would print the arrays into the module's text.
    prints_arrays = not jax.config.values.get("jax_use_simplified_jaxpr_constants", True)
    if prints_arrays and (inlined := _inline_holders(closed)) is not closed:
        closed = jax.make_jaxpr(jaxpr_as_fun(inlined))(*leaves)
    if prints_arrays and closed.consts:

        def hoisted(consts: Sequence[Any], *args: Any) -> tuple[Any, ...]:
            return tuple(jax.core.eval_jaxpr(closed.jaxpr, consts, *args))

        hoisted.__name__, constants = flat.__name__, list(closed.consts)
        jitted = jax.jit(hoisted, keep_unused=True, donate_argnums=[number + 1 for number in donated])
        traced = jitted.trace(constants, *leaves)
    return lower(traced), constants, closed


def _inline_holders(closed: Any) -> Any:
    """Marks each `jit` that closes over arrays to be inlined, so that a new trace has them as its own."""
    equations = list(closed.eqns)
    for place, equation in enumerate(equations):
        if equation.primitive is jit_p:
            inner = _inline_holders(equation.params["jaxpr"])
            if inner.consts or inner is not equation.params["jaxpr"]:
                equations[place] = equation.replace(params=equation.params | {"jaxpr": inner, "inline": True})
    return closed if equations == closed.eqns else closed.replace(jaxpr=closed.jaxpr.replace(eqns=equations))


def _unwrap(source: Any) -> _Function:
    if is_instance(source, "equinox._jit", "_JitWrapper"):
        return _Function(source.__wrapped__, traced_numbers=())
    if is_instance(source, "flax.nnx.transforms.compilation", "JitWrapped"):
        return _Function(source.__wrapped__, _unwrap(source.jitted_fn).static)
    if is_instance(source, "flax.linen", "Module") and source.scope is None:
        return _Function(source.apply)
    if isinstance(source, jax.stages.Wrapped) and (jit := getattr(source, "_jit_info", None)):
        statics, donations = (
            {*jit.static_argnums, *jit.static_argnames},
            {*jit.donate_argnums, *jit.donate_argnames},
        )
        return _Function(inspect.unwrap(source, stop=lambda inner: inner is not source), statics, donations)
    return _Function(source)


def _names(keys: set[int | str], positional: Sequence[str]) -> set[str]:
    count = len(positional)
    return {positional[key] if isinstance(key, int) and -count <= key < count else str(key) for key in keys}


def _check_static_arguments(arguments: Tree) -> None:
    """A call could not tell that a mutable one had changed."""
    for name, value in arguments.statics(""):
        try:
            hash(value)
        except TypeError:
            raise Error(
                f"argument {name} is static, so it must be hashable, but it is a {type(value).__name__}. "
                f"Freeze it, or make its arrays arguments: {_REGISTER}"
            ) from None


def _check_static_results(result: Tree, arguments: Tree) -> None:
    """An object that the function makes could hide arrays from JAX."""
    given = {id(value) for _, value in arguments.statics("")}
    for name, value in result.statics("result"):
        if not isinstance(value, _INERT) and not callable(value) and id(value) not in given:
            raise Error(
                f"{name} is a {type(value).__name__}, which JAX cannot see into. "
                f"Return a dict, or {_REGISTER}"
            )


def _warn_of_narrowing(arguments: Tree) -> None:
    if names := [name for name, leaf in arguments.leaves("") if leaf.detail in ("float64", "complex128")]:
        warnings.warn(
            f"JAX narrows the float64 example{'s' * (len(names) > 1)} {', '.join(names[:5])} to float32. "
            'Pass float32, or call jax.config.update("jax_enable_x64", True) first.',
            stacklevel=7,
        )
