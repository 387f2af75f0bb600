"""The Jinja environment. Each template is compiled once, however many environments render it."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any

import jinja2

from aotxla.codegen import floats, literals, names
from aotxla.hlo import types
from aotxla.hlo.encoding import ARITHMETIC
from aotxla.loops.types import Vector, lane_of, with_lanes
from aotxla.targets.dots import DOT_INSTRUCTIONS
from aotxla.targets.features import EXTENSIONS, WIDTH_MACROS
from aotxla.toolchain import folders


def environment(**context: Any) -> jinja2.Environment:
    """A new one, whose templates all see `context`. Jinja binds an imported template's globals for good."""
    env = _Environment(
        loader=_LOADER,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # folding constants is a third of the time to compile a template, and saves nothing
    )
    env.globals.update({name.upper(): type for name, type in types.TYPES.items()})
    env.globals.update(
        signed=types.signed,
        unsigned=types.unsigned,
        INFINITY=math.inf,
        NAN=math.nan,
        tuple=tuple,
        zip=zip,
        complex_of=types.complex_of,
        ARITHMETIC=ARITHMETIC,
        DOT_INSTRUCTIONS=DOT_INSTRUCTIONS,
        EXTENSIONS=EXTENSIONS,
        TYPES=types.TYPES,
        WIDTH_MACROS=WIDTH_MACROS,
        Vector=Vector,
        lane_of=lane_of,
        with_lanes=with_lanes,
        bits_of=_of_one_lane(literals.bits_of),
        can_initialise=literals.can_initialise,
        constant=_of_one_lane(literals.constant),
        constant_list=literals.constant_list,
        extreme_constants=literals.extreme_constants,
        float_format=_of_one_lane(floats.float_format),
        hexadecimal=_of_one_lane(literals.hexadecimal),
        integer_range=_of_one_lane(literals.integer_range),
        **context,
    )
    env.filters.update(c_string=names.c_string, c_comment=names.c_comment, macro=lambda x, macro: macro(x))
    return env


@cache
def macros(template: str) -> Any:
    """Of a template that needs no context."""
    return shared().get_template(template).module


@cache
def shared() -> jinja2.Environment:
    return environment()


class _Context(jinja2.runtime.Context):
    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Jinja would search each callee for a wish to be given the context, which none here has."""
        if keywords:
            keywords.pop("_loop_vars", None)
        return function(*arguments, **keywords)


class _Environment(jinja2.Environment):
    context_class = _Context

    def make_globals(self, own: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        """Each import compares the keys of two of these, which is slow with Jinja's chain of mappings."""
        return {**self.globals, **(own or {})}


def compile_ahead() -> Iterator[None]:
    """Compiles one more of the templates that kernels need at each step, for a process that would be idle."""
    for folder in ("function", "dot", "elemental", "routines"):  # the likeliest first
        for path in sorted((folders.TEMPLATES / folder).rglob("*.j2")):
            shared().get_template(path.relative_to(folders.TEMPLATES).as_posix())
            yield


def _of_one_lane(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda type, *arguments: function(type.element, *arguments)


@cache
def path_of(file: str) -> str:
    """Of the template that `use` knows by this name."""
    [path] = folders.TEMPLATES.glob(f"*/{file}.c.j2")
    return path.relative_to(folders.TEMPLATES).as_posix()


class _Loader(jinja2.FileSystemLoader):
    """Keeps compiled templates in memory and on disk, which saves a process half a second."""

    def __init__(self) -> None:
        super().__init__(folders.TEMPLATES)
        self._code: dict[str, CodeType] = {}

    def load(
        self, environment: jinja2.Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        if name not in self._code:
            self._code[name] = self._compiled(environment, name)
        return environment.template_class.from_code(environment, self._code[name], globals or {})

    def _compiled(self, environment: jinja2.Environment, name: str) -> CodeType:
        source, file, _ = self.get_source(environment, name)
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # nothing else depends on the disk
            disk = jinja2.FileSystemBytecodeCache(str(folders.private_cache("templates-v1")))
            bucket = disk.get_bucket(environment, name, file, source)
            if bucket.code is None:
                bucket.code = environment.compile(source, name, file)
                disk.set_bucket(bucket)
            return bucket.code
        return environment.compile(source, name, file)


_LOADER = _Loader()
