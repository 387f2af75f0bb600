"""The stack bound of a finished build, from the frames that the C compiler reports under `-fstack-usage`."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from aotxla.codegen.stack import CallGraph, Frame
from aotxla.errors import Error
from aotxla.library.sources import Sources

FLAG = "-fstack-usage"

_VERSION = 1
# The place, the name (a clone's ends in `.constprop` or the like), the size, and that it is bounded.
_REPORT = re.compile(r"^.*:(\w+)(?:\.[\w.]*)?\t(\d+)\t(?:static|dynamic,bounded)$", re.MULTILINE)


def measured_header(sources: Sources, objects: Iterable[Path]) -> str:
    """A compiler that reports nothing, as under -flto, leaves the estimate."""
    measured = frames(objects)
    return with_bound(sources.header, bound(sources.call_graphs, measured)) if measured else sources.header


def frames(objects: Iterable[Path]) -> dict[str, int]:
    """By function. Its clones add up, since one may call another."""
    largest: Counter[str] = Counter()
    for path in filter(Path.is_file, (path.with_suffix(".su") for path in objects)):
        sizes: Counter[str] = Counter()
        for name, size in _REPORT.findall(path.read_text("latin-1")):
            sizes[name] += max(int(size), 1)
        largest |= sizes
    return largest


def bound(graphs: Sequence[CallGraph], measured: Mapping[str, int], is_bare_metal: bool = False) -> int:
    return max(graph.bound(measured, is_bare_metal) for graph in graphs)


def with_bound(header: str, bytes: int) -> str:
    """The one edit of printed C. `aotxla stack` runs after the user's own build, with the header but no model
    to print it from again, and what it writes must stand alone, as a library has one header."""
    return re.sub(r"(?m)^(#define \w+_STACK_BYTES) \d+$", rf"\1 {bytes}", header, count=1)


def to_text(graphs: Sequence[CallGraph]) -> str:
    return json.dumps({"version": _VERSION, "graphs": graphs}) + "\n"


def read_graphs(path: Path) -> list[CallGraph]:
    try:
        stored = json.loads(path.read_text("utf-8-sig"))
        if stored["version"] != _VERSION:
            raise ValueError(f"it is in format {stored['version']}, and this aotxla reads {_VERSION}")
        return [CallGraph({n: Frame(*f) for n, f in own.items()}, *rest) for own, *rest in stored["graphs"]]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(
            f"{path}: error: cannot read the call graph: {cause}\n  generate the model again"
        ) from None
