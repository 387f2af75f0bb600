"""Writes out the terms that some stores need, in the order in which they are to run."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from aotxla.hlo.internal import Listing, Term
from aotxla.passes.dissolve.order import order
from aotxla.passes.dissolve.sums import with_fused_products
from aotxla.passes.dissolve.terms import SIGNED_TYPES, Terms
from aotxla.targets import cost


def listing(terms: Terms, stores: Sequence[Term], lanes: int, has_vectors: bool) -> Listing:
    rows = _live(terms.rows, stores)
    if terms.liberties.is_inexact:
        stores = with_fused_products(terms, rows, stores, flattens=not has_vectors)
        rows = _live(terms.rows, stores)
    bundles = _bundles(terms, rows) if has_vectors else {}
    in_lanes = {x for x in rows if terms.varies[x]}
    for number, store in enumerate(stores, len(terms.rows)):
        rows[number] = store
        if store.detail[2]:
            in_lanes.add(number)
    needs = {number: set(map(abs, row.operands)) for number, row in rows.items()}
    writer = _Writer(terms, rows)
    for group in order({x: needs[x] for x in rows if x not in in_lanes}, rows, bundles):
        writer.write(group)
    shared = len(writer.lines)
    for group in order({x: needs[x] & in_lanes for x in rows if x in in_lanes}, rows, {}):
        writer.write(group)
    cuts = _cuts(shared, len(writer.lines), writer.bundled)
    return Listing(tuple(writer.lines), shared, lanes, tuple(writer.bundled), cuts)


def _cuts(shared: int, length: int, bundles: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Parts of about equal length, none of which has both shared terms and others, or half a bundle."""
    if length <= cost.UNCUT_PARTS * cost.LISTING_PART:
        return ()
    cuts = {shared}
    for start, limit in ((0, shared), (shared, length)):
        count = math.ceil((limit - start) / cost.LISTING_PART)
        cuts.update(start + (limit - start) * n // count for n in range(count))
    firsts = {line: start for start, limit in bundles for line in range(start, limit)}
    return tuple(sorted({firsts.get(cut, cut) for cut in cuts} - {0, length}))


def _live(rows: Sequence[Term], stores: Sequence[Term]) -> dict[int, Term]:
    found = {abs(store.operands[0]) for store in stores}
    pending = list(found)
    while pending:
        for x in map(abs, rows[pending.pop()].operands):
            if x not in found:
                found.add(x)
                pending.append(x)
    return {x: rows[x] for x in sorted(found)}


def _bundles(terms: Terms, rows: dict[int, Term]) -> dict[int, list[int]]:
    """For each shared call of a math function, all the like ones that do not wait for one another."""
    depths: dict[int, int] = {}
    groups = defaultdict(list)
    for number, row in rows.items():
        is_call = row.opcode in cost.TRANSCENDENTAL and row.type in SIGNED_TYPES and not terms.varies[number]
        depths[number] = is_call + max((depths[abs(x)] for x in row.operands), default=0)
        if is_call:
            groups[depths[number], row.opcode, row.type].append(number)
    # A sine and a cosine share most of their work, if they have the same angles in the same lanes.
    ordered = (sorted(group, key=lambda x: rows[x].operands) for group in groups.values() if len(group) > 1)
    return {number: group for group in ordered for number in group}


class _Writer:
    """Gives each term a line, and spells out the negations."""

    def __init__(self, terms: Terms, rows: dict[int, Term]) -> None:
        self.terms, self.rows = terms, rows
        self.lines: list[Term] = []
        self.bundled: list[tuple[int, int]] = []
        self._lines: dict[int, int] = {}

    def write(self, together: Sequence[int]) -> None:
        spelled = [self._spelled(self.rows[x]) for x in together]
        self._lines.update(zip(together, itertools.count(len(self.lines))))
        if len(together) > 1:
            self.bundled.append((len(self.lines), len(self.lines) + len(together)))
        self.lines += spelled

    def _spelled(self, row: Term) -> Term:
        opcode, operands = row.opcode, row.operands
        if opcode == "add" and min(operands) < 0:
            opcode, operands = "subtract", (max(operands), -min(operands))
        elif opcode == "fma" and self.terms.is_nothing(operands[2]):
            opcode, operands = "multiply", operands[:2]
        return Term(opcode, row.type, tuple(map(self._line, operands)), row.detail)

    def _line(self, x: int) -> int:
        if x not in self._lines:
            type = self.rows[-x].type
            is_known = -x in self.terms.known
            self._lines[x] = len(self.lines)
            self.lines.append(
                Term.constant(self.terms.value(x), type)
                if is_known
                else Term("negate", type, (self._lines[-x],))
            )
        return self._lines[x]
