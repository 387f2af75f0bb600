"""A Python callable with example arguments, traced by JAX."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from aotxla.errors import Error
from aotxla.frontends.lowered import from_lowered
from aotxla.frontends.model import Examples, Model
from aotxla.frontends.optional import is_instance
from aotxla.frontends.pytrees import NUMBERS, tree_of
from aotxla.signature import Kind, Signature, Tree, container, static

_EXPLICIT_STATE = (
    "A compiled function keeps no state. Make it explicit: take `graph, state = nnx.split(module)`, "
    "and compile a function of `state` that calls `nnx.merge(graph, state)` "
    "and also returns `nnx.state(module)`."
)


@dataclass
class _Function:
    """A callable without its `jit`, and what the `jit` said of its arguments, by number or name."""

    call: Callable[..., Any]
    static: set[int | str] = field(default_factory=set)
    donated: set[int | str] = field(default_factory=set)
    traced_numbers: tuple[type, ...] = NUMBERS


def from_callable(source: Callable[..., Any], examples: Examples) -> Model:
    function = _unwrap(source)
    function.static |= examples.static
    function.donated |= examples.donated
    positional = _positional_names(function.call, examples)
    values = dict(zip(positional, examples.args)) | dict(sorted(examples.kwargs.items()))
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
    _warn_of_narrowing(arguments)
    owners = [name for name, tree in trees.items() for _ in tree.leaves(name)]
    donated = [number for number, owner in enumerate(owners) if owner in donated_names]
    result = static(None)

    def flat(*leaves: Any) -> tuple[Any, ...]:
        nonlocal result
        given = arguments.unflatten(iter(leaves))
        state = {name: list(_nnx_state(value)) for name, value in given.items()}
        args = [given[name] for name in positional[: len(examples.args)]]
        value = function.call(*args, **{name: given[name] for name in examples.kwargs})
        _refuse_lost_updates(given, state, value)
        result = tree_of(value, function.traced_numbers)
        return tuple(result.flatten(value, "result"))

    flat.__name__ = _function_name(function.call)
    try:
        lowered, constants = _lower(flat, list(arguments.flatten(values, "arguments")), donated)
    except Error:
        raise
    except Exception as error:
        remedy = f"\n{_EXPLICIT_STATE}" if is_instance(error, "flax.errors", "TraceContextError") else ""
        raise Error(f"JAX cannot trace {flat.__name__}: {type(error).__name__}: {error}{remedy}") from error
    return from_lowered(lowered, Signature(arguments, positional, result), constants)


def _lower(flat: Callable[..., Any], leaves: list[Any], donated: list[int]) -> tuple[Any, Sequence[Any]]:
    """The `Lowered`, and the closed-over arrays that it takes as leading arguments."""
    traced = jax.jit(flat, keep_unused=True, donate_argnums=donated).trace(*leaves)
    closed, constants = traced.jaxpr, []
    if closed.consts and not jax.config.values.get("jax_use_simplified_jaxpr_constants", True):
        # This JAX would print the arrays into the module's text.
        def hoisted(consts: Sequence[Any], *args: Any) -> tuple[Any, ...]:
            return tuple(jax.core.eval_jaxpr(closed.jaxpr, consts, *args))

        hoisted.__name__, constants = flat.__name__, list(closed.consts)
        jitted = jax.jit(hoisted, keep_unused=True, donate_argnums=[number + 1 for number in donated])
        traced = jitted.trace(constants, *leaves)
    return traced.lower(lowering_platforms=("cpu",)), constants


def _unwrap(source: Any) -> _Function:
    if is_instance(source, "equinox._jit", "_JitWrapper"):
        return _Function(source.__wrapped__, traced_numbers=())
    if is_instance(source, "flax.linen", "Module") and source.scope is None:
        return _Function(source.apply)
    if isinstance(source, jax.stages.Wrapped) and (jit := getattr(source, "_jit_info", None)):
        statics, donations = (
            {*jit.static_argnums, *jit.static_argnames},
            {*jit.donate_argnums, *jit.donate_argnames},
        )
        return _Function(inspect.unwrap(source, stop=lambda inner: inner is not source), statics, donations)
    return _Function(source)


def _function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return "function" if name == "<lambda>" else str(name)


def _positional_names(function: Callable[..., Any], examples: Examples) -> tuple[str, ...]:
    """Names for the positional examples, then the keyword examples that could have followed them."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # builtins have no signature
        parameters = []
    declared = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = len(examples.args)
    names = declared[:count] + [f"arg{number}" for number in range(len(declared), count)]
    if twice := examples.kwargs.keys() & names:
        raise Error(f"the example for {min(twice)} is given both by position and by keyword")
    for name in declared[count:]:
        if name not in examples.kwargs:
            break
        names.append(name)
    return tuple(names)


def _names(keys: set[int | str], positional: Sequence[str]) -> set[str]:
    count = len(positional)
    return {positional[key] if isinstance(key, int) and -count <= key < count else str(key) for key in keys}


def _warn_of_narrowing(arguments: Tree) -> None:
    if names := [name for name, leaf in arguments.leaves("") if leaf.detail in ("float64", "complex128")]:
        warnings.warn(
            f"JAX narrows the float64 example{'s' * (len(names) > 1)} {', '.join(names[:5])} to float32. "
            'Pass float32, or call jax.config.update("jax_enable_x64", True) first.',
            stacklevel=5,
        )


def _nnx_state(value: Any) -> Iterator[Any]:
    """The leaves of the nnx objects in a value, which are the pytrees that are changed in place."""

    def is_mutable(node: Any) -> bool:
        return any(is_instance(node, "flax.nnx", name) for name in ("Pytree", "Variable"))

    for node in jax.tree.leaves(value, is_leaf=is_mutable):
        if is_mutable(node):
            yield from jax.tree.leaves(node)


def _refuse_lost_updates(given: Mapping[str, Any], before: Mapping[str, list[Any]], result: Any) -> None:
    returned = set(map(id, jax.tree.leaves(result)))
    for name, value in given.items():
        if set(map(id, _nnx_state(value))) - set(map(id, before[name])) - returned:
            raise Error(f"the function updates {name} in place, and does not return it. {_EXPLICIT_STATE}")
