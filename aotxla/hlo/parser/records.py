"""Reads the attributes of internal ops, whose text says what kind of value each is.

value = integer | float | "(" float "," float ")" | "true" | "false" | string | type | shape
      | "{" value, .. "}" | record "(" name "=" value, .. ")"
"""

from __future__ import annotations

from typing import Any

from aotxla.hlo.internal import RECORDS
from aotxla.hlo.parser.lexer import Lexer, token
from aotxla.hlo.parser.shapes import ShapeReader
from aotxla.hlo.types import TYPES

_FLOAT = token(r"(-?(?:\d++(?:\.\d++(?:e[+-]\d++)?|e[+-]\d++)|inf\b|nan\b))")
_WORD = token(r"([A-Za-z]\w*+)")
_WORDS = {"true": True, "false": False, "none": None, **TYPES}


def read(lexer: Lexer) -> Any:
    start = lexer.skip_space()
    match lexer.peek():
        case "{":
            return lexer.list_of(lambda: read(lexer))
        case "(":
            return complex(*lexer.list_of(lambda: float(lexer.require(_FLOAT, "a float")[1]), "()"))
        case '"':
            return lexer.string(errors="surrogateescape")
    if number := lexer.match(_FLOAT):
        return float(number[1])
    if shape := ShapeReader(lexer).optional():
        return shape
    if not (word := lexer.match(_WORD)):
        return lexer.integer()
    if word[1] in _WORDS:
        return _WORDS[word[1]]
    if word[1] not in RECORDS:
        lexer.fail(start, f"unknown record {word[1]}", f"There are {', '.join(RECORDS)}.")
    fields = dict(lexer.list_of(lambda: _field(lexer), "()"))
    try:
        return RECORDS[word[1]](**fields)
    except TypeError as error:
        lexer.fail(start, f"this {word[1]} has the wrong fields", str(error))


def _field(lexer: Lexer) -> tuple[str, Any]:
    name = lexer.name("a field")
    lexer.expect("=")
    return name, read(lexer)
