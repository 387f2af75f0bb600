"""The ops that only passes build. Every array in them is row-major, and no tuple nests.

Each has a row in `OPS`, a shape rule and an evaluator, as an op of HLO has. Only dumps may name them in text.

loop(state..)             `while` on separate values. `condition` and `body` take one parameter for each,
                          and `body` returns a tuple of them, as the loop does.
switch(selector, x..)     `conditional` whose `branch_computations` all take every x and return a tuple.
routine(x..)              A call to a C function from the templates, once for each index of the first
                          `batch_rank` dimensions, which all operands and results share. Returns a tuple.
                          A comparator `less` becomes a C function, whose name the macro gets as `less`.
effect(token, x..)        An `action` that must happen, in order. Returns a tuple of a token and its results.
                          The actions that reach other ranks are in `messages.py`.
windows(x)                A view of every window: result[i.., j..] = x[i * strides + j * dilations].
cumulative(x.., init..)   Like `reduce` along one `dimension`, but keeps each partial result. Returns a tuple.
matmul(a, b..)            a[batch.., rows.., depth..] times b[batch.., depth.., columns], a `panel` of columns
                          at a time. With a `strip`, b is [batch.., strips, depth.., strip], and the last is
                          padded, or else a second b has the columns left over. b may be narrower, and
                          `code`, `factors`, `steps` and `hinted` are an `Encoding`.
                          If `fixed`, b is a constant or a loop's invariant, and so not fresh in the cache.
tiled(x..)                Runs `body` for each tile of a `grid`, in any order, and returns a tuple of the
                          tiles put together. `body` takes the tile's first row, then every x.
straight(x..)             Runs a `listing`, which loads single elements of each x, computes on them, and
                          stores every element of a tuple of results.
barrier(x..)              A tuple of every x. No code is merged, moved or fused across it, and what reads one
                          of its results runs after all its operands have been computed.
store(x)                  x, which is written to memory here and never fused into what reads it.
size()                    An integer that follows from the sizes that the call is given.
prefix()                  A row of preds, of which that many are true.
undefined()               A scalar that may be anything. Where a select takes it, nothing need be computed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np

from aotxla.hlo import ops
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.messages import Message
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.sizes import Floor, Positive, Size, Symbol
from aotxla.hlo.types import PRED, TOKEN, ElementType, Kind

# Once composite ops are expanded, a bitcast-convert keeps the width.
ELEMENTWISE = ops.ELEMENTWISE | {"bitcast-convert"}


@dataclass(frozen=True)
class Routine:
    """A function of `templates/routines/`, at one type and size.

    It returns nothing and takes `restrict` pointers to one batch item: the operands that are not updated,
    then the results, then the scratch arrays, whose contents it may not rely on.
    """

    macro: str  # "sort.merge" is the macro merge of templates/routines/sort.c.j2
    arguments: tuple[tuple[str, Hashable], ...]  # passed to the macro by keyword
    work: int  # about how many arithmetic operations one call makes
    updates: tuple[tuple[int, int], ...] = ()  # (result, operand): the result starts as a copy of the operand
    scratch: tuple[Shape, ...] = ()
    shared: tuple[int, ...] = ()  # operands without batch dimensions, which every call gets whole
    forks: bool = False  # it first takes the run's options, to share one item among threads, or else NULL


class Signature(NamedTuple):
    """The shapes of one batch item, for which a routine was written. Passes may change only the batch."""

    operands: tuple[Shape, ...]
    results: tuple[Shape, ...]


def routine(
    function: Routine,
    operands: Sequence[Node],
    results: Sequence[Shape],
    batch_rank: int,
    less: Computation | None = None,
) -> Node:
    signature = Signature(
        tuple(
            Shape(x.type, x.dims[0 if n in function.shared else batch_rank :]) for n, x in enumerate(operands)
        ),
        tuple(Shape(shape.type, shape.dims[batch_rank:]) for shape in results),
    )
    attributes = {"routine": function, "signature": signature, "batch_rank": batch_rank, "less": less}
    return Node("routine", tuple(operands), tuple_shape(results), attributes)


def routine_batch(node: Node) -> Shape:
    first, rank = node.shape.elements[0], node["batch_rank"]
    return Shape(first.type, first.dims[:rank]).within(first.real_dims[:rank])


def loop(state: Sequence[Node], condition: Computation, body: Computation) -> Node:
    return Node(
        "loop", tuple(state), tuple_shape(x.shape for x in state), {"condition": condition, "body": body}
    )


def switch(selector: Node, operands: Iterable[Node], branches: Sequence[Computation]) -> Node:
    return Node(
        "switch", (selector, *operands), branches[0].root.shape, {"branch_computations": tuple(branches)}
    )


@dataclass(frozen=True)
class Fail:
    """Stops the run with the message that the operand selects."""

    messages: tuple[str, ...]


@dataclass(frozen=True)
class Log:
    """Hands the operands to the log hook."""

    format: str


@dataclass(frozen=True)
class CallExternal:
    """Calls the user's C function."""

    symbol: str
    updates: tuple[
        tuple[int, int], ...
    ] = ()  # (result, operand): the operand is passed in the result's place


@dataclass(frozen=True)
class Draw:
    """Returns the caller's Philox state, and advances it."""

    blocks: int


Action = Fail | Log | CallExternal | Draw | Message


def effect(action: Action, token: Node, operands: Iterable[Node], results: Iterable[Shape]) -> Node:
    return Node("effect", (token, *operands), tuple_shape([Shape(TOKEN), *results]), {"action": action})


def barrier(operands: Sequence[Node]) -> Node:
    return Node("barrier", tuple(operands), tuple_shape(x.shape for x in operands))


def store(x: Node) -> Node:
    return Node("store", (x,), Shape(x.type, x.dims))


def size(value: Size, type: ElementType) -> Node:
    return Node("size", (), Shape(type), {"size": value})


def prefix(count: Size, bound: int) -> Node:
    return Node("prefix", (), Shape(PRED, (bound,)), {"size": count})


def size_of(node: Node) -> Size:
    """Of a `size` or a `prefix`."""
    value: Size = node["size"]
    return value


def undefined(type: ElementType) -> Node:
    return Node("undefined", (), Shape(type))


def windows(x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Node:
    spans = ((size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations))
    corners = (max(0, (n - span) // stride + 1) for n, span, stride in zip(x.dims, spans, strides))
    attributes = {"strides": tuple(strides), "dilations": tuple(dilations)}
    return Node("windows", (x,), Shape(x.type, (*corners, *sizes)), attributes)


class Grid(NamedTuple):
    """How `tiled` cuts its results. If the rows of a tile do not divide the extent, the last two overlap."""

    extent: int
    rows: int
    result_dims: tuple[int, ...]  # the dimension of each result that the rows run along
    start: Symbol | None = None  # stands for a tile's first row, in the extents of its arrays


class Term(NamedTuple):
    """In a listing: an elementwise op (the detail has its attributes), a constant, a load or a store.

    The detail of the last two is the array's number, the offset in lane 0, and the stride from lane to lane.
    A load's operands are integers, for each of which the detail goes on with a (limit, step). Clamped to
    [0, limit], each adds so many steps to the offset.
    """

    opcode: str
    type: ElementType
    operands: tuple[int, ...] = ()  # earlier lines
    detail: tuple[Any, ...] = ()

    @staticmethod
    def constant(value: Any, type: ElementType) -> Term:
        return Term(
            "constant", type, (), (int.from_bytes(np.asarray(value, type.dtype).tobytes(), "little"),)
        )

    @property
    def value(self) -> Any:
        """Of a constant."""
        return np.frombuffer(self.detail[0].to_bytes(self.type.bytes, "little"), self.type.dtype)[0]


@dataclass(frozen=True)
class Listing:
    terms: tuple[Term, ...]
    shared: int  # so many of the first run once, and the others once in each lane
    lanes: int
    bundles: tuple[tuple[int, int], ...]  # stretches of shared terms that are alike, and run side by side
    cuts: tuple[int, ...] = ()  # the lines at which a long listing goes on in another C function


def straight(operands: Iterable[Node], listing: Listing, results: Iterable[Shape]) -> Node:
    shape = tuple_shape(Shape(x.type, x.dims) for x in results)
    return Node("straight", tuple(operands), shape, {"listing": listing})


@dataclass(frozen=True)
class Op(ops.Op):
    attribute_types: Mapping[str, Any] = field(
        default_factory=dict
    )  # each is immutable, as `isinstance` takes it


def _op(arity: int | range, types: tuple[Kind, ...], /, **attribute_types: Any) -> Op:
    """An attribute that may be None need not be written."""
    defaults = {
        key: None if isinstance(None, kind) else ops.REQUIRED for key, kind in attribute_types.items()
    }
    return Op(arity, types, defaults, needs_shape=True, attribute_types=attribute_types)


_LEAVES: tuple[Kind, ...] = (*ops.ARRAYS, "token")

OPS: Mapping[str, Op] = {
    "barrier": _op(ops.at_least(1), ops.ARRAYS),
    "cumulative": _op(ops.at_least(2), ops.VALUES, dimension=int, reverse=bool, to_apply=Computation),
    "effect": _op(ops.at_least(1), _LEAVES, action=Action),
    "loop": _op(ops.at_least(0), _LEAVES, condition=Computation, body=Computation),
    "matmul": _op(
        ops.at_least(2),
        ops.REAL,
        batch_rank=int,
        depth_rank=int,
        panel=int,
        strip=int,
        fixed=bool,
        code=str,
        factors=str,
        steps=str,
        hinted=bool,
    ),
    "prefix": _op(0, ops.ARRAYS, size=Size),
    "routine": _op(
        ops.at_least(1),
        ops.VALUES,
        routine=Routine,
        signature=Signature,
        batch_rank=int,
        less=Computation | None,
    ),
    "size": _op(0, ops.ARRAYS, size=Size),
    "store": _op(1, ops.ARRAYS),
    "straight": _op(ops.at_least(0), ops.VALUES, listing=Listing),
    "switch": _op(ops.at_least(1), _LEAVES, branch_computations=tuple),
    "tiled": _op(ops.at_least(0), ops.ARRAYS, body=Computation, grid=Grid, work=int),
    "undefined": _op(0, ops.ARRAYS),
    "windows": _op(1, ops.VALUES, strides=tuple, dilations=tuple),
}
ALL_OPS: Mapping[str, ops.Op] = {**ops.OPS, **OPS}

# The classes of attributes that a dump writes field by field.
RECORDS: Mapping[str, type] = {
    kind.__name__: kind
    for kind in (Floor, Grid, Listing, Positive, Routine, Signature, Size, Symbol, Term, *get_args(Action))
}
