"""The shapes of the ops that only passes build. Those of `loop` and `switch` are with their HLO twins."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aotxla.hlo import internal, messages
from aotxla.hlo.encoding import ARITHMETIC, Encoding, depth_of
from aotxla.hlo.graph import Node
from aotxla.hlo.inference.checks import calls, has_length, has_shape, in_range, refuse, show
from aotxla.hlo.inference.contraction import reduced_types
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import F32, PRED, S32, S64, TOKEN, TYPES, U32

rule = OpcodeTable[Callable[[Node], Shape]]()


@rule("barrier")
def barrier(node: Node) -> Shape:
    return internal.barrier(node.operands).shape


@rule("prefix")
def prefix(node: Node) -> Shape:
    return Shape(PRED, (node.size,))


@rule("size", "undefined")
def scalar(node: Node) -> Shape:
    return Shape(node.type)


@rule("windows")
def windows(node: Node) -> Shape:
    [x] = node.operands
    for key in ("strides", "dilations"):
        has_length(node, key, x.rank)
        if min(node[key], default=1) < 1:
            refuse(node, f"windows cannot have {key}={node[key]}", "Each must be at least 1.")
    return internal.windows(x, node.dims[x.rank :], node["strides"], node["dilations"]).shape


@rule("cumulative")
def cumulative(node: Node) -> Shape:
    in_range(node, "dimension", 0, node.operands[0].rank - 1)
    return tuple_shape(Shape(type, node.operands[0].dims) for type in reduced_types(node))


@rule("matmul")
def matmul(node: Node) -> Shape:
    a, b, *rest = node.operands
    batch_rank = in_range(node, "batch_rank", 0, a.rank)
    outer = a.rank - in_range(node, "depth_rank", 1, a.rank - batch_rank)
    batch, depth = a.dims[:batch_rank], depth_of(node)
    columns = node.dims[-1] if node.dims else 0
    in_range(node, "panel", 1, columns)
    encoding, strip = _encoding(node), in_range(node, "strip", 0, columns)
    words, odd = divmod(depth[-1], encoding.parts)
    depth = (*depth[:-1], words)
    wanted = [(*batch, *depth, columns)]
    if strip and rest and not encoding.steps:
        wanted = [(*batch, columns // strip, *depth, strip), (*batch, *depth, columns % strip)]
    elif strip:
        strips = (*batch, -(-columns // strip))
        wanted = [(*strips, *depth, strip)] + [(*strips, depth[0], strip)] * encoding.parameters
    if len(wanted) != 1 + len(rest):
        refuse(node, f"matmul has {len(node.operands)} operands", f"Packed so, it takes {1 + len(wanted)}.")
    for part, dims in zip((b, *rest), wanted):
        has_shape(node, part, Shape(part.type if encoding.steps else b.type, dims), "right operand")
    is_widened = b.type is U32 if encoding.code else b.type is a.type or b.type.bits < a.type.bits
    if odd or not is_widened or (encoding.factors and a.type is not U32):
        detail = "The right one has the left one's type or a narrower, and whole words are held in u32."
        refuse(node, f"matmul cannot multiply {show(a)} by {show(b)}", detail)
    type = a.type if not encoding.factors else S32 if encoding.factors[0].is_integer else F32
    return Shape(type, (*a.dims[:outer], columns))


def _encoding(node: Node) -> Encoding:
    names = [
        *node["code"].split(),
        *node["factors"].split(),
        *(x for x in node["steps"].split() if x not in ARITHMETIC),
    ]
    if (
        any(name not in TYPES or not 4 <= TYPES[name].bits <= 16 for name in names)
        or not Encoding.of(node).parts
    ):
        refuse(node, f"matmul cannot decode {' '.join(names)}", "Its codes and factors have 4 to 16 bits.")
    return Encoding.of(node)


@rule("tiled")
def tiled(node: Node) -> Shape:
    grid: internal.Grid = node["grid"]
    tiles = calls(node, node["body"], [Shape(S64), *(x.shape for x in node.operands)]).elements
    cuts = list(zip(tiles, grid.result_dims))
    are_rows = len(tiles) == len(grid.result_dims) and all(t.dims[d : d + 1] == (grid.rows,) for t, d in cuts)
    if not are_rows or not 1 <= grid.rows <= grid.extent:
        refuse(node, f"the tiles {tuple_shape(tiles)} do not fill the grid", f"It is {grid}.")
    return tuple_shape(Shape(t.type, (*t.dims[:d], grid.extent, *t.dims[d + 1 :])) for t, d in cuts)


@rule("straight")
def straight(node: Node) -> Shape:
    listing: internal.Listing = node["listing"]
    arrays = {"load": [x.shape for x in node.operands], "store": node.shape.elements}
    written = [np.zeros(shape.size, bool) for shape in node.shape.elements]
    for line, term in enumerate(listing.terms):
        is_right = all(0 <= x < line for x in term.operands)
        if term.opcode in arrays:
            number, offset, stride, *moves = term.detail
            last = offset + stride * (listing.lanes - 1) + sum(limit * step for limit, step in moves)
            is_right &= stride == 0 or line >= listing.shared
            is_right &= any(x.type is term.type and last < x.size for x in arrays[term.opcode][number:][:1])
        if not is_right:
            refuse(node, f"line {line} of the listing is out of place or out of bounds", f"It is {term}.")
        if term.opcode == "store":
            written[number][offset : last + 1 : stride or 1] = True
    if not all(x.all() for x in written):
        refuse(node, "the listing leaves out some of its results", "It must store every element.")
    return node.shape


@rule("routine")
def routine(node: Node) -> Shape:
    function: internal.Routine = node["routine"]
    takes, gives = node["signature"]
    first = next(node.shape.leaves(), Shape(TOKEN))
    batch = first.dims[: in_range(node, "batch_rank", 0, len(first.dims))]
    if len(takes) != len(node.operands):
        refuse(node, f"{function.macro} has {len(node.operands)} operands", f"It takes {len(takes)}.")
    for number, (x, item) in enumerate(zip(node.operands, takes)):
        has_shape(
            node, x, item if number in function.shared else Shape(item.type, batch + item.dims), "operand"
        )
    for result, operand in function.updates:
        if operand in function.shared or gives[result : result + 1] != (takes[operand],):
            refuse(
                node, f"{function.macro} cannot update {show(node.operands[operand])}", "No result fits it."
            )
    if node["less"]:
        calls(node, node["less"], [Shape(x.type) for x in node.operands for _ in range(2)], Shape(PRED))
    return tuple_shape(Shape(item.type, batch + item.dims) for item in gives)


@rule("effect")
def effect(node: Node) -> Shape:
    token, *operands = node.operands
    has_shape(node, token, Shape(TOKEN), "first operand")
    if isinstance(node["action"], internal.Fail) and [(x.type.is_integer, x.size) for x in operands] != [
        (True, 1)
    ]:
        refuse(node, "a failure takes one integer", "That is the number of its message.")
    if isinstance(node["action"], messages.Message):
        return tuple_shape([token.shape, _received(node, [x.shape for x in operands])])
    return tuple_shape([token.shape, *node.shape.elements[1:]])


def _follows_its_start(finish: Node) -> bool:
    """Whether it holds the very arrays that the start gave to MPI."""
    _, x, inbox = finish.operands
    match inbox:
        case Node("get-tuple-element", [Node("effect", [_, sent]) as start]) if sent is x:
            return (
                isinstance(start["action"], messages.StartPermute)
                and start["action"].slot == finish["action"].slot
            )
    return False


def _received(node: Node, sent: list[Shape]) -> Shape:
    match node["action"], sent:
        case messages.Rank(), []:
            return Shape(U32)
        case messages.StartPermute(), [x]:
            return x
        case messages.FinishPermute(), [x, _] if _follows_its_start(node):
            return x
        case messages.Collective("all-reduce" | "broadcast"), [x]:
            return x
        case messages.Collective(kind, groups), [x] if len(sizes := {*map(len, groups)}) == 1:
            if kind == "all-gather":
                return Shape(x.type, (*sizes, *x.dims))
            if x.dims[:1] == (*sizes,):
                return x if kind == "all-to-all" else Shape(x.type, x.dims[1:])
    refuse(node, f"a message cannot take {tuple_shape(sent)}", f"It is {node['action']}.")
