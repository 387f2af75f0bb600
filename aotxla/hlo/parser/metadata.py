"""Reads `metadata=` and the tables of stack frames that it points into."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from aotxla.hlo.parser.attributes import skip_value
from aotxla.hlo.parser.lexer import Lexer, token

_ONE_LINE = token(r'(\{(?:[^{}"\'\n]++|"[^"\\\n]*+")*+\})')
_FIELD = token(r"(\w++)=")
_ROW = token(r"(\d{1,18})(?=\s)")
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")


class Metadata(NamedTuple):
    op_name: str = ""
    python_line: str = ""
    innermost_line: str = ""


class MetadataReader:
    def __init__(self, lexer: Lexer) -> None:
        self.lexer = lexer
        self.lines: dict[object, str] = {}  # for each stack frame, the innermost line of the user's own
        self.innermost: dict[object, str] = {}  # and its own
        self.known: dict[str, Metadata] = {}

    def read_tables(self) -> None:
        files = {id: self.lexer.string() for id in self._rows("FileNames")}
        for _ in self._rows("FunctionNames"):
            self.lexer.string()
        locations = {}
        for id in self._rows("FileLocations"):
            fields = self._fields()
            if fields.get("file_name_id") in files:
                locations[id] = _place(files[fields["file_name_id"]], fields.get("line"))
        for id in self._rows("StackFrames"):
            fields = self._fields()
            line, parent = locations.get(fields.get("file_location_id"), ""), fields.get("parent_frame_id")
            # XLA prints the parent's number one too high.
            outer = self.lines.get(parent - 1, "") if isinstance(parent, int) else ""
            self.lines[id] = line if _is_users(line) or not _is_users(outer) else outer
            self.innermost[id] = line

    def read(self) -> Metadata:
        plain = _ONE_LINE.match(self.lexer.text, self.lexer.position)
        if plain and plain[1] in self.known:
            self.lexer.position = plain.end()
            return self.known[plain[1]]
        fields = self._fields()
        line = self.lines.get(frame := fields.get("stack_frame_id"), "")
        if fields.get("source_file") and not _is_users(line):
            line = _place(fields["source_file"], fields.get("source_line"))
        found = Metadata(str(fields.get("op_name", "")), line, self.innermost.get(frame, line))
        if plain:
            self.known[plain[1]] = found
        return found

    def _rows(self, heading: str) -> Iterator[object]:
        if self.lexer.match(token(rf"{heading}(?![\w.\-]|\s*+[({{])")):
            while row := self.lexer.match(_ROW):
                yield int(row[1])

    def _fields(self) -> dict[str, object]:
        """{key=1 key="text"}"""
        lexer = self.lexer
        fields: dict[str, object] = {}
        lexer.expect("{")
        while field := lexer.match(_FIELD):
            first = lexer.peek()
            if first in ('"', "'"):
                fields[field[1]] = lexer.string()
            elif first.isdigit() or first == "-":
                fields[field[1]] = lexer.integer()
            else:
                skip_value(lexer)
            lexer.accept(",")
        if not lexer.accept("}"):
            lexer.expected("a field such as op_name=, or '}'", "Is a quote missing before this?")
        return fields


def _place(file: object, line: object) -> str:
    return f"{file}:{line if isinstance(line, int) else 0}"


def _is_users(line: str) -> bool:
    return bool(line) and not _LIBRARY.search(line)
