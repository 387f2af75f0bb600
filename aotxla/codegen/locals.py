"""The names inside a C function: the user's own where a thing has one, and else what it is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import contextmanager

from aotxla.codegen import names
from aotxla.hlo.index import Variable
from aotxla.hlo.types import TYPES
from aotxla.loops.ir import Buffer, Kernel, Pointer, Value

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
_RESERVED_PATTERN = re.compile(rf"dims\d+|({'|'.join(TYPES)})(x\d+)?")

_NUMBERS = re.compile(r"(\.\d+)+$")
_LONGEST_STEM = 80  # so that its number is not cut off
_COUNTERS = "ijkmnpq"
_SHORT_NAMES = {
    "bitcast-convert": "cast",
    "compare": "test",
    "cosine": "cos",
    "divide": "div",
    "exponential": "exp",
    "is_nonnegative": "test",
    "is_zero": "test",
    "gather-run": "gather",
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


class Vocabulary:
    """What all the functions of one compute function call things, unless the name is taken."""

    def __init__(self, library: str, leaves: Sequence[str], externals: Collection[str]) -> None:
        self._leaves, self._reserved = leaves, _RESERVED.union(externals)
        self._allowed: dict[str, str] = {}
        self._own = re.compile(rf"{library}_(constants|\w+\d(_range|_partition)?)")

    def allowed(self, text: str) -> str:
        """The nearest name that hides nothing that a function may need."""
        if text not in self._allowed:
            name = names.identifier(text)
            if name.lower().startswith(("xla_", "aotxla_")):
                name = f"the_{name}"
            while name in self._reserved or _RESERVED_PATTERN.fullmatch(name) or self._own.fullmatch(name):
                name += "_"
            self._allowed[text] = name
        return self._allowed[text]

    def given(self, thing: Value | Variable | Buffer) -> str | None:
        """The name of an array, or of a scalar that was read from one."""
        if isinstance(thing, Buffer):
            is_leaf = thing.storage in ("argument", "result")
            return self._leaves[thing.place] if is_leaf else _unnumbered(thing.name) or thing.storage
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
    """The names that one function has used. Those of a block that has ended are free again."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._visible: dict[str, None] = {}  # in the order of their declarations
        self._lasting: set[str] = set()  # declared outside the block that first needed them
        self._temporaries: set[str] = set()  # declared at the top of the function
        self._ever: set[str] = set()
        self._counts: Counter[str] = Counter()

    @contextmanager
    def scope(self) -> Iterator[None]:
        count, numbers = len(self._visible), self._counts.copy()
        yield
        while len(self._visible) > count:
            self._visible.popitem()
        self._counts = numbers

    @contextmanager
    def form(self) -> Iterator[None]:
        """Of statements that are compiled instead of the next, so that both may use the same names."""
        lasting, ever = self._lasting.copy(), self._ever.copy()
        with self.scope():
            yield
        self._lasting, self._ever = lasting | self._temporaries, ever

    def of_buffer(self, buffer: Buffer, is_here: bool) -> str:
        """One that is declared further out than here must not be hidden by any name in between."""
        text = self.vocabulary.given(buffer) or "array"
        is_temporary = buffer.storage in ("workspace", "scratch")
        if is_here and not is_temporary:
            return self.fresh(text)
        name = self.fresh(text, self._ever)
        self._lasting.add(name)
        if is_temporary:
            self._temporaries.add(name)
        return name

    def of_value(self, value: Value, source: str | None = None) -> str:
        """`source` is what this function calls the array that the value is read from."""
        if source is None:
            return self.numbered(_SHORT_NAMES.get(value.op, value.op))
        return self.fresh(f"{source}_{value.operands[0].offset if _is_one_of_several(value) else 'value'}")

    def fresh(self, text: str, avoided: Container[str] = ()) -> str:
        """The text itself, as nearly as C allows."""
        name = self.vocabulary.allowed(text)
        if self._take(name, avoided):
            return name
        self._counts[text] = self._counts[text] or 1
        return self.numbered(text, avoided)

    def numbered(self, stem: str, avoided: Container[str] = ()) -> str:
        while True:
            self._counts[stem] += 1
            name = self.vocabulary.allowed(f"{stem[:_LONGEST_STEM]}_{self._counts[stem]}")
            if self._take(name, avoided):
                return name

    def counter(self, depth: int, is_lane: bool) -> str:
        return self.fresh("lane" if is_lane else _COUNTERS[depth % len(_COUNTERS)])

    def _take(self, name: str, avoided: Container[str]) -> bool:
        if name in self._visible or name in self._lasting or name in avoided:
            return False
        self._visible[name] = None
        self._ever.add(name)
        return True


def kernel_name(kernel: Kernel) -> str:
    """Its kind, and its result's name and shape. No edit elsewhere changes these."""
    kind, label = kernel.kind, kernel.label
    result = label.step.outputs[0] if label.step else None
    op = "" if kind == "matmul" else _unnumbered(label.instructions[0])
    words = re.findall("[A-Za-z0-9]+", (result and result.own_title) or op)
    shape = "x".join(str(size) for size in result.dims if size != 1) if result else ""
    return "_".join(dict.fromkeys([kind, *words, shape]))[:_LONGEST_STEM].rstrip("_")


def _unnumbered(name: str) -> str:
    """Without the numbers that XLA appends."""
    return _NUMBERS.sub("", name)


def _is_one_of_several(load: Value) -> bool:
    pointer: Pointer = load.operands[0]
    return pointer.buffer.size > 1 and isinstance(pointer.offset, int)


def _words(name: str) -> list[str]:
    return re.findall("[A-Za-z]+|[0-9]+", name)
