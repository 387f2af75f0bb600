"""The file of weights: a header of 64 bytes, then the arrays as the kernels read them.

The header's fingerprint covers all that the compiler made of the model except the weights' values. So a file
fits a library only if compiling its weights gave that very library. Even if some pass did let a weight's
value into the code, the outcome would be a refusal and not a wrong answer.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable

import numpy as np

from aotxla.codegen.commons import WEIGHTS_HEADER_BYTES
from aotxla.codegen.compute import Arrays
from aotxla.library.sources import Constants

_MAGIC = b"aotxla weights"
_VERSION = 1
_HEADER = struct.Struct("<16sI4xQ32s")  # the magic, the version, the file's size and the fingerprint


def file_of(arrays: Arrays, code: Iterable[str]) -> Constants:
    layout = [(offset, array.dtype.name, array.size) for offset, array in sorted(arrays.items())]
    fingerprint = hashlib.sha256()
    for text in (*code, repr(layout)):
        fingerprint.update(text.encode() + b"\0")
    size = max(WEIGHTS_HEADER_BYTES, Constants(arrays).bytes)
    header = _HEADER.pack(_MAGIC, _VERSION, size, fingerprint.digest())
    return Constants({0: np.frombuffer(header, np.uint8), **arrays})
