"""The elemental emitter. Each op is a generator from an index to a value, so fusion is composition.

An index is a row-major offset, which makes reshape and elementwise ops pass it on as it is. Convolution,
reduce-window and the smaller dots arrive here as a `reduce`, of products or of `windows`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aotxla.emitters.places import Memory, Place, Registers
from aotxla.hlo import index, views
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index
from aotxla.hlo.internal import ELEMENTWISE
from aotxla.hlo.patterns import is_arg_extreme, monoid
from aotxla.hlo.shapes import other_dims
from aotxla.hlo.types import S32, S64, TOKEN
from aotxla.loops.ir import Buffer, Value
from aotxla.loops.scalars import Scalars
from aotxla.targets import cost

NestedCall = Callable[[Computation, Sequence[Value]], list[Value]]


class Elemental:
    """Generates the elements of one computation's nodes."""

    def __init__(self, b: Scalars, call: NestedCall, constant: Callable[[Node], Buffer]) -> None:
        self.b = b
        self.call = call  # runs a computation on scalars
        self.places: dict[Node, Place] = {}
        # The element of a reduce or a product that its loops have reached.
        self.finished: dict[Node, Value] = {}
        self._constant = constant
        self._generated: dict[tuple[Node, Index], Value] = {}

    def place(self, node: Node) -> Place | None:
        node = views.unreshaped(node)
        if node.opcode == "constant" and node not in self.places:
            self.places[node] = Memory(self._constant(node))
        return self.places.get(node)

    def stored(self, node: Node) -> Memory:
        """The memory of a value that the plan says is whole."""
        place = self.place(node)
        assert place is not None, node
        return place.stored(self.b)

    def elements(self, node: Node) -> list[Value]:
        place = self.place(node)
        if isinstance(place, Registers):
            return place.values
        return [] if node.type is TOKEN else [self.value(node, offset) for offset in range(node.size)]

    def value(self, node: Node, offset: Index = 0) -> Value:
        while node.opcode == "reshape":
            node = node.operands[0]
        if node in self.finished:
            return self.finished[node]
        value = self._generated.get((node, offset))
        if value is None or not value.block.is_open:
            place = self.place(node)
            value = place.read(self.b, offset) if place else self.generate(node, offset)
            self._generated[node, offset] = value
        return value

    def generate(self, node: Node, offset: Index) -> Value:
        if node.opcode in views.VIEWS:
            return self.value(node.operands[0], views.operand_offset(node, offset, self.start))
        if node.opcode == "store":
            return self.value(node.operands[0], offset)
        if node.opcode in ELEMENTWISE:
            operands = [self.value(x, offset) for x in node.operands]
            return self.b.apply(node.opcode, operands, node.type, node.attributes)
        return _GENERATORS[node.opcode](self, node, offset)

    def start(self, node: Node, limit: int, offset: Index = 0) -> Index:
        """A start index from data, clamped so that the slice fits."""
        return self.b.clamp(self.integer(node, offset), 0, limit) if limit else 0

    def integer(self, node: Node, offset: Index) -> Value:
        value = self.value(node, offset)
        return self.b.convert(value, value.type.compute)

    def at(self, node: Node, position: Sequence[Index]) -> Value:
        return self.value(node, index.flatten(position, node.dims))

    def nearest(self, node: Node, position: Sequence[Index]) -> Value:
        """An element that a select may discard: its position is moved inside the array first."""
        return self.at(node, [self.b.clamp(i, 0, size - 1) for i, size in zip(position, node.dims)])

    def iota(self, node: Node, offset: Index) -> Value:
        dimension = node["iota_dimension"]
        counter = S32 if node.dims[dimension] < 1 << 31 else S64
        is_native = node.type.is_integer and node.type.compute is node.type
        number = self.b.integer(
            index.unflatten(offset, node.dims)[dimension], node.type if is_native else counter
        )
        return self.b.convert(number, node.type)

    def pad(self, node: Node, offset: Index) -> Value:
        x, filler = node.operands
        inside, position = [], []
        for i, (low, _, gap), size in zip(index.unflatten(offset, node.dims), node["padding"], x.dims):
            last = (size - 1) * (gap + 1)
            inside += [self.b.is_nonnegative(i - low), self.b.is_nonnegative(last + low - i)]
            spread = self.b.clamp(i - low, 0, last)
            inside.append(self.b.is_zero(spread % (gap + 1)))
            position.append(spread // (gap + 1))
        return self.choose(self.b.all_of(inside), lambda: self.at(x, position), lambda: self.value(filler))

    def choose(self, condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        if condition.op == "constant":
            return if_true() if condition.detail else if_false()
        return self.b.select(condition, if_true(), if_false())

    def concatenate(self, node: Node, offset: Index) -> Value:
        [along], position = node["dimensions"], list(index.unflatten(offset, node.dims))
        value = None
        for part in node.operands:
            low, high = index.bounds(position[along])
            if high >= 0 and low < part.dims[along]:
                element = self.nearest(part, position)
                is_reached = self.b.is_nonnegative(position[along], is_seam=True)
                value = element if value is None else self.b.select(is_reached, element, value)
            position[along] -= part.dims[along]
        assert value is not None
        return value

    def dynamic_update_slice(self, node: Node, offset: Index) -> Value:
        x, update, *starts = node.operands
        corner = (self.start(start, whole - part) for start, whole, part in zip(starts, x.dims, update.dims))
        position = [i - first for i, first in zip(index.unflatten(offset, node.dims), corner)]
        inside: list[Value] = []
        for i, size in zip(position, update.dims):
            inside += [self.b.is_zero(i)] if size == 1 else map(self.b.is_nonnegative, (i, size - 1 - i))
        return self.choose(
            self.b.all_of(inside), lambda: self.nearest(update, position), lambda: self.value(x, offset)
        )

    def gather(self, node: Node, offset: Index) -> Value:
        x, indices = node.operands
        at = index.unflatten(offset, node.dims)
        batch = [at[d] for d in other_dims(node.rank, node["offset_dims"])]
        position: list[Index] = [0] * x.rank
        sliced = other_dims(x.rank, node["collapsed_slice_dims"], node["operand_batching_dims"])
        for d, source in zip(sliced, node["offset_dims"]):
            position[d] = at[source]
        vector_dim = node["index_vector_dim"]
        for d, source in zip(node["operand_batching_dims"], node["start_indices_batching_dims"]):
            position[d] = batch[source - (source > vector_dim)]
        for component, d in enumerate(node["start_index_map"]):
            where = index_vector_offset(indices, vector_dim, batch, component)
            position[d] += self.start(indices, x.dims[d] - max(1, node["slice_sizes"][d]), where)
        return self.at(x, position)

    def map(self, node: Node, offset: Index) -> Value:
        return self.call(node["to_apply"], [self.value(x, offset) for x in node.operands])[0]

    def reduce(self, node: Node, offset: Index) -> list[Value]:
        """Unrolled. The results of a variadic reduce are computed together."""
        count = len(node.operands) // 2
        dims, reduced = node.operands[0].dims, sorted(node["dimensions"])
        kept = other_dims(len(dims), reduced)
        position = dict(zip(kept, index.unflatten(offset, [dims[d] for d in kept])))
        sizes, combiner = [dims[d] for d in reduced], node["to_apply"]
        # A tree is shallower, but a chain of sums fuses with its products, and rounds as XLA's does.
        is_tree = monoid(combiner) in ("maximum", "minimum") or is_arg_extreme(combiner)
        terms = [[self.value(init) for init in node.operands[count:]]]
        for term in range(cost.terms(node)):
            position |= zip(reduced, index.unflatten(term, sizes))
            terms.append([self.at(x, [position[d] for d in range(len(dims))]) for x in node.operands[:count]])
            if not is_tree:
                terms = [self.combine(combiner, *terms)]
        # The initial value goes in last, or the tree would be a level deeper for a power of two.
        return (
            self.combine(combiner, terms[0], self.combine_as_tree(combiner, terms[1:]))
            if is_tree
            else terms[0]
        )

    def combine_as_tree(self, combiner: Computation, terms: Sequence[Sequence[Value]]) -> list[Value]:
        half = len(terms) // 2
        if not half:
            return list(terms[0])
        return self.combine(
            combiner, *(self.combine_as_tree(combiner, side) for side in (terms[:half], terms[half:]))
        )

    def combine(
        self, combiner: Computation, totals: Sequence[Value], elements: Sequence[Value]
    ) -> list[Value]:
        if opcode := monoid(combiner):
            return [self.b.op(opcode, *totals, *elements)]
        return self.call(combiner, [*totals, *elements])


def index_vector_offset(indices: Node, vector_dim: int, batch: Sequence[Index], component: int) -> Index:
    """Where a gather or a scatter finds one component of a start index."""
    position = [*batch[:vector_dim], component, *batch[vector_dim:]] if vector_dim < indices.rank else batch
    return index.flatten(position, indices.dims)


_GENERATORS: dict[str, Callable[[Elemental, Node, Index], Value]] = {
    "concatenate": Elemental.concatenate,
    "dynamic-update-slice": Elemental.dynamic_update_slice,
    "gather": Elemental.gather,
    "iota": Elemental.iota,
    "map": Elemental.map,
    "pad": Elemental.pad,
    "reduce": lambda elemental, node, offset: elemental.reduce(node, offset)[0],
}
