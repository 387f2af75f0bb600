"""What each custom call means, besides those of linear algebra and sorting, which passes expand."""

from __future__ import annotations

import json
from collections.abc import Mapping

from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.graph import Node
from aotxla.hlo.ops import is_identity_target
from aotxla.hlo.origin import describe

Bindings = Mapping[str, str]  # target -> the user's C function


def is_identity(node: Node) -> bool:
    """Whether the node only says where a value lives, which on one device is nothing."""
    if node.opcode != "custom-call" or [x.shape for x in node.operands] != [node.shape]:
        return False
    return is_identity_target(node["custom_call_target"])


def action(node: Node, bindings: Bindings) -> internal.Action | None:
    match node["custom_call_target"], node.operands:
        case target, _ if target in bindings:
            return internal.CallExternal(bindings[target])
        case "aotxla.fail", [index] if index.type.is_integer and index.size == 1:
            return internal.Fail(_texts(node, "messages"))
        case "aotxla.log", _:
            return internal.Log(_texts(node, "format")[0])
    return None


def _texts(node: Node, key: str) -> tuple[str, ...]:
    try:
        value = json.loads(node["backend_config"])[key]
        first, *rest = [value] if isinstance(value, str) else value
        return tuple(map(str, (first, *rest)))
    except (ValueError, KeyError, TypeError):
        problem = f'the backend_config of %{node.name} is not JSON with a "{key}" entry'
        raise Error(describe(node.origin, problem, "export the model again")) from None
