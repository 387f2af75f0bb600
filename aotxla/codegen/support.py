"""The Jinja environment, and the support functions that a C file gets only if it uses them.

A template writes `{{ use("math.exp", type) }}(x)`. That gives a C name, and defines it once, ahead of its
first caller, by rendering the macro `exp(name, type)` of `templates/elemental/math.c.j2`.
"""

from __future__ import annotations

import pickle
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import jinja2

from aotxla import cache_folder, resources
from aotxla.codegen import floats, literals, names
from aotxla.hlo import types
from aotxla.hlo.types import ElementType
from aotxla.targets.processors import Target

# Jinja caches an imported template with its globals, so `use` cannot be handed to macros file by file.
_current: ContextVar[Support] = ContextVar("support")


class Support:
    """The support functions of one library. Templates that `use` any are rendered inside `with support:`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: list[str] = []  # each after those that it uses
        self._numbers: dict[str, int] = {}
        self._needs: dict[str, set[str]] = {}  # of each name: itself, and all that it uses in turn
        self._used: set[str] = set()
        self._names: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def __enter__(self) -> Support:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    def use(self, macro: str, *arguments: Hashable, **keywords: Hashable) -> str:
        key = (macro, arguments, frozenset(keywords.items()))
        if key not in self._names:
            file, _, function = macro.partition(".")
            name = self._names[key] = self._fresh_name(function, [*arguments, *keywords.values()])
            render = getattr(macros(_template_of(file)), function)
            with self.recording() as used:
                text = render(name, *arguments, **keywords).strip()
            self._needs[name], self._numbers[name] = used | {name}, len(self.definitions)
            self.definitions.append(text)
        self._used |= self._needs[self._names[key]]
        return self._names[key]

    @contextmanager
    def recording(self) -> Iterator[set[str]]:
        """Collects the names that the text rendered meanwhile needs."""
        outer, self._used = self._used, set()
        yield self._used
        self._used = outer

    def definitions_of(self, needed: Iterable[str]) -> list[str]:
        return [self.definitions[number] for number in sorted(self._numbers[name] for name in needed)]

    def lines(self, needed: Iterable[str]) -> int:
        return sum(text.count("\n") for text in self.definitions_of(needed))

    def _fresh_name(self, function: str, arguments: list[Hashable]) -> str:
        words = [str(a) for a in arguments if type(a) in (ElementType, int, str) and len(str(a)) < 24]
        name = stem = re.sub(r"\W", "_", "_".join(["xla", function, *words[:5]]))[:48]
        while name in self._taken:
            name = f"{stem}_v{len(self._taken)}"
        self._taken.add(name)
        return name


class _TemplateCache(jinja2.FileSystemBytecodeCache):
    """Saves the half second that compiling the templates takes. Nothing else depends on it."""

    @classmethod
    def open(cls) -> _TemplateCache | None:
        try:
            return cls(str(cache_folder.private("templates-v1")))
        except OSError:
            return None

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def environment() -> jinja2.Environment:
    env = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_TemplateCache.open(),
    )
    env.globals.update({name.upper(): type for name, type in types.TYPES.items()})
    env.globals.update(
        use=lambda *arguments, **keywords: _current.get().use(*arguments, **keywords),
        target=lambda: _current.get().target,
        signed=types.signed,
        unsigned=types.unsigned,
        zip=zip,
        bits_of=literals.bits_of,
        can_initialise=literals.can_initialise,
        constant=literals.constant,
        constant_list=literals.constant_list,
        extreme_constants=literals.extreme_constants,
        float_format=floats.float_format,
        hexadecimal=literals.hexadecimal,
        integer_range=literals.integer_range,
    )
    env.filters.update(c_string=names.c_string, c_comment=names.c_comment, macro=lambda x, macro: macro(x))
    return env


@cache
def macros(template: str) -> Any:
    return environment().get_template(template).module


@cache
def _template_of(file: str) -> str:
    [path] = resources.TEMPLATES.glob(f"*/{file}.c.j2")
    return path.relative_to(resources.TEMPLATES).as_posix()
