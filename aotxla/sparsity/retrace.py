"""An HLO module as a JAX function again, so that JAX can differentiate a model that came without one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aotxla.errors import Error
from aotxla.frontends.pytrees import placeholder
from aotxla.frontends.traced import Traced
from aotxla.hlo import internal
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.origin import describe
from aotxla.hlo.table import OpcodeTable
from aotxla.passes.pipeline import simplify

Value = Any  # a JAX array, a tuple of them, or None for a token

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh cbrt ceil clamp complex cosh digamma erf exp2 floor imag
    lgamma log logistic real rsqrt sign sinh sqrt tan tanh
"""
_ELEMENTWISE: dict[str, Callable[..., Value]] = {name: getattr(lax, name) for name in _SAME_NAME.split()} | {
    "and": lax.bitwise_and,
    "cosine": lax.cos,
    "count-leading-zeros": lax.clz,
    "divide": lax.div,
    "exponential": lax.exp,
    "exponential-minus-one": lax.expm1,
    "fma": lambda a, b, c: a * b + c,
    "is-finite": lax.is_finite,
    "log-plus-one": lax.log1p,
    "log2": jnp.log2,
    "maximum": lax.max,
    "minimum": lax.min,
    "multiply": lax.mul,
    "negate": lax.neg,
    "not": lax.bitwise_not,
    "or": lax.bitwise_or,
    "popcnt": lax.population_count,
    "power": jnp.power,
    "remainder": lax.rem,
    "round-nearest-afz": lax.round,
    "round-nearest-even": jnp.round,
    "select": lax.select,
    "shift-left": lax.shift_left,
    "shift-right-arithmetic": lax.shift_right_arithmetic,
    "shift-right-logical": lax.shift_right_logical,
    "sine": lax.sin,
    "subtract": lax.sub,
    "xor": lax.bitwise_xor,
}
_SCATTERS: dict[str, Callable[..., Value]] = {
    "add": lax.scatter_add,
    "maximum": lax.scatter_max,
    "minimum": lax.scatter_min,
}
_CUMULATIVE: dict[str, Callable[..., Value]] = {
    "add": lax.cumsum,
    "maximum": lax.cummax,
    "minimum": lax.cummin,
    "multiply": lax.cumprod,
}

# Each function takes the node and its operands.
_RULES: dict[str, Any] = {
    "after-all": lambda node, *tokens: None,
    "barrier": lambda node, *xs: xs,
    "compare": lambda node, a, b: getattr(lax, node["direction"].lower())(a, b),
    "concatenate": lambda node, *xs: lax.concatenate(xs, node["dimensions"][0]),
    "constant": lambda node: jnp.asarray(node.literal.array),
    "convert": lambda node, x: lax.convert_element_type(x, node.type.dtype),
    "dynamic-slice": lambda node, x, *at: lax.dynamic_slice(x, _starts(at), node.dims),
    "dynamic-update-slice": lambda node, x, update, *at: lax.dynamic_update_slice(x, update, _starts(at)),
    "get-tuple-element": lambda node, xs: xs[node["index"]],
    "iota": lambda node: lax.broadcasted_iota(node.type.dtype, node.dims, node["iota_dimension"]),
    "pad": lambda node, x, value: lax.pad(x, value, node["padding"]),
    "reshape": lambda node, x: x.reshape(node.dims),
    "reverse": lambda node, x: lax.rev(x, node["dimensions"]),
    "slice": lambda node, x: x[tuple(slice(*bounds) for bounds in node["slice"])],
    "store": lambda node, x: x,
    "transpose": lambda node, x: lax.transpose(x, node["dimensions"]),
    "tuple": lambda node, *xs: xs,
}
_rule = OpcodeTable[Callable[..., Value]](_RULES)


def retrace(module: Module) -> Traced:
    """To be called with 64-bit types enabled, if the module has any."""
    entry = simplify(module)
    arguments = tuple(placeholder(x.dims, x.type.dtype) for x in entry.parameters)
    return Traced(lambda *leaves: _call(entry, *leaves)[1:], arguments)


def _call(computation: Computation, *arguments: Value) -> tuple[Value, ...]:
    values = dict(zip(computation.parameters, arguments))
    for node in computation.nodes[len(arguments) :]:
        operands = [values[x] for x in node.operands]
        if node.opcode in _ELEMENTWISE:
            values[node] = _ELEMENTWISE[node.opcode](*operands)
        else:
            values[node] = _rule.get(node.opcode, _refuse)(node, *operands)
    return tuple(values[x] for x in computation.results)


def _refuse(node: Node, *operands: Value) -> NoReturn:
    remedy = "name the JAX function and its examples instead, as in script.py:model"
    raise Error(describe(node.origin, f"%{node.name} cannot be differentiated once it is HLO", remedy))


def _starts(at: Sequence[Value]) -> list[Value]:
    """HLO clamps a negative start, where JAX would count it from the end."""
    return [jnp.maximum(start, 0) for start in at]


def _combiner(node: Node) -> str:
    """The opcode that it consists of, if it is that simple."""
    computation = node["to_apply"]
    root = computation.results[0]
    return str(root.opcode) if set(root.operands) == set(computation.parameters) else ""


@_rule("broadcast")
def _broadcast(node: Node, x: Value) -> Value:
    order = np.argsort(node["dimensions"]).tolist()
    return lax.broadcast_in_dim(lax.transpose(x, order), node.dims, sorted(node["dimensions"]))


@_rule("windows")
def _windows(node: Node, x: Value) -> Value:
    return x.ravel()[evaluate_node(node, [np.arange(x.size).reshape(x.shape)])]


@_rule("bitcast-convert")
def _bitcast(node: Node, x: Value) -> Value:
    """A derivative that went through a float's bits would be lost without a word."""

    @jax.custom_jvp
    def cast(x: Value) -> Value:
        return lax.bitcast_convert_type(x, node.type.dtype)

    cast.defjvp(lambda *_: _refuse(node))
    return cast(x) if node.operands[0].type.is_inexact else cast.fun(x)


@_rule("dot")
def _dot(node: Node, a: Value, b: Value) -> Value:
    summed, batch = (
        (node[f"lhs_{kind}_dims"], node[f"rhs_{kind}_dims"]) for kind in ("contracting", "batch")
    )
    return lax.dot_general(a, b, (summed, batch), preferred_element_type=node.type.dtype)


@_rule("reduce")
def _reduce(node: Node, *operands: Value) -> Value:
    count = len(operands) // 2
    if _combiner(node) == "add" and count == 1:
        return operands[0].sum(node["dimensions"], dtype=node.type.dtype) + operands[1]
    # JAX cannot differentiate `lax.reduce` of a float together with an index.
    reduced = node["dimensions"]
    dims = next(node.shape.leaves()).dims
    sizes = math.prod(operands[0].shape[d] for d in reduced), math.prod(dims)
    rows = [jnp.moveaxis(x, reduced, range(len(reduced))).reshape(sizes) for x in operands[:count]]
    combine = jax.vmap(partial(_call, node["to_apply"]))
    firsts = tuple(jnp.broadcast_to(first, sizes[1:]) for first in operands[count:])
    totals, _ = lax.scan(lambda totals, row: (combine(*totals, *row), None), firsts, rows)
    results = tuple(total.reshape(dims) for total in totals)
    return results if node.shape.is_tuple else results[0]


@_rule("cumulative")
def _cumulative(node: Node, x: Value, *rest: Value) -> Value:
    if (opcode := _combiner(node)) not in _CUMULATIVE:
        _refuse(node)
    return (_ELEMENTWISE[opcode](_CUMULATIVE[opcode](x, node["dimension"], node["reverse"]), rest[0]),)


def _index_vectors(node: Node, indices: Value, batching: str) -> tuple[Value, tuple[int, ...]]:
    """JAX wants them along the last dimension. Also where that leaves the batching dimensions."""
    along = node["index_vector_dim"]
    vectors = indices[..., None] if along == indices.ndim else jnp.moveaxis(indices, along, -1)
    return vectors, tuple(d - (d > along) for d in node[batching])


@_rule("gather")
def _gather(node: Node, x: Value, indices: Value) -> Value:
    vectors, batching = _index_vectors(node, indices, "start_indices_batching_dims")
    keys = ("offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims")
    numbers = lax.GatherDimensionNumbers._make([*map(node.attributes.get, keys), batching])
    return lax.gather(x, vectors, numbers, node["slice_sizes"], mode="clip")


@_rule("scatter")
def _scatter(node: Node, x: Value, indices: Value, updates: Value, *more: Value) -> Value:
    overwrites = node["to_apply"].results[0] is node["to_apply"].parameters[-1]
    if more or not (scatter := lax.scatter if overwrites else _SCATTERS.get(_combiner(node))):
        _refuse(node)
    vectors, batching = _index_vectors(node, indices, "scatter_indices_batching_dims")
    keys = (
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
    )
    numbers = lax.ScatterDimensionNumbers._make([*map(node.attributes.get, keys), batching])
    return scatter(x, vectors, updates, numbers, unique_indices=node["unique_indices"], mode="drop")


@_rule("loop")
def _loop(node: Node, *state: Value) -> Value:
    return lax.while_loop(
        lambda s: _call(node["condition"], *s)[-1], lambda s: _call(node["body"], *s), state
    )


@_rule("switch")
def _switch(node: Node, selector: Value, *operands: Value) -> Value:
    branches = [partial(_call, branch) for branch in node["branch_computations"]]
    number = (
        jnp.int32(~selector) if selector.dtype == bool else jnp.where(selector < 0, len(branches), selector)
    )
    return lax.switch(number, branches, *operands)


@_rule("effect")
def _effect(node: Node, *operands: Value) -> Value:
    """Checks and logs belong to the model itself, which a solver calls at the same point."""
    if not isinstance(node["action"], internal.Fail | internal.Log):
        _refuse(node)
    return None, *(jnp.zeros(shape.dims, shape.type.dtype) for shape in node.shape.elements[1:])
