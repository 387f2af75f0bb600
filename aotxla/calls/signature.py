"""How Python nests a model's array leaves. It is JAX's idea of a pytree, but needs no JAX."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from aotxla.calls.sparse import Pattern
from aotxla.errors import Error

_VERSION = 1


class Kind(IntEnum):
    """The caller extension has the same numbers. Each comment says what a tree's `detail` holds."""

    ARRAY = 0  # the name of the example's dtype if that was wider, or a typed key's; or else None
    STATIC = 1  # the value; None stands for itself and for a token
    TUPLE = 2
    LIST = 3
    DICT = 4
    NAMED_TUPLE = 5  # its class
    CUSTOM = 6  # JAX's tree definition of this one level, or a sparse matrix's pattern


class Tree(NamedTuple):
    kind: Kind
    children: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] = ()  # a key, field or position for each child
    detail: Any = None

    def leaves(self, name: str) -> Iterator[tuple[str, Tree]]:
        """The arrays, depth first, each with its dotted name."""
        if self.kind is Kind.ARRAY:
            yield name, self
        for key, child in zip(self.keys, self.children):
            yield from child.leaves(f"{name}.{key}" if name else str(key))

    def statics(self, name: str) -> Iterator[tuple[str, Any]]:
        """The static values, each with its dotted name."""
        if self.kind is Kind.STATIC:
            yield name, self.detail
        for key, child in zip(self.keys, self.children):
            yield from child.statics(f"{name}.{key}" if name else str(key))

    def flatten(self, value: Any, name: str) -> Iterator[Any]:
        """What `value` has in place of each array. Refuses any other difference."""
        if self.kind is Kind.ARRAY:
            yield value
        elif self.kind is Kind.STATIC:
            if not _same(value, self.detail):
                raise Error(
                    f"{name} is static: it was compiled as {_label(self.detail)}, but is now "
                    f"{_label(value)}. Compile again for the new value."
                )
        else:
            for key, child, item in zip(self.keys, self.children, self._items(value, name)):
                yield from child.flatten(item, f"{name}.{key}")

    def _count(self) -> str:
        fields = ", ".join(key for key in self.keys if isinstance(key, str))
        return f"{len(self.keys)} items ({fields})" if fields else f"{len(self.keys)} items"

    def _items(self, value: Any, name: str) -> Sequence[Any]:
        found = type(value).__name__
        if self.kind is Kind.CUSTOM:
            try:
                return list(self.detail.flatten_up_to(value))
            except ValueError as error:
                raise Error(
                    f"{name} differs in its class or static fields from the example: {error}"
                ) from None
        if self.kind is not Kind.DICT:
            if not isinstance(value, tuple | list):
                raise Error(f"{name} must be a tuple or list of {self._count()}, but is a {found}")
            if len(value) != len(self.keys):
                raise Error(f"{name} must have {self._count()}, but has {len(value)}")
            fields = getattr(value, "_fields", self.keys)
            if fields == self.keys or not isinstance(self.keys[0], str):
                return value
            if set(fields) != set(self.keys):
                raise Error(f"{name} must have the fields {list(self.keys)}, but has {list(fields)}")
            return [getattr(value, key) for key in self.keys]
        if isinstance(value, Mapping):
            keys = set(self.keys)
            # A loaded model knows a key that JSON cannot hold only by its label.
            items = {key if key in keys else _plain(key): item for key, item in value.items()}
            if items.keys() != keys or len(value) != len(keys):
                raise Error(f"{name} must have the keys {list(self.keys)}, but has {list(value)}")
            return [items[key] for key in self.keys]
        # A loaded model knows a custom class only as a dict of its fields.
        if self.keys and all(hasattr(value, str(key)) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        raise Error(f"{name} must be a dict with the keys {list(self.keys)}, but is a {found}")

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.kind is Kind.ARRAY:
            return next(leaves)
        items = [child.unflatten(leaves) for child in self.children]
        match self.kind:
            case Kind.STATIC:
                return self.detail
            case Kind.TUPLE:
                return tuple(items)
            case Kind.LIST:
                return items
            case Kind.DICT:
                return dict(zip(self.keys, items))
            case Kind.NAMED_TUPLE:
                return self.detail._make(items)
            case Kind.CUSTOM:
                return self.detail.unflatten(items)

    def to_json(self) -> dict[str, Any]:
        """Custom classes become plain containers, and static objects their labels."""
        kind = self.kind
        if kind is Kind.ARRAY:
            return {"kind": "array"} | ({"accepts": self.detail} if self.detail else {})
        if kind is Kind.STATIC:
            return {"kind": "static", "value": _plain(self.detail)}
        if kind is Kind.NAMED_TUPLE:
            kind = Kind.TUPLE
        elif kind is Kind.CUSTOM:
            kind = Kind.TUPLE if self.keys and self.keys == tuple(range(len(self.keys))) else Kind.DICT
        children = [[_plain(key), child.to_json()] for key, child in zip(self.keys, self.children)]
        for key, (_, child) in zip(self.keys, children):
            if type(key) is tuple and all(_plain(part) is part for part in key):
                child["tuple_key"] = list(key)  # beside its label, which is all that older readers take
        pattern = {"pattern": self.detail.to_json()} if isinstance(self.detail, Pattern) else {}
        return {"kind": kind.name.lower(), "children": children} | pattern

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Tree:
        children = {
            tuple(child["tuple_key"]) if "tuple_key" in child else key: Tree.from_json(child)
            for key, child in stored.get("children", ())
        }
        if "pattern" in stored:
            return container(Kind.CUSTOM, children, Pattern.from_json(stored["pattern"]))
        return container(Kind[stored["kind"].upper()], children, stored.get("value", stored.get("accepts")))


ARRAY = Tree(Kind.ARRAY)


def static(value: Any) -> Tree:
    return Tree(Kind.STATIC, detail=value)


def container(kind: Kind, children: Mapping[Any, Tree], detail: Any = None) -> Tree:
    return Tree(kind, tuple(children.values()), tuple(children), detail)


@dataclass(frozen=True)
class Signature:
    arguments: Tree  # a dict by name, in the order of the leaves
    positional: tuple[str, ...]  # those that a call may pass by position
    result: Tree

    @property
    def argument_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.arguments.leaves(""))

    @property
    def result_names(self) -> tuple[str, ...]:
        is_named = self.result.keys and all(isinstance(key, str) for key in self.result.keys)
        return tuple(name for name, _ in self.result.leaves("" if is_named else "result"))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The array leaves of a call."""
        names = dict.fromkeys(self.arguments.keys)
        takes = f"the function takes ({', '.join(names)})"
        if len(args) > len(self.positional):
            raise Error(f"{len(args)} positional arguments are too many: {takes}")
        given = dict(zip(self.positional, args))
        for name in kwargs:
            if name in given or name not in names:
                raise Error(f"argument {name} is {'given twice' if name in given else 'unknown'}: {takes}")
        given.update(kwargs)
        if missing := [name for name in names if name not in given]:
            raise Error(f"argument {missing[0]} is missing: {takes}")
        trees = zip(names, self.arguments.children)
        return [leaf for name, tree in trees for leaf in tree.flatten(given[name], f"argument {name}")]

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "arguments": self.arguments.to_json(),
            "positional": list(self.positional),
            "result": self.result.to_json(),
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Signature:
        if stored.get("version") != _VERSION:
            raise Error(
                f"the model's signature is in format {stored.get('version')}, but this aotxla reads format "
                f"{_VERSION}. Use the aotxla that wrote it, or compile it again."
            )
        arguments, result = Tree.from_json(stored["arguments"]), Tree.from_json(stored["result"])
        return Signature(arguments, tuple(stored["positional"]), result)


def _same(value: Any, compiled: Any) -> bool:
    if value is compiled:
        return True
    if type(value) is type(compiled):
        return bool(value == compiled)
    return isinstance(compiled, str) and _label(value) == compiled


def _plain(value: Any) -> Any:
    return value if type(value) in (type(None), bool, int, float, str) else _label(value)


def _label(value: Any) -> str:
    """Names a static value in the same way in every process."""
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
