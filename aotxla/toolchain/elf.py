"""Finds the damage that an unfinished copy leaves in a library, on which the system's loader crashes."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

# By class. Of the header: where the tables of segments and sections are, and their rows' sizes and counts.
# Of a segment: its type, offset and size in the file.
_FORMATS = {b"\x7fELF\1\1": ("<28xII6xHHHH", "<II8xI"), b"\x7fELF\2\1": ("<32xQQ6xHHHH", "<I4xQ16xQ")}
_DYNAMIC = 2


def check_whole(path: Path) -> None:
    """The sections' table comes last, unless a tool has dropped it or put new segments after it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        if image[:6] not in _FORMATS:
            return

        def part(start: int, size: int) -> bytes:
            if start + size > len(image):
                raise OSError("the file is truncated")
            return image[start : start + size]

        header, segment = map(struct.Struct, _FORMATS[image[:6]])
        segments, sections, segment_size, segment_count, section_size, section_count = header.unpack(
            part(0, header.size)
        )
        never_zero = [part(sections + n * section_size, section_size) for n in range(1, section_count)]
        for n in range(segment_count):
            type, start, size = segment.unpack(part(segments + n * segment_size, segment.size))
            part(start + size, 0)
            if type == _DYNAMIC:
                never_zero.append(part(start, size))
        if not all(map(any, never_zero)):
            raise OSError("the file is damaged: a part of it is all zeros")
