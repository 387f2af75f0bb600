"""Fuses the products of a listing into its sums, as only fast math allows.

As in `contraction`, a product is fused only if one sum is all that reads it. Nested sums may be flattened
too: starting from a plain term, a sum takes one step for each of the others. Those steps wait for one
another, so that pays only on a processor that runs one at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from aotxla.hlo.internal import Term
from aotxla.hlo.types import ElementType
from aotxla.passes.dissolve.terms import SIGNED_TYPES, Terms

Part = list[int]  # of a sum: one term, or the two factors of a product


def with_fused_products(
    terms: Terms, rows: Mapping[int, Term], stores: Sequence[Term], flattens: bool
) -> list[Term]:
    """The stores, of new terms."""
    reads = Counter(abs(x) for row in (*rows.values(), *stores) for x in row.operands)
    sums = {number for number, row in rows.items() if row.opcode == "add" and row.type in SIGNED_TYPES}
    inner = {
        x
        for number in sums
        for x in map(abs, rows[number].operands)
        if reads[x] == 1 and terms.varies[x] == terms.varies[number]
        if rows[x].opcode == "multiply" or (flattens and x in sums)
    }
    new: dict[int, int] = {}

    def parts(sum: Term) -> Iterator[Part]:
        pending = list(sum.operands)
        for x in pending:
            if abs(x) not in inner:
                yield [new[x]]
                continue
            sign, (a, b) = x // abs(x), rows[abs(x)].operands
            if abs(x) in sums:
                pending += sign * a, sign * b
            else:
                yield [new[a], new[sign * b]]

    for number, row in rows.items():
        if number in inner:
            continue
        if number in sums:
            new[number] = _total(terms, row.type, list(parts(row)))
        else:
            new[number] = terms.with_operands(number, [new[x] for x in row.operands])
        new[-number] = -new[number]
    return [store._replace(operands=(new[store.operands[0]],)) for store in stores]


def _total(terms: Terms, type: ElementType, parts: list[Part]) -> int:
    parts.sort(key=lambda part: max(map(abs, part)))  # as they are computed
    first = parts.pop(next((n for n, part in enumerate(parts) if len(part) == 1), 0))
    total = terms.multiply(type, *first) if first[1:] else first[0]
    for x, *factor in parts:
        total = terms.fused(type, x, factor[0], total) if factor else terms.add(type, x, total)
    return total
