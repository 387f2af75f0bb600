"""The platform tag of a wheel, from what its library asks of a machine. So it is right for a cross build."""

from __future__ import annotations

import re
import struct
from pathlib import Path

from aotxla.errors import Error

_ELF_64 = b"\x7fELF\2\1"
_HEADER = struct.Struct("<18xH20xQ10xHH2x")  # the machine; the sections' table, its rows' size and count
_SECTION = struct.Struct("<4xIQ8xQQ")  # the type, flags, offset and size
_STRINGS, _IS_LOADED = 3, 2

# Each machine's name, and the oldest glibc 2 for which pip knows it.
_MACHINES = {21: ("ppc64le", 17), 62: ("x86_64", 17), 183: ("aarch64", 17), 243: ("riscv64", 27)}
_EVERYWHERE = re.compile(r"libc\.so\.6|libm\.so\.6|libpthread\.so\.0|libgcc_s\.so\.1|ld-linux.*|ld64.*")
_PACKED_RELOCATIONS = "GLIBC_ABI_DT_RELR"  # a version with no number, which came with glibc 2.36


def platform_tag(library: Path) -> str:
    machine, names = _requirements(library)
    if machine not in _MACHINES:
        known = ", ".join(name for name, _ in _MACHINES.values())
        raise Error(f"error: the C compiler builds for another system\n  wheels are for Linux on {known}")
    architecture, oldest = _MACHINES[machine]
    if not all(_EVERYWHERE.fullmatch(name) for name in names if re.search(r"\.so(\.|$)", name)):
        return f"linux_{architecture}"  # it promises nothing of other machines
    versions = [int(found[1]) for name in names if (found := re.match(r"GLIBC_2\.(\d+)", name))]
    return f"manylinux_2_{max(oldest, *versions, 36 * (_PACKED_RELOCATIONS in names))}_{architecture}"


def _requirements(library: Path) -> tuple[int | None, list[str]]:
    """Its machine, and the names that it gives the dynamic linker: libraries, versions and symbols."""
    with library.open("rb") as file:

        def part(start: int, size: int) -> bytes:
            file.seek(start)
            return file.read(size)

        if part(0, len(_ELF_64)) != _ELF_64:
            return None, []
        machine, table, row_size, count = _HEADER.unpack(part(0, _HEADER.size))
        rows = [_SECTION.unpack(part(table + n * row_size, _SECTION.size)) for n in range(count)]
        text = b"".join(
            part(*place) for type, flags, *place in rows if type == _STRINGS and flags & _IS_LOADED
        )
    return machine, text.decode(errors="replace").split("\0")
