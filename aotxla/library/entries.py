"""A library's entry points, as its header and its description present them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aotxla.codegen import names
from aotxla.codegen.compute import Compute
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.hlo.shapes import Shape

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
        return {"name": self.label, "type": self.shape.type.name, "dims": self.shape.dims}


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
        return True

    @property
    def has_many_leaves(self) -> bool:
        return len(self.leaves) > _MANY_LEAVES

    @cached_property
    def leaves(self) -> list[Leaf]:
        """The arguments, then the results."""
        entry, arguments = self.program.module.entry, self.program.argument_names
        shapes = _arrays([*(parameter.shape for parameter in entry.parameters), entry.root.shape])
        rows = zip([*arguments, *self.program.result_names], leaf_names(self.program), shapes, strict=True)
        return [
            Leaf(label, name, names.macro_name(f"{self.prefix}_{name}"), shape, position >= len(arguments))
            for position, (label, name, shape) in enumerate(rows)
        ]

    @property
    def aliases(self) -> list[tuple[Leaf, Leaf]]:
        results = self.leaves[len(self.program.argument_names) :]
        return [(results[result], self.leaves[argument]) for result, argument in self.program.module.aliases]

    def describe(self, is_profiled: bool) -> dict[str, Any]:
        counted = self.computes[0].kernels if is_profiled else ()
        return {
            "arguments": [leaf.describe() for leaf in self.leaves if not leaf.is_result],
            "results": [leaf.describe() for leaf in self.leaves if leaf.is_result],
            "aliases": self.program.module.aliases,
            "forks": self.forks,
            "kernels": [(k.name, k.instructions, k.python_line) for k in counted] if is_profiled else None,
            "structure": self.program.structure,
        }


def leaf_names(program: Program) -> list[str]:
    """What C calls the arguments and then the results."""
    taken = set(program.argument_names)
    results = (f"{name}_out" if name in taken else name for name in program.result_names)
    return names.distinct_identifiers([*program.argument_names, *results], _OWN_NAMES)


def check_macros(entries: Sequence[Entry]) -> None:
    """The entry point `a` with an array `b_c`, and `a_b` with an array `c`, would define the same macros."""
    owners: dict[str, Entry] = {}
    for entry in entries:
        for macro in (f"{entry.prefix.upper()} itself", *(leaf.macro for leaf in entry.leaves)):
            if (owner := owners.setdefault(macro, entry)) is not entry:
                raise Error(
                    f"error: the entry points {owner.name} and {entry.name} would define the same macros\n"
                    "  rename one of them"
                )


def _arrays(shapes: Iterable[Shape]) -> list[Shape]:
    return [leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array]
