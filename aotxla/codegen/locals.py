"""The names inside a C function: the user's own where a thing has one, and else what it is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from aotxla.codegen import names
from aotxla.hlo.index import Variable
from aotxla.hlo.types import TYPES
from aotxla.loops.ir import Buffer, Pointer, Value

_TEMPLATES_OWN = "began bounds buffers closure counters limit options scratch start status values"
_LIBM = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma
    fmax fmin fmod frexp hypot ldexp lgamma log log10 log1p log2 logb lrint modf nearbyint nextafter pow
    remainder rint round scalbn sin sinh sqrt tan tanh tgamma trunc
"""
_LIBC = "fpclassify isfinite isinf isnan memcmp memcpy memmove memset ptrdiff_t signbit uintptr_t"
_RESERVED = frozenset(
    [*_TEMPLATES_OWN.split(), *_LIBC.split(), *(f + suffix for f in _LIBM.split() for suffix in ("", "f"))]
)
_RESERVED_PATTERN = re.compile(rf"(?i:xla)_\w*|dims\d+|({'|'.join(TYPES)})(x\d+)?")

_COUNTERS = "ijkmnpq"
_SHORT_NAMES = {
    "bitcast-convert": "cast",
    "compare": "test",
    "cosine": "cos",
    "divide": "div",
    "exponential": "exp",
    "is_nonnegative": "test",
    "is_zero": "test",
    "load-clamped": "load",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "negate": "neg",
    "parameter": "x",
    "rounded-multiply": "mul",
    "shift-left": "shift",
    "shift-right-arithmetic": "shift",
    "shift-right-logical": "shift",
    "sine": "sin",
    "subtract": "sub",
}

_identifier = cache(names.identifier)


class Vocabulary:
    """What all the functions of one compute function call things, unless the name is taken."""

    def __init__(self, library: str, leaves: Sequence[str], externals: Collection[str]) -> None:
        self._leaves, self._externals = leaves, externals
        self._own = re.compile(rf"{library}_(constants|\w+_\d+(_range|_partition)?)")

    def is_reserved(self, name: str) -> bool:
        """Whether a local of this name would hide something that a function may need."""
        is_listed = name in _RESERVED or name in self._externals
        return is_listed or bool(_RESERVED_PATTERN.fullmatch(name) or self._own.fullmatch(name))

    def given(self, thing: Value | Variable | Buffer) -> str | None:
        """The name of an array, or of a scalar that was read from one."""
        if isinstance(thing, Buffer):
            is_leaf = thing.storage in ("argument", "result")
            return self._leaves[thing.place] if is_leaf else thing.name or thing.storage
        if isinstance(thing, Variable) or thing.op != "load":
            return None
        buffer, offset = thing.operands[0][:2]
        return f"{self.given(buffer)}_{offset}" if _is_one_of_several(thing) else self.given(buffer)

    def common(self, arguments: Sequence[Value | Variable | Buffer]) -> str | None:
        """For a parameter: the words that the names of all its arguments have."""
        first, *others = dict.fromkeys(self.given(x) or "" for x in arguments)
        if not others:
            return first or None
        shared = set.intersection(*(set(_words(name)) for name in others))
        return "_".join(word for word in _words(first) if word in shared and not word.isdigit()) or None


class Locals:
    """The names that one function has used."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._counters: dict[tuple[bool, int], str] = {}

    def of_buffer(self, buffer: Buffer) -> str:
        return self.fresh(self.vocabulary.given(buffer) or "array")

    def of_value(self, value: Value, source: str | None = None) -> str:
        """`source` is what this function calls the array that the value is read from."""
        if source is None:
            return self.numbered(_SHORT_NAMES.get(value.op, value.op))
        return self.fresh(f"{source}_{value.operands[0].offset if _is_one_of_several(value) else 'value'}")

    def fresh(self, text: str) -> str:
        """The text itself, as nearly as C allows."""
        name = _identifier(text)
        if self.vocabulary.is_reserved(name):
            name = f"{name}_" if not name.lower().startswith("xla_") else f"the_{name}"
        if name in self._taken or self.vocabulary.is_reserved(name):
            self._counts[text] = self._counts[text] or 1
            return self.numbered(text)
        self._taken.add(name)
        return name

    def numbered(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            name = f"{_identifier(stem).rstrip('_')}_{self._counts[stem]}"
            name = f"the_{name}_" if self.vocabulary.is_reserved(name) or not names.is_free(name) else name
            if name not in self._taken:
                self._taken.add(name)
                return name

    def counter(self, depth: int, is_lane: bool) -> str:
        """Loops that follow one another use the same name."""
        if (is_lane, depth) not in self._counters:
            self._counters[is_lane, depth] = self.fresh(
                "lane" if is_lane else _COUNTERS[depth % len(_COUNTERS)]
            )
        return self._counters[is_lane, depth]


def _is_one_of_several(load: Value) -> bool:
    pointer: Pointer = load.operands[0]
    return pointer.buffer.size > 1 and isinstance(pointer.offset, int)


def _words(name: str) -> list[str]:
    return re.findall("[A-Za-z]+|[0-9]+", name)
