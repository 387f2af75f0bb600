"""A library's entry points, as its header and its description present them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from aotxla.codegen import names
from aotxla.codegen.compute import Compute
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.hlo import sizes
from aotxla.hlo.shapes import Shape, open_sizes

_OWN_NAMES = ("options", "workspace", "buffers")  # no array is called so
_MANY_LEAVES = 100  # a C compiler's time and memory grow with the square of a function's parameters


@dataclass(frozen=True)
class Leaf:
    """One array parameter of NAME_run."""

    label: str  # what the user calls it
    name: str
    macro: str  # starts the macros of its sizes
    shape: Shape
    is_result: bool

    def describe(self) -> dict[str, Any]:
        dims = [sizes.to_json(size) for size in self.shape.real_dims]
        return {"name": self.label, "type": self.shape.type.name, "dims": dims}

    @property
    def may_be_empty(self) -> bool:
        return any(sizes.least(size) < 1 for size in self.shape.real_dims)

    @property
    def written(self) -> str:
        return (
            f"{self.shape.type}[{', '.join(map(str, self.shape.real_dims))}]"
            if self.shape.extents
            else str(self.shape)
        )


class OpenSize(NamedTuple):
    """One integer parameter of NAME_run."""

    symbol: sizes.Symbol
    name: str
    macro: str  # starts the macros of its bounds


@dataclass(frozen=True)
class Entry:
    library: str
    name: str  # empty if the library is just this one function
    program: Program
    computes: tuple[Compute, ...]  # one for each variant
    derivatives: Mapping[str, Entry] = field(default_factory=dict)  # which are internal
    is_internal: bool = False  # it has only `_run_table`, and that is not exported

    @property
    def prefix(self) -> str:
        return f"{self.library}_{self.name}" if self.name else self.library

    @property
    def forks(self) -> bool:
        return any(compute.forks for compute in self.computes)

    @property
    def has_structs(self) -> bool:
        return not self.sizes

    @property
    def has_many_leaves(self) -> bool:
        return len(self.leaves) > _MANY_LEAVES

    @cached_property
    def leaves(self) -> list[Leaf]:
        """The arguments, then the results."""
        entry, arguments = self.program.module.entry, self.program.argument_names
        shapes = _arrays([*(parameter.shape for parameter in entry.parameters), entry.root.shape])
        if open_sizes(self.computes[0].shapes):
            shapes = list(self.computes[0].shapes)
        rows = zip([*arguments, *self.program.result_names], leaf_names(self.program), shapes, strict=True)
        return [
            Leaf(label, name, names.macro_name(f"{self.prefix}_{name}"), shape, position >= len(arguments))
            for position, (label, name, shape) in enumerate(rows)
        ]

    @cached_property
    def sizes(self) -> list[OpenSize]:
        shapes = [leaf.shape for leaf in self.leaves]
        named = zip(open_sizes(shapes), size_names([leaf.name for leaf in self.leaves], shapes))
        return [OpenSize(symbol, name, names.macro_name(f"{self.prefix}_{name}")) for symbol, name in named]

    @property
    def _alias_numbers(self) -> list[tuple[int, int]]:
        """Arrays that are alike at their bounds may differ in a call."""
        real, first = [leaf.shape.real_dims for leaf in self.leaves], len(self.program.argument_names)
        return [
            (r, a) for r, a in self.program.module.aliases if real[first + r] == real[a] or not self.sizes
        ]

    @property
    def aliases(self) -> list[tuple[Leaf, Leaf]]:
        results = self.leaves[len(self.program.argument_names) :]
        return [(results[result], self.leaves[argument]) for result, argument in self._alias_numbers]

    def describe(self, is_profiled: bool) -> dict[str, Any]:
        counted = self.computes[0].kernels if is_profiled else ()
        return {
            "arguments": [leaf.describe() for leaf in self.leaves if not leaf.is_result],
            "results": [leaf.describe() for leaf in self.leaves if leaf.is_result],
            "aliases": self._alias_numbers,
            "forks": self.forks,
            "kernels": [(k.name, k.instructions, k.python_line) for k in counted] if is_profiled else None,
            "structure": self.program.structure,
        } | ({"sizes": [astuple(size.symbol) for size in self.sizes]} if self.sizes else {})


def leaf_names(program: Program) -> list[str]:
    """What C calls the arguments and then the results."""
    taken = set(program.argument_names)
    results = (f"{name}_out" if name in taken else name for name in program.result_names)
    return names.distinct_identifiers([*program.argument_names, *results], _OWN_NAMES)


def size_names(leaves: Sequence[str], shapes: Iterable[Shape]) -> list[str]:
    """What C calls the open sizes."""
    return names.distinct_identifiers([symbol.name for symbol in open_sizes(shapes)], (*_OWN_NAMES, *leaves))


def check_macros(entries: Sequence[Entry]) -> None:
    """The entry point `a` with an array `b_c`, and `a_b` with an array `c`, would define the same macros."""
    owners: dict[str, Entry] = {}
    for entry in entries:
        for macro in (
            f"{entry.prefix.upper()} itself",
            *(leaf.macro for leaf in entry.leaves),
            *(x.macro for x in entry.sizes),
        ):
            if (owner := owners.setdefault(macro, entry)) is not entry:
                raise Error(
                    f"error: the entry points {owner.name} and {entry.name} would define the same macros\n"
                    "  rename one of them"
                )


def _arrays(shapes: Iterable[Shape]) -> list[Shape]:
    return [leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array]
