"""The structs of `NAME_call`, which nest as the function's arguments and results do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aotxla.calls.signature import ARRAY, Kind, Signature, Tree, container
from aotxla.codegen import names
from aotxla.hlo.shapes import Shape
from aotxla.library.entries import Entry, Leaf

_ENTRY_WORDS = ("arguments", "results", "call", "run", "run_table", "example_arguments")


class Member(NamedTuple):
    name: str
    type: Shape | Struct
    key: str  # as Python writes it, if the name does not show it


@dataclass(frozen=True)
class Struct:
    members: tuple[Member, ...]
    name: str = field(compare=False)


class Call(NamedTuple):
    arguments: Struct
    results: Struct
    paths: list[tuple[Leaf, str]]  # as in "state.joints", or empty for an array that has no elements


class Structs:
    """Those of a whole library, so that one entry point's results can be assigned to another's arguments."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.types: dict[Struct, Struct] = {}  # each after its members
        self._names = {f"{entry.prefix}_{word}" for entry in entries for word in _ENTRY_WORDS}
        self._prefixes = tuple(f"{entry.prefix}_{word}" for entry in entries for word in _ENTRY_WORDS[:2])
        self.calls = {entry.name: self._call(entry) for entry in entries if entry.has_structs}

    def _call(self, entry: Entry) -> Call:
        leaves, paths = iter(entry.leaves), dict.fromkeys(entry.leaves, "")

        def struct(tree: Tree, name: str, path: tuple[str, ...]) -> Struct:
            members: list[Member] = []
            for member, key, child in zip(self._member_names(tree.keys), tree.keys, tree.children):
                shown = "" if member == (f"_{key}" if type(key) is int else key) else repr(key)
                if child.kind is Kind.ARRAY:
                    if (leaf := next(leaves)).shape.size:  # C has no empty arrays
                        members.append(Member(member, Shape(leaf.shape.type, leaf.shape.dims), shown))
                        paths[leaf] = ".".join((*path, member))
                elif (inner := struct(child, f"{name}_{member.strip('_')}", (*path, member))).members:
                    members.append(Member(member, inner, shown))
            made = Struct(tuple(members), name)
            if made not in self.types and (members or not path):
                self.types[made] = Struct(made.members, names.claim(name, self._names) if path else name)
            return self.types.get(made, made)

        arguments, results = _trees(entry)
        made = (
            struct(arguments, f"{entry.prefix}_arguments", ()),
            struct(results, f"{entry.prefix}_results", ()),
        )
        return Call(*made, list(paths.items()))

    def _member_names(self, keys: Sequence[Any]) -> list[str]:
        """Keys that C spells alike are numbered in order, as the parameters of `NAME_run` are."""
        wanted = [f"_{key}" if type(key) is int and key >= 0 else names.identifier(str(key)) for key in keys]
        # In C++ a member would hide a type of the same name.
        wanted = [f"{name}_" if name.startswith(self._prefixes) else name for name in wanted]
        taken: set[str] = set()
        return [names.claim(name, taken) for name in wanted]


def _trees(entry: Entry) -> tuple[Tree, Tree]:
    program = entry.program
    if not program.structure:
        flat = program.argument_names, program.result_names
        arguments, result = (container(Kind.DICT, dict.fromkeys(labels, ARRAY)) for labels in flat)
        return arguments, result
    signature = Signature.from_json(program.structure)
    is_one = signature.result.kind is Kind.ARRAY
    return signature.arguments, container(Kind.DICT, {"value": ARRAY}) if is_one else signature.result
