"""The ops that only passes build, other than routines and the twins of HLO's control flow."""

from __future__ import annotations

import math

import numpy as np

from aotxla.errors import Error
from aotxla.hlo import internal
from aotxla.hlo.encoding import ARITHMETIC, Encoding, depth_of
from aotxla.hlo.evaluator.contraction import for_sums
from aotxla.hlo.evaluator.conversion import convert
from aotxla.hlo.evaluator.elementwise import compute
from aotxla.hlo.evaluator.interpreter import apply, rule, run
from aotxla.hlo.evaluator.ranks import received
from aotxla.hlo.evaluator.values import Array, Value, give_up
from aotxla.hlo.graph import Node
from aotxla.hlo.messages import Message
from aotxla.hlo.types import TYPES, unsigned


@rule("barrier")
def barrier(node: Node, *operands: Array) -> Value:
    return operands


@rule("prefix", "size", "undefined")
def known_at_run_time(node: Node) -> Value:
    give_up(node, "It depends on the sizes of a call.")


@rule("windows")
def windows(node: Node, x: Array) -> Value:
    at = np.indices(node.dims, sparse=True)
    places = zip(at, at[x.ndim :], node["strides"], node["dilations"])
    return x[tuple(corner * stride + inside * dilation for corner, inside, stride, dilation in places)]


@rule("cumulative")
def cumulative(node: Node, *operands: Array) -> Value:
    count, along = len(operands) // 2, node["dimension"]
    rows = [np.moveaxis(x, along, 0) for x in operands[:count]]
    results = [np.empty(x.shape, x.dtype) for x in rows]
    totals = [np.broadcast_to(init, rows[0].shape[1:]) for init in operands[count:]]
    for i in range(len(rows[0]))[:: -1 if node["reverse"] else 1]:
        elements = [x[i, ...] for x in rows]
        totals = apply(node["to_apply"], *(elements + totals if node["reverse"] else totals + elements))
        for result, total in zip(results, totals):
            result[i] = total
    return tuple(np.moveaxis(result, 0, along) for result in results)


@rule("matmul")
def matmul(node: Node, a: Array, b: Array, *rest: Array) -> Array:
    encoding, batch_rank = Encoding.of(node), node["batch_rank"]
    batch, depth = math.prod(a.shape[:batch_rank]), math.prod(depth_of(node))

    def as_matrices(packed: Array, *left_over: Array) -> Array:
        if node["strip"]:
            packed = np.concatenate([*np.moveaxis(packed, batch_rank, 0), *left_over], -1)
        return packed[..., : node.dims[-1]].reshape(batch, -1, node.dims[-1])

    a = a[..., : depth_of(node)[-1]]
    a, b = a.reshape(batch, -1, depth), as_matrices(b, *(() if encoding.steps else rest))
    if encoding.factors:
        a = _codes(a, 2, encoding._replace(code=encoding.factors[0]))
    if encoding.code:
        b = _codes(b, 1, encoding)
    parameters = map(as_matrices, rest)
    for step in encoding.steps:
        if step in ARITHMETIC:
            by_block = convert(next(parameters), node.type)
            b = getattr(np, step)(convert(b, node.type), by_block.repeat(depth // by_block.shape[1], 1))
        else:
            b = convert(convert(b, node.type), TYPES[step])
    a, b = for_sums(node, a, b)
    return convert(a @ b, node.type).reshape(node.dims)


def _codes(words: Array, axis: int, encoding: Encoding) -> Array:
    code = encoding.code
    assert code is not None
    fields = np.stack([words >> shift & (1 << code.bits) - 1 for shift in encoding.shifts], axis + 1)
    dims = (*words.shape[:axis], -1, *words.shape[axis + 1 :])
    return fields.astype(unsigned(8 * code.bytes).dtype).view(code.dtype).reshape(dims)


@rule("tiled")
def tiled(node: Node, *operands: Array) -> Value:
    grid: internal.Grid = node["grid"]
    results = tuple(np.empty(shape.dims, shape.type.dtype) for shape in node.shape.elements)
    for first in range(0, grid.extent, grid.rows):
        start = min(first, grid.extent - grid.rows)
        tiles = run(node["body"], np.asarray(start, np.int64), *operands)
        for result, tile, d in zip(results, tiles, grid.result_dims):
            np.moveaxis(result, d, 0)[start : start + grid.rows] = np.moveaxis(tile, d, 0)
    return results


@rule("straight")
def straight(node: Node, *operands: Array) -> Value:
    listing: internal.Listing = node["listing"]
    results = tuple(np.empty(shape.dims, shape.type.dtype) for shape in node.shape.elements)
    lanes = np.arange(listing.lanes)
    values: dict[int, Array] = {}
    for line, term in enumerate(listing.terms):
        xs = [values[x] for x in term.operands]
        match term.opcode, term.detail:
            case "constant", _:
                values[line] = np.full(listing.lanes, term.value)
            case "load", (number, offset, stride, *moves):
                moved = sum(_clamped(x, limit) * step for x, (limit, step) in zip(xs, moves))
                values[line] = operands[number].flat[offset + stride * lanes + moved]
            case "store", (number, offset, stride):
                results[number].flat[offset + stride * lanes] = xs[0]
            case _:
                values[line] = compute(term.opcode, xs, term.type, dict(term.detail))
    return results


def _clamped(x: Array, limit: int) -> Array:
    return np.array([min(max(int(start), 0), limit) for start in x], np.int64)


@rule("effect")
def effect(node: Node, token: None, *operands: Array) -> Value:
    match node["action"]:
        case internal.Log() if len(node.shape.elements) == 1:
            return (token,)
        case message if isinstance(message, Message):
            return token, received(node, *operands)
        case internal.Fail(messages):
            number = operands[0].item()
            raise Error(messages[number if 0 <= number < len(messages) else 0])
    give_up(node, "It needs the state or the functions of compiled code.")
