"""What options add to a module before it is optimised: logs of named values, and marks on its weights."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from aotxla.errors import Error
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.ops import OPS, REQUIRED
from aotxla.hlo.shapes import tuple_shape

_LARGEST_TABLE_BYTES = 1024  # smaller integer constants are taken to be indices, and so part of the program


def check_logged_names(modules: Sequence[Module], names: Collection[str]) -> None:
    if not names:
        return
    known = {node.name for module in modules for c in module.computations() for node in c.nodes}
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
    return _rebuild(module, lambda node: (node, _log(node) if node.name in names else None))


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

    return _rebuild(module, lambda node: (as_weight(node) if is_weight(node) else node, None))


def _log(node: Node) -> Node:
    fields = ", ".join(f"{{{n}}}" for n in range(sum(leaf.is_array for leaf in node.shape.leaves())))
    attributes = {key: value for key, value in OPS["custom-call"].attributes.items() if value is not REQUIRED}
    attributes |= {
        "custom_call_target": "aotxla.log",
        "custom_call_has_side_effect": True,
        "backend_config": json.dumps({"format": f"{node.name} = {fields}"}),
    }
    return Node("custom-call", (node,), tuple_shape([]), attributes, f"log.{node.name}", node.origin)


def _rebuild(module: Module, change: Callable[[Node], tuple[Node, Node | None]]) -> Module:
    """`change` gives each node's replacement, and any effect that is to follow it."""
    rebuilt: dict[Computation, Computation] = {}
    for computation in module.computations():
        new: dict[Node, Node] = {}
        effects, old_effects = [], set(computation.effects)
        for old in computation.nodes:
            callees: dict[str, Any] = {
                key: rebuilt[value] if isinstance(value, Computation) else tuple(rebuilt[x] for x in value)
                for key, value in old.attributes.items()
                if _is_callee(value)
            }
            node, effect = change(old.with_operands([new[x] for x in old.operands], **callees))
            new[old] = node
            if old in old_effects or any(callee.effects for callee in node.callees()):
                effects.append(node)
            if effect:
                effects.append(effect)
        parameters = tuple(new[parameter] for parameter in computation.parameters)
        rebuilt[computation] = Computation(
            computation.name, parameters, new[computation.root], tuple(effects)
        )
    return replace(module, entry=rebuilt[module.entry])


def _is_callee(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, Computation)
