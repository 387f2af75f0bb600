"""A `jax.export.Exported`, whose symbolic dimensions are pinned here."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from aotxla.errors import Error
from aotxla.frontends.lowered import check_platforms, from_lowered, signature_of
from aotxla.frontends.model import Examples, Model
from aotxla.frontends.pytrees import placeholder

_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")  # floordiv(, mod(, max( and min( are not


def from_exported(exported: Any, examples: Examples, dims: Mapping[str, int]) -> Model:
    check_platforms(exported.platforms)
    if examples.args or examples.kwargs:
        args, kwargs = examples.args, examples.kwargs
    else:
        args, kwargs = exported.in_tree.unflatten(_pinned(exported.in_avals, dims))
    try:
        # The module's types are settled, so none may be narrowed on the way in or out.
        with jax.enable_x64(jax.enable_x64.value or _has_wide_types(exported)):
            traced = jax.jit(exported.call, keep_unused=True).trace(*args, **kwargs)
            lowered = traced.lower(lowering_platforms=("cpu",))
            model = from_lowered(lowered, signature_of(lowered, _leaf_names(exported)))
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{exported.fun_name} was not exported for these arguments: {error}") from error
    return replace(model, module=replace(model.module, name=exported.fun_name))


def _pinned(avals: Sequence[Any], dims: Mapping[str, int]) -> list[Any]:
    variables = sorted(
        {name for aval in avals for size in aval.shape for name in _VARIABLE.findall(str(size))}
    )
    if unknown := sorted(dims.keys() - set(variables)):
        raise Error(f"the module has no dimension {unknown[0]}. It has: {', '.join(variables) or 'none'}")
    if missing := [name for name in variables if name not in dims]:
        flags = " ".join(f"--dim {name}=8" for name in missing)
        raise Error(
            f"the size of dimension {', '.join(missing)} is symbolic. "
            f"Pin it, as in {flags} or dims={dict.fromkeys(missing, 8)}."
        )
    if bad := [name for name in variables if dims[name] < 1]:
        raise Error(f"dimension {bad[0]} must be at least 1, but is {dims[bad[0]]}")

    def pin(shape: Sequence[Any]) -> Sequence[Any]:
        spec = _VARIABLE.sub(lambda variable: str(dims[variable[0]]), ", ".join(map(str, shape)))
        return jax.export.symbolic_shape(spec)

    return [placeholder(pin(aval.shape), aval.dtype) for aval in avals]


def _has_wide_types(exported: Any) -> bool:
    wide = ("float64", "int64", "uint64", "complex128")
    return any(str(aval.dtype) in wide for aval in (*exported.in_avals, *exported.out_avals))


def _leaf_names(exported: Any) -> list[str]:
    """The user's names survive only as the locations of main's arguments."""
    main = re.search(r"func\.func public @main\((.*)", exported.mlir_module())
    kept = exported.module_kept_var_idx
    located = re.findall(r'loc\("(.*?)"\)', main[1]) if main else []
    names = dict(zip(reversed(kept), reversed(located)))
    return [names.get(number, "") for number in range(len(exported.in_avals))]
