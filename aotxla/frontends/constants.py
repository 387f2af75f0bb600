"""`constants=`: arguments that are fixed at compile time and leave the signature."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aotxla.calls.leaves import Array, Leaf
from aotxla.calls.signature import Kind, Signature, Tree, container, static
from aotxla.errors import Error
from aotxla.frontends import array_files
from aotxla.frontends.model import Model, array_leaves, rewire
from aotxla.hlo.ranks import WHOLE

Constants = Mapping[Any, Any] | str | os.PathLike[str]

_LISTED_NAMES = 20
_READERS = {".npz": array_files.read_npz, ".safetensors": array_files.read_safetensors}


def fix_constants(model: Model, constants: Constants) -> Model:
    values = constants if isinstance(constants, Mapping) else _read(Path(constants))
    signature = model.signature
    shapes = array_leaves(model.module.entry.parameters)
    placements = model.module.ranks.placements or [WHOLE] * len(shapes)
    leaves = [
        Leaf(f"constant {name}", shape.type.dtype, placement.whole_dims(shape.dims), tree.detail)
        for (name, tree), shape, placement in zip(signature.arguments.leaves(""), shapes, placements)
    ]
    parts = _Parts(signature)
    fixed: dict[int, Array] = {}
    removed: set[tuple[Any, ...]] = set()
    for key, value in values.items():
        path, tree, first = parts.find(key)
        removed.add(path)
        for number, item in enumerate(tree.flatten(value, f"constant {key}"), first):
            if number in fixed:
                raise Error(f"{leaves[number].name} is given twice, the second time as {key!r}")
            fixed[number] = leaves[number].convert(_typed(item, leaves[number]))

    kept = {old: new for new, old in enumerate(n for n in range(len(shapes)) if n not in fixed)}
    sources: list[int | Array] = [kept[n] if n in kept else fixed[n] for n in range(len(shapes))]
    module = rewire(model.module, [shapes[n] for n in kept], sources, signature.argument_names)
    arguments = _without(signature.arguments, (), removed) or container(Kind.DICT, {})
    positional = tuple(filter(set(arguments.keys).__contains__, signature.positional))
    signature = Signature(arguments, positional, signature.result)
    traced = model.traced and model.traced.fixing(fixed)
    return replace(model, module=module, signature=signature, fixed=tuple(fixed.values()), traced=traced)


def fix_shared_constants(models: Mapping[str, Model], constants: Constants) -> dict[str, Model]:
    """Each entry point takes the constants that name an argument of its own."""
    values = constants if isinstance(constants, Mapping) else _read(Path(constants))
    parts = {entry: _Parts(model.signature) for entry, model in models.items()}
    taken = {entry: {key: values[key] for key in values if parts[entry].lookup(key)} for entry in models}
    for key in values:
        if not any(key in own for own in taken.values()):
            listed = "".join(f"\n  {entry} takes {own.listed_names()}" for entry, own in parts.items())
            raise Error(f"constant {key!r} names no one argument of any entry point:{listed}")
    return {entry: fix_constants(model, taken[entry]) for entry, model in models.items()}


def _typed(value: Any, leaf: Leaf) -> Any:
    """A .npz file keeps only the bytes of bfloat16 and the other types that are not NumPy's own."""
    is_bytes = isinstance(value, np.ndarray) and value.dtype == np.dtype(f"V{leaf.dtype.itemsize}")
    return value.view(leaf.dtype) if is_bytes else value


_Part = tuple[tuple[Any, ...], Tree, int]  # its path, its tree and the number of its first leaf


class _Parts:
    """Every argument and every part of one, by the keys that may name it."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.leaf_count = 0
        self.exact: dict[str, _Part] = {}
        self.loose: dict[str, list[_Part]] = {}
        self.within: dict[str, list[_Part]] = {}  # without the argument's own name
        for part in self._walk(signature.arguments, ()):
            name = ".".join(map(str, part[0]))
            self.exact[name] = part
            self.loose.setdefault(_words(name), []).append(part)
            self.within.setdefault(_words(".".join(map(str, part[0][1:]))), []).append(part)

    def _walk(self, tree: Tree, path: tuple[Any, ...]) -> Iterator[_Part]:
        self.leaf_count += tree.kind is Kind.ARRAY
        for key, child in zip(tree.keys, tree.children):
            yield (*path, key), child, self.leaf_count
            yield from self._walk(child, (*path, key))

    def find(self, key: Any) -> _Part:
        if part := self.lookup(key):
            return part
        raise Error(
            f"constant {key!r} names no one argument. "
            f"Give a number below {len(self.signature.arguments.keys)} or a name: {self.listed_names()}"
        )

    def listed_names(self) -> str:
        names = self.signature.argument_names
        return ", ".join(names[:_LISTED_NAMES]) + (", ..." if len(names) > _LISTED_NAMES else "")

    def lookup(self, key: Any) -> _Part | None:
        name, arguments = str(key), self.signature.arguments.keys
        if name.isdecimal() and int(name) < len(arguments):
            name = arguments[int(name)]
        if name in self.exact:
            return self.exact[name]
        # params['w'], params/w and params.w are one name. XLA appends a number to it, and a weight file
        # leaves out the argument's own.
        words = _words(name)
        unnumbered = _words(re.sub(r"\.\d+$", "", name))
        for found in (self.loose.get(words, []), self.loose.get(unnumbered, []), self.within.get(words, [])):
            if len(found) == 1 and not name.lstrip("-").isdecimal():
                return found[0]
        return None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name))


def _without(tree: Tree, path: tuple[Any, ...], removed: set[tuple[Any, ...]]) -> Tree | None:
    """What is left of a tree, if anything. A dict loses keys; other containers get None in those places."""
    if path in removed:
        return None
    children = {key: _without(child, (*path, key), removed) for key, child in zip(tree.keys, tree.children)}
    if tuple(children.values()) == tree.children:
        return tree
    if tree.kind is Kind.DICT:
        left = container(Kind.DICT, {key: child for key, child in children.items() if child})
    else:
        left = tree._replace(children=tuple(child or static(None) for child in children.values()))
    return left if not path or any(left.leaves("")) else None


def _read(path: Path) -> Mapping[str, Array]:
    if not (read := _READERS.get(path.suffix.lower())):
        raise Error(f"{path}: error: constants must be in a .npz or .safetensors file")
    try:
        return read(path)
    except ValueError as error:
        raise Error(f"{path}: error: cannot read the constants: {error}") from None
