"""Reads the values of constants. Weights can be most of a file, so no Python code runs for each element."""

from __future__ import annotations

import re
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo.literal import Literal
from aotxla.hlo.parser.lexer import Lexer, token
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import BF16, PRED, ElementType

_NAN = r"(-?)nan(?:\(0x([0-9a-fA-F]{1,16})\))?"
_FLOAT = r"(?:-?\d++\.?+\d*+|-\.\d++)(?:[eE][+-]?\d++)?|-?inf|-?nan"
_INTEGER = r"-?\d{1,30}+"

_SCALAR = token(r"((?:[\w.+\-]++(?:\(\w++\))?|\((?:[^()]++|\(\w++\))*+\)))")
_WRITTEN_TYPE = token(r"\w++\[[\d,\s]*+\]")
_WRITTEN_TUPLE_TYPE = token(r"\(\s*+(?:\w++\[[^()]*+)\)(?=\s*+\()")
_FLOATS, _INTEGERS = (re.compile(rf" *+(?:(?:{one})(?: ++|$))*+".encode()) for one in (_FLOAT, _INTEGER))
_TO_SPACES = bytes.maketrans(b"{}(),\t\r\n", b" " * 8)
_BRACKETS = np.isin(np.arange(256), list(b"{}()"))

_ELIDED = """\
XLA leaves out large constants unless asked, so their values are not in this file. Print it with
lowered.as_text("hlo"), as_hlo_text(print_large_constants=True) or --xla_dump_large_constants=true."""


class LiteralReader:
    def __init__(self, lexer: Lexer) -> None:
        self.lexer = lexer
        self.scalars: dict[tuple[ElementType, str], Literal] = {}

    def read(self, shape: Shape) -> Any:
        """A literal, or nested tuples of them."""
        lexer = self.lexer
        if shape.is_tuple:
            lexer.match(_WRITTEN_TUPLE_TYPE)
            lexer.expect("(")
            values = []
            for element in shape.elements:
                values.append(self.read(element))
                lexer.accept(",")
            lexer.expect(")")
            return tuple(values)
        lexer.match(_WRITTEN_TYPE)
        start = lexer.skip_space()
        if shape.type.kind in ("token", "opaque"):
            lexer.fail(start, f"a constant cannot have the type {shape.type}", "Make it a parameter.")
        if shape.dims or lexer.peek() == "{":
            return Literal(_ArrayText(lexer, start, shape).read(lexer.braced()))
        key = shape.type, lexer.require(_SCALAR, f"a value of type {shape.type}")[1]
        if key not in self.scalars:
            self.scalars[key] = Literal(_ArrayText(lexer, start, shape).read(key[1]))
        return self.scalars[key]

    def skip_typed(self) -> None:
        """Passes over a literal that has a shape before each array, as a custom call's `literal=` does."""
        lexer, depth = self.lexer, 0
        while True:
            while lexer.accept("("):
                depth += 1
            if type := lexer.match(_WRITTEN_TYPE):
                while lexer.peek() == "{":  # a layout, then an array's values
                    lexer.braced()
                if type[0].endswith("[]"):
                    lexer.require(_SCALAR, "a value")
            while depth and lexer.accept(")"):
                depth -= 1
            if not depth:
                return
            lexer.expect(",")


class _ArrayText:
    """One array's text."""

    def __init__(self, lexer: Lexer, offset: int, shape: Shape) -> None:
        self.lexer, self.offset, self.shape = lexer, offset, shape
        self.type = shape.type.real

    def read(self, text: str) -> NDArray[Any]:
        if "..." in text:
            self.lexer.fail(self.offset, "the values of this constant were elided as {...}", _ELIDED)
        nans = re.findall(_NAN, text) if "nan" in text else []
        data = (re.sub(_NAN, "nan", text) if nans else text).encode(errors="replace")
        words = data.translate(_TO_SPACES)
        self.check_nesting(data, words)
        values = self.floats(words, nans) if self.type.is_inexact else self.integers(words)
        array = values.view(self.shape.type.dtype).reshape(self.shape.dims)
        array.flags.writeable = False
        return array

    def check_nesting(self, data: bytes, words: bytes) -> None:
        """Compares the brackets, with an x for each number, to those of the shape."""
        characters = np.frombuffer(data, np.uint8)
        in_word = np.frombuffer(b" " + words, np.uint8) != ord(" ")
        kept = characters[_BRACKETS[characters] | (in_word[1:] > in_word[:-1])]
        found = np.where(_BRACKETS[kept], kept, np.uint8(ord("x"))).tobytes()
        expected = b"(xx)" if self.shape.type.kind == "complex" else b"x"
        for size in reversed(self.shape.dims):
            # Rows beyond the length of the text cannot match, and a huge shape must not be spelled out.
            rows = min(size, len(found) // len(expected) + 1)
            expected = b"{" + expected * rows + b"}"
        if found != expected:
            numbers = self.shape.size * self.shape.type.bytes // self.type.bytes
            detail = f"It has {found.count(b'x')} numbers, and the shape takes {numbers}."
            detail += (
                "\nBraces nest once for each dimension, and complex values are written (real, imaginary)."
            )
            self.lexer.fail(self.offset, f"these values do not have the shape {self.shape}", detail)

    def check_spelling(self, words: bytes, pattern: re.Pattern[bytes], examples: str) -> None:
        valid = pattern.match(words)
        assert valid
        if valid.end() < len(words):
            word = words[valid.end() : valid.end() + 40].partition(b" ")[0].decode(errors="replace")
            self.lexer.fail(self.offset, f"{word!r} is not a value of type {self.type}", f"Write {examples}.")

    def integers(self, words: bytes) -> NDArray[Any]:
        if self.type is PRED:
            words = words.replace(b"true", b"1").replace(b"false", b"0")
        self.check_spelling(words, _INTEGERS, "true or false" if self.type is PRED else "a decimal integer")
        if not self.shape.size:
            return np.empty(0, self.type.dtype)
        if re.search(rb"\d{19}", words):  # may not fit an int64
            values = np.array([int(word) for word in words.split()], object)
        else:
            values = np.fromstring(words, np.int64, sep=" ")
        if self.type is not PRED:
            limits = self.type.limits
            for extreme in (int(values.min()), int(values.max())):
                if not limits.min <= extreme <= limits.max:
                    self.out_of_range(extreme, limits.min, limits.max)
        return values.astype(self.type.dtype)

    def floats(self, words: bytes, nans: list[tuple[str, str]]) -> NDArray[Any]:
        self.check_spelling(words, _FLOATS, "a decimal number such as -0.5 or 1e-3, inf or nan")
        if not self.shape.size:
            return np.empty(0, self.type.dtype)
        wide = np.fromstring(words, np.float64, sep=" ")
        limits = self.type.limits
        low, high = float(limits.min), float(limits.max)
        if np.count_nonzero(np.isinf(wide)) != words.count(b"inf"):
            self.out_of_range("a value", low, high)
        with np.errstate(all="ignore"):
            values = (wide.astype(np.float32) if self.type is BF16 else wide).astype(self.type.dtype)
            # The narrowest types saturate, so a finite result proves nothing for them.
            fits = np.isfinite(values) & (np.abs(wide) <= high * (1 + float(limits.eps) / 2))
        if (outside := wide[np.isfinite(wide) & ~fits]).size:
            self.out_of_range(outside[0], low, high)
        if nans:
            bits = {spelling: self.nan_bits(*spelling) for spelling in set(nans)}
            values.view(f"u{self.type.bytes}")[np.isnan(wide)] = [bits[spelling] for spelling in nans]
        return values

    def nan_bits(self, sign: str, payload: str) -> int:
        unsigned = f"u{self.type.bytes}"
        bits = int(np.array(float(f"{sign}nan")).astype(self.type.dtype).view(unsigned))
        if payload:
            mask = (1 << int(self.type.limits.nmant)) - 1
            if not 0 < int(payload, 16) <= mask:
                self.out_of_range(f"the NaN payload 0x{payload}", "0x1", hex(mask))
            bits = bits & ~mask | int(payload, 16)
        return bits

    def out_of_range(self, value: object, low: object, high: object) -> NoReturn:
        self.lexer.fail(self.offset, f"{value} does not fit in {self.type}", f"The range is {low} to {high}.")
