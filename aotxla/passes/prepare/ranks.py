"""Turns the collectives of a module for MPI into effects, which flattening puts in one order for all ranks.

Whatever MPI would not do as HLO means it is done here, in ordinary ops round the message.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from aotxla.hlo import build, internal, types
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.inference import refuse
from aotxla.hlo.messages import Collective, FinishPermute, Kind, Message, Rank, StartPermute
from aotxla.hlo.ops import COLLECTIVES
from aotxla.hlo.patterns import monoid
from aotxla.hlo.ranks import Lists, Ranks
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import PRED, S32, TOKEN, U8, U32
from aotxla.passes.rewrite import WithEffects, map_nodes

_CONTROL_FLOW = ("call", "conditional", "fusion", "while")
_IDS = ("partition-id", "replica-id")
_ON_PREDS = {"add": "or", "maximum": "or", "minimum": "and", "multiply": "and"}


def with_messages(module: Module) -> Module:
    @cache
    def changed(computation: Computation) -> Computation:
        return map_nodes(computation, change, changed)

    def change(old: Node, new: dict[Node, Node]) -> Node | WithEffects:
        if old.opcode in COLLECTIVES or old.opcode in _IDS:
            expansion = _Expansion(new[old], module.ranks)
            return WithEffects(expansion.value(), tuple(expansion.effects))
        if old.opcode not in _CONTROL_FLOW and any(changed(c) is not c for c in old.callees()):
            problem = f"%{old.name} applies a computation that involves other devices to each element"
            refuse(old, problem, "Move the collective or the id out of it.")
        return new[old]

    return replace(module, entry=changed(module.entry))


class _Expansion:
    def __init__(self, node: Node, ranks: Ranks) -> None:
        self.node, self.ranks = node, ranks
        self.effects: list[Node] = []

    def value(self) -> Node:
        node = self.node
        if node.opcode in _IDS:
            opcode = "divide" if node.opcode == "replica-id" else "remainder"
            return build.elementwise(opcode, self.rank(), self.ranks.partitions)
        results = list(self.results())
        value = build.tuple_of(results) if node.shape.is_tuple else results[0]
        if value.shape != node.shape or len(results) != len(node.operands):
            detail = (
                f"It is declared {node.shape}, but gives {build.results_shape([x.shape for x in results])}."
            )
            refuse(node, f"%{node.name} has the wrong shape", detail)
        return value

    def results(self) -> Iterator[Node]:
        node = self.node
        if any(x.shape.bounded for x in node.operands):
            refuse(node, f"%{node.name} sends an array of a size that varies", "Pad it to its bound first.")
        match node.opcode:
            case "collective-permute":
                yield from map(self.permute, node.operands)
            case "all-to-all" if not node["dimensions"]:
                yield from self.exchange_operands()
            case "all-gather" | "all-reduce" | "all-to-all" | "collective-broadcast" | "reduce-scatter":
                yield from map(getattr(self, node.opcode.replace("-", "_")), node.operands)
            case _:
                remedy = "Use all-reduce, or an all-to-all of padded parts."
                refuse(node, f"{node.opcode} over several devices is not supported", remedy)

    # Messages

    def send(self, action: Message, operands: Sequence[Node], dims: Sequence[int]) -> Node:
        shape = Shape(operands[0].type if operands else U32, tuple(dims))
        if not shape.size:
            return build.full(dims, 0, shape.type)
        effect = internal.effect(action, Node("after-all", (), Shape(TOKEN)), operands, [shape])
        effect.name, effect.origin = self.node.name, self.node.origin
        self.effects += [effect] if operands else []
        return build.element(effect, 1)

    def rank(self) -> Node:
        return self.send(Rank(), [], ())

    def checked_ids(self, lists: Lists, distinct: Sequence[Sequence[int]]) -> Lists:
        """The lists as ranks, given that no id may be twice in any of `distinct`."""
        node, count = self.node, self.ranks.id_count(self.node.attributes)
        for ids in distinct:
            if stray := [id for id in ids if not 0 <= id < count]:
                detail = (
                    f"Its ids are below {count}. Give the module its replica_count or num_partitions; "
                    "only a collective with a channel_id can cross partitions."
                )
                refuse(node, f"%{node.name} names device {stray[0]}, which the module does not have", detail)
            if len(set(ids)) < len(ids):
                refuse(node, f"%{node.name} names a device twice", "Each may take part only once.")
        return self.ranks.of_ids(node.attributes, lists)

    def groups(self) -> Lists:
        ids = self.node["replica_groups"] or (tuple(range(self.ranks.id_count(self.node.attributes))),)
        if not all(ids):
            refuse(self.node, f"%{self.node.name} has an empty group", "Remove it.")
        return self.checked_ids(ids, [[id for group in ids for id in group]])

    def group_size(self) -> int:
        size, *others = set(map(len, self.groups()))
        if others:
            refuse(self.node, f"the groups of %{self.node.name} differ in size", "Its shape allows only one.")
        return size

    def dimension(self, x: Node) -> int:
        dimensions = self.node["dimensions"]
        if len(dimensions) != 1 or not 0 <= dimensions[0] < x.rank:
            refuse(self.node, f"%{self.node.name} has the wrong dimensions", f"Name one of {x.shape}.")
        return int(dimensions[0])

    def split(self, x: Node) -> Node:
        """With a leading dimension that has a part for each rank of a group."""
        d, size = self.dimension(x), self.group_size()
        if x.dims[d] % size:
            problem = f"%{self.node.name} cannot divide {x.shape} among {size} devices"
            refuse(self.node, problem, f"Dimension {d} must be a multiple of that.")
        parts = build.reshape(x, (*x.dims[:d], size, x.dims[d] // size, *x.dims[d + 1 :]))
        return build.transpose(parts, (d, *range(d), *range(d + 1, parts.rank)))

    def joined(self, parts: Node, d: int) -> Node:
        size, *dims = parts.dims
        dims[d] *= size
        return build.reshape(build.transpose(parts, (*range(1, d + 1), 0, *range(d + 1, parts.rank))), dims)

    def collective(self, kind: Kind, x: Node, groups: Lists, combiner: str = "") -> Node:
        dims = {"all-gather": (len(groups[0]), *x.dims), "reduce-scatter": x.dims[1:]}.get(kind, x.dims)
        if len(groups) == self.ranks.count:  # each rank is alone
            return build.reshape(x, dims)
        return self.send(Collective(kind, tuple(sorted(groups)), combiner), [x], dims)

    # Each collective, of one operand

    def permute(self, x: Node) -> Node:
        ids = self.node["source_target_pairs"]
        if any(len(pair) != 2 for pair in ids):
            refuse(self.node, f"%{self.node.name} has a list that is no pair", "Each is {source,target}.")
        if not ids:
            return build.full(x.dims, 0, x.type)
        inbox = self.send(StartPermute(tuple(sorted(self.checked_ids(ids, [*zip(*ids)])))), [x], x.dims)
        return self.send(FinishPermute(), [x, inbox], x.dims)

    def collective_broadcast(self, x: Node) -> Node:
        return self.collective("broadcast", x, self.groups())

    def all_gather(self, x: Node) -> Node:
        self.group_size()
        return self.joined(self.collective("all-gather", x, self.groups()), self.dimension(x))

    def all_to_all(self, x: Node) -> Node:
        return self.joined(self.collective("all-to-all", self.split(x), self.groups()), self.dimension(x))

    def exchange_operands(self) -> Iterator[Node]:
        node, size = self.node, self.group_size()
        if len(node.operands) != size or len({x.shape for x in node.operands}) > 1:
            refuse(node, f"%{node.name} has the wrong operands", f"It takes {size}, all of one shape.")
        received = self.collective("all-to-all", build.stack(node.operands, 0), self.groups())
        return (
            build.reshape(build.slice_along(received, 0, n, n + 1), received.dims[1:]) for n in range(size)
        )

    def reduce_scatter(self, x: Node) -> Node:
        return self.reduced("reduce-scatter", self.split(x))

    def all_reduce(self, x: Node) -> Node:
        return self.reduced("all-reduce", x)

    # Reductions

    def reduced(self, kind: Kind, x: Node) -> Node:
        combiner: Computation = self.node["to_apply"]
        scalar = combiner.root.shape
        if not scalar.is_array or scalar.dims or [p.shape for p in combiner.parameters] != [scalar] * 2:
            problem = f"%{self.node.name} cannot combine by %{combiner.name}"
            refuse(self.node, problem, "That must take two scalars of one type, and return a third.")
        groups, given, x = self.groups(), x.type, build.convert(x, scalar.type)
        if opcode := monoid(combiner):
            opcode = _ON_PREDS.get(opcode, opcode) if x.type is PRED else opcode
            result = _decoded(self.collective(kind, _encoded(x, opcode), groups, opcode), opcode, x.type)
        elif kind == "reduce-scatter":
            result = _folded(self.collective("all-to-all", x, groups), combiner)
        else:
            result = self.all_reduce_by_parts(x, groups)
        return build.convert(result, given)

    def all_reduce_by_parts(self, x: Node, groups: Lists) -> Node:
        """Each rank of a group combines a part of the elements, in the group's order, and all gather them."""
        sizes = np.zeros(self.ranks.count, np.int32)
        for group in groups:
            sizes[list(group)] = len(group)
        result = None
        for size in sorted(set(map(len, groups))):
            alike = tuple(group for group in groups if len(group) == size)
            padded = build.pad_along(build.reshape(x, (x.size,)), 0, 0, 0, -x.size % size)
            parts = self.collective("all-to-all", build.reshape(padded, (size, padded.size // size)), alike)
            whole = self.collective("all-gather", _folded(parts, self.node["to_apply"]), alike)
            own = build.reshape(build.slice_along(build.reshape(whole, padded.dims), 0, 0, x.size), x.dims)
            if result is not None:
                own_size = build.reshape(build.dynamic_slice(build.constant(sizes), [self.rank()], (1,)), ())
                own = build.select(build.compare("EQ", own_size, size), own, result)
            result = own
        assert result is not None
        return result


def _folded(parts: Node, combiner: Computation) -> Node:
    """Combines along the first dimension, from left to right. `reduce` would need an identity."""
    count, *dims = parts.dims
    state = tuple_shape([Shape(S32), Shape(parts.type, tuple(dims)), Shape(parts.type, parts.dims)])

    def part(parts: Node, number: Node) -> Node:
        starts = [number, *(build.constant(0, S32) for _ in dims)]
        return build.reshape(build.dynamic_slice(parts, starts, (1, *dims)), dims)

    def step(carried: Node) -> Node:
        number, total, parts = build.elements(carried)
        total = build.map_over(combiner, [total, part(parts, number)])
        return build.tuple_of([build.add(number, 1), total, parts])

    initial = build.tuple_of([build.constant(1, S32), part(parts, build.constant(0, S32)), parts])
    callees = {
        "condition": build.function(
            "more", [state], lambda x: build.compare("LT", build.element(x, 0), count)
        ),
        "body": build.function("combine", [state], step),
    }
    return build.element(Node("while", (initial,), state, callees), 1)


def _encoded(x: Node, opcode: str) -> Node:
    """As a type on which every MPI has the op with HLO's meaning.

    Sums of integers are unsigned and wide, since they must wrap and Open MPI saturates narrow ones. Extremes
    are of signed integers, since MPI's own may drop a NaN, and some compare unsigned ones as signed.
    """
    if x.type is PRED:
        return build.convert(x, U8)
    x = build.convert(x, x.type.compute)
    if opcode not in ("maximum", "minimum"):
        return build.convert(x, types.unsigned(max(x.type.bits, 32))) if x.type.is_integer else x
    keys = _flipped(build.bitcast_convert(x, types.signed(x.type.bits)), x.type)
    if x.type.is_integer:
        return keys
    winner = keys.type.limits.max if opcode == "maximum" else keys.type.limits.min
    return build.select(build.compare("NE", x, x), winner, keys)  # either is the key of some NaN


def _decoded(x: Node, opcode: str, type: types.ElementType) -> Node:
    if opcode in ("maximum", "minimum"):
        x = build.bitcast_convert(_flipped(x, type.compute), type.compute)
    return build.convert(x, type)


def _flipped(bits: Node, type: types.ElementType) -> Node:
    """Turns the bits of that type into integers of the same order, and back."""
    if type.kind == "unsigned":
        return build.xor(bits, bits.type.limits.min)
    if type.kind == "float":
        return build.select(build.compare("LT", bits, 0), build.xor(bits, bits.type.limits.max), bits)
    return bits
