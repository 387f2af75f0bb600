"""Makes one call of a function's forward and backward passes, where nothing must run between them.

JAX splits a `jit` that it differentiates in two, with the residuals as results of the first. Joined, the
residuals stay in the workspace and the compiler sees the whole gradient. A backward pass whose cotangents are
computed from the forward pass's results stays a call of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import jaxpr_as_fun

# Appends a function of these tracers to the frame as one equation, and gives its results.
Stage = Callable[[Callable[..., Any], list[Any]], Sequence[Any]]


def join(frame: Any, stage: Stage) -> Sequence[Any] | None:
    """If the last equation that JAX has traced is a backward pass and can be joined, its new results."""
    equations = frame.tracing_eqns
    if frame.auto_dce or not _is_backward(backward := equations[-1]):  # such a frame has weak references
        return None
    start = _forward_pass(equations)
    if start is None:
        return None
    forward, between = equations[start], equations[start + 1 : -1]
    earlier, later = _split_by_dependence(between, forward)
    if any(equation.effects for equation in between) or _reads(backward, _written_by(later)):
        return None

    residuals = _written_by([forward])
    operands = [*forward.invars, *(x for x in backward.invars if id(x.val) not in residuals)]
    inputs = list({id(x.val): x for x in operands}.values())
    variables = [id(x.val) for x in inputs]
    passes = [(e.params["jaxpr"], [id(x.val) for x in e.invars], e.outvars) for e in (forward, backward)]

    def both(*arguments: Any) -> list[Any]:
        values = dict(zip(variables, arguments))
        for jaxpr, read, written in passes:
            values.update(zip(map(id, written), jaxpr_as_fun(jaxpr)(*(values[x] for x in read))))
        return [values[id(x)] for _, _, written in passes for x in written]

    results = stage(both, inputs)
    joined, count = equations[-1], len(forward.outvars)
    joined.outvars[:count] = forward.outvars  # which the user's code may hold already
    equations[start:] = [*earlier, joined, *later]
    return results[count:]


def _is_backward(equation: Any) -> bool:
    return "transpose(" in str(equation.source_info.name_stack)


def _forward_pass(equations: Sequence[Any]) -> int | None:
    """The place of the latest call of the same function whose results the last equation reads."""
    backward = equations[-1]
    sources = {
        id(x.parent)
        for x in backward.invars
        if x.parent and x.parent.params.get("name") is backward.params["name"] and not _is_backward(x.parent)
    }
    places = reversed(range(len(equations)) if sources else ())
    return next((place for place in places if id(equations[place]) in sources), None)


def _split_by_dependence(equations: Sequence[Any], source: Any) -> tuple[list[Any], list[Any]]:
    """Those that can run before `source`, and those that need it."""
    independent: list[Any] = []
    dependent: list[Any] = []
    tainted = _written_by([source])
    for equation in equations:
        if _reads(equation, tainted):
            dependent.append(equation)
            tainted |= _written_by([equation])
        else:
            independent.append(equation)
    return independent, dependent


def _written_by(equations: Sequence[Any]) -> set[int]:
    return {id(x) for equation in equations for x in equation.outvars}


def _reads(equation: Any, variables: set[int]) -> bool:
    """A traced equation's operands are tracers, and an inlined one's are their variables."""
    return any(id(getattr(x, "val", x)) in variables for x in equation.invars)
