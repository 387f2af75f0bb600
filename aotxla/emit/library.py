"""What surrounds the compute function: the public header, the interface, the constants and the runtime."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from aotxla import resources
from aotxla.emit import names
from aotxla.emit.compute import Compute
from aotxla.emit.sources import (
    DESCRIPTION_MARKER,
    DESCRIPTION_VERSION,
    Constants,
    Sources,
    data_file,
    stamped,
)
from aotxla.emit.support import environment
from aotxla.hlo.shapes import Shape
from aotxla.options import Options
from aotxla.program import Program

_OWN_NAMES = ("options", "workspace", "buffers")  # in the scope of NAME_run's parameters
_BYTES_PER_LINE = 24


@dataclass(frozen=True)
class Leaf:
    """One array parameter of NAME_run."""

    label: str  # what the user calls it
    name: str
    shape: Shape
    is_result: bool

    @property
    def macro(self) -> str:
        return names.macro_name(self.name)


def generate(program: Program, options: Options, compute: Compute, portable: bool = False) -> Sources:
    """`portable` spells the constants as initialisers, for a toolchain without `.incbin`."""
    name = options.name
    arguments, results = _leaves(program)
    runtime = {_rename(file, name): _rename(text, name) for file, text in runtime_files().items()}

    def render(template: str, **context: Any) -> str:
        return environment().get_template(template).render(name=name, compute=compute, **context)

    model = {
        f"{name}.h": render(
            "header.h.j2",
            leaves=arguments + results,
            aliases=[(results[result], arguments[argument]) for result, argument in program.module.aliases],
            shared_types=runtime[f"{name}_types.h"],
            profile=options.profile,
        ),
        f"{name}_interface.c": render(
            "interface.c.j2",
            leaves=arguments + results,
            marker=DESCRIPTION_MARKER,
            description=_describe(program, name, compute, arguments, results),
        ),
        **compute.units,
        **{file: text for file, text in runtime.items() if file.endswith(".h")},
    }
    data = {}
    if any(array.size for array in compute.constants.values()):
        constants = Constants(compute.constants)
        if portable:
            model[f"{name}_constants.c"] = render("constants_portable.c.j2", rows=_rows(constants))
        else:
            data[file := data_file(name, constants)] = constants
            model[f"{name}_constants.c"] = render("constants.c.j2", file=file)
    return Sources(
        name,
        model={file: stamped(name, text) for file, text in model.items()},
        runtime={file: stamped(name, text) for file, text in runtime.items() if file not in model},
        data=data,
    )


@cache
def runtime_files() -> dict[str, str]:
    """The runtime's files as they are kept: those of a model called NAME."""
    return {path.name: path.read_text("utf-8") for path in sorted(resources.RUNTIME.glob("NAME_*.[ch]"))}


def _rename(text: str, name: str) -> str:
    return text.replace("NAME_", f"{name}_")


def _leaves(program: Program) -> tuple[list[Leaf], list[Leaf]]:
    entry = program.module.entry
    inputs = _arrays(parameter.shape for parameter in entry.parameters)
    outputs = _arrays([entry.root.shape])
    labels = [*program.argument_names, *program.result_names]
    taken = set(program.argument_names)
    wanted = [*program.argument_names, *(f"{n}_out" if n in taken else n for n in program.result_names)]
    identifiers = names.distinct_identifiers(wanted, _OWN_NAMES)
    leaves = [
        Leaf(label, name, shape, is_result=position >= len(inputs))
        for position, (label, name, shape) in enumerate(
            zip(labels, identifiers, inputs + outputs, strict=True)
        )
    ]
    return leaves[: len(inputs)], leaves[len(inputs) :]


def _arrays(shapes: Iterable[Shape]) -> list[Shape]:
    return [leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array]


def _describe(
    program: Program, name: str, compute: Compute, arguments: Sequence[Leaf], results: Sequence[Leaf]
) -> str:
    def describe(leaf: Leaf) -> dict[str, Any]:
        return {"name": leaf.label, "type": leaf.shape.type.name, "dims": leaf.shape.dims}

    description = {
        "version": DESCRIPTION_VERSION,
        "name": name,
        "arguments": [describe(leaf) for leaf in arguments],
        "results": [describe(leaf) for leaf in results],
        "aliases": program.module.aliases,
        "forks": compute.forks,
        "kernels": compute.kernels,
        "structure": program.structure,
    }
    return json.dumps(description, separators=(",", ":"))


def _rows(constants: Constants) -> Iterator[memoryview]:
    for chunk in constants.chunks():
        for start in range(0, len(chunk), _BYTES_PER_LINE):
            yield chunk[start : start + _BYTES_PER_LINE]
