"""Which elements of a linear function's argument each element of its result depends on.

The function is run on sets. An array is either known, and then evaluated as usual, or else holds a set for
each element: the numbers of the inputs that reach it. The empty set is a structural zero, which a product
keeps, and an element that may be anything but depends on no input is `_ANY`. Since the function is linear,
an input never acts through a predicate or an index.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from aotxla.calls.sparse import Pattern
from aotxla.hlo.dimensions import Role, axes
from aotxla.hlo.evaluator import Unevaluable, evaluate_node
from aotxla.hlo.evaluator.indexing import placements
from aotxla.hlo.evaluator.values import Array, Value
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.ops import ELEMENTWISE
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.table import OpcodeTable

Inputs = frozenset[int]

_ZERO: Inputs = frozenset()
_ANY: Inputs = frozenset([-1])

# Beyond these a loop is taken to run any number of times, which can only add nonzeros.
_MOST_TRIPS = 10_000
_MOST_STEPS = 2_000_000

_MOVES = ("broadcast", "concatenate", "pad", "reshape", "reverse", "slice", "transpose", "windows")
_PASSES_ON = ("barrier", "get-tuple-element", "store", "tuple")
_KEEPS_ZERO = frozenset({
    "abs", "add", "complex", "convert", "imag", "maximum", "minimum", "multiply", "negate", "parameter",
    "real", "reduce-precision", "subtract", "tuple",
})  # fmt: skip

# Each function takes the node and its operands, of which some are sets.
_rule = OpcodeTable[Callable[..., Value]]()


def pattern_of(function: Computation) -> Pattern:
    """Of a flat entry whose last result is linear in its last parameter. The others may have any value."""
    *others, inputs = function.parameters
    seeds = np.fromiter((frozenset([number]) for number in range(inputs.size)), object, inputs.size)
    results = _Run().call(function, [*(_filled(x.dims, _ANY) for x in others), seeds.reshape(inputs.dims)])
    rows = _sets(results[-1]).ravel()
    columns = np.fromiter((number for row in rows for number in row), np.intp)
    numbers = np.repeat(np.arange(rows.size), np.fromiter(map(len, rows), np.intp))
    return Pattern.of((rows.size, inputs.size), numbers[columns >= 0], columns[columns >= 0])


class _Run:
    def __init__(self) -> None:
        self.steps = 0

    def call(self, computation: Computation, arguments: Sequence[Value]) -> list[Value]:
        values = dict(zip(computation.parameters, arguments))
        for node in computation.nodes[len(arguments) :]:
            values[node] = self._step(node, [values[x] for x in node.operands])
        self.steps += len(values)
        return [values[x] for x in computation.results]

    def _step(self, node: Node, operands: list[Value]) -> Value:
        if node.opcode == "loop":
            return tuple(self._loop(node["condition"], node["body"], operands))
        if node.opcode == "switch":
            return tuple(self._switch(node["branch_computations"], *operands))
        if node.opcode in _PASSES_ON:
            return evaluate_node(node, operands)
        if node.opcode != "effect" and all(map(_is_known, operands)):
            try:
                return evaluate_node(node, operands)
            except Unevaluable:
                pass
        return _rule.get(node.opcode, _by_axes)(node, *operands)

    def _loop(self, condition: Computation, body: Computation, state: list[Value]) -> list[Value]:
        for _ in range(_MOST_TRIPS):
            goes_on = self.call(condition, state)[-1]
            if _is_known(goes_on) and not goes_on:
                return state
            if not _is_known(goes_on) or self.steps > _MOST_STEPS:
                break
            state = self.call(body, state)
        while True:
            wider = list(map(_either, state, self.call(body, state)))
            if all(map(_is_same, state, wider)):
                return state
            state = wider

    def _switch(self, branches: Sequence[Computation], selector: Array, *operands: Value) -> list[Value]:
        if _is_known(selector):
            number = int(not selector) if selector.dtype == bool else int(selector)
            branches = [branches[number if 0 <= number < len(branches) else -1]]
        return [reduce(_either, values) for values in zip(*(self.call(b, operands) for b in branches))]


# Arrays of sets


def _is_known(x: Value) -> bool:
    return x is None or x.dtype != object


def _filled(dims: Sequence[int], inputs: Inputs) -> Array:
    return np.full(dims, inputs, object)


def _sets(x: Array) -> Array:
    return np.where(x != 0, _filled((), _ANY), _filled((), _ZERO)) if _is_known(x) else x


def _plus(a: Inputs, b: Inputs) -> Inputs:
    if a is b or not b or (b is _ANY and a):
        return a
    return b if not a or a is _ANY else a | b


def _sum(terms: Iterable[Inputs]) -> Inputs:
    distinct = set(terms)
    parts = distinct - {_ZERO, _ANY}
    return parts.pop() if len(parts) == 1 else _ZERO.union(*parts) or (_ANY if _ANY in distinct else _ZERO)


def _each(function: Callable[[Inputs, Inputs], Inputs]) -> Callable[[Array, Array], Array]:
    ufunc = np.frompyfunc(function, 2, 1)
    return lambda a, b: np.asarray(ufunc(_sets(a), _sets(b)), object)


_add = _each(_plus)
_multiply = _each(lambda a, b: a and b and _plus(a, b))
_divide = _each(lambda a, b: a and _plus(a, b))


def _is_same(a: Value, b: Value) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype.kind in "fc"))


def _either(a: Value, b: Value) -> Value:
    return a if _is_same(a, b) else _add(a, b)


def _keeps_zero(node: Node) -> bool:
    """Whether zeros give zero."""
    if "to_apply" in node.attributes:
        return all(x.opcode in _KEEPS_ZERO for x in node["to_apply"].nodes)
    return node.opcode in _KEEPS_ZERO


# Rules


def _spread(node: Node, number: int, x: Array, result: int = 0) -> Array:
    """What an operand may add to a result, if all that is known is which dimensions are independent."""
    dims = (node.shape.elements[result] if node.shape.is_tuple else node.shape).dims
    pairs = (
        (axis.results[result], axis.operands[number]) for axis in axes(node) if axis.role is Role.PARALLEL
    )
    kept = dict(sorted((d, source) for d, source in pairs if d is not None and source is not None))
    rows = _grouped(_sets(x), list(kept.values()), other_dims(x.ndim, list(kept.values())))
    sums = np.fromiter(map(_sum, rows), object, len(rows))
    return np.broadcast_to(sums.reshape([size if d in kept else 1 for d, size in enumerate(dims)]), dims)


def _grouped(x: Array, *groups: Sequence[int]) -> Array:
    sizes = [math.prod(x.shape[d] for d in group) for group in groups]
    return x.transpose([d for group in groups for d in group]).reshape(sizes)


def _by_axes(node: Node, *operands: Value) -> Value:
    floor = _ZERO if _keeps_zero(node) else _ANY
    results: list[Value] = []
    for result, shape in enumerate(node.shape.leaves()):
        terms = (_spread(node, number, x, result) for number, x in enumerate(operands) if x is not None)
        results.append(reduce(_add, terms, _filled(shape.dims, floor)) if shape.is_array else None)
    return tuple(results) if node.shape.is_tuple else results[0]


@_rule(*ELEMENTWISE)
def _elementwise(node: Node, *operands: Array) -> Array:
    match node.opcode, operands:
        case "multiply", (a, b):
            return _multiply(a, b)
        case "divide", (a, b):
            return _divide(a, b)
        case "select", (choice, a, b):
            return np.where(choice, _sets(a), _sets(b)) if _is_known(choice) else _add(a, b)
    return reduce(_add, operands if _keeps_zero(node) else (*operands, _filled((), _ANY)))


@_rule(*_MOVES)
def _move(node: Node, *operands: Array) -> Value:
    return evaluate_node(node, list(map(_sets, operands)))


@_rule("dynamic-slice", "gather")
def _read(node: Node, x: Array, *indices: Array) -> Value:
    if x.size and all(map(_is_known, indices)):
        return evaluate_node(node, [x, *indices])
    return _spread(node, 0, x)


@_rule("dynamic-update-slice")
def _write(node: Node, x: Array, update: Array, *starts: Array) -> Value:
    if all(map(_is_known, starts)):
        return evaluate_node(node, [_sets(x), _sets(update), *starts])
    return _add(x, _spread(node, 1, update))


@_rule("scatter")
def _scatter(node: Node, *operands: Array) -> Value:
    if len(operands) > 3 or not _keeps_zero(node):
        return _by_axes(node, *operands)
    x, indices, updates = operands
    if not _is_known(indices):
        return _add(x, _spread(node, 2, updates))
    targets, [values] = placements(node, indices, [_sets(updates)])
    result, combiner = _sets(x).flatten(), node["to_apply"]
    if combiner.results[0] is combiner.parameters[1]:
        result[targets] = _filled((), _ZERO)
    np.frompyfunc(_plus, 2, 1).at(result, targets, values)
    return result.reshape(x.shape)


@_rule("cumulative")
def _cumulative(node: Node, *operands: Array) -> Value:
    if len(operands) > 2 or not _keeps_zero(node):
        return _by_axes(node, *operands)
    along, flipped = node["dimension"], (node["dimension"],) * node["reverse"]
    totals = np.frompyfunc(_plus, 2, 1).accumulate(np.flip(_add(*operands), flipped), along)
    return (np.flip(totals, flipped),)


@_rule("dot")
def _dot(node: Node, lhs: Array, rhs: Array) -> Array:
    def rows(x: Array, side: str) -> Array:
        batch, summed = node[f"{side}_batch_dims"], node[f"{side}_contracting_dims"]
        return _grouped(_sets(x), batch, other_dims(x.ndim, batch, summed), summed)

    a, b = rows(lhs, "lhs"), rows(rhs, "rhs")
    in_a, in_b = a.astype(bool), b.astype(bool)
    is_live = in_a.astype("f4") @ in_b.astype("f4").swapaxes(1, 2) > 0
    result = _sets(is_live)
    carries_a, carries_b = (((x != _filled((), _ANY)) & live).any(2) for x, live in ((a, in_a), (b, in_b)))
    sums: dict[Any, Inputs] = {}  # the rows of a dense product have the same terms
    for batch, m, n in zip(*np.nonzero(is_live & (carries_a[:, :, None] | carries_b[:, None, :]))):
        both = in_a[batch, m] & in_b[batch, n]
        if (terms := frozenset([*a[batch, m][both], *b[batch, n][both]])) not in sums:
            sums[terms] = _sum(terms)
        result[batch, m, n] = sums[terms]
    return result.reshape(node.dims)
