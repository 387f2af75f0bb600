"""Constructors for the nodes that passes build. Each works out its shape and checks nothing.

Where an operand may be a number or a scalar, it is broadcast to the shape of the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aotxla.hlo import types
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape
from aotxla.hlo.types import PRED, S32, ElementType

Operand = Node | int | float | complex


def constant(value: Any, type: ElementType | None = None) -> Node:
    array = np.asarray(value, type.dtype if type else None)
    return constant_of(Literal(array), type)


def constant_of(literal: Literal, type: ElementType | None = None) -> Node:
    shape = Shape(type or types.from_dtype(literal.array.dtype), literal.array.shape)
    return Node("constant", (), shape, {"value": literal})


def full(dims: Sequence[int], value: Any, type: ElementType) -> Node:
    return broadcast(constant(value, type), dims, ())


def parameter(number: int, shape: Shape, name: str = "") -> Node:
    return Node("parameter", (), shape, {"number": number}, name)


def parameters_for(operands: Iterable[Node]) -> list[Node]:
    return [parameter(number, x.shape, x.name or "parameter") for number, x in enumerate(operands)]


def iota(dims: Sequence[int], dimension: int, type: ElementType = S32) -> Node:
    return Node("iota", (), Shape(type, tuple(dims)), {"iota_dimension": dimension})


def tuple_of(elements: Iterable[Node]) -> Node:
    operands = tuple(elements)
    return Node("tuple", operands, tuple_shape(operand.shape for operand in operands))


def element(x: Node, index: int) -> Node:
    return Node("get-tuple-element", (x,), x.shape.elements[index], {"index": index}, x.name, x.origin)


def elements(x: Node) -> list[Node]:
    """The results of an instruction, whether it has one or several."""
    return [element(x, i) for i in range(len(x.shape.elements))] if x.shape.is_tuple else [x]


def results_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape of a variadic instruction: a single result is bare."""
    return shapes[0] if len(shapes) == 1 else tuple_shape(shapes)


def function(name: str, shapes: Iterable[Shape], body: Callable[..., Node]) -> Computation:
    parameters = tuple(parameter(number, shape) for number, shape in enumerate(shapes))
    return Computation(name, parameters, body(*parameters))


def combiner(opcode: str, type: ElementType) -> Computation:
    return function(opcode, [Shape(type)] * 2, partial(elementwise, opcode))


# Elementwise


def _alike(operands: Sequence[Operand], dims: tuple[int, ...] = ()) -> tuple[Node, ...]:
    nodes = [x for x in operands if isinstance(x, Node)]
    dims = max([dims, *(x.dims for x in nodes)], key=len)
    typed = (x if isinstance(x, Node) else constant(x, nodes[0].type) for x in operands)
    return tuple(x if x.dims == dims else broadcast(x, dims, ()) for x in typed)


def elementwise(opcode: str, *operands: Operand, type: ElementType | None = None, **attributes: Any) -> Node:
    """An elementwise op, whose result has its operands' type unless another is given."""
    nodes = _alike(operands)
    return Node(opcode, nodes, Shape(type or nodes[0].type, nodes[0].dims), attributes)


add = partial(elementwise, "add")
subtract = partial(elementwise, "subtract")
multiply = partial(elementwise, "multiply")
divide = partial(elementwise, "divide")
maximum = partial(elementwise, "maximum")
minimum = partial(elementwise, "minimum")
negate = partial(elementwise, "negate")
and_ = partial(elementwise, "and")
or_ = partial(elementwise, "or")
xor = partial(elementwise, "xor")
not_ = partial(elementwise, "not")


def compare(direction: str, a: Operand, b: Operand, order: str | None = None) -> Node:
    nodes = _alike([a, b])
    return Node("compare", nodes, Shape(PRED, nodes[0].dims), {"direction": direction, "type": order})


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    a, b = _alike([if_true, if_false], condition.dims)
    return Node("select", _alike([condition, a, b]), Shape(a.type, a.dims))


def convert(x: Node, type: ElementType) -> Node:
    return x if x.type is type else elementwise("convert", x, type=type)


def bitcast_convert(x: Node, type: ElementType) -> Node:
    """The same bits, as another type of the same width."""
    return x if x.type is type else elementwise("bitcast-convert", x, type=type)


def map_over(computation: Computation, operands: Sequence[Node]) -> Node:
    """A computation on scalars, applied to each element."""
    shape = Shape(computation.root.type, operands[0].dims)
    attributes = {"dimensions": tuple(range(operands[0].rank)), "to_apply": computation}
    return Node("map", tuple(operands), shape, attributes)


# Data movement


def broadcast(x: Node, dims: Sequence[int], dimensions: Iterable[int]) -> Node:
    dimensions = tuple(dimensions)
    if dimensions == tuple(range(len(dims))) and x.dims == tuple(dims):
        return x
    return Node("broadcast", (x,), Shape(x.type, tuple(dims)), {"dimensions": dimensions})


def reshape(x: Node, dims: Sequence[int]) -> Node:
    return x if x.dims == tuple(dims) else Node("reshape", (x,), Shape(x.type, tuple(dims)))


def transpose(x: Node, permutation: Iterable[int]) -> Node:
    permutation = tuple(permutation)
    if permutation == tuple(range(x.rank)):
        return x
    shape = Shape(x.type, tuple(x.dims[d] for d in permutation))
    return Node("transpose", (x,), shape, {"dimensions": permutation})


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def reverse(x: Node, dimensions: Iterable[int]) -> Node:
    return Node("reverse", (x,), Shape(x.type, x.dims), {"dimensions": tuple(dimensions)})


def slice_of(x: Node, bounds: Iterable[tuple[int, int, int]]) -> Node:
    bounds = tuple(bounds)
    return Node("slice", (x,), Shape(x.type, tuple(len(range(*b)) for b in bounds)), {"slice": bounds})


def slice_along(x: Node, dimension: int, start: int, limit: int, stride: int = 1) -> Node:
    along = dimension % x.rank
    return slice_of(x, ((start, limit, stride) if d == along else (0, n, 1) for d, n in enumerate(x.dims)))


def pad(x: Node, value: Operand, padding: Iterable[tuple[int, int, int]]) -> Node:
    padding = tuple(padding)
    dims = tuple(low + n + max(n - 1, 0) * gap + high for n, (low, high, gap) in zip(x.dims, padding))
    filler = value if isinstance(value, Node) else constant(value, x.type)
    return Node("pad", (x, filler), Shape(x.type, dims), {"padding": padding})


def pad_along(x: Node, value: Operand, dimension: int, low: int, high: int) -> Node:
    return pad(x, value, ((low, high, 0) if d == dimension % x.rank else (0, 0, 0) for d in range(x.rank)))


def concatenate(parts: Sequence[Node], dimension: int) -> Node:
    along = dimension % parts[0].rank
    dims = tuple(sum(p.dims[d] for p in parts) if d == along else n for d, n in enumerate(parts[0].dims))
    return Node("concatenate", tuple(parts), Shape(parts[0].type, dims), {"dimensions": (along,)})


def stack(parts: Sequence[Node], dimension: int) -> Node:
    along = dimension % (parts[0].rank + 1)
    return concatenate([reshape(p, (*p.dims[:along], 1, *p.dims[along:])) for p in parts], along)


def dynamic_slice(x: Node, starts: Iterable[Node], sizes: Sequence[int]) -> Node:
    dims = tuple(sizes)
    return Node("dynamic-slice", (x, *starts), Shape(x.type, dims), {"dynamic_slice_sizes": dims})


def dynamic_update_slice(x: Node, update: Node, starts: Iterable[Node]) -> Node:
    return Node("dynamic-update-slice", (x, update, *starts), Shape(x.type, x.dims))


def take_along(x: Node, indices: Node, dimension: int) -> Node:
    """A gather: result[b.., i.., r..] = x[b.., indices[b.., i..], r..], where b.. precede `dimension`."""
    batch, rest = tuple(range(dimension)), x.dims[dimension + 1 :]
    attributes = {
        "offset_dims": tuple(range(indices.rank, indices.rank + len(rest))),
        "collapsed_slice_dims": (dimension,),
        "start_index_map": (dimension,),
        "operand_batching_dims": batch,
        "start_indices_batching_dims": batch,
        "index_vector_dim": indices.rank,
        "slice_sizes": (*(min(n, 1) for n in x.dims[: dimension + 1]), *rest),
        "indices_are_sorted": False,
    }
    return Node("gather", (x, indices), Shape(x.type, indices.dims + rest), attributes)


# Contractions


def reduce(xs: Sequence[Node], inits: Sequence[Node], dimensions: Iterable[int], body: Computation) -> Node:
    dimensions = tuple(dimensions)
    dims = tuple(xs[0].dims[d] for d in other_dims(xs[0].rank, dimensions))
    shape = results_shape([Shape(init.type, dims) for init in inits])
    return Node("reduce", (*xs, *inits), shape, {"dimensions": dimensions, "to_apply": body})


def identity(opcode: str, type: ElementType) -> np.ndarray[Any, Any]:
    """The value that `opcode` leaves any other unchanged with: -0 for a sum of floats."""
    match opcode, type.kind:
        case ("add", "float" | "complex"):
            return np.asarray(-np.zeros((), type.dtype))
        case ("maximum" | "minimum", "float" | "complex"):
            is_maximum = opcode == "maximum"
            end = np.asarray(-math.inf if is_maximum else math.inf).astype(type.dtype)
            if np.isnan(end):  # the type has no infinity
                return np.asarray(type.limits.min if is_maximum else type.limits.max, type.dtype)
            return end
        case ("maximum", "signed"):
            return np.asarray(-(1 << type.bits - 1), type.dtype)
        case ("minimum", "signed"):
            return np.asarray((1 << type.bits - 1) - 1, type.dtype)
        case ("and", _) | ("minimum", _):
            return np.asarray(-1).astype(type.dtype)
    return np.asarray(int(opcode == "multiply"), type.dtype)


def fold(opcode: str, x: Node, dimensions: Iterable[int]) -> Node:
    """A reduce by one binary op, from its identity."""
    init = constant(0 if opcode == "add" else identity(opcode, x.type), x.type)
    return reduce([x], [init], dimensions, combiner(opcode, x.type))


def dot(
    lhs: Node,
    rhs: Node,
    contracting: tuple[Iterable[int], Iterable[int]],
    batch: tuple[Iterable[int], Iterable[int]] = ((), ()),
) -> Node:
    lhs_contracting, rhs_contracting, lhs_batch, rhs_batch = map(tuple, (*contracting, *batch))
    dims = [lhs.dims[d] for d in (*lhs_batch, *other_dims(lhs.rank, lhs_batch, lhs_contracting))]
    dims += [rhs.dims[d] for d in other_dims(rhs.rank, rhs_batch, rhs_contracting)]
    attributes = {
        "lhs_contracting_dims": lhs_contracting,
        "rhs_contracting_dims": rhs_contracting,
        "lhs_batch_dims": lhs_batch,
        "rhs_batch_dims": rhs_batch,
    }
    return Node("dot", (lhs, rhs), Shape(lhs.type, tuple(dims)), attributes)


def matmul(a: Node, b: Node) -> Node:
    """The product of the last two dimensions, for each index of the others."""
    batch = range(a.rank - 2)
    return dot(a, b, ([a.rank - 1], [a.rank - 2]), (batch, batch))
