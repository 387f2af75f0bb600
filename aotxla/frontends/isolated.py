"""Converts bytes to HLO text in a child process, since jaxlib aborts on some that are bad."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

from aotxla.errors import Error
from aotxla.frontends import xla_formats
from aotxla.frontends.model import Dims, Examples
from aotxla.frontends.optional import require
from aotxla.frontends.text import export_text, from_module

Format = Literal["StableHLO", "HloModuleProto", "jax.export"]

_REFUSED = 3  # the child's exit code when its output is a message
_QUOTED_CHARACTERS = 2000
# The child finds the packages that this process found.
_CHILD = "import sys; sys.path[:] = sys.argv[3:]; from aotxla.frontends.isolated import serve; serve()"


def convert(format: Format, data: bytes, dims: Dims, path: str, is_sharded: bool = False) -> str:
    require("jax", f"{path}: error: reading {format}")
    settings = json.dumps([dict(dims), is_sharded], default=int)
    command = [
        sys.executable,
        "-c",
        _CHILD,
        format,
        settings,
        str(Path(__file__).parents[2]),
        *map(str, sys.path),
    ]
    child = subprocess.run(command, input=data, capture_output=True, check=False)
    if child.returncode == 0:
        return child.stdout.decode()
    if child.returncode == _REFUSED:
        raise Error(f"{path}: error: {child.stdout.decode()[:_QUOTED_CHARACTERS]}")
    raise Error(f"{path}: error: {_unreadable(format)}\n  jaxlib stopped with exit code {child.returncode}")


def serve() -> None:
    format, (dims, is_sharded) = sys.argv[1], json.loads(sys.argv[2])
    try:
        output, code = _to_text(format, sys.stdin.buffer.read(), dims, is_sharded), 0
    except Error as error:
        output, code = str(error), _REFUSED
    except Exception as error:
        output, code = f"{_unreadable(format)}\n  {error}", _REFUSED
    sys.stdout.buffer.write(output.encode())
    sys.exit(code)


def _to_text(format: str, data: bytes, dims: Dims, is_sharded: bool) -> str:
    if format == "jax.export":
        from aotxla.frontends.exported import deserialize_as_tuples, from_exported

        return export_text(
            from_exported(deserialize_as_tuples(data), Examples(is_sharded=is_sharded), dims).program()
        )
    if format == "StableHLO":
        from aotxla.frontends import partitioner, stablehlo

        code = stablehlo.settled(data, dims)
        if is_sharded:
            return export_text(from_module(partitioner.partition(code, "the partitioned module")).program())
        return xla_formats.stablehlo_to_text(code)
    if dims:
        raise Error(f"HLO has no symbolic dimension, so {', '.join(dims)} cannot be set")
    return xla_formats.proto_to_text(data)


def _unreadable(format: str) -> str:
    return f"this is not valid {format}, or it needs a newer jaxlib. Export it again, or upgrade jaxlib."
