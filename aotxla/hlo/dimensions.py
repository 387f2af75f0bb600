"""How dimensions pass through each op. Views, tiling, layout and dynamic sizes all read this one table.

An op has axes, as its loop nest would. An axis runs along at most one dimension of each result and of each
operand. An operand's dimension that is on no axis is read whole, or at indices that are data.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Node
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.shapes import other_dims, row_major_strides
from aotxla.hlo.table import OpcodeTable

Key = TypeVar("Key", bound=Hashable)


class Role(Enum):
    PARALLEL = auto()  # row r of the results needs only row r of the operands, and does not depend on r
    REDUCED = auto()  # no result has it
    OPAQUE = auto()  # elements move or mix along it


class Axis(NamedTuple):
    role: Role
    results: tuple[int | None, ...]  # its dimension in each, or None
    operands: tuple[int | None, ...]
    # Of a view other than reshape: index i of the result adds `first + step * i` to that of the operand.
    step: int = 1
    first: int = 0


_axes: OpcodeTable[Callable[[Node], Iterable[Axis]]] = OpcodeTable()


def axes(node: Node) -> list[Axis]:
    """One for each dimension of the results, in order, and then those that are reduced.

    An op of which nothing is known has none.
    """
    if node.known_axes is None:
        node.known_axes = tuple(_axes[node.opcode](node)) if node.opcode in _axes else ()
    return list(node.known_axes)


def along(node: Node, d: int, result: int = 0) -> Axis | None:
    """The axis that runs along a dimension of a result."""
    return next((axis for axis in axes(node) if axis.results[result] == d), None)


def _axis(node: Node, d: int | None, *operands: int | None, is_parallel: bool = True) -> Axis:
    """One that all results share. The last operands, which it does not run along, may be left out."""
    role = Role.REDUCED if d is None else Role.PARALLEL if is_parallel else Role.OPAQUE
    absent = (None,) * (len(node.operands) - len(operands))
    return Axis(role, (d,) * (len(node.shape.elements) or 1), operands + absent)


def _alike(node: Node, opaque: Container[int] = ()) -> Iterator[Axis]:
    """For an op that keeps each dimension's number."""
    for d in range(len(next(node.shape.leaves(), node.shape).dims)):
        yield _axis(node, d, *(d if d < x.rank else None for x in node.operands), is_parallel=d not in opaque)


def _changed(node: Node, x: Node) -> list[int]:
    return [d for d, size in enumerate(x.dims) if size != node.dims[d]]


# Sources and elementwise ops


@_axes(*ELEMENTWISE, "map", "store")
def _elementwise(node: Node) -> Iterable[Axis]:
    if node.shape.is_tuple:
        return ()
    return _alike(node, opaque=[node.operands[0].rank] if node.opcode == "bitcast-convert" else ())


@_axes("iota")
def _iota(node: Node) -> Iterable[Axis]:
    return _alike(node, opaque=[node["iota_dimension"]])


@_axes("prefix")
def _prefix(node: Node) -> Iterable[Axis]:
    """Any stretch of a prefix is a prefix too."""
    return _alike(node)


@_axes("get-tuple-element")
def _element(node: Node) -> Iterable[Axis]:
    """The operand's dimensions are those of the element that is taken."""
    return (_axis(node, d, d) for d in range(node.rank))


# Views


@_axes("broadcast")
def _broadcast(node: Node) -> Iterable[Axis]:
    sizes = node.operands[0].dims
    sources = {d: e for e, d in enumerate(node["dimensions"]) if sizes[e] == node.dims[d]}
    return (_axis(node, d, sources.get(d)) for d in range(node.rank))


@_axes("transpose")
def _transpose(node: Node) -> Iterable[Axis]:
    return (_axis(node, d, source) for d, source in enumerate(node["dimensions"]))


@_axes("reshape")
def _reshape(node: Node) -> Iterator[Axis]:
    """A dimension passes if it keeps its size, and the number of elements ahead of it."""
    dims = node.operands[0].dims
    sources = {(math.prod(dims[:e]), size): e for e, size in reversed(list(enumerate(dims)))}
    for d, size in enumerate(node.dims):
        source = sources.pop((math.prod(node.dims[:d]), size), None)
        yield _axis(node, d, source, is_parallel=source is not None)


def reshape_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new dimensions that hold the same elements."""
    cuts = {math.prod(old[:d]) for d in range(len(old) + 1)} & {
        math.prod(new[:d]) for d in range(len(new) + 1)
    }

    def run(dims: Sequence[int], cut: int) -> list[int]:
        return [d for d in range(len(dims)) if min(c for c in cuts if c >= math.prod(dims[: d + 1])) == cut]

    return [(run(old, cut), run(new, cut)) for cut in sorted(cuts)]


def long_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The same without the dimensions of size 1."""
    for before, after in reshape_runs(old, new) if 0 not in old else ():
        if long := [d for d in before if old[d] > 1]:
            yield long, [d for d in after if new[d] > 1]


@_axes("slice")
def _slice(node: Node) -> Iterator[Axis]:
    for axis, (first, _, step) in zip(_alike(node, _changed(node, node.operands[0])), node["slice"]):
        yield axis._replace(step=step, first=first)


@_axes("reverse")
def _reverse(node: Node) -> Iterator[Axis]:
    for axis, size in zip(_alike(node, node["dimensions"]), node.dims):
        yield axis._replace(step=-1, first=size - 1) if axis.role is Role.OPAQUE else axis


@_axes("dynamic-slice")
def _dynamic_slice(node: Node) -> Iterable[Axis]:
    return _alike(node, _changed(node, node.operands[0]))


@_axes("windows")
def _windows(node: Node) -> Iterator[Axis]:
    """Two axes run along each dimension of the operand: the windows' corners, and their insides."""
    [x] = node.operands
    for d, step in enumerate((*node["strides"], *node["dilations"])):
        is_whole = d < x.rank and x.dims[d] == node.dims[d]
        yield _axis(node, d, d % x.rank, is_parallel=is_whole)._replace(step=step)


# Other movement


@_axes("concatenate", "sort")
def _along_dimensions(node: Node) -> Iterable[Axis]:
    return _alike(node, node["dimensions"])


@_axes("pad")
def _pad(node: Node) -> Iterable[Axis]:
    return _alike(node, [d for d, padding in enumerate(node["padding"]) if any(padding)])


@_axes("dynamic-update-slice")
def _dynamic_update_slice(node: Node) -> Iterable[Axis]:
    return _alike(node, _changed(node, node.operands[1]))


@_axes("gather")
def _gather(node: Node) -> Iterator[Axis]:
    x, indices = node.operands
    sliced = iter(other_dims(x.rank, node["collapsed_slice_dims"], node["operand_batching_dims"]))
    batch = iter(other_dims(indices.rank, [node["index_vector_dim"]]))
    batching = dict(zip(node["start_indices_batching_dims"], node["operand_batching_dims"]))
    for d, size in enumerate(node.dims):
        if d in node["offset_dims"]:
            yield _axis(node, d, source := next(sliced), is_parallel=x.dims[source] == size)
        else:
            yield _axis(node, d, batching.get(source := next(batch)), source)


@_axes("scatter")
def _scatter(node: Node) -> Iterator[Axis]:
    count = len(node.operands) // 2
    x, indices, update = node.operands[0], node.operands[count], node.operands[-1]
    spanned = other_dims(x.rank, node["inserted_window_dims"], node["input_batching_dims"])
    windows = dict(zip(spanned, node["update_window_dims"]))
    batching = dict(zip(node["input_batching_dims"], node["scatter_indices_batching_dims"]))
    batch = other_dims(indices.rank, [node["index_vector_dim"]])
    updates = dict(zip(batch, other_dims(update.rank, node["update_window_dims"])))

    def axis(d: int | None, of_indices: int | None, of_update: int | None, is_parallel: bool) -> Axis:
        return _axis(node, d, *[d] * count, of_indices, *[of_update] * count, is_parallel=is_parallel)

    for d, size in enumerate(x.dims):
        if d in batching:
            yield axis(d, batching[d], updates.pop(batching[d]), True)
        else:
            is_whole = d in windows and update.dims[windows[d]] == size
            yield axis(d, None, windows.get(d), is_whole and d not in node["scatter_dims_to_operand_dims"])
    yield from (axis(None, *pair, False) for pair in updates.items())


# Ops that combine elements


@_axes("reduce")
def _reduce(node: Node) -> Iterator[Axis]:
    count, reduced = len(node.operands) // 2, sorted(node["dimensions"])
    for d, source in enumerate(other_dims(node.operands[0].rank, reduced)):
        yield _axis(node, d, *[source] * count)
    yield from (_axis(node, None, *[source] * count) for source in reduced)


@_axes("cumulative")
def _cumulative(node: Node) -> Iterable[Axis]:
    return _alike(node, [node["dimension"]])


@_axes("dot")
def _dot(node: Node) -> Iterator[Axis]:
    batch = node["lhs_batch_dims"], node["rhs_batch_dims"]
    summed = node["lhs_contracting_dims"], node["rhs_contracting_dims"]
    rows, columns = (other_dims(x.rank, *taken) for x, *taken in zip(node.operands, batch, summed))
    kept = [*zip(*batch), *((d, None) for d in rows), *((None, d) for d in columns)]
    yield from (_axis(node, d, *pair) for d, pair in enumerate(kept))
    yield from (_axis(node, None, *pair) for pair in zip(*summed))


@_axes("matmul")
def _matmul(node: Node) -> Iterator[Axis]:
    """Packing takes the columns apart, and the depth of those that are left over has another number."""
    a, *bs = node.operands
    for d in range(node.rank - 1):
        yield _axis(node, d, d, *(d if d < node["batch_rank"] else None for _ in bs))
    yield _axis(node, node.rank - 1, is_parallel=False)
    for back in range(node["depth_rank"], 0, -1):
        depths = (None if n and node["steps"] else b.rank - 1 - back for n, b in enumerate(bs))
        is_in_words = back == 1 and Encoding.of(node).parts > 1
        yield _axis(node, None, a.rank - back, *(None if is_in_words else d for d in depths))


@_axes("convolution")
def _convolution(node: Node) -> Iterator[Axis]:
    (batch, feature, *spatial), (outputs, inputs, *taps), result = node["dim_labels"]
    batch_groups, feature_groups = node["batch_group_count"], node["feature_group_count"]
    kept = [
        _axis(node, result[0], batch, is_parallel=batch_groups == 1),
        _axis(node, result[1], None, outputs, is_parallel=batch_groups * feature_groups == 1),
        *(_axis(node, d, source, is_parallel=False) for d, source in zip(result[2:], spatial)),
    ]
    yield from (kept[result.index(d)] for d in range(node.rank))
    yield _axis(node, None, feature, inputs)
    yield from (_axis(node, None, None, d) for d in taps)


@_axes("cholesky", "fft", "topk", "triangular-solve")
def _on_last_dimensions(node: Node) -> Iterable[Axis]:
    rank = node.operands[0].rank
    count = len(node["fft_length"]) if node.opcode == "fft" else 1 if node.opcode == "topk" else 2
    return _alike(node, range(rank - count, rank))


@_axes("routine")
def _routine(node: Node) -> Iterator[Axis]:
    """Only the batch is known."""
    for d in range(node["batch_rank"]):
        yield _axis(node, d, *(None if n in node["routine"].shared else d for n in range(len(node.operands))))


@_axes("straight")
def _straight(node: Node) -> Iterator[Axis]:
    """Only the lanes are known, and only if they are a whole dimension of each array that has them."""
    listing = node["listing"]
    accesses = {(x.opcode, x.detail[0], x.detail[2]) for x in listing.terms if x.opcode in ("load", "store")}
    arrays = {"store": node.shape.elements, "load": [x.shape for x in node.operands]}
    found: dict[str, list[int | None]] = {kind: [None] * len(shapes) for kind, shapes in arrays.items()}
    for kind, number, stride in accesses:
        dims = arrays[kind][number].dims
        pairs = list(zip(dims, row_major_strides(dims)))
        if stride and (listing.lanes, stride) not in pairs:
            return
        found[kind][number] = pairs.index((listing.lanes, stride)) if stride else None
    if listing.lanes > 1 and len(accesses) == len({access[:2] for access in accesses}):
        yield Axis(Role.PARALLEL, tuple(found["store"]), tuple(found["load"]))


# Control flow


class Carry(NamedTuple):
    """An array that a loop, a switch or a barrier hands on, and so is alike in all these places."""

    dims: tuple[int, ...]
    operand: int | None  # the number of the operand that it starts as
    parameters: tuple[Node, ...]  # of the callees
    returned: tuple[Node, ...]  # by the callees
    result: int | None


def carries(node: Node) -> Iterator[Carry]:
    if node.opcode == "loop":
        body = node["body"]
        for number, parameters in enumerate(zip(body.parameters, node["condition"].parameters)):
            yield Carry(parameters[0].dims, number, parameters, (body.results[number],), number)
    elif node.opcode == "switch":
        branches = node["branch_computations"]
        for number, parameters in enumerate(zip(*(branch.parameters for branch in branches)), 1):
            yield Carry(parameters[0].dims, number, parameters, (), None)
        for number, returned in enumerate(zip(*(branch.results for branch in branches))):
            yield Carry(returned[0].dims, None, (), returned, number)
    elif node.opcode == "barrier":
        yield from (Carry(x.dims, number, (), (), number) for number, x in enumerate(node.operands))


class Links(Generic[Key]):
    """Disjoint groups, of dimensions that are the same one in different arrays."""

    def __init__(self) -> None:
        self._parents: dict[Key, Key] = {}

    def join(self, keys: Sequence[Key]) -> None:
        for key in keys:
            self._parents[self._find(key)] = self._find(keys[0])

    def groups(self) -> list[list[Key]]:
        groups = defaultdict(list)
        for key in self._parents:
            groups[self._find(key)].append(key)
        return list(groups.values())

    def _find(self, key: Key) -> Key:
        while (parent := self._parents.setdefault(key, key)) != key:
            self._parents[key] = key = self._parents[parent]
        return key


class _Dimension(NamedTuple):
    node: Node
    number: int  # of a tuple's element, or else 0
    d: int


def _dimension(x: Node, d: int) -> _Dimension:
    return (
        _Dimension(x.operands[0], x["index"], d) if x.opcode == "get-tuple-element" else _Dimension(x, 0, d)
    )


def _link(node: Node, links: Links[_Dimension]) -> set[_Dimension]:
    """Joins the dimensions on each axis of a node. Returns those of its arrays that are not parallel."""
    results = {_Dimension(node, n, d) for n, x in enumerate(node.shape.leaves()) for d in range(len(x.dims))}
    operands = {(n, d) for n, x in enumerate(node.operands) for d in range(x.rank)}
    for axis in axes(node):
        made = [_Dimension(node, n, d) for n, d in enumerate(axis.results) if d is not None]
        read = [(n, d) for n, d in enumerate(axis.operands) if d is not None]
        links.join(made + [_dimension(node.operands[n], d) for n, d in read])
        if axis.role is Role.PARALLEL:
            results.difference_update(made)
            operands.difference_update(read)
    return results | {_dimension(node.operands[n], d) for n, d in operands}


class Thread(NamedTuple):
    """An axis of a loop or a switch, with its dimension in each array of the callees that has it."""

    axis: Axis
    inside: Mapping[tuple[Node, int], int]  # by a node and the number of its result


@_axes("loop", "switch")
def _control_flow(node: Node) -> Iterable[Axis]:
    return (thread.axis for thread in threads(node))


def threads(node: Node, ignored: Container[Node] = ()) -> list[Thread]:
    """A dimension is parallel if it is so in every op that it passes through, and no array has it twice."""
    links: Links[_Dimension] = Links()
    mixed: set[_Dimension] = set()
    for inner in (x for callee in node.callees() for x in callee.nodes):
        if inner.opcode not in ("get-tuple-element", "parameter", "tuple") and inner not in ignored:
            mixed |= _link(inner, links)
    ends: dict[_Dimension, list[tuple[Carry, int]]] = defaultdict(list)
    for carry in carries(node):
        arrays = carry.parameters + carry.returned
        for d in range(len(carry.dims)):
            links.join([_dimension(x, d) for x in arrays])
            ends[_dimension(arrays[0], d)].append((carry, d))

    def axis(members: Sequence[tuple[Carry, int]], is_parallel: bool) -> Axis:
        results, operands = {c.result: d for c, d in members}, {c.operand: d for c, d in members}
        role = Role.REDUCED if set(results) == {None} else Role.PARALLEL if is_parallel else Role.OPAQUE
        return Axis(
            role,
            tuple(map(results.get, range(len(node.shape.elements)))),
            tuple(map(operands.get, range(len(node.operands)))),
        )

    found = []
    for group in links.groups():
        members = [member for dimension in group for member in ends.get(dimension, ())]
        inside = {(x, number): d for x, number, d in group}
        if len(inside) < len(group):
            found += [Thread(axis([member], False), {}) for member in members]
        elif members:
            found.append(Thread(axis(members, mixed.isdisjoint(group)), inside))
    return sorted(found, key=lambda thread: thread.axis.role is Role.REDUCED)
