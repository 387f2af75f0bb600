"""The elemental emitter. Each op is a generator from an index to a value, so fusion is composition.

An index is a row-major offset, which makes reshape and elementwise ops pass it on as it is. Convolution,
reduce-window and the smaller dots arrive here as a `reduce`, of products or of `windows`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aotxla.emitters.places import Memory, Place, Registers
from aotxla.hlo import index, positions, views
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.index import Index
from aotxla.hlo.internal import ELEMENTWISE, size_of
from aotxla.hlo.patterns import is_arg_extreme, monoid
from aotxla.hlo.types import PRED, S32, S64, TOKEN
from aotxla.loops.ir import Buffer, Value
from aotxla.loops.scalars import Scalars, is_additive_identity

NestedCall = Callable[[Computation, Sequence[Value]], list[Value]]


class Elemental:
    """Generates the elements of one computation's nodes."""

    def __init__(self, b: Scalars, call: NestedCall, constant: Callable[[Node], Buffer]) -> None:
        self.b = b
        self.call = call  # runs a computation on scalars
        self.places: dict[Node, Place] = {}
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
        value = self._generated.get((node, offset))
        if value is None or not value.block.is_open:
            place = self.place(node)
            value = place.read(self.b, offset) if place else self.generate(node, offset)
            self._generated[node, offset] = value
        return value

    def give(self, nodes: Sequence[Node], offset: Index, values: Sequence[Value]) -> None:
        """Elements that the loops of a reduce or a product have computed."""
        self._generated.update(((node, offset), value) for node, value in zip(nodes, values))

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

    def iota(self, node: Node, offset: Index) -> Value:
        dimension = node["iota_dimension"]
        counter = S32 if node.dims[dimension] < 1 << 31 else S64
        is_native = node.type.is_integer and node.type.compute is node.type
        number = self.b.integer(
            index.unflatten(offset, node.dims)[dimension], node.type if is_native else counter
        )
        return self.b.convert(number, node.type)

    def size(self, node: Node) -> Value:
        value = self.b.size(size_of(node))
        return (
            self.b.convert(self.b.integer(value, S64), node.type)
            if node.type is PRED
            else self.b.integer(value, node.type)
        )

    def piecewise(self, node: Node, offset: Index) -> Value:
        """Concatenate, pad and dynamic-update-slice: reads each array that it may be from, and selects."""
        b = self.b
        first, *others = positions.pieces(node, offset, self.start)
        value = self.value(first.array, first.offset(b.clamp))
        for piece in others:
            tests = [b.is_nonnegative(i) for i in piece.nonnegative]
            inside = b.all_of([*tests, *map(b.is_zero, piece.zero(b.clamp))])
            if inside.op != "constant" or inside.detail:
                value = b.select(inside, self.value(piece.array, piece.offset(b.clamp)), value)
        return value

    def gather(self, node: Node, offset: Index) -> Value:
        return self.value(node.operands[0], positions.gathered(node, offset, self.start))

    def map(self, node: Node, offset: Index) -> Value:
        return self.call(node["to_apply"], [self.value(x, offset) for x in node.operands])[0]

    def reduce(self, node: Node, offset: Index) -> list[Value]:
        """Unrolled. The results of a variadic reduce are computed together."""
        count, combiner = len(node.operands) // 2, node["to_apply"]
        # A tree is shallower, but a chain of sums fuses with its products, and rounds as XLA's does.
        is_tree = monoid(combiner) in ("maximum", "minimum") or is_arg_extreme(combiner)
        terms = [[self.value(init) for init in node.operands[count:]]]
        for term in positions.reduced(node, offset):
            terms.append([self.value(x, term) for x in node.operands[:count]])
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
            if opcode == "add" and elements[0].op == "fma" and is_additive_identity(elements[0].operands[2]):
                return [self.b.op("fma", *elements[0].operands[:2], *totals)]
            return [self.b.op(opcode, *totals, *elements)]
        return self.call(combiner, [*totals, *elements])


_GENERATORS: dict[str, Callable[[Elemental, Node, Index], Value]] = {
    "concatenate": Elemental.piecewise,
    "dynamic-update-slice": Elemental.piecewise,
    "gather": Elemental.gather,
    "iota": Elemental.iota,
    "map": Elemental.map,
    "pad": Elemental.piecewise,
    "reduce": lambda elemental, node, offset: elemental.reduce(node, offset)[0],
    "size": lambda elemental, node, offset: elemental.size(node),
    "undefined": lambda elemental, node, offset: elemental.b.constant(0, node.type),
}
