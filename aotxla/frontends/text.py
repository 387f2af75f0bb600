"""HLO text, and the exported form of it, which also keeps names and nesting in a first line of comment."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from aotxla.calls.signature import ARRAY, Kind, Signature, Tree, container, static
from aotxla.errors import Error
from aotxla.frontends.model import Model, array_leaves
from aotxla.frontends.program import Program
from aotxla.hlo import parser, printer
from aotxla.hlo.graph import Module, Node
from aotxla.hlo.ranks import placements_from_json
from aotxla.hlo.shapes import Shape

_EXPORT_VERSION = 1
_EXPORT_HEADER = re.compile(r"(?:\s|//(?! aotxla export \d+:).*)*+// aotxla export (\d+): (.*)")
_QUOTED = r'(?:[^"\\\n]|\\.)*'
_SOURCE_FOLDER = re.compile(rf'(?<=source_file="){_QUOTED}/(?={_QUOTED}" source_line=\d+\}}$)', re.MULTILINE)


def export_text(program: Program) -> str:
    """One complete, portable file. It is valid HLO for other tools too."""
    placements = program.module.ranks.placements
    stored = {**program.structure, "placements": placements} if placements else program.structure
    structure = json.dumps(stored, separators=(",", ":"))
    text = _SOURCE_FOLDER.sub("", printer.to_text(program.module))
    return f"// aotxla export {_EXPORT_VERSION}: {structure}\n{text}"


def from_text(text: str, path: str) -> Model:
    header = _EXPORT_HEADER.match(text)
    if header and header[1] != str(_EXPORT_VERSION):
        raise Error(
            f"{path}:1: error: the file is in export format {header[1]}, but this aotxla reads format "
            f"{_EXPORT_VERSION}. Use the aotxla that wrote it, or export it again."
        )
    module = parser.parse(text, path)
    return _exported(header[2], module, path) if header else from_module(module)


def from_module(module: Module) -> Model:
    return Model(module, _own_signature(module))


def _exported(stored: str, module: Module, path: str) -> Model:
    damaged = f"{path}:1: error: the exported signature does not describe the module. Export it again."
    try:
        fields = json.loads(stored)
        signature = Signature.from_json(fields)
        placements = placements_from_json(fields.get("placements", ()))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Error(damaged) from None
    arguments, results = array_leaves(module.entry.parameters), array_leaves([module.entry.root])
    if len(signature.argument_names) != len(arguments) or len(signature.result_names) != len(results):
        raise Error(damaged)
    if placements:
        fits = (
            x.fits(len(leaf.dims), module.ranks.count) for x, leaf in zip(placements, arguments + results)
        )
        if len(placements) != len(arguments + results) or not all(fits):
            raise Error(damaged)
        module = replace(module, ranks=replace(module.ranks, placements=placements))
    return Model(module, signature)


def _own_signature(module: Module) -> Signature:
    parameters = module.entry.parameters
    names = _parameter_names(parameters)
    arguments = {name: _tree(parameter.shape) for name, parameter in zip(names, parameters)}
    return Signature(container(Kind.DICT, arguments), tuple(names), _tree(module.entry.root.shape))


def _tree(shape: Shape) -> Tree:
    if shape.is_tuple:
        return container(Kind.TUPLE, dict(enumerate(map(_tree, shape.elements))))
    return ARRAY if shape.is_array else static(None)


def _parameter_names(parameters: Sequence[Node]) -> list[str]:
    """Without the numbers that XLA appends, if they are distinct so. One written in place has no name."""
    numbered = [f"arg{number}" for number in range(len(parameters))]
    written = [parameter.name or default for parameter, default in zip(parameters, numbered)]
    stems = [re.sub(r"\.\d+$", "", name) for name in written]
    return next(names for names in (stems, written, numbered) if len(set(names)) == len(names))
