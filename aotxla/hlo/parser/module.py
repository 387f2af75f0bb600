"""Reads what surrounds the computations.

module = ["HloModule" name {"," attribute}] [tables of stack frames] computation+
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from aotxla.errors import Error
from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.limits import MAX_DEVICES, MAX_TEXT_BYTES
from aotxla.hlo.origin import SourceText
from aotxla.hlo.parser import attributes
from aotxla.hlo.parser.attributes import Alias
from aotxla.hlo.parser.computations import ATTRIBUTE, ComputationParser
from aotxla.hlo.parser.lexer import NAME, Lexer, token
from aotxla.hlo.shapes import Shape, tuple_shape

_HEADER = token(r"HloModule(?![\w.\-])")
_ENTRY = token(r"ENTRY(?![\w.\-])")
_COUNTS = {"replica_count": "replicas", "num_partitions": "partitions"}
_HEADLESS = token(rf"ENTRY\s|FileNames\s|%?{NAME}\s*+(?:\{{|\(\s*+(?:\)|%?{NAME}\s*+:))")


def parse(text: str, path: str = "<hlo>", *, is_dump: bool = False) -> Module:
    """Raises an `Error` that points into `path` unless the text is a valid module.

    Only a dump may have internal ops, which name C macros and functions. No user's text is read as one.
    """
    if len(text) > MAX_TEXT_BYTES:
        limit = f"the limit is {MAX_TEXT_BYTES >> 30} GiB of text; pass large weights as parameters"
        raise Error(f"{path}: error: the module is too large: {limit}")
    lexer = Lexer(SourceText(path, text.removeprefix("\ufeff").replace("\r\n", "\n")))
    parser = ComputationParser(lexer, is_dump)
    name, aliases, aliases_offset = "", [], 0
    if lexer.match(_HEADER):
        name = lexer.name("the module's name")
        lexer.accept(":")
        while key := lexer.match(ATTRIBUTE):
            if key[1] == "input_output_alias":
                aliases, aliases_offset = list(attributes.aliases(lexer)), key.start(1)
            elif key[1] in _COUNTS:
                counts = {_COUNTS[key[1]]: lexer.integer()}
                parser.ranks = replace(parser.ranks, **counts)  # type: ignore[arg-type]
                if not 0 < parser.ranks.count <= MAX_DEVICES:
                    lexer.fail(
                        key.start(1), f"{key[1]} is out of range", f"A module has 1 to {MAX_DEVICES} devices."
                    )
            else:
                attributes.skip_value(lexer)
    elif not _HEADLESS.match(lexer.text):
        lexer.expected("HloModule", 'This is not HLO text. From JAX, that is lowered.as_text("hlo").')
    parser.metadata.read_tables()
    entry = _computations(lexer, parser)
    pairs = _aliased_leaves(lexer, aliases_offset, entry, aliases)
    return Module(name or entry.name, entry, tuple(dict.fromkeys(pairs)), parser.ranks)


def _computations(lexer: Lexer, parser: ComputationParser) -> Computation:
    """Reads them all, and returns the entry."""
    entry = None
    while True:
        start, is_entry = lexer.skip_space(), lexer.match(_ENTRY)
        if is_entry and entry:
            lexer.fail(start, "a second ENTRY", f"%{entry.name} is already the entry, and a module has one.")
        last = parser.computation()
        if is_entry:
            entry = last
        if not lexer.peek():
            return entry or last


def _aliased_leaves(
    lexer: Lexer, offset: int, entry: Computation, aliases: Sequence[Alias]
) -> Iterator[tuple[int, int]]:
    """Turns paths into tuples into the numbers of the arrays below them."""
    results, arguments = entry.root.shape, tuple_shape(parameter.shape for parameter in entry.parameters)
    result_numbers, argument_numbers = (
        {path: number for number, path in enumerate(shape.array_paths())} for shape in (results, arguments)
    )
    for result_path, number, index in aliases:
        result, argument = _at(results, result_path), _at(arguments, (number, *index))
        if result is None or argument is None:
            detail = (
                f"It needs a result {list(result_path)}, and an element {list(index)} of parameter {number}."
            )
            lexer.fail(offset, "input_output_alias names a value that the entry does not have", detail)
        if [leaf.bytes for leaf in result.leaves()] != [leaf.bytes for leaf in argument.leaves()]:
            detail = f"The result {result} cannot take the place of the argument {argument}."
            lexer.fail(offset, "input_output_alias pairs values of different sizes", detail)
        for r, a in zip(result.array_paths(), argument.array_paths()):
            yield result_numbers[*result_path, *r], argument_numbers[number, *index, *a]


def _at(shape: Shape, path: tuple[int, ...]) -> Shape | None:
    for step in path:
        if not 0 <= step < len(shape.elements):
            return None
        shape = shape.elements[step]
    return shape
