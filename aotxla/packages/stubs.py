"""A signature as Python's type annotations."""

from __future__ import annotations

import keyword
from collections.abc import Iterator, Mapping
from typing import Any

from aotxla.calls.signature import Kind, Signature, Tree
from aotxla.hlo.types import TYPES


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def is_numpys(type: str) -> bool:
    """Or else it is of ml_dtypes."""
    return TYPES[type].dtype.type.__module__ == "numpy"


class Stubs:
    """Results have exact types. Arguments have those of all that a call converts."""

    def __init__(self) -> None:
        self.dicts: list[dict[str, str]] = []  # the fields of _Dict0, _Dict1 and so on

    def parameters(self, signature: Signature) -> list[str]:
        trees = dict(zip(signature.arguments.keys, signature.arguments.children))
        positional = [(name, _accepted(trees.pop(name))) for name in signature.positional]
        if all(is_name(name) for name, _ in positional):
            words = [f"{name}: {type}" for name, type in positional]
        else:
            words = [*(f"_{number}: {type}" for number, (_, type) in enumerate(positional)), "/"]
        keywords = [f"{name}: {_accepted(tree)}" for name, tree in trees.items() if is_name(name)]
        keywords += ["out: object = None"] if "out" not in signature.arguments.keys else []
        others = [] if all(map(is_name, trees)) else ["**_others: object"]
        return [*words, *(["*", *keywords] if keywords else []), *others]

    def result(self, tree: Tree, leaves: Iterator[Mapping[str, Any]]) -> str:
        if tree.kind is Kind.ARRAY:
            leaf = next(leaves)
            scalar = f"np.{TYPES[leaf['type']].dtype.name}" if is_numpys(leaf["type"]) else "Any"
            return f"np.ndarray[{_tuple(['int'] * len(leaf['dims']))}, np.dtype[{scalar}]]"
        items = [self.result(child, leaves) for child in tree.children]
        common = items[0] if len(set(items)) == 1 else "Any"
        match tree.kind:
            case Kind.STATIC:
                return "None" if tree.detail is None else type(tree.detail).__name__
            case Kind.CUSTOM:
                return "Any"
            case Kind.LIST:
                return f"list[{common}]"
            case Kind.DICT if all(isinstance(key, str) for key in tree.keys):
                self.dicts.append(dict(zip(tree.keys, items)))
                return f"_Dict{len(self.dicts) - 1}"
            case Kind.DICT:
                return f"dict[Any, {common}]"
        return _tuple(items)


def _accepted(tree: Tree) -> str:
    if tree.kind in (Kind.TUPLE, Kind.LIST):
        return "Sequence[object]"
    return {Kind.ARRAY: "ArrayLike", Kind.DICT: "Mapping[Any, object]"}.get(tree.kind, "object")


def _tuple(items: list[str]) -> str:
    return f"tuple[{', '.join(items) or '()'}]"
