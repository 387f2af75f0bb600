"""A `jax.export.Exported`, whose symbolic dimensions are pinned or bounded here."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any

import jax

from aotxla.errors import Error
from aotxla.frontends import stablehlo
from aotxla.frontends.donation import pair_donations
from aotxla.frontends.lowered import check_platforms, from_lowered, signature_of
from aotxla.frontends.model import Dims, Examples, Model
from aotxla.frontends.pytrees import placeholder, tree_of
from aotxla.frontends.symbolic import pin_examples


def from_exported(exported: Any, examples: Examples, dims: Dims) -> Model:
    check_platforms(exported.platforms)
    devices = exported.nr_devices if examples.is_sharded else None
    exported = replace(exported, nr_devices=1)  # so that JAX lowers it without those devices
    is_given = bool(examples.args or examples.kwargs)
    if not is_given:
        examples = Examples(
            *exported.in_tree.unflatten(placeholder(x.shape, x.dtype) for x in exported.in_avals)
        )
    examples, bounds = pin_examples(examples, dims)
    if not is_given:
        leaves = jax.tree.leaves((examples.args, examples.kwargs))
        examples = Examples(*exported.in_tree.unflatten(_on_their_mesh(leaves, exported)))
    try:
        # The module's types are settled, so none may be narrowed on the way in or out.
        with jax.enable_x64(jax.enable_x64.value or _has_wide_types(exported)):
            traced = jax.jit(exported.call, keep_unused=True).trace(*examples.args, **examples.kwargs)
            lowered = traced.lower(lowering_platforms=("cpu",))
            model = from_lowered(
                lowered, signature_of(lowered, _leaf_names(exported)), devices=devices, bounds=bounds
            )
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{exported.fun_name} was not exported for these arguments: {error}") from error
    return pair_donations(
        replace(model, module=replace(model.module, name=exported.fun_name)), _donated(exported)
    )


def _on_their_mesh(leaves: list[Any], exported: Any) -> list[Any]:
    """Where a mesh is part of the types, JAX wants to find it among the arguments."""
    meshes = (x.sharding.mesh for x in (*exported.in_avals, *exported.out_avals))
    if not (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)):
        return leaves
    shardings = (jax.NamedSharding(mesh, aval.sharding.spec) for aval in exported.in_avals)
    return [x.update(sharding=own) for x, own in zip(leaves, shardings)]


def deserialize_as_tuples(data: bytes) -> Any:
    """For a process of its own, which lacks the user's pytree classes and registers tuples in their place."""
    while True:
        try:
            return jax.export.deserialize(bytearray(data))
        except ValueError as error:
            if not (missing := re.search(r"unregistered type `(.*?)`\. Use", str(error))):
                raise
        _register_tuple(missing[1])


def _register_tuple(name: str) -> None:
    own: Any = type("StandIn", (tuple,), {})
    jax.tree_util.register_pytree_node(own, lambda items: (items[:], None), lambda _, items: own(items))
    jax.export.register_pytree_node_serialization(
        own, serialized_name=name, serialize_auxdata=lambda _: b"", deserialize_auxdata=lambda _: None
    )


def with_own_classes(model: Model, data: bytes) -> Model:
    """Puts the pytree classes back, if this process has registered them. Otherwise they stay tuples."""
    try:
        exported: Any = jax.export.deserialize(bytearray(data))
    except ValueError:
        return model
    leaves = itertools.repeat(placeholder((), "float32"))
    (args, kwargs), result = (
        tree.unflatten(itertools.islice(leaves, tree.num_leaves))
        for tree in (exported.in_tree, exported.out_tree)
    )
    values = [*args, *(kwargs[name] for name in sorted(kwargs))]
    arguments = model.signature.arguments._replace(children=tuple(map(tree_of, values)))
    return replace(model, signature=replace(model.signature, arguments=arguments, result=tree_of(result)))


def _donated(exported: Any) -> list[int]:
    """The module's last arguments are the leaves that it kept."""
    marks = stablehlo.donated_arguments(exported.mlir_module_serialized)
    return [leaf for leaf, mark in zip(reversed(exported.module_kept_var_idx), reversed(marks)) if mark]


def _has_wide_types(exported: Any) -> bool:
    wide = ("float64", "int64", "uint64", "complex128")
    return any(str(aval.dtype) in wide for aval in (*exported.in_avals, *exported.out_avals))


def _leaf_names(exported: Any) -> list[str]:
    """The user's names survive only as the locations of main's arguments."""
    headers = re.findall(r"func\.func \w+ @(?:_wrapped_jax_export_)?main\((.*)", exported.mlir_module())
    kept = exported.module_kept_var_idx
    located = re.findall(r'loc\("(.*?)"\)', headers[-1])
    names = dict(zip(reversed(kept), reversed(located)))
    return [names.get(number, "") for number in range(len(exported.in_avals))]
