"""sort and topk, specialised to their comparator. Every sort is stable.

Nearly every comparator compares the same function of its two sides. That function is computed once for
each element, as an unsigned key in the same order, and the routines of templates/routines/sort.c.j2 sort by
keys without a branch on the data. Any other comparator gets a merge sort that calls it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from aotxla.errors import Error
from aotxla.hlo import build, internal, types
from aotxla.hlo.graph import Computation, Node, postorder
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, other_dims
from aotxla.hlo.types import F32, S32, U8, U32, U64
from aotxla.passes.rewrite import Rules, inline, rewrite

RULES = Rules()

_LONGEST_EXCHANGED = 4  # rows up to this length are sorted by selects, which fuse and stay in registers
_LONGEST_RANKED = 32  # up to this, comparing all pairs in vectors is quicker than a network..
_LONGEST_WIDE_RANKED = 128  # ..or than the two that 64-bit keys take
_LONGEST_NETWORK = 8192  # past this it leaves the nearest cache, and a radix sort is quicker
_ELEMENTS_PER_KEPT = 32  # topk keeps a heap if the row is so many times longer than k, and else sorts it
_WIDE_ELEMENTS_PER_KEPT = 4  # the same for 64-bit keys, which are far slower to sort
# Up to this, topk ranks the keys within a bound. Those are 256 at most, whose places the narrowest key holds.
_LONGEST_FILTERED = 512
_RANKED = 16  # side by side
_LONGEST_ROW = 2**31 - 1


class _Key(NamedTuple):
    """What a comparator orders by: `value` is a node of it that depends on the left side alone."""

    value: Node
    is_total: bool
    is_descending: bool


@RULES("sort")
def expand_sort(node: Node) -> Node:
    (dimension,) = node["dimensions"]
    results = list(node.operands)
    if results[0].size > 0 and results[0].dims[dimension] > 1:
        order = (*other_dims(results[0].rank, [dimension]), dimension)
        rows = [build.transpose(x, order) for x in results]
        _check_length(node, rows[0])
        results = [build.transpose(x, build.inverse(order)) for x in _sort_rows(rows, node["to_apply"])]
    return build.tuple_of(results) if node.shape.is_tuple else results[0]


@RULES("topk")
def expand_topk(node: Node) -> Node:
    return _top(node, node["largest"])


@RULES("custom-call")
def expand_topk_call(node: Node) -> Node | None:
    if node["custom_call_target"] != "TopK":
        return None
    match node.operands, node.shape.elements:
        case [x], [values, indices] if x.type.kind != "complex" and 0 < len(values.dims) == x.rank:
            dims = (*x.dims[:-1], min(values.dims[-1], x.dims[-1]))
            if (values, indices) == (Shape(x.type, dims), Shape(S32, dims)):
                return _top(node, largest=True)
    detail = "it takes one real array [.., n], and returns its values and s32 indices [.., k], where k <= n"
    raise Error(describe(node.origin, f"TopK cannot return {node.shape} from these operands", detail))


def _top(node: Node, largest: bool) -> Node:
    (x,) = node.operands
    values, indices = node.shape.elements
    if values.size == 0:
        return build.tuple_of(build.full(shape.dims, 0, shape.type) for shape in (values, indices))
    _check_length(node, x)

    keys = unsigned_keys(x, is_total=True, is_descending=largest)
    n, k = x.dims[-1], values.dims[-1]
    is_wide = keys.type is U64 and n > 2 * _LONGEST_RANKED
    columns = math.ceil(2 * k / _RANKED) * _RANKED
    if columns <= _LONGEST_RANKED and 2 * columns <= n <= _LONGEST_FILTERED:
        scratch = Shape(keys.type, (n + _RANKED,)), Shape(S32, (n,)), Shape(S32, (n,))
        sizes = ("key", keys.type), ("n", n), ("k", k), ("columns", columns), ("width", _RANKED)
        function = internal.Routine("sort.few_smallest", sizes, 16 * n + 4 * columns**2, scratch=scratch)
        order = _on_rows(function, [keys], Shape(S32, values.dims))
    elif n >= (_WIDE_ELEMENTS_PER_KEPT if is_wide else _ELEMENTS_PER_KEPT) * k:
        arguments = (("key", keys.type), ("n", n), ("k", k))
        function = internal.Routine(
            "sort.smallest", arguments, 2 * n + 64 * k * n.bit_length(), scratch=(Shape(keys.type, (k,)),)
        )
        order = _on_rows(function, [keys], Shape(S32, values.dims))
    else:
        order = build.slice_along(_order([keys]), -1, 0, k)
    return build.tuple_of([_take(x, order), build.convert(order, indices.type)])


def _check_length(node: Node, rows: Node) -> None:
    if rows.dims[-1] > _LONGEST_ROW:
        problem = f"{node.opcode} of {rows.dims[-1]} elements in a row"
        raise Error(describe(node.origin, problem, f"the limit is {_LONGEST_ROW}; sort it in parts"))


# Sorts of the last dimension


def _sort_rows(rows: list[Node], less: Computation) -> list[Node]:
    if rows[0].dims[-1] <= _LONGEST_EXCHANGED:
        return _exchange_neighbours(rows, less)
    keys = [_keys_of(rows, less, key) for key in _recognise_keys(less)]
    if len(keys) == len(rows) == 1:
        return [_sort_by(keys[0], rows[0])]
    order = _order(keys) if keys else _merge_order(rows, less)
    return [_take(x, order) for x in rows]


def _take(rows: Node, order: Node) -> Node:
    return build.take_along(rows, order, rows.rank - 1)


def _exchange_neighbours(rows: list[Node], less: Computation) -> list[Node]:
    """An odd-even transposition network. It is stable, because only neighbours change places."""
    n = rows[0].dims[-1]
    columns = [[build.slice_along(x, -1, i, i + 1) for x in rows] for i in range(n)]
    for sweep in range(n):
        for i in range(sweep % 2, n - 1, 2):
            pairs = list(zip(columns[i + 1], columns[i]))
            swap = build.map_over(less, [x for pair in pairs for x in pair])
            columns[i] = [build.select(swap, later, earlier) for later, earlier in pairs]
            columns[i + 1] = [build.select(swap, earlier, later) for later, earlier in pairs]
    return [build.concatenate(parts, -1) for parts in zip(*columns)]


def _sort_by(keys: Node, values: Node) -> Node:
    """The values, in the order of their unsigned keys."""
    n = keys.dims[-1]
    arguments = (("key", keys.type), ("value", values.type), ("n", n))
    if _is_ranked(keys):
        return _on_rows(internal.Routine("sort.by_rank", arguments, 2 * n * n), [keys, values], values.shape)
    if keys.type is not U64 and n <= _LONGEST_NETWORK:
        levels = (n - 1).bit_length()
        size, work = 1 << levels, levels**2 << levels
        function = internal.Routine(
            "sort.by_network", (*arguments, ("size", size)), work, scratch=(Shape(U64, (size,)),)
        )
        return _on_rows(function, [keys, values], values.shape)
    if keys.type is U64 or values.type.bits not in (8, 16, 32):
        return _take(values, _order([keys]))
    return _radix_sort(keys, values)


def _order(keys: Sequence[Node]) -> Node:
    """The indices that sort by several keys: a stable sort by each, from the least significant."""
    keys = [part for key in keys for part in _words(key)]
    order = _sort_by(keys[-1], build.iota(keys[0].dims, keys[0].rank - 1))
    for key in reversed(keys[:-1]):
        order = _sort_by(_take(key, order), order)
    return order


def _is_ranked(keys: Node) -> bool:
    return keys.dims[-1] <= (_LONGEST_WIDE_RANKED if keys.type is U64 else _LONGEST_RANKED)


def _words(key: Node) -> list[Node]:
    """The sorts of longer rows take 32 bits at a time."""
    if key.type is not U64 or _is_ranked(key):
        return [key]
    return [build.convert(build.elementwise("shift-right-logical", key, 32), U32), build.convert(key, U32)]


def _radix_sort(keys: Node, values: Node) -> Node:
    """Each key and its value move as one 64-bit item. Packing them fuses with whatever makes them."""
    n, value_bits = keys.dims[-1], types.unsigned(values.type.bits)
    bits = 11 if keys.type is U32 else 8
    digits = -(-keys.type.bits // bits)
    scratch = (Shape(U32, (digits, 1 << bits)), Shape(U64, (n,)))
    arguments = (("n", n), ("digits", digits), ("bits", bits))
    function = internal.Routine("sort.by_radix", arguments, 32 * n * digits, scratch=scratch)

    high = build.elementwise("shift-left", build.convert(build.bitcast_convert(values, value_bits), U64), 32)
    items = build.or_(high, build.convert(keys, U64))
    high = build.elementwise("shift-right-logical", _on_rows(function, [items], items.shape), 32)
    return build.bitcast_convert(build.convert(high, value_bits), values.type)


def _on_rows(function: internal.Routine, rows: list[Node], result: Shape, **callees: Computation) -> Node:
    return build.element(internal.routine(function, rows, [result], rows[0].rank - 1, **callees), 0)


def _merge_order(rows: list[Node], less: Computation) -> Node:
    n = rows[0].dims[-1]
    arguments = (("n", n), ("types", tuple(x.type for x in rows)))
    work = 8 * n * n.bit_length() * len(less.nodes)
    function = internal.Routine("sort.by_merging", arguments, work, scratch=(Shape(S32, (n,)),))
    return _on_rows(function, rows, Shape(S32, rows[0].dims), less=less)


# Keys


def _keys_of(rows: list[Node], less: Computation, key: _Key) -> Node:
    left = less.parameters[0::2]
    function = build.function("key", (x.shape for x in left), lambda *xs: _on(less, key.value, xs))
    return unsigned_keys(build.map_over(function, rows), key.is_total, key.is_descending)


def unsigned_keys(x: Node, is_total: bool, is_descending: bool) -> Node:
    if x.type.kind == "pred":
        x = build.convert(x, U8)
    elif x.type.bits < 16:
        x = build.convert(x, F32 if x.type.kind == "float" else x.type.compute)
    if x.type.kind == "float" and not is_total:
        x = build.select(build.compare("EQ", x, 0), 0, x)  # the two zeros tie

    keys = build.bitcast_convert(x, types.unsigned(x.type.bits))
    sign = 1 << x.type.bits - 1
    if x.type.kind == "float":  # negative floats count downwards
        negative = build.elementwise("shift-right-arithmetic", keys, x.type.bits - 1)
        keys = build.xor(keys, build.or_(negative, sign))
    elif x.type.kind == "signed":
        keys = build.xor(keys, sign)
    return build.not_(keys) if is_descending else keys


def _recognise_keys(less: Computation) -> list[_Key]:
    """The keys of `a < b or (a == b and ..)`, most significant first; none if it has another form."""
    keys = []
    rest = less.results[0]
    while rest.opcode == "or":
        if (split := _split_first_key(rest)) is None:
            return []
        keys.append(_recognise_key(less, split[0]))
        rest = split[1]
    keys.append(_recognise_key(less, rest))
    return [] if None in keys else [key for key in keys if key]


def _split_first_key(either: Node) -> tuple[Node, Node] | None:
    """or(compare(a, b), and(a == b, rest)) -> the compare and the rest"""
    for first, tied in (either.operands, either.operands[::-1]):
        if first.opcode == "compare" and tied.opcode == "and":
            for equal, rest in (tied.operands, tied.operands[::-1]):
                is_equality = equal.opcode == "compare" and equal["direction"] == "EQ"
                if (
                    is_equality
                    and set(equal.operands) == set(first.operands)
                    and equal["type"] == first["type"]
                ):
                    return first, rest
    return None


def _recognise_key(less: Computation, test: Node) -> _Key | None:
    """The key f of `f(left) < f(right)`, however it is turned."""
    if test.opcode != "compare" or test["direction"] not in ("LT", "GT"):
        return None
    a, b = test.operands
    is_descending = test["direction"] == "GT"
    if _sides(a) == {1}:
        a, b, is_descending = b, a, not is_descending
    if _sides(a) != {0} or _sides(b) != {1} or a.type.kind == "complex":
        return None

    # Given the same arguments, the two sides are one function if they merge as common code.
    shapes = (x.shape for x in less.parameters[0::2])
    both = build.function("sides", shapes, lambda *xs: build.tuple_of([_on(less, a, xs), _on(less, b, xs)]))
    left, right = rewrite(both, Rules()).results
    return _Key(a, test["type"] == "TOTALORDER", is_descending) if left is right else None


def _sides(node: Node) -> set[int]:
    """Which of a comparator's elements a node depends on: 0 is the left, and 1 the right."""
    return {x["number"] % 2 for x in postorder([node]) if x.opcode == "parameter"}


def _on(less: Computation, node: Node, element: Sequence[Node]) -> Node:
    """A node of a comparator, with the same element on both sides."""
    return inline(Computation(less.name, less.parameters, node), [x for x in element for _ in range(2)])[0]
