"""What each custom call means, besides those of linear algebra and sorting, which passes expand."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from aotxla.errors import Error
from aotxla.hlo import build, internal, sizes
from aotxla.hlo.graph import Node
from aotxla.hlo.ops import SIZE_TARGET_PREFIX, is_identity_target, is_inert_target
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, tuple_shape

Bindings = Mapping[str, str]  # target -> the user's C function


def is_identity(node: Node) -> bool:
    """Whether the node only says where a value lives, which on one device is nothing."""
    if node.opcode != "custom-call" or [x.shape for x in node.operands] != [node.shape]:
        return False
    return is_identity_target(node["custom_call_target"])


def is_inert(node: Node) -> bool:
    return is_inert_target(node["custom_call_target"])


def size_call(node: Node) -> str:
    """The short name of a call that keeps JAX's symbolic sizes, or else nothing."""
    target: str = node["custom_call_target"] if node.opcode == "custom-call" else ""
    return target.removeprefix(SIZE_TARGET_PREFIX) if target.startswith(SIZE_TARGET_PREFIX) else ""


def declared_sizes(node: Node) -> list[sizes.Extent]:
    """Those of an "argument", or the one of a "value"."""
    try:
        config = json.loads(node["backend_config"])
        known = {name: sizes.Symbol(name, *map(int, ends)).size for name, ends in config["bounds"].items()}
        return sizes.parse(config["shape"], known)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"cannot work out the size {error} at run time"
        raise Error(describe(node.origin, problem, "pin any size that divides another")) from None


def failure(check: Node) -> internal.Fail:
    return internal.Fail(_texts(check, "messages"))


def action(node: Node, bindings: Bindings) -> internal.Action | None:
    match node["custom_call_target"], node.operands:
        case target, _ if target in bindings:
            return internal.CallExternal(bindings[target], _updates(node))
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


# The user's C function sees each array as it is stored: row-major, unless the call constrains its layouts.


def as_stored(node: Node, operands: Iterable[Node]) -> tuple[list[Node], list[Shape]]:
    """The operands' arrays and the results' shapes, each with its dimensions in the order of its layout."""
    operand_orders, result_orders = _orders(node)
    shapes = [
        Shape(shape.type, tuple(shape.dims[d] for d in order))
        for shape, order in zip(_arrays(node.shape), result_orders)
    ]
    return list(map(build.transpose, operands, operand_orders)), shapes


def as_logical(node: Node, results: Sequence[Node]) -> Iterator[Node]:
    return map(build.transpose, results, map(build.inverse, _orders(node)[1]))


def untold(node: Node) -> dict[str, object]:
    """What a call means beyond its shapes. The C function is told none of it."""
    config = node["backend_config"].strip()
    return {
        "attributes": "" if config == "{}" else config,
        "layouts": _orders(node),
        "aliases": _updates(node),
    }


def _arrays(shape: Shape) -> list[Shape]:
    return [leaf for leaf in shape.leaves() if leaf.is_array]


def _operands_shape(node: Node) -> Shape:
    return tuple_shape(x.shape for x in node.operands)


def _orders(node: Node) -> list[list[tuple[int, ...]]]:
    """The dimensions, major to minor, of each array of the operands and then of the results."""
    operands, constraints = _operands_shape(node), tuple_shape(node["operand_layout_constraints"])
    if node.operands and not constraints.elements:
        return [[tuple(range(len(x.dims))) for x in _arrays(side)] for side in (operands, node.shape)]
    if constraints != operands:
        problem = f"the operand_layout_constraints of %{node.name} do not fit its operands"
        raise Error(describe(node.origin, problem, f"they are {constraints}, but must be {operands}"))
    return [[x.major_to_minor for x in _arrays(side)] for side in (constraints, node.shape)]


def _updates(node: Node) -> tuple[tuple[int, int], ...]:
    """The (result, operand) arrays that share their memory."""
    pairs: list[tuple[int, int]] = []
    results, operands = node.shape, _operands_shape(node)
    for result_path, number, index in node["output_to_operand_aliasing"]:
        written, read = _arrays_below(results, result_path), _arrays_below(operands, (number, *index))
        if not written or [*written.values()] != [*read.values()]:
            problem = f"the output_to_operand_aliasing of %{node.name} does not fit it"
            detail = f"result {list(result_path)} and operand {number} must exist and have one shape"
            raise Error(describe(node.origin, problem, detail))
        pairs += zip(written, read)
    if any(len(set(side)) < len(pairs) for side in zip(*pairs)):
        problem = f"the output_to_operand_aliasing of %{node.name} names an array twice"
        raise Error(describe(node.origin, problem, "pair each result with an operand of its own"))
    return tuple(sorted(pairs))


def _arrays_below(shape: Shape, prefix: tuple[int, ...]) -> dict[int, Shape]:
    """By their numbers among all the shape's arrays."""
    numbered = enumerate(zip(shape.array_paths(), _arrays(shape)))
    return {number: array for number, (path, array) in numbered if path[: len(prefix)] == prefix}
