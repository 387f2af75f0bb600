"""What each kernel came from: its fused instructions, and their lines of Python."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from aotxla.hlo import build, printer
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.passes.rewrite import rebuilt
from aotxla.plan.steps import Step

_CONTEXT_LINES = 1
_COSTLY = ("matmul", "routine", "reduce")
# The parts of an op_name, such as "jit(f)/transpose(jvp(layer))/while/body/mul".
_TRANSFORMED = re.compile(r"^(?:(?:jvp|transpose|vmap)\()+(.*?)\)*$")
_BUILT_IN_SCOPE = re.compile(r"|p?jit\(.*|while|body|cond|branch_\d+_fun|closed_call|checkpoint|.*->.*")


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file.name}:{self.line}"


class SourceLine(NamedTuple):
    number: int
    text: str
    is_computed: bool  # or else it is there for context


def fused(step: Step) -> Computation:
    """The step alone. What it reads becomes its parameters."""
    results = [step.node] if step.node.shape.is_tuple else [*step.outputs, *step.side_outputs]
    copies: dict[Node, Node] = {}
    parameters: list[Node] = []
    stored = set(step.needs)
    pending = list(reversed(results))
    while pending:
        node = pending[-1]
        if node in copies:
            pending.pop()
        elif node.opcode == "parameter" or (node in stored and node.opcode != "constant"):
            copies[node] = build.parameter(len(parameters), node.shape, node.name)
            parameters.append(copies[node])
        elif missing := [x for x in node.operands if x not in copies]:
            pending += reversed(missing)
        else:
            copies[node] = rebuilt(node, copies)
    root = copies[results[0]] if len(results) == 1 else build.tuple_of(copies[x] for x in results)
    return Computation("kernel", tuple(parameters), root)


def hlo_text(kernel: Computation) -> str:
    """The kernel first, and then what it calls."""
    _, *computations = printer.to_text(Module("kernel", kernel), constants=False).strip().split("\n\n")
    text = "\n\n".join(reversed(computations)).removeprefix("ENTRY ")
    return re.sub(r"(?m), metadata=\{.*\}$", "", text)


def places(kernel: Computation) -> list[Place]:
    """The lines that it computes, the most telling first. The user's own come before a library's."""
    found = dict.fromkeys(place for node in _most_telling_first(kernel) if (place := _place(node)))
    return sorted(found, key=lambda place: "site-packages" in place.file.parts)


def within(kernel: Computation) -> str:
    """The innermost `named_scope` of its most telling op, or else its frame in a library."""
    origins = (x.origin for x in _most_telling_first(kernel) if x.origin and x.opcode != "constant")
    origin = next((origin for origin in origins if origin.op_name or origin.innermost_line), None)
    if origin is None:
        return ""
    parts = (_TRANSFORMED.sub(r"\1", part) for part in origin.op_name.split("/")[:-1])
    if scopes := [part for part in parts if not _BUILT_IN_SCOPE.fullmatch(part)]:
        return scopes[-1]
    return "" if origin.innermost_line == origin.python_line else Path(origin.innermost_line).name


def _most_telling_first(kernel: Computation) -> list[Node]:
    nodes = Module("", kernel).nodes()
    return sorted(reversed(nodes), key=lambda node: (*_COSTLY, node.opcode).index(node.opcode))


def listings(computed: Sequence[Place]) -> Iterator[tuple[Path, list[SourceLine]]]:
    """For each file. A module may name any file at all, so only Python is read."""
    for file in dict.fromkeys(place.file for place in computed):
        lines = linecache.getlines(str(file)) if file.suffix == ".py" and file.is_file() else []
        own = {place.line for place in computed if place.file == file}
        near = {line + step for line in own for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        shown = [number for number in sorted(near) if 1 <= number <= len(lines)]
        yield file, [SourceLine(number, lines[number - 1].rstrip(), number in own) for number in shown]


def _place(node: Node) -> Place | None:
    if not node.origin or not node.origin.python_line or node.opcode == "constant":
        return None
    file, _, line = node.origin.python_line.rpartition(":")
    return Place(Path(node.origin.source.path).parent / file, int(line))  # an export has no folders
