"""Files and their contents. The content says what kind each is, except for a proto, which has no mark."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from aotxla.errors import Error
from aotxla.frontends import foreign, isolated
from aotxla.frontends.model import Dims, Model
from aotxla.frontends.text import from_text
from aotxla.hlo.limits import MAX_TEXT_BYTES

_MLIR_BYTECODE = b"ML\xefR"
_GAP = r"(?:\s|//.*)*+"
# An HLO computation may be called `module` too, but then an instruction opens it.
_MLIR_TEXT = re.compile(
    rf"""{_GAP}(?:[#!][\w.$]+{_GAP}= | "(?:builtin\.module|func\.func)" | func\.func(?![\w.\-]){_GAP}[@a-z]
    | (?:builtin\.)?module{_GAP}(?:@ | attributes\b | \{{{_GAP}(?!ROOT\b | /\* | %?[\w.\-]+\s*=)))""",
    re.VERBOSE,
)
_UNPARTITIONED = re.compile(r'xla\.sdy\.meshes=|custom_call_target="(?:Sharding|SPMDFullToShardShape)"')
_KINDS = "HLO text, StableHLO, an HloModuleProto (.pb) or a jax.export file"


def from_path(path: Path, dims: Dims, is_sharded: bool = False) -> Model:
    if path.suffix.lower() == ".py":
        raise Error(f"{path}: error: name the script's object too, as in {path}:model")
    if path.is_dir() and (dumps := sorted(path.glob("*before_optimizations.txt"))):
        raise Error(f"{path}: error: name one module of this XLA dump, such as {dumps[-1]}")
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise Error(
                f"{path}: error: the file is over {MAX_TEXT_BYTES >> 30} GiB. Pass weights as constants."
            )
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"{path}: error: cannot read the model: {getattr(error, 'strerror', error)}") from None
    return from_data(data, dims, str(path), is_sharded)


def from_data(
    data: str | bytes | bytearray, dims: Dims, path: str = "<source>", is_sharded: bool = False
) -> Model:
    if not isinstance(data, str):
        foreign.refuse_file(data, path)
        if kind := _binary_kind(data, path):
            return _from_binary(kind, bytes(data), dims, path, is_sharded)
        try:
            data = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Error(
                f"{path}: error: byte {error.start} is not UTF-8 text. A model is {_KINDS}.\n"
                "  if it is text in UTF-16 or another encoding, save it as UTF-8"
            ) from None
    text = data.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise Error(f"{path}: error: it is empty. A model is {_KINDS}.")
    if path.lower().endswith(".mlir") or _MLIR_TEXT.match(text):
        return from_text(
            isolated.convert("StableHLO", text.encode(), dims, path, is_sharded), f"{path} (as HLO)"
        )
    if dims:
        raise Error(f"{path}: error: HLO has no symbolic dimension, so {', '.join(dims)} cannot be set")
    return _from_hlo(text, path, is_sharded)


def _from_hlo(text: str, path: str, is_sharded: bool) -> Model:
    if is_sharded and _UNPARTITIONED.search(text):
        raise Error(
            f"{path}: error: this HLO has shardings, but has not been partitioned\n"
            "  compile the JAX function or its StableHLO, or write the file with `aotxla export --mpi`"
        )
    return from_text(text, path)


def _from_binary(kind: isolated.Format, data: bytes, dims: Dims, path: str, is_sharded: bool) -> Model:
    model = _from_hlo(isolated.convert(kind, data, dims, path, is_sharded), path, is_sharded)
    if kind == "jax.export" and "jax" in sys.modules:  # or else no pytree class is registered
        from aotxla.frontends.exported import with_own_classes

        return with_own_classes(model, data)
    return model


def _binary_kind(data: bytes | bytearray, path: str) -> isolated.Format | None:
    if data.startswith(_MLIR_BYTECODE) or path.lower().endswith(".mlirbc"):
        return "StableHLO"
    if path.lower().endswith(".jaxexport") or (b"\0" in data[:4] and _MLIR_BYTECODE in data):
        return "jax.export"
    # A proto starts with the tag of its first field, and holds control characters that text does not.
    if path.lower().endswith(".pb") or (data.startswith(b"\n") and b"\x12" in data[:1024]):
        return "HloModuleProto"
    return None
