"""What options add to a module before it is optimised: logs of named values, and marks on its weights."""

from __future__ import annotations

import difflib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from numpy.typing import NDArray

from aotxla.errors import Error
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.ops import OPS, REQUIRED
from aotxla.hlo.shapes import tuple_shape
from aotxla.passes.rewrite import Change, WithEffects, map_nodes

_LARGEST_TABLE_BYTES = 1024  # smaller integer constants are taken to be indices, and so part of the program


def check_logged_names(modules: Sequence[Module], names: Collection[str]) -> None:
    if not names:
        return
    known = {node.name for module in modules for node in module.nodes()}
    for name in names:
        if name not in known:
            nearest = ", ".join(difflib.get_close_matches(name, sorted(known), n=5, cutoff=0))
            raise Error(
                f"error: cannot log %{name}: there is no such instruction\n"
                f"  the nearest names are {nearest}; `aotxla export` shows them all"
            )


def add_logs(module: Module, names: Collection[str]) -> Module:
    """Each time an instruction with one of these names runs, its value goes to the log hook."""
    if not names:
        return module
    effects = {effect for computation in module.computations() for effect in computation.effects}

    def logged(old: Node, new: dict[Node, Node]) -> Node | WithEffects:
        node = new[old]
        if old.name not in names:
            return node
        has_effect = old in effects or any(callee.effects for callee in node.callees())
        return WithEffects(node, (node, _log(node)) if has_effect else (_log(node),))

    return _changed(module, logged)


def mark_weights(module: Module, fixed: Collection[NDArray[Any]]) -> Module:
    """The weights are the arrays `fixed`, every other array of floats, and every large array."""
    chosen = {Literal(array, is_weight=True) for array in fixed}

    def is_weight(node: Node) -> bool:
        if node.opcode != "constant" or not node.shape.is_array:
            return False
        is_floats = node.type.kind in ("float", "complex") and node.size > 1
        return is_floats or node.shape.bytes > _LARGEST_TABLE_BYTES or node.literal.as_weight() in chosen

    def as_weight(node: Node) -> Node:
        return node.with_operands((), value=node.literal.as_weight())

    return _changed(module, lambda node, new: as_weight(node) if is_weight(node) else new[node])


def _log(node: Node) -> Node:
    fields = ", ".join(f"{{{n}}}" for n in range(sum(leaf.is_array for leaf in node.shape.leaves())))
    attributes = {key: value for key, value in OPS["custom-call"].attributes.items() if value is not REQUIRED}
    attributes |= {
        "custom_call_target": "aotxla.log",
        "custom_call_has_side_effect": True,
        "backend_config": json.dumps({"format": f"{node.name} = {fields}"}),
    }
    return Node("custom-call", (node,), tuple_shape([]), attributes, f"log.{node.name}", node.origin)


def _changed(module: Module, change: Change) -> Module:
    @cache
    def changed(computation: Computation) -> Computation:
        return map_nodes(computation, change, changed)

    return replace(module, entry=changed(module.entry))
