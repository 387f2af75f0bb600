"""A cursor over HLO text. What a word means depends on its place, so the parser asks for what it expects."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from aotxla.errors import Error
from aotxla.hlo.origin import Origin, SourceText

T = TypeVar("T")

NAME = r"[A-Za-z_][\w.\-]*+"
DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
SINGLE_QUOTED = r"'(?:[^'\\]++|\\.)*+'"
STRING = f"(?:{DOUBLE_QUOTED}|{SINGLE_QUOTED})"
INTEGER = r"-?\d{1,20}+(?!\d)"


def token(pattern: str) -> re.Pattern[str]:
    """A pattern that first skips white space."""
    return re.compile(rf"\s*+(?:{pattern})", re.ASCII)


_SPACE = token("")
_NAME = token(f"%?({NAME})")
_STRING = token(f"({STRING})")
_INTEGER = token(f"({INTEGER})")
_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{2}|.)")
_WORD = re.compile(r"[\w.%\-]{1,40}|.", re.DOTALL)
_TO_BRACE = re.compile(rf'(?:[^{{}}"]++|{DOUBLE_QUOTED})*+([{{}}"]?)')
_TO_COMMENT = re.compile(
    rf"""(?:[^"'/]++|{DOUBLE_QUOTED}|(?<=[=\s]){SINGLE_QUOTED}|'|/(?![/*]))*+(//[^\r\n]*+|/\*(?s:.*?)\*/)"""
)


def _blank_comments(text: str) -> str:
    """Turns comments into spaces, so that no other pattern knows of them and every offset stays true."""
    parts, position = [], 0
    while match := _TO_COMMENT.match(text, position):
        parts += [text[position : match.start(1)], " " * len(match[1])]
        position = match.end()
    return "".join([*parts, text[position:]])


def _unescape(escape: re.Match[bytes]) -> bytes:
    if len(escape[0]) == 2 and escape[0][1] not in b"abfnrtv01234567":
        return escape[0][1:]
    return codecs.decode(escape[0], "unicode_escape").encode("latin-1")


class Lexer:
    def __init__(self, source: SourceText) -> None:
        self.source = source
        self.text = _blank_comments(source.text)
        self.position = 0

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the pattern, if it comes next."""
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.match(pattern) or self.expected(what)

    def skip_space(self) -> int:
        """Moves to the next token, and returns its offset."""
        self.match(_SPACE)
        return self.position

    def peek(self) -> str:
        """The next character, or nothing at the end."""
        start = self.skip_space()
        return self.text[start : start + 1]

    def accept(self, symbol: str) -> bool:
        found = self.text.startswith(symbol, self.position) or self.text.startswith(symbol, self.skip_space())
        if found:
            self.position += len(symbol)
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.expected(f"'{symbol}'")

    def name(self, what: str) -> str:
        return self.require(_NAME, what)[1]

    def integer(self) -> int:
        return int(self.require(_INTEGER, "an integer")[1])

    def string(self, errors: str = "replace") -> str:
        """Its escapes are C's and give bytes, which are read as UTF-8."""
        if self.peek() in ('"', "'") and not _STRING.match(self.text, self.position):
            self.unclosed_string(self.position)
        escaped = self.require(_STRING, "a quoted string")[1][1:-1].encode(errors="replace")
        return _ESCAPE.sub(_unescape, escaped).decode(errors=errors)

    def items(self, brackets: str) -> Iterator[None]:
        """Yields at each item of a list with commas, for the caller to read it."""
        self.expect(brackets[0])
        while not self.accept(brackets[1]):
            yield
            if not self.accept(",") and self.peek() != brackets[1]:
                self.expected(f"',' or '{brackets[1]}'")

    def list_of(self, item: Callable[[], T], brackets: str = "{}") -> tuple[T, ...]:
        return tuple([item() for _ in self.items(brackets)])

    def braced(self) -> str:
        """The raw text from a brace to its partner."""
        start, depth = self.skip_space(), 1
        self.expect("{")
        while depth:
            symbol = self.require(_TO_BRACE, "'}'")[1]
            if symbol == '"':
                self.unclosed_string(self.position - 1)
            if not symbol:
                self.fail(start, "this brace is never closed", "The file may have been cut short.")
            depth += 1 if symbol == "{" else -1
        return self.text[start : self.position]

    def unclosed_string(self, offset: int) -> NoReturn:
        self.fail(
            offset, "this string is never closed", "End it with a quote, and write any backslash as \\\\."
        )

    def expected(self, what: str, detail: str = "") -> NoReturn:
        word = _WORD.match(self.text, self.skip_space())
        if not word:
            end = len(self.text.rstrip())
            self.fail(
                end, f"expected {what}, but the file ends here", detail or "It may have been cut short."
            )
        if self.text.startswith("/*", self.position):
            self.fail(self.position, "this comment is never closed", "End it with */.")
        self.fail(self.position, f"expected {what}, but found {word[0]!r}", detail)

    def fail(self, offset: int, problem: str, detail: str = "") -> NoReturn:
        word = _WORD.match(self.text, offset)
        raise Error(Origin(self.source, offset, len(word[0]) if word else 1).describe(problem, detail))
