"""The file of weights: a header of 64 bytes, the arrays as the kernels read them, and a trailer.

The header's fingerprint covers all that the compiler made of the model except the weights' values. So a file
fits a library only if compiling its weights gave that very library. Even if some pass did let a weight's
value into the code, the outcome would be a refusal and not a wrong answer.

The trailer is the CRC-32 of all before it, and then the header again, so that each run can tell cheaply that
the file was written to its end. Version 1 has no trailer.
"""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections.abc import Iterable

import numpy as np

from aotxla.codegen.commons import WEIGHTS_HEADER_BYTES
from aotxla.codegen.compute import Arrays
from aotxla.library.sources import Constants
from aotxla.loops.workspace import round_up

_MAGIC = b"aotxla weights"
_VERSION = 2
_HEADER = struct.Struct("<16sI4xQ32s")  # the magic, the version, the file's size and the fingerprint
_CHECKSUM = struct.Struct("<I")
_TRAILER_BYTES = _CHECKSUM.size + _HEADER.size


def file_of(arrays: Arrays, code: Iterable[str]) -> Constants:
    layout = [(offset, array.dtype.name, array.size) for offset, array in sorted(arrays.items())]
    fingerprint = hashlib.sha256()
    for text in (*code, repr(layout)):
        fingerprint.update(text.encode() + b"\0")
    end = round_up(max(WEIGHTS_HEADER_BYTES, Constants(arrays).bytes))
    header = _HEADER.pack(_MAGIC, _VERSION, end + _TRAILER_BYTES, fingerprint.digest())
    arrays = {0: np.frombuffer(header, np.uint8), **arrays}
    checksum = 0
    for chunk in Constants({**arrays, end: np.empty(0, np.uint8)}).chunks():
        checksum = zlib.crc32(chunk, checksum)
    return Constants({**arrays, end: np.frombuffer(_CHECKSUM.pack(checksum) + header, np.uint8)})


def is_intact(file: memoryview) -> bool:
    """Of a file that has the right header and size."""
    _, version, _, _ = _HEADER.unpack_from(file)
    if version == 1:
        return True
    checked, trailer = file[:-_TRAILER_BYTES], file[-_TRAILER_BYTES:]
    return trailer == _CHECKSUM.pack(zlib.crc32(checked)) + file[: _HEADER.size]
