"""The ops that write part of an array at a time: updates, scatter, concatenate, pad and cumulative."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from aotxla.emitters.elemental import Elemental, index_vector_offset
from aotxla.emitters.nest import for_each_element
from aotxla.emitters.places import Memory, Place, Registers, Window
from aotxla.emitters.reduce import Reduction, Values
from aotxla.hlo import build, index
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.patterns import monoid
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import F32, F64, S64
from aotxla.hlo.views import unreshaped
from aotxla.loops.ir import Value
from aotxla.loops.scalars import Scalars
from aotxla.targets import cost


def write(e: Elemental, source: Node, place: Place, where: Callable[[Index], Index], label: str) -> None:
    """Stores each element of `source` at the offset that `where` makes of its own."""
    known = e.place(source)
    if isinstance(known, Registers) or source.size <= cost.UNROLLED_INNER_EXTENT:
        for offset, value in enumerate(e.elements(source)):
            place.write(e.b, where(offset), value)
    else:
        for_each_element(e.b, source.dims, lambda i: place.write(e.b, where(i), e.value(source, i)), label)


def copy(b: Scalars, destination: Memory, source: Memory, size: int) -> None:
    """A short copy is a loop, so its vectors stay whole, and so is one that threads can share."""
    if not (size <= cost.SHORT_LOOP_ELEMENTS or b.should_fork(size * cost.MEMORY_COST)):
        pointers = destination.pointer(is_written=True), source.pointer()
        b.call("memory.copy", *pointers, bytes=size * source.buffer.type.bytes)
    else:
        for_each_element(b, [size], lambda i: destination.write(b, i, source.read(b, i)), "copy")


def _box(part: Node, corner: Sequence[Index], whole: Node) -> Callable[[Index], Index]:
    return lambda offset: index.flatten(
        [first + i for first, i in zip(corner, index.unflatten(offset, part.dims))], whole.dims
    )


def dynamic_update_slice(e: Elemental, node: Node, places: Sequence[Place], label: str) -> None:
    _, update, *starts = node.operands
    corner = [e.start(start, whole - part) for start, whole, part in zip(starts, node.dims, update.dims)]
    write(e, update, places[0], _box(update, corner, node), label)


def _corners(whole: Node) -> Iterator[tuple[Node, list[int]]]:
    """Where a concatenate or a pad puts each array."""
    if whole.opcode == "pad":
        yield whole.operands[0], [low for low, _, _ in whole["padding"]]
        return
    [along], start = whole["dimensions"], 0
    for part in whole.operands:
        yield part, [start * (d == along) for d in range(whole.rank)]
        start += part.dims[along]


def window_for(part: Node, whole: Node, memory: Memory) -> Window:
    operand, corner = next(pair for pair in _corners(whole) if unreshaped(pair[0]) is part)
    return Window(
        memory.buffer,
        memory.address(index.flatten(corner, whole.dims)),
        dims=operand.dims,
        outer_dims=whole.dims,
    )


def concatenate(e: Elemental, node: Node, places: Sequence[Place], label: str) -> None:
    for part, corner in _corners(node):
        if not isinstance(e.place(part), Window):
            write(e, part, places[0], _box(part, corner, node), label)


def pad(e: Elemental, node: Node, places: Sequence[Place], label: str) -> None:
    """Fills the margins, those of each dimension within the array's own stretch of the ones before."""
    concatenate(e, node, places, label)
    x, filler = node.operands
    lows = [low for low, _, _ in node["padding"]]
    for d, (low, high, _) in enumerate(node["padding"]):
        for start, size in ((0, low), (low + x.dims[d], high)):
            margin = build.broadcast(filler, (*x.dims[:d], size, *node.dims[d + 1 :]), ())
            write(
                e,
                margin,
                places[0],
                _box(margin, [*lows[:d], start, *[0] * (node.rank - d - 1)], node),
                label,
            )


def scatter(e: Elemental, node: Node, places: Sequence[Place], label: str) -> None:
    """Applies the windows in order. One that is even partly out of bounds is skipped whole."""
    b, count = e.b, len(places)
    target, indices, updates = node.operands[0], node.operands[count], node.operands[count + 1 :]
    shape, window_dims = updates[0].dims, node["update_window_dims"]
    batch_dims = other_dims(len(shape), window_dims)
    spanned = other_dims(target.rank, node["inserted_window_dims"], node["input_batching_dims"])
    window_sizes, batch_sizes = [shape[d] for d in window_dims], [shape[d] for d in batch_dims]
    extents = dict(zip(spanned, window_sizes))
    in_registers, is_single = isinstance(places[0], Registers), math.prod(batch_sizes) == 1
    is_unrolled = in_registers or updates[0].size <= cost.UNROLLED_INNER_EXTENT

    def apply_window(batch: Sequence[Index]) -> None:
        corner: list[Index] = [0] * target.rank
        vector_dim, fits = node["index_vector_dim"], []
        for d, source in zip(node["input_batching_dims"], node["scatter_indices_batching_dims"]):
            corner[d] = batch[source - (source > vector_dim)]
        for component, d in enumerate(node["scatter_dims_to_operand_dims"]):
            start = b.convert(
                e.value(indices, index_vector_offset(indices, vector_dim, batch, component)), S64
            )
            last = target.dims[d] - extents.get(d, 1)
            fits += [b.compare("GE", start, 0), b.compare("LE", start, last)]
            corner[d] = b.clamp(start, 0, last)
        is_inside = b.all_of(fits)

        def apply_element(offset: Index) -> None:
            inside = index.unflatten(offset, window_sizes)
            source = dict(zip(batch_dims, batch)) | dict(zip(window_dims, inside))
            moved = dict(zip(spanned, inside))
            where = index.flatten([first + moved.get(d, 0) for d, first in enumerate(corner)], target.dims)
            old = [place.current(b, where) for place in places]
            new = e.combine(
                node["to_apply"], old, [e.at(u, [source[d] for d in range(u.rank)]) for u in updates]
            )
            for place, before, after in zip(places, old, new):
                place.write(b, where, b.select(is_inside, after, before) if in_registers else after)

        for _ in [None] if in_registers else b.only_if(is_inside):
            if is_unrolled:
                for offset in range(math.prod(window_sizes)):
                    apply_element(offset)
            else:
                for_each_element(
                    b, window_sizes, apply_element, label if is_single else None, may_repeat=False
                )

    def apply_all() -> None:
        for item in b.loop(0, math.prod(batch_sizes), is_unrolled):
            apply_window(
                [b.name(i, 0, n - 1) for i, n in zip(index.unflatten(item, batch_sizes), batch_sizes)]
            )

    if is_unrolled or is_single:
        apply_all()
    else:
        with b.kernel("scatter", label, updates[0].size * cost.SCALAR_SLOWDOWN):
            apply_all()


def cumulative(e: Elemental, node: Node, places: Sequence[Place], label: str) -> None:
    b, count, along = e.b, len(places), node["dimension"]
    xs, dims = node.operands[:count], node.operands[0].dims
    initial = [e.value(init) for init in node.operands[count:]]
    # A running sum's error grows with its length, where XLA's, made as a tree, hardly does.
    is_long_sum = monoid(node["to_apply"]) == "add" and dims[along] > cost.LONG_RUNNING_SUM
    if xs[0].type.kind == "float" and monoid(node["to_apply"]):
        initial = [b.convert(initial[0], F64 if is_long_sum and xs[0].type is F32 else xs[0].type.compute)]

    def step(offset: Index, totals: Values) -> list[Value]:
        if node["reverse"]:
            offset += (dims[along] - 1 - 2 * index.unflatten(offset, dims)[along]) * math.prod(
                dims[along + 1 :]
            )
        elements = [b.convert(e.value(x, offset), total.type) for x, total in zip(xs, totals)]
        new = e.combine(node["to_apply"], *((elements, totals) if node["reverse"] else (totals, elements)))
        for place, x, total in zip(places, xs, new):
            place.write(b, offset, b.convert(total, x.type))
        return new

    if isinstance(places[0], Registers):
        running: dict[tuple[Index, ...], list[Value]] = {}
        for offset in range(xs[0].size):
            line = tuple(i for d, i in enumerate(index.unflatten(offset, dims)) if d != along)
            running[line] = step(offset, running.get(line, initial))
    else:
        reduction = Reduction(e, node["to_apply"], initial, step, lambda offset, totals: None)
        reduction.emit(dims, [along], label, may_repeat=True, in_order=True)


EMITTERS = {
    "concatenate": concatenate,
    "cumulative": cumulative,
    "dynamic-update-slice": dynamic_update_slice,
    "pad": pad,
    "scatter": scatter,
}
