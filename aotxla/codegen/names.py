"""Users' text as C names, strings and comments, in which it cannot change what the C means."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from aotxla.errors import Error

_LONGEST_NAME = 100  # a library's name is part of file names

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# What common headers and compilers define as macros in lower case. Capitals are covered by a pattern.
_MACROS = """
    complex errno far i386 imaginary interface linux math_errhandling mips near noreturn sa_handler small
    st_atime st_ctime st_mtime stderr stdin stdout sun unix
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS).split())
_RESERVED_PATTERN = re.compile(
    r"I|[A-Z][A-Z0-9_]+|(PRI|SCN)[a-zX]\w*|M_[A-Z0-9_]+[fl]|(u?int|char)\d+_t|size_t|(?i:aotxla)_\w*"
)

_SYSTEM_HEADERS = """
    aio alloca ar assert byteswap complex cpuid ctype dirent dlfcn elf endian err errno error fcntl features
    fenv float fnmatch getopt glob grp iconv immintrin inttypes io iso646 langinfo libgen libintl limits link
    locale malloc math memory netdb omp paths poll process pthread pwd regex sched search semaphore setjmp
    signal spawn stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn
    string strings syscall syslog tar termios tgmath threads time uchar ucontext unistd unwind utime values
    wait wchar wctype windows
"""
_SYSTEM_LIBRARIES = "anl asan atomic c crypt dl gcc gcc_eh gcc_s gomp m mvec resolv rt tsan ubsan util"
_TAKEN_LIBRARY_NAMES = frozenset(f"{_SYSTEM_HEADERS} {_SYSTEM_LIBRARIES} aotxla xla".split())
# Those of C's own that generated code or a solver may call, and that could be a model's name.
_C_FUNCTIONS = frozenset(
    """
    abort abs acos acosh asin asinh atan atan2 atanh calloc cbrt ceil clock copysign cos cosh div erf erfc
    exit exp exp2 expm1 fabs floor fma fmax fmin fmod free gamma hypot index ldexp lgamma log log10 log1p log2
    main malloc memcmp memcpy memmove memset nearbyint open pow print rand random read remainder rint round
    select sin sinh sleep sqrt system tan tanh tgamma trunc write
    """.split()  # noqa: SIM905
)


def _word(text: str, default: str) -> str:
    """Letters, digits and single underscores, from a letter on."""
    word = "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_")
    return word if word[:1].isalpha() else f"{default}_{word}"[:_LONGEST_NAME].rstrip("_")


def identifier(text: str) -> str:
    """A name for a C or C++ variable that is no keyword and no likely macro."""
    word = _word(text, "value")
    return word if is_free(word) else f"{word}_"


def is_free(word: str) -> bool:
    return word not in _RESERVED and not _RESERVED_PATTERN.fullmatch(word)


def distinct_identifiers(texts: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """An identifier for each text. They differ even in capitals, since macros are named after them."""
    used = {macro_name(name) for name in taken}
    last_number: dict[str, int] = {}
    names = []
    for text in texts:
        name = first = identifier(text)
        while macro_name(name) in used:
            last_number[first] = last_number.get(first, 1) + 1
            name = identifier(f"{first[: _LONGEST_NAME - 10]}_{last_number[first]}")
        used.add(macro_name(name))
        names.append(name)
    return names


def claim(stem: str, taken: set[str]) -> str:
    """The stem, with a number if that is taken. It is taken from then on."""
    numbered = (f"{stem.rstrip('_')}_{number}" for number in itertools.count(2))
    taken.add(name := next(name for name in itertools.chain([stem], numbered) if name not in taken))
    return name


def can_name_function(name: str) -> bool:
    """Whether a library may export this very name."""
    return is_free(name) and not {name, name.removesuffix("f")} & _C_FUNCTIONS


def macro_name(name: str) -> str:
    return name.rstrip("_").upper()


def library_name(text: str) -> str:
    """The nearest name that `check_library_name` accepts."""
    word = _word(text, "model")
    return f"{word}_model" if word.lower() in _TAKEN_LIBRARY_NAMES else word


def check_library_name(name: str) -> None:
    remedy = f"choose another, such as {library_name(name)!r}"
    if not re.fullmatch(f"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}", name):
        raise Error(
            f"error: {name!r} cannot name a C library\n"
            f"  a name is a letter, then letters, digits and underscores, {_LONGEST_NAME} at most; {remedy}"
        )
    if name.lower() in _TAKEN_LIBRARY_NAMES:
        raise Error(
            f"error: the name {name!r} is reserved\n"
            f"  {name}.h or lib{name} would shadow a system header or library, or aotxla's own; {remedy}"
        )


def check_entry_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(f"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}", name):
        raise Error(
            f"error: {name!r} cannot name an entry point\n"
            f"  a name is a letter, then letters, digits and underscores, as in {_word(str(name), 'entry')!r}"
        )


def check_symbol(symbol: str) -> None:
    """Refuses what cannot be the name of the user's C function."""
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", symbol) or symbol in _RESERVED:
        raise Error(
            f"error: {symbol!r} cannot name a C function\n"
            f"  bind the custom call to an identifier that is no keyword, such as {identifier(symbol)!r}"
        )


# Octal escapes have a fixed length, unlike hexadecimal ones. Question marks could start a trigraph.
_ESCAPES = {byte: f"\\{byte:03o}" for byte in range(256) if not 32 <= byte < 127}
_ESCAPES |= {ord(character): f"\\{character}" for character in '"\\?'} | {ord("\n"): "\\n"}


def c_string(text: object) -> str:
    """A string literal, with its quotes, that holds the text as UTF-8."""
    octets = str(text).encode(errors="backslashreplace").decode("latin-1")
    return f'"{octets.translate(_ESCAPES)}"'


def c_comment(text: object) -> str:
    """The text as one line that may stand between `/* ` and ` */`."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line)
