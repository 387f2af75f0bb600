"""The one exception that users see."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_SIZE_IN_HINT = re.compile(r"--dim (?=\w+=)|'(?=\w+': [\d(])")  # --dim n=8, or dims={'n': 8}


class Error(Exception):
    """A refusal, or a run that reported a failure. The message says where, why and what would be right."""

    __module__ = "aotxla"


def pinning(names: Sequence[str]) -> str:
    flags = " ".join(f"--dim {name}=8" for name in names)
    return f"pin {' and '.join(names)} to one number, as in {flags} or dims={dict.fromkeys(names, 8)}"


@contextmanager
def in_entry(entry: str) -> Iterator[None]:
    """Hints then name a size as in `step.batch`. Their source sees one module, maybe in a child process."""
    try:
        yield
    except Error as error:
        if entry and "--dim" in str(error):
            error.args = (_SIZE_IN_HINT.sub(lambda start: f"{start[0]}{entry}.", str(error)),)
        raise
