"""The support functions that a C file gets only if it uses them.

A template writes `{{ use("exponential.exp", type) }}(x)`. That gives a C name, and defines it once, ahead of
its first caller, by rendering the macro `exp(name, type)` of `templates/*/exponential.c.j2`.

A macro whose function has arrays, or holds more than a few dozen values at once, starts with
`{{ on_stack(bytes) }}`. If it is XLA_NOINLINE, `never_inlined=true` keeps them out of its callers' frames.

Most are static, so each file has its own copy. A macro that takes `linked`, and writes its function's
signature inside `{% call linked() %}`, has one copy, which any file may hold and the others only declare.
"""

from __future__ import annotations

import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from aotxla.codegen import templates
from aotxla.hlo.types import ElementType
from aotxla.loops.types import Vector
from aotxla.targets.processors import Target


class Definition(NamedTuple):
    name: str
    text: str
    has_vectors: bool  # then only a compiler with vector types may see it
    depth: int  # the longest chain of calls from it, with itself
    declared_bytes: int  # of stack, which join the frame of whatever inlines it
    framed_bytes: int  # those of functions that are never inlined, along its deepest chain of calls
    callees: frozenset[str]  # those that it uses, and those whose names it is given
    signature: str = ""  # of one that is linked

    @property
    def is_linked(self) -> bool:
        return bool(self.signature)


class Support:
    """The support functions of one compute function, and the templates whose `use` adds to them."""

    def __init__(self, target: Target, prefix: str) -> None:
        """`prefix` starts the symbols of those that are linked."""
        self.target, self._prefix = target, prefix
        self.environment = templates.environment(use=self.use, on_stack=self._on_stack, target=target)
        self.definitions: dict[str, Definition] = {}  # by name, each after those that it uses
        self._linked: list[Definition] = []  # that no file has taken yet
        self._needs: dict[str, set[str]] = {}  # of each name: itself, and all that a file needs to call it
        self._used: set[str] = set()
        self._declared: list[Counter[bool]] = []  # for each function that is being rendered
        self._names: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._modules: dict[str, Any] = {}
        self._remembered: dict[Hashable, tuple[str, set[str]]] = {}

    def macros(self, template: str) -> Any:
        if template not in self._modules:
            self._modules[template] = self.environment.get_template(template).module
        return self._modules[template]

    def remembered(self, key: Hashable, render: Callable[[], str]) -> str:
        """What `render` gives. It is called once for each key, but what it uses counts every time."""
        if key not in self._remembered:
            with self.recording() as used:
                self._remembered[key] = render(), used
        text, used = self._remembered[key]
        self._used |= used
        return text

    def use(self, macro: str, *arguments: Hashable, **keywords: Hashable) -> str:
        key = (macro, arguments, frozenset(keywords.items()))
        if key not in self._names:
            file, _, function = macro.partition(".")
            render = getattr(self.macros(templates.path_of(file)), function)
            values = [*arguments, *keywords.values()]
            define = self._define_linked if "linked" in render.arguments else self._define
            name = self._fresh_name(function, values)
            self._names[key] = define(
                name, values, lambda name, **more: render(name, *arguments, **keywords, **more)
            )
        self._used |= self._needs[self._names[key]]
        return self._names[key]

    def _define(self, name: str, values: list[Hashable], render: Callable[..., str]) -> str:
        self._declared.append(Counter())
        with self.recording() as used:
            text = render(name).strip()
        self._needs[name] = used | {name}
        has_vectors = any(type(x) is Vector for x in values)
        depth = 1 + max((self.definitions[callee].depth for callee in used), default=0)
        given = (x for x in values if type(x) is str and x in self.definitions)
        declared, callees = self._declared.pop(), frozenset(used).union(given)
        framed = declared[True] + max((self.definitions[x].framed_bytes for x in callees), default=0)
        self.definitions[name] = Definition(name, text, has_vectors, depth, declared[False], framed, callees)
        return name

    def _define_linked(self, name: str, values: list[Hashable], render: Callable[..., str]) -> str:
        signatures: list[str] = []

        def linked(caller: Callable[[], str]) -> str:
            signatures.append(caller())
            return signatures[-1]

        # It ends in a digit, as no public symbol does.
        name = self._define(f"{self._prefix}_{name}_1", values, partial(render, linked=linked))
        own, [signature] = self.definitions[name], signatures
        # Its callers need only the types in its signature, so what it inlines must count in its own frame.
        types = own.callees.intersection(re.findall(r"\w+", signature))
        inlined = sum(self.definitions[x].declared_bytes for x in self._needs[name])
        self._needs[name] = {name}.union(*(self._needs[x] for x in types))
        self.definitions[name] = own._replace(
            declared_bytes=0, framed_bytes=own.framed_bytes + inlined, signature=signature
        )
        self._linked.append(self.definitions[name])
        return name

    def take_linked(self) -> list[Definition]:
        """Those that have been defined since the last call, callees first."""
        taken, self._linked = self._linked, []
        return taken

    def _on_stack(self, bytes: int, never_inlined: bool = False) -> str:
        self._declared[-1][never_inlined] += bytes
        return ""

    @contextmanager
    def recording(self) -> Iterator[set[str]]:
        """Collects the names that the text rendered meanwhile needs."""
        outer, self._used = self._used, set()
        yield self._used
        self._used = outer

    def definitions_of(self, needed: Iterable[str]) -> list[Definition]:
        names = set(needed)
        return [definition for name, definition in self.definitions.items() if name in names]

    def _fresh_name(self, function: str, arguments: list[Hashable]) -> str:
        """It depends on the arguments alone, so that an edit of the model renames no other function."""
        words = [str(a) for a in arguments if isinstance(a, ElementType | int | str) and len(str(a)) < 24]
        title = [] if function == "typedef" else [function]  # a type goes by its own name
        name = stem = re.sub(r"\W", "_", "_".join(["xla", *title, *words[:5]]))[:48]
        if len(words[:5]) < len(arguments):
            name = stem = f"{stem}_{zlib.crc32(repr(arguments).encode()) & 0xFFFF:04x}"
        versions = itertools.count(2)
        while name in self._taken:
            name = f"{stem}_v{next(versions)}"
        self._taken.add(name)
        return name
