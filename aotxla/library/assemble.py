"""What surrounds the compute functions: the public header, the interface, the constants and the runtime."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from aotxla.codegen import templates
from aotxla.codegen.messages import Pattern
from aotxla.library import casadi, patterns, weights
from aotxla.library.entries import Entry, check_macros
from aotxla.library.ranks import survey
from aotxla.library.sources import (
    DESCRIPTION_MARKER,
    DESCRIPTION_VERSION,
    Constants,
    Sources,
    data_file,
    stamped,
)
from aotxla.library.structs import Structs
from aotxla.options import Options
from aotxla.targets.features import FEATURES
from aotxla.toolchain import folders

_BYTES_PER_LINE = 24
_RUNTIME_HEADERS = ("NAME_types.h", "NAME_runtime.h", "NAME_buffer_table.h")  # each needs those before


class Workspace(NamedTuple):
    """In bytes. One serves all the compute functions of a library."""

    shared: int
    worker: int


def assemble(
    entries: Sequence[Entry], options: Options, portable: bool = False, messages: Sequence[Pattern] = ()
) -> Sources:
    """`portable` spells the constants as initialisers, for a toolchain without `.incbin`.

    `messages` are the patterns of those between ranks, by number.
    """
    compiled = [*entries, *(derivative for entry in entries for derivative in entry.derivatives.values())]
    check_macros(compiled)
    name = options.name
    computes = [compute for entry in compiled for compute in entry.computes]
    graphs = tuple(compute.call_graph for entry in entries for compute in entry.computes)
    units = _merged([compute.units for compute in computes])
    constants = Constants(_merged([compute.constants for compute in computes]))
    description = _describe(entries, options)
    ranks = survey(entries, messages) if options.mpi else None
    for entry in entries if ranks else ():
        described = description["entries"][entry.name] if entry.name else description
        described["mpi"] = ranks and ranks.describe(entry)
    weights_file = None
    arrays = _merged([compute.weights for compute in computes])
    if options.separate_weights or arrays:
        weights_file = weights.file_of(arrays, [*units.values(), constants.digest, _json(description)])
        description["weights"] = {"bytes": weights_file.bytes, "header": weights_file.arrays[0].data.hex()}
    workspace = Workspace(max(c.shared_bytes for c in computes), max(c.worker_bytes for c in computes))
    kept = runtime_files()

    matrices = [matrix for entry in entries for matrix in patterns.matrices(entry)]
    doors = [function for entry in entries if options.casadi for function in casadi.functions(entry)]
    structs = Structs(entries)

    def render(template: str, **context: Any) -> str:
        return (
            templates.shared()
            .get_template(template)
            .render(name=name, options=options, workspace=workspace, structs=structs, ranks=ranks, **context)
        )

    model = {
        f"{name}.h": render(
            "library/header.h.j2",
            entries=entries,
            stack_bytes=max(compute.stack_bytes for entry in entries for compute in entry.computes),
            casadi_functions=doors,
            matrices=matrices,
            externals=dict.fromkeys(function for compute in computes for function in compute.externals),
            weights=weights_file,
            shared_types=kept["NAME_types.h"],
        ),
        f"{name}_interface.c": render(
            "library/interface.c.j2",
            entries=compiled,
            features=FEATURES.values(),
            failures=_merged([compute.failures for compute in computes]),
            weights=weights_file,
            has_constants=bool(constants.bytes),
            marker=DESCRIPTION_MARKER,
            description=_json(description),
        ),
        **units,
        **runtime_header(options),
    }
    runtime = {
        name + file.removeprefix("NAME"): render("library/runtime.c.j2", source=text)
        for file, text in kept.items()
        if file not in _RUNTIME_HEADERS
    }
    if matrices:
        model[f"{name}_patterns.c"] = render("library/patterns.c.j2", matrices=matrices)
    if doors:
        model[f"{name}_casadi.c"] = render(
            "library/casadi.c.j2", functions=doors, tables=casadi.tables(doors)
        )
    if options.with_examples:
        model[f"{name}_examples.c"] = render("library/examples.c.j2", entries=entries)
    if ranks:
        model[f"{name}_mpi.c"] = render("mpi/mpi.c.j2", entries=entries)
    data = {}
    if constants.bytes and portable:
        model[f"{name}_constants.c"] = render("library/constants_portable.c.j2", rows=_rows(constants))
    elif constants.bytes:
        data[file := data_file(name, constants)] = constants
        model[f"{name}_constants.c"] = render("library/constants.c.j2", file=file, bytes=constants.bytes)
    return Sources(
        name,
        model={file: stamped(name, text) for file, text in model.items()},
        runtime={file: stamped(name, text) for file, text in runtime.items()},
        data=data,
        call_graphs=graphs,
        weights=weights_file,
    )


def runtime_header(options: Options) -> dict[str, str]:
    """By its name. It is all that the files of kernels include."""
    headers = map(runtime_files().get, _RUNTIME_HEADERS)
    template = templates.shared().get_template("library/runtime.h.j2")
    return {
        f"{options.name}_runtime.h": template.render(name=options.name, headers=headers, ranks=options.mpi)
    }


@cache
def runtime_files() -> dict[str, str]:
    """The runtime's files as they are kept. A model's copies have its name in place of NAME."""
    return {path.name: path.read_text("utf-8") for path in sorted(folders.RUNTIME.glob("NAME_*.[ch]"))}


def _merged(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def _describe(entries: Sequence[Entry], options: Options) -> dict[str, Any]:
    description: dict[str, Any] = {"version": DESCRIPTION_VERSION, "name": options.name}
    if entries[0].name:
        description["entries"] = {entry.name: entry.describe(options.profile) for entry in entries}
    else:
        description |= entries[0].describe(options.profile)
    return description


def _json(description: Mapping[str, Any]) -> str:
    return json.dumps(description, separators=(",", ":"))


def _rows(constants: Constants) -> Iterator[memoryview]:
    for chunk in constants.chunks():
        for start in range(0, len(chunk), _BYTES_PER_LINE):
            yield chunk[start : start + _BYTES_PER_LINE]
