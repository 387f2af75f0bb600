"""Where an instruction came from, and messages that point there."""

from __future__ import annotations

from dataclasses import dataclass, field

_QUOTED_COLUMNS = 140


@dataclass(frozen=True, eq=False)
class SourceText:
    path: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Origin:
    source: SourceText
    offset: int
    length: int = 1
    op_name: str = ""  # from the metadata
    python_line: str = ""  # "file:line" of the user's code, where the module has it
    innermost_line: str = ""  # the same of the innermost frame, which may be a library's

    def describe(self, problem: str, detail: str = "") -> str:
        """A compiler's message: the place, the line with a caret under it, then the detail."""
        text = self.source.text
        start = text.rfind("\n", 0, self.offset) + 1
        line, column = text.count("\n", 0, start) + 1, self.offset - start
        skipped = max(0, column - _QUOTED_COLUMNS // 2) if column > _QUOTED_COLUMNS - 20 else 0
        quoted = text[start + skipped : start + skipped + _QUOTED_COLUMNS].partition("\n")[0].rstrip()
        quoted = "".join(c if c.isprintable() else " " for c in quoted)
        caret = " " * (column - skipped) + "^" + "~" * (min(self.length, _QUOTED_COLUMNS // 2) - 1)
        lines = [f"{self.source.path}:{line}:{column + 1}: error: {problem}", quoted, caret]
        lines += [f"  traced from {self.python_line}"] if self.python_line else []
        return "\n".join(lines + [f"  {part}" for part in detail.splitlines()])


def describe(origin: Origin | None, problem: str, detail: str = "") -> str:
    """`Origin.describe`, also for an instruction that was built and not read."""
    return origin.describe(problem, detail) if origin else f"error: {problem}\n  {detail}".rstrip()
