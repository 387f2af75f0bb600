"""flax's nnx objects, which update themselves in place. A compiled function would lose such an update."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

from aotxla.calls.signature import Kind, Tree, container
from aotxla.errors import Error
from aotxla.frontends.optional import is_instance
from aotxla.frontends.pytrees import tree_of

REMEDY = (
    "A compiled function keeps no state. Make it explicit: take `graph, state = nnx.split(module)`, "
    "and compile a function of `state` that calls `nnx.merge(graph, state)` "
    "and also returns `nnx.state(module)`."
)

_SOURCE = "the module"  # no argument has this name
_CALLS = ("jit", "remat2")  # the primitives that run their jaxpr once, on their own operands


def traceable(source: Any) -> Any:
    """A copy of a module, or a method of one, that belongs to the present trace, as flax requires."""
    owner = _owner(source)
    return _on(source, jax.tree.map(lambda leaf: leaf, owner)) if _is_mutable(owner) else source


def refuse_lost_updates(
    source: Any, arguments: Tree, values: Mapping[str, Any], apply: Callable[[Any, Mapping[str, Any]], Any]
) -> None:
    """Traces `apply(source, values)` to see that whatever it changes is among its results."""
    trees = dict(zip(arguments.keys, arguments.children))
    if _is_mutable(owner := _owner(source)):
        trees[_SOURCE], values = tree_of(owner, ()), {**values, _SOURCE: owner}
    if not _state(values):
        return
    everything = container(Kind.DICT, trees)
    owners: list[str] = []

    def replaced(*leaves: Any) -> list[tuple[Any, Any]]:
        given = everything.unflatten(iter(leaves))
        before = {name: _state(value) for name, value in given.items()}
        result = apply(_on(source, given[_SOURCE]) if _SOURCE in given else source, given)
        returned = set(map(id, jax.tree.leaves(result)))
        pairs = []
        for name, value in given.items():
            for path, new in _state(value).items():
                old = before[name].get(path, 0)
                if new is not old and id(new) not in returned:
                    owners.append(name)
                    pairs.append((old, new))
        return pairs

    jaxpr = jax.make_jaxpr(replaced)(*everything.flatten(values, "arguments")).jaxpr
    inputs = _forwarded_inputs(jaxpr)  # nnx.jit replaces even the variables that it does not change
    for name, old, new in zip(owners, inputs[0::2], inputs[1::2]):
        if new is None or new != old:
            raise Error(f"the function updates {name} in place, and does not return it. {REMEDY}")


def _is_mutable(value: Any) -> bool:
    return is_instance(value, "flax.nnx", "Pytree") or is_instance(value, "flax.nnx", "Variable")


def _owner(source: Any) -> Any:
    return source.__self__ if inspect.ismethod(source) else source


def _on(source: Any, owner: Any) -> Any:
    return source.__func__.__get__(owner) if inspect.ismethod(source) else owner


def _state(value: Any) -> dict[Any, Any]:
    """The leaves of the nnx objects in a value, by path."""
    nodes = jax.tree.leaves(value, is_leaf=_is_mutable)
    return dict(jax.tree.leaves_with_path([node for node in nodes if _is_mutable(node)]))


def _forwarded_inputs(jaxpr: Any) -> list[int | None]:
    """For each result, the number of the input that it is, if it is one."""
    inputs: dict[int, int | None] = {id(variable): number for number, variable in enumerate(jaxpr.invars)}
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CALLS:
            callee = equation.params["jaxpr"]
            for result, operand in zip(equation.outvars, _forwarded_inputs(getattr(callee, "jaxpr", callee))):
                inputs[id(result)] = None if operand is None else inputs.get(id(equation.invars[operand]))
    return [inputs.get(id(result)) for result in jaxpr.outvars]
