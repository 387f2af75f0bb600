"""Finds the constant behind an operand of a product, and the arithmetic that dequantises it.

Views are pushed down to the constants, so it does not matter where a program reshapes and transposes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotxla.hlo import build, index, views
from aotxla.hlo.encoding import ARITHMETIC, SCALINGS
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.literal import Literal
from aotxla.hlo.patterns import is_weight, splat
from aotxla.hlo.shapes import Shape
from aotxla.hlo.spans import span, unwrapped_span
from aotxla.hlo.types import BF16, F16, F32, PRED, S4, S8, S16, S32, U4, U8, ElementType
from aotxla.targets import cost

_MOVES = (views.VIEWS - {"dynamic-slice", "windows"}) | {"store"}
_EVALUATED = _MOVES | ELEMENTWISE | {"concatenate", "pad"}
_INTEGER_CODES = (S4, U4, S8, U8, S16)
_MOST_NODES = 64
_LARGEST_SHIFT = 1 << 20  # added to any code, it stays exact in f32


@dataclass(frozen=True)
class Weights:
    """An array that is `codes`, put through the `steps` of an `Encoding`. Each node has its dimensions."""

    codes: Node
    steps: tuple[str, ...] = ()
    parameters: tuple[Node, ...] = ()

    def then(self, step: str, *parameter: Node) -> Weights:
        return Weights(self.codes, (*self.steps, step), self.parameters + parameter)

    def viewed(self, view: Node) -> Weights:
        codes, *rest = (
            view.with_operands([x], Shape(x.type, view.dims)) for x in (self.codes, *self.parameters)
        )
        return Weights(codes, self.steps, tuple(rest))

    def reshaped(self, dims: tuple[int, ...]) -> Weights:
        return self.viewed(Node("reshape", (self.codes,), Shape(self.codes.type, dims)))

    @cached_property
    def code(self) -> ElementType:
        """The narrowest type that holds the codes."""
        if not self.codes.type.is_integer:
            return self.codes.type
        return next(filter(span(self.codes).fits, _INTEGER_CODES), self.codes.type)

    @cached_property
    def layers(self) -> list[Node]:
        """The dynamic-slices that take it from stacks of its kind, as in a scan over a network's layers."""
        return [x for x in _cone(self.codes, *self.parameters) or () if x.opcode == "dynamic-slice"]

    def block(self, dimension: int) -> int:
        """How many neighbours along the dimension share their parameters."""
        size = self.codes.dims[dimension]
        lengths = (n for n in range(size, 0, -1) if size % n == 0)
        return next(n for n in lengths if all(_is_level(x, dimension, n) for x in self.parameters))


def weights_of(x: Node) -> Weights | None:
    """Of an operand that has been widened to the product's type, if it is made of constants alone."""
    cone = _cone(x)
    if cone is None or len({layer_of(node) for node in cone if node.opcode == "dynamic-slice"}) > 1:
        return None
    found = _taken_apart(x)
    if found is None or found.codes.type is PRED:
        return None
    if found.steps and x.type.is_integer:  # only a product of floats decodes
        found = Weights(x)
    if found.code.bits >= x.type.bits and (found.steps or found.codes.type is not x.type):
        return None
    if found.code.bits < x.type.bits and x.type not in (F32, S32):
        return None
    is_spread = any(view.opcode == "broadcast" for view in views.chain(found.codes))
    return None if is_spread else found


def layer_of(layer: Node) -> tuple[Node, int]:
    """The index of a dynamic-slice that takes one array of a stack, and the number of arrays."""
    [d] = _cut_dims(layer)
    return layer.operands[1 + d], layer.operands[0].dims[d]


def values(x: Node, layer: int) -> Literal:
    """Views stay views of the user's memory."""
    known: dict[Node, np.ndarray] = {}

    def value(node: Node) -> np.ndarray:
        if node in known:
            return known[node]
        if node.opcode == "dynamic-slice":
            [d] = _cut_dims(node)
            return np.asarray(value(node.operands[0])[(slice(None),) * d + (slice(layer, layer + 1),)])
        known[node] = np.asarray(evaluate_node(node, list(map(value, node.operands))), node.type.dtype)
        return known[node]

    array = value(x)
    is_replaceable = any(map(is_weight, known))
    known.clear()  # `value` refers to itself, which would keep them until the next collection
    return Literal(array, is_replaceable)


def recipe(x: Node) -> Hashable:
    """It is equal for arrays that the same ops make of the same constants, whatever their values are."""
    cone = _cone(x)
    if cone is None:
        return x
    numbers = {node: n for n, node in enumerate(cone)}
    return tuple(
        (node.opcode, node.shape, frozenset(node.attributes.items()), *map(numbers.get, node.operands))
        for node in numbers
    )


def source(x: Node) -> Node | None:
    """The largest constant that it is made of."""
    constants = (node for node in _cone(x) or () if node.opcode == "constant")
    return max(constants, key=lambda node: node.size, default=None)


def _cut_dims(node: Node) -> list[int]:
    return [d for d, size in enumerate(node.dims) if size != node.operands[0].dims[d]]


def _cone(*roots: Node) -> list[Node] | None:
    """The nodes that the roots are computed from, if the compiler can compute them."""
    cone = list(dict.fromkeys(roots))
    for node in cone:
        if node.opcode == "dynamic-slice" and [node.dims[d] for d in _cut_dims(node)] == [1]:
            operands = node.operands[:1]
        elif node.opcode in _EVALUATED or node.opcode in ("constant", "iota"):
            operands = node.operands
        else:
            return None
        cone += [x for x in dict.fromkeys(operands) if x not in cone]
        if len(cone) > _MOST_NODES * len(roots):
            return None
    return cone if any(node.opcode == "constant" and node.size > 1 for node in cone) else None


def _taken_apart(x: Node) -> Weights | None:
    if x.opcode in _MOVES:
        inner = _taken_apart(x.operands[0])
        return inner and inner.viewed(x)
    if x.opcode in ("constant", "dynamic-slice"):
        return Weights(x)
    if x.type.is_integer:
        return _with_zero_point(x) or Weights(x)
    if x.opcode == "convert" and x.type in (F32, BF16, F16):
        inner = _taken_apart(x.operands[0])
        return inner and _rounded(inner, x.type, is_exact=_is_exact(x.operands[0], x.type))
    if x.opcode in ARITHMETIC and x.type in (F32, BF16, F16):
        for operand, parameter in _orders(x):
            if _is_repeating(parameter) and not _is_repeating(operand) and (found := _taken_apart(operand)):
                shifted = _shifted(found, x, parameter)
                return shifted or _rounded(
                    found.then(x.opcode, _unwidened(parameter)), x.type, is_exact=False
                )
    return None


def _orders(x: Node) -> Iterator[tuple[Node, ...]]:
    yield x.operands
    if x.opcode in ("add", "multiply"):
        yield x.operands[::-1]


def _with_zero_point(x: Node) -> Weights | None:
    """An integer difference that cannot wrap is the same in f32, so the codes keep their few bits."""
    if x.opcode == "convert" and x.operands[0].type.is_integer and span(x.operands[0]).fits(x.type):
        return _taken_apart(x.operands[0])
    if x.opcode != "subtract" or splat(x.operands[1]) is not None or not _is_repeating(x.operands[1]):
        return None
    codes, zero = x.operands
    exact, inner = unwrapped_span(x), _taken_apart(codes)
    if not exact or not exact.fits(x.type) or not exact.fits(F32) or not inner or inner.steps:
        return None
    narrow = next(filter(span(zero).fits, (S8, U8, S16)), F32)
    return inner.then("subtract", build.convert(zero, narrow))


def _shifted(inner: Weights, x: Node, parameter: Node) -> Weights | None:
    """One whole number that is added to all the codes goes into them, if they then take no more room."""
    number = splat(parameter)
    if x.opcode in SCALINGS or inner.steps or not inner.code.is_integer or number is None:
        return None
    if not float(number).is_integer() or abs(float(number)) > _LARGEST_SHIFT:
        return None
    shifted = Weights(build.elementwise(x.opcode, build.convert(inner.codes, S32), int(number)))
    return shifted if shifted.code.bits <= inner.code.bits and span(shifted.codes).fits(x.type) else None


def _rounded(inner: Weights, type: ElementType, is_exact: bool) -> Weights:
    return inner if is_exact or type is F32 else inner.then(type.name)


def _is_exact(x: Node, type: ElementType) -> bool:
    return span(x).fits(type) if x.type.is_integer else x.type.bits <= 8 and type is BF16


def _is_repeating(x: Node) -> bool:
    """Whether it has few distinct elements, as scales have."""
    if x.opcode == "convert":
        return _is_repeating(x.operands[0])
    *_, (stored, _) = views.addresses(x, 0)
    if stored is not x and stored.opcode in ("convert", "store"):
        return _is_repeating(stored.operands[0]) or stored.size * cost.SHORTEST_BLOCK <= x.size
    return stored.size * cost.SHORTEST_BLOCK <= x.size


def _unwidened(x: Node) -> Node:
    """The same numbers, in the type that the program keeps them in."""
    if x.opcode in _MOVES:
        inner = _unwidened(x.operands[0])
        return x.with_operands([inner], Shape(inner.type, x.dims))
    if x.opcode == "convert" and x.operands[0].type.bits < x.type.bits and x.operands[0].type.kind != "pred":
        is_exact = x.type is F32 or _is_exact(x.operands[0], x.type)
        return _unwidened(x.operands[0]) if is_exact else x
    return x


def _is_level(x: Node, dimension: int, block: int) -> bool:
    """Whether it is the same throughout each block along the dimension."""
    dims = (*x.dims[:dimension], x.dims[dimension] // block, block, *x.dims[dimension + 1 :])
    axes, offset = views.any_element(dims)
    while x.opcode in _MOVES or x.opcode == "convert":
        if x.opcode in views.VIEWS:
            offset = views.operand_offset(x, offset, views.unknown_start)
        x = x.operands[0]
    return axes[dimension + 1] not in set(index.variables(offset))
