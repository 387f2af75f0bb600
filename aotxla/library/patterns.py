"""The sparse matrices among an entry point's arrays, whose patterns the header declares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from aotxla.calls.signature import Kind, Signature, Tree
from aotxla.calls.sparse import Pattern
from aotxla.codegen import names
from aotxla.library.entries import Entry, Leaf


class Matrix(NamedTuple):
    symbol: str  # starts its arrays' names
    values: Leaf
    pattern: Pattern


def matrices(entry: Entry) -> list[Matrix]:
    if not entry.program.structure:
        return []
    signature = Signature.from_json(entry.program.structure)
    patterns = [*_patterns(signature.arguments), *_patterns(signature.result)]
    found = [(leaf, pattern) for leaf, pattern in zip(entry.leaves, patterns) if pattern]
    stems = (leaf.label.removesuffix("values") or "result" for leaf, _ in found)
    symbols = (f"{entry.prefix}_{stem.rstrip('_')}" for stem in names.distinct_identifiers(stems))
    return [Matrix(symbol, *rest) for symbol, rest in zip(symbols, found)]


def _patterns(tree: Tree, pattern: Pattern | None = None) -> Iterator[Pattern | None]:
    """For each array."""
    if tree.kind is Kind.ARRAY:
        yield pattern
    for child in tree.children:
        yield from _patterns(child, tree.detail if isinstance(tree.detail, Pattern) else None)
