"""The ops that write part of an array at a time: updates, scatter, concatenate, pad and cumulative."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from aotxla.emitters.elemental import Elemental
from aotxla.emitters.extents import packed
from aotxla.emitters.nest import for_each_element
from aotxla.emitters.places import Argument, Dense, Memory, Registers, Tile, Window, Writable
from aotxla.emitters.reduce import Reduction, Values
from aotxla.hlo import index, positions
from aotxla.hlo.graph import Node
from aotxla.hlo.index import Index
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S64
from aotxla.hlo.views import unreshaped
from aotxla.loops.ir import Value
from aotxla.loops.label import Label
from aotxla.loops.scalars import Scalars
from aotxla.plan.schedule.moves import schedule_copy
from aotxla.plan.schedule.records import Nest, Scatter
from aotxla.plan.steps import Step
from aotxla.targets import cost


def write(
    e: Elemental,
    source: Node,
    place: Writable,
    nest: Nest | None,
    where: Callable[[Index], Index],
    label: Label,
) -> None:
    """Stores each element of `source` at the offset that `where` makes of its own."""
    if nest:
        for_each_element(e.b, nest, lambda i: place.write(e.b, where(i), e.value(source, i)), label)
    else:
        for offset, value in enumerate(e.elements(source)):
            place.write(e.b, where(offset), value)


def copy(b: Scalars, destination: Memory, source: Memory | Argument, shape: Shape) -> None:
    """Of the elements within the shape's extents."""
    is_window = isinstance(destination, Window)
    box = shape if is_window or shape.extents else Shape(shape.type, (shape.size,))
    outer_dims = destination.outer_dims if isinstance(destination, Window) else box.dims
    is_plain = isinstance(source, Memory) and not isinstance(destination, Dense | Tile)
    if nest := schedule_copy(b.target, box, outer_dims, not b.block.is_in_kernel, may_call=is_plain):
        for_each_element(b, nest, lambda i: destination.write(b, i, source.read(b, i)), Label(("copy",)))
    else:
        b.call(
            "memory.copy", destination.pointer(is_written=True), source.stored(b).pointer(), bytes=shape.bytes
        )


def spread_argument(b: Scalars, argument: Argument) -> Memory:
    shape, buffer = argument.shape, argument.buffer
    memory = Memory(b.temporary(shape.type, shape.size, "padded"))

    def move(offset: Index) -> None:
        memory.write(b, offset, b.load_unchanging(buffer, packed(b, offset, shape, may_be_outside=False)))

    nest = schedule_copy(b.target, shape, shape.dims, may_fork=True, may_call=False)
    assert nest is not None
    for_each_element(b, nest, move, Label(("copy",)))
    return memory


def _write_box(
    e: Elemental, step: Step, part: Node, corner: Sequence[Index], place: Writable, label: Label
) -> None:
    first, dims = index.flatten(corner, step.node.dims), step.node.dims
    write(
        e, part, place, step.writes.get(part), lambda i: first + positions.within(i, part.dims, dims), label
    )


def dynamic_update_slice(e: Elemental, step: Step, places: Sequence[Writable], label: Label) -> None:
    _, update, *starts = step.node.operands
    corner = [e.start(start, whole - part) for start, whole, part in zip(starts, step.node.dims, update.dims)]
    _write_box(e, step, update, corner, places[0], label)


def window_for(part: Node, whole: Node, memory: Memory) -> Window:
    operand, corner = next(pair for pair in positions.corners(whole) if unreshaped(pair[0]) is part)
    base = memory.address(index.flatten(corner, whole.dims))
    return Window(memory.buffer, base, dims=operand.dims, outer_dims=whole.dims)


def assemble(e: Elemental, step: Step, places: Sequence[Writable], label: Label) -> None:
    """Writes what of a concatenate or a pad other steps have not."""
    for part, corner in (*positions.corners(step.node), *step.margins):
        if not isinstance(e.place(part), Window):
            _write_box(e, step, part, corner, places[0], label)


def scatter(e: Elemental, step: Step, places: Sequence[Writable], label: Label) -> None:
    """Applies the windows one by one. One that is even partly out of bounds is skipped whole."""
    b, node, schedule, windows = e.b, step.node, step.schedule, positions.Scattering(step.node)
    assert schedule is None or isinstance(schedule, Scatter)
    in_registers, owned = isinstance(places[0], Registers), schedule.owned if schedule else None

    def own_rows(last: int) -> tuple[Value, Value]:
        """The first and the last that this call may write."""
        assert share
        first, limit = (item * (last + 1) // share.items for item in items)
        return b.integer(first, S64), b.integer(limit - 1, S64)

    def apply_window(batch: Sequence[Index]) -> None:
        corner, vector_dim, starts = windows.batched_corner(batch), node["index_vector_dim"], {}
        for component, d in enumerate(node["scatter_dims_to_operand_dims"]):
            at = positions.start_component(windows.indices, vector_dim, batch, component)
            starts[d] = (
                b.convert(e.value(windows.indices, at), S64),
                windows.target.dims[d] - windows.extents[d],
            )
        tests = []
        for d, (x, last) in starts.items():
            lowest, highest = own_rows(last) if d == owned else (0, last)
            tests += [b.compare("GE", x, lowest), b.compare("LE", x, highest)]
        is_inside = b.all_of(tests)

        def apply_element(offset: Index) -> None:
            where = windows.destination(corner, offset)
            old = [place.current(b, where) for place in places]
            new = e.combine(
                node["to_apply"], old, [e.value(x, windows.source(batch, offset)) for x in windows.updates]
            )
            for place, before, after in zip(places, old, new):
                place.write(b, where, b.select(is_inside, after, before) if in_registers else after)

        for _ in [None] if in_registers else b.only_if(is_inside):
            for d, (start, last) in starts.items():
                corner[d] = b.clamp(start, 0, last, is_inside=not in_registers)
            if schedule and schedule.window:
                for_each_element(b, schedule.window, apply_element, None if schedule.share else label)
            else:
                for offset in range(math.prod(windows.window_sizes)):
                    apply_element(offset)

    def apply_all(outer: Sequence[Index]) -> None:
        if len(outer) == len(windows.batch_sizes):
            apply_window(outer)
            return
        size, real = windows.batch.dims[len(outer)], windows.batch.real_dims[len(outer)]
        if (owned, len(outer)) in windows.batch_dims.items():
            for i in b.loop(*items):
                apply_all([*outer, i])
            return
        streams = schedule.streams if schedule and len(outer) == len(windows.batch_sizes) - 1 else 1
        length = size // streams
        for i in b.loop(0, b.size(real, 0, length) if schedule else length, is_unrolled=schedule is None):
            for stream in range(streams):
                apply_all([*outer, i + stream * length])
        for i in range(streams * length, size):
            apply_all([*outer, i])

    share = schedule and schedule.share
    with b.kernel("scatter", label, share) if share else nullcontext((0, 1)) as items:
        apply_all([])


def cumulative(e: Elemental, step: Step, places: Sequence[Writable], label: Label) -> None:
    b, node, count, along = e.b, step.node, len(places), step.node["dimension"]
    xs, dims = node.operands[:count], node.operands[0].dims
    initial = [e.value(init) for init in node.operands[count:]]
    initial[0] = b.convert(initial[0], cost.running_type(node))

    def advance(offset: Index, totals: Values) -> list[Value]:
        if node["reverse"]:
            real = (
                dims[along] if isinstance(places[0], Registers) else node.shape.elements[0].real_dims[along]
            )
            at = index.unflatten(offset, dims)[along]
            mirrored = b.name(b.size(real, 1, dims[along]) - 1 - at, 0, dims[along] - 1)
            b.note_at_most(mirrored, real - 1)
            offset += (mirrored - at) * math.prod(dims[along + 1 :])
        elements = [b.convert(e.value(x, offset), total.type) for x, total in zip(xs, totals)]
        new = e.combine(node["to_apply"], *((elements, totals) if node["reverse"] else (totals, elements)))
        for place, x, total in zip(places, xs, new):
            place.write(b, offset, b.convert(total, x.type))
        return new

    if isinstance(places[0], Registers):
        running: dict[tuple[Index, ...], list[Value]] = {}
        for offset in range(xs[0].size):
            line = tuple(i for d, i in enumerate(index.unflatten(offset, dims)) if d != along)
            running[line] = advance(offset, running.get(line, initial))
    else:
        assert isinstance(step.schedule, Nest)
        Reduction(e, node["to_apply"], initial, advance, lambda offset, totals: None).emit(
            step.schedule, label
        )


EMITTERS = {
    "concatenate": assemble,
    "cumulative": cumulative,
    "dynamic-update-slice": dynamic_update_slice,
    "pad": assemble,
    "scatter": scatter,
}
