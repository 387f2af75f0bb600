"""The shapes of products, reductions, sorts and the other ops that combine many elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aotxla.hlo import types
from aotxla.hlo.build import results_shape
from aotxla.hlo.graph import Node
from aotxla.hlo.inference.checks import (
    UNKNOWN,
    braces,
    calls,
    declared_array,
    dimension_list,
    has_length,
    has_shape,
    in_range,
    integer_typed,
    one_dimension,
    refuse,
    same_dims,
    same_size,
    show,
)
from aotxla.hlo.shapes import Shape, other_dims, tuple_shape
from aotxla.hlo.table import OpcodeTable
from aotxla.hlo.types import F32, F64, PRED, S32, ElementType

rule = OpcodeTable[Callable[[Node], Shape]]()


def _product_type(node: Node) -> ElementType:
    """A product has the type that it declares, or else the wider of its operands'."""
    if node.shape is UNKNOWN:
        return max((x.type for x in node.operands[:2]), key=lambda type: (type.is_inexact, type.bits))
    if node.type.kind == "opaque":
        refuse(node, f"{node.opcode} gives an array of numbers", f"It cannot be declared {node.shape}.")
    return declared_array(node).type


def _dot_dims(node: Node, rhs_groups: Sequence[int] = ()) -> tuple[int, ...]:
    lhs, rhs = node.operands[:2]
    lhs_free = other_dims(lhs.rank, dimension_list(node, lhs.rank, "lhs_batch_dims", "lhs_contracting_dims"))
    rhs_taken = dimension_list(node, rhs.rank, "rhs_batch_dims", "rhs_contracting_dims")
    for role, verb in (("contracting", "contracts"), ("batch", "batches")):
        left, right = f"lhs_{role}_dims", f"rhs_{role}_dims"
        has_length(node, right, len(node[left]), f"one for each of {left}")
        for i, j in zip(node[left], node[right]):
            same_size(node, f"{node.opcode} {verb} dimensions of different sizes", lhs, i, rhs, j)
    rhs_free = other_dims(rhs.rank, rhs_taken, rhs_groups)
    return (*(lhs.dims[d] for d in (*node["lhs_batch_dims"], *lhs_free)), *(rhs.dims[d] for d in rhs_free))


@rule("dot")
def dot(node: Node) -> Shape:
    return Shape(_product_type(node), _dot_dims(node))


@rule("scaled-dot")
def scaled_dot(node: Node) -> Shape:
    """Operands lhs, rhs and a scale for each. One element of a scale serves a block of its operand."""
    for x, scale in zip(node.operands[:2], node.operands[2:]):
        divides = scale.rank == x.rank and all(n and size % n == 0 for size, n in zip(x.dims, scale.dims))
        if scale.dims and not divides:
            detail = "A scale is a scalar, or each of its sizes divides that of its operand."
            refuse(node, f"{show(scale)} cannot scale {show(x)}", detail)
    return dot(node)


@rule("ragged-dot")
def ragged_dot(node: Node) -> Shape:
    lhs, rhs, sizes = node.operands
    integer_typed(node, sizes, "group sizes")
    has_length(node, "lhs_ragged_dims", 1, "the one that is split into groups")
    (ragged,) = dimension_list(node, lhs.rank, "lhs_ragged_dims")
    dimension_list(node, rhs.rank, "rhs_batch_dims", "rhs_contracting_dims", "rhs_group_dims")
    batch, contracting = node["lhs_batch_dims"], node["lhs_contracting_dims"]
    is_free = ragged not in batch + contracting
    has_length(
        node, "rhs_group_dims", int(is_free), "one if the ragged dimension is free, and otherwise none"
    )
    dims = _dot_dims(node, node["rhs_group_dims"])
    order = batch + (other_dims(lhs.rank, batch, contracting) if is_free else contracting)
    outer = tuple(lhs.dims[d] for d in order[: order.index(ragged)])
    if not sizes.dims or sizes.dims[:-1] not in ((), outer):
        detail = f"{show(sizes)} must be a vector, or one for each index of the sizes {braces(outer)}."
        refuse(node, "the group sizes of ragged-dot have the wrong shape", detail)
    for d in node["rhs_group_dims"]:
        same_size(node, "ragged-dot needs one matrix for each group", sizes, sizes.rank - 1, rhs, d)
    return Shape(_product_type(node), (sizes.dims[-1], *dims) if ragged in contracting else dims)


def _windowed(node: Node, dims: Sequence[int]) -> tuple[int, ...]:
    """How many places the window takes along each of these dimensions."""
    has_length(node, "window", len(dims), "one for each dimension that it moves along")
    places = []
    for d, (size, window) in enumerate(zip(dims, node["window"])):
        smallest = 0 if node.opcode == "convolution" else 1
        if window.size < smallest or min(window.stride, window.lhs_dilate, window.rhs_dilate) < 1:
            detail = f"Its size, stride and dilations must be positive, but it is {window}."
            refuse(node, f"dimension {d} of the window is not valid", detail)
        padded = window.low + _dilated(size, window.lhs_dilate) + window.high
        places.append(max((padded - _dilated(window.size, window.rhs_dilate)) // window.stride + 1, 0))
    return tuple(places)


def _dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0


@rule("convolution")
def convolution(node: Node) -> Shape:
    (lhs, rhs), labels = node.operands, node["dim_labels"]
    for x in node.operands:
        if x.rank != len(labels.lhs):
            refuse(node, f"dim_labels does not fit {show(x)}", f"It labels {len(labels.lhs)} dimensions.")
    batch, features, *spatial = (lhs.dims[d] for d in labels.lhs)
    outputs, inputs, *kernel = (rhs.dims[d] for d in labels.rhs)
    feature_groups = in_range(node, "feature_group_count", 1, 2**31 - 1)
    batch_groups = in_range(node, "batch_group_count", 1, 2**31 - 1 if feature_groups == 1 else 1)
    if features != inputs * feature_groups:
        detail = (
            f"{show(lhs)} has {features}, but {show(rhs)} takes {inputs} in each of {feature_groups} groups."
        )
        refuse(node, "convolution has the wrong number of input features", detail)
    if outputs % (feature_groups * batch_groups) or batch % batch_groups:
        detail = (
            f"The {outputs} output features must split evenly, and for batch groups the batch of {batch}."
        )
        refuse(node, f"convolution cannot be split into {feature_groups * batch_groups} groups", detail)
    sizes = (batch // batch_groups, outputs, *_windowed(node, spatial))
    if (window := [w.size for w in node["window"]]) != kernel:
        detail = f"Its sizes are {braces(window)}, but {show(rhs)} has the spatial sizes {braces(kernel)}."
        refuse(node, "the window of convolution is not the size of its kernel", detail)
    return Shape(_product_type(node), tuple(size for _, size in sorted(zip(labels.result, sizes))))


def reduced_types(node: Node) -> list[ElementType]:
    count, odd = divmod(len(node.operands), 2)
    if odd:
        detail = "It takes n arrays, and then an initial value for each."
        refuse(node, f"{node.opcode} has {len(node.operands)} operands", detail)
    arrays, scalars = node.operands[:count], [Shape(x.type) for x in node.operands[:count]]
    same_dims(node, arrays)
    for init, scalar in zip(node.operands[count:], scalars):
        has_shape(node, init, scalar, "initial value")
    calls(node, node["to_apply"], scalars * 2, results_shape(scalars))
    return [x.type for x in arrays]


@rule("reduce")
def reduce(node: Node) -> Shape:
    x = node.operands[0]
    dims = tuple(x.dims[d] for d in other_dims(x.rank, dimension_list(node, x.rank, "dimensions")))
    return results_shape([Shape(type, dims) for type in reduced_types(node)])


@rule("reduce-window")
def reduce_window(node: Node) -> Shape:
    dims = _windowed(node, node.operands[0].dims)
    return results_shape([Shape(type, dims) for type in reduced_types(node)])


@rule("select-and-scatter")
def select_and_scatter(node: Node) -> Shape:
    x, source, init = node.operands
    scalar = Shape(x.type)
    has_shape(node, source, Shape(x.type, _windowed(node, x.dims)), "source")
    has_shape(node, init, scalar, "initial value")
    calls(node, node["select"], [scalar, scalar], Shape(PRED))
    calls(node, node["scatter"], [scalar, scalar], scalar)
    return x.shape


@rule("sort")
def sort(node: Node) -> Shape:
    same_dims(node, node.operands)
    one_dimension(node, node.operands[0].rank)
    calls(node, node["to_apply"], [Shape(x.type) for x in node.operands for _ in range(2)], Shape(PRED))
    return results_shape([x.shape for x in node.operands])


def _least_rank(node: Node, x: Node, rank: int) -> None:
    if x.rank < rank:
        refuse(node, f"{node.opcode} cannot take {show(x)}", f"It needs at least {rank} dimensions.")


@rule("topk")
def topk(node: Node) -> Shape:
    (x,) = node.operands
    _least_rank(node, x, 1)
    dims = (*x.dims[:-1], in_range(node, "k", 0, x.dims[-1]))
    return tuple_shape([Shape(x.type, dims), Shape(S32, dims)])


@rule("fft")
def fft(node: Node) -> Shape:
    (x,), kind, lengths = node.operands, node["fft_type"], node["fft_length"]
    if not 1 <= len(lengths) <= 3 or min(lengths) < 0:
        refuse(node, f"fft cannot have fft_length={braces(lengths)}", "It takes one to three sizes.")
    _least_rank(node, x, len(lengths))
    batch, real = x.dims[: -len(lengths)], F64 if x.type.real is F64 else F32
    halved = (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)
    signal = Shape(real if kind in ("RFFT", "IRFFT") else types.complex_of(real), batch + lengths)
    spectrum = Shape(types.complex_of(real), batch + (halved if kind in ("RFFT", "IRFFT") else lengths))
    operand, result = (signal, spectrum) if kind in ("FFT", "RFFT") else (spectrum, signal)
    has_shape(node, x, operand, "operand")
    return result


def _square(node: Node, a: Node) -> None:
    _least_rank(node, a, 2)
    same_size(node, f"{node.opcode} needs square matrices", a, a.rank - 2, a, a.rank - 1)


@rule("cholesky")
def cholesky(node: Node) -> Shape:
    _square(node, node.operands[0])
    return node.operands[0].shape


@rule("triangular-solve")
def triangular_solve(node: Node) -> Shape:
    a, b = node.operands
    _square(node, a)
    _least_rank(node, b, 2)
    matrix = (a.dims[-1], b.dims[-1]) if node["left_side"] else (b.dims[-2], a.dims[-1])
    has_shape(node, b, Shape(a.type, a.dims[:-2] + matrix), "right-hand side")
    return b.shape


@rule("batch-norm-inference", "batch-norm-training", "batch-norm-grad")
def batch_norm(node: Node) -> Shape:
    x, *others = node.operands
    features = Shape(x.type, (x.dims[in_range(node, "feature_index", 0, x.rank - 1)],))
    if node.opcode == "batch-norm-grad":
        has_shape(node, others.pop(), x.shape, "gradient")
    for other in others:
        has_shape(node, other, features, "operand")
    return x.shape if node.opcode == "batch-norm-inference" else tuple_shape([x.shape, features, features])
