"""Reads shapes and their layouts."""

from __future__ import annotations

import math
import re

from aotxla.hlo.limits import MAX_ARRAY_BYTES, MAX_RANK, MAX_TUPLE_DEPTH, MAX_TUPLE_ELEMENTS
from aotxla.hlo.parser.lexer import Lexer, token
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import TOKEN, TYPES

# A brace after the dimensions may also open a computation or an old literal, where no name or brace fits.
_LAYOUT = r"(?:\s*+\{[\d,\s]*+(?::(?:[^{}]++|\{[^{}]*+\})*+)?\})?"
ARRAY_SHAPE = rf"\w++\s*+\[[^\]]*+\]{_LAYOUT}"

_ARRAY = token(f"({ARRAY_SHAPE})")
_FLAT_TUPLE = token(r"(\([^()]*+\))")
_BUFFER = token(r"b\(")
_START = token(r"\(|b\(|\w++\s*+\[")
_PARTS = re.compile(r"(\w+)\s*\[([^\]]*)\]\s*(?:\{([\d,\s]*))?")
_DIMENSION = token(r"(<=)?\s*+(\d{1,30})\s*+")


class ShapeReader:
    """Equal spellings give one object, which is quick to read again and quick to compare."""

    def __init__(self, lexer: Lexer) -> None:
        self.lexer = lexer
        self.known: dict[str, Shape] = {}

    def optional(self) -> Shape | None:
        return self.read() if _START.match(self.lexer.text, self.lexer.position) else None

    def read(self, depth: int = 0) -> Shape:
        lexer = self.lexer
        if match := lexer.match(_ARRAY):
            return self.array(match[1], match.start(1))
        start = lexer.skip_space()
        if depth >= MAX_TUPLE_DEPTH:
            lexer.fail(start, "tuples are nested too deeply", f"The limit is {MAX_TUPLE_DEPTH} levels.")
        if lexer.match(_BUFFER):
            shape = self.read(depth + 1)
            lexer.expect(")")
            return shape
        if lexer.peek() != "(":
            lexer.expected("a shape such as f32[2,3]")
        flat = _FLAT_TUPLE.match(lexer.text, start)
        if flat and flat[1] in self.known:
            lexer.position = flat.end()
            return self.known[flat[1]]
        shape = tuple_shape([self.read(depth + 1) for _ in lexer.items("()")])
        if depth == 0:
            check_limits(lexer, shape, start)
        if flat:
            self.known[flat[1]] = shape
        return shape

    def array(self, text: str, offset: int) -> Shape:
        """The shape of text that matches ARRAY_SHAPE."""
        shape = self.known.get(text)
        if shape is None:
            shape = self.known[text] = self._new_array(text, offset)
        return shape

    def _new_array(self, text: str, offset: int) -> Shape:
        parts = _PARTS.match(text)
        assert parts
        if parts[1] not in TYPES:
            self.lexer.fail(offset, f"unknown element type {parts[1]}", f"The types are {', '.join(TYPES)}.")
        if "?" in parts[2]:
            remedy = "Every size must be known at compile time: lower the program again with concrete shapes."
            self.lexer.fail(offset, f"{parts[1]}[{parts[2]}] has an unbounded dynamic dimension", remedy)
        dims, bounded = [], set()
        for d, written in enumerate(parts[2].split(",") if parts[2].strip() else []):
            size = _DIMENSION.fullmatch(written)
            if not size:
                detail = "A size is a whole number, or <= and a bound."
                self.lexer.fail(offset, f"{written.strip()[:40]!r} is not the size of a dimension", detail)
            dims.append(int(size[2]))
            if size[1]:
                bounded.add(d)
        layout = self._layout(parts[3] or "", len(dims), offset)
        shape = Shape(TYPES[parts[1]], tuple(dims), layout=layout, bounded=frozenset(bounded))
        if shape.type is TOKEN and dims:
            self.lexer.fail(offset, "a token has no dimensions", "Write token[].")
        check_limits(self.lexer, shape, offset)
        return shape

    def _layout(self, text: str, rank: int, offset: int) -> tuple[int, ...] | None:
        written, row_major = text.replace(",", " ").split(), [str(d) for d in reversed(range(rank))]
        if not written or written == row_major:
            return None
        if sorted(written) != sorted(row_major):
            detail = f"A layout names each of the {rank} dimensions once, as {{{','.join(row_major)}}} does."
            self.lexer.fail(offset, f"the layout {{{','.join(written)}}} does not fit its shape", detail)
        return tuple(map(int, written))


def check_limits(lexer: Lexer, shape: Shape, offset: int) -> None:
    level, count = [shape], 0
    for _ in range(MAX_TUPLE_DEPTH + 1):
        inner: list[Shape] = []
        for part in level:
            if len(part.dims) > MAX_RANK:
                lexer.fail(offset, f"an array has {len(part.dims)} dimensions", f"The limit is {MAX_RANK}.")
            if math.prod(filter(None, part.dims)) * part.type.bytes > MAX_ARRAY_BYTES:
                lexer.fail(offset, f"{part} is too large", f"An array may take {MAX_ARRAY_BYTES >> 30} GiB.")
            inner += part.elements
            count += len(part.elements)
            if count > MAX_TUPLE_ELEMENTS:
                lexer.fail(offset, "a tuple has too many elements", f"The limit is {MAX_TUPLE_ELEMENTS:,}.")
        if not inner:
            return
        level = inner
    lexer.fail(offset, "tuples are nested too deeply", f"The limit is {MAX_TUPLE_DEPTH} levels.")
