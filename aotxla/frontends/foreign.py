"""Other frameworks' models, which aotxla does not read. A refusal says what each is, and how to go on."""

from __future__ import annotations

import re
import sys
from pathlib import PurePath
from typing import Any

from aotxla.errors import Error
from aotxla.frontends.optional import is_instance

_MANUAL = "docs/frameworks.md has an example"
_FROM_TORCH = (
    "convert it to StableHLO with torch-mlir, and compile that: str(torch_mlir.fx.export_and_import(module, "
    f'*examples, output_type="stablehlo")); {_MANUAL}'
)
_FROM_ONNX = f"start from the PyTorch, Keras or JAX model that it was exported from; {_MANUAL}"
_FROM_KERAS = f"load the model with KERAS_BACKEND=jax, and compile it with example arguments; {_MANUAL}"

# The tag of the field ir_version, its value, and the tag of one that may follow it.
_ONNX = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
# The first member of the archives that torch.save and torch.export.save write.
_TORCH_ARCHIVE = re.compile(rb"PK\x03\x04.{26}[^/]*/(?:data\.pkl|data/|archive_format)", re.DOTALL)


def refuse_object(source: Any) -> None:
    if is_instance(source, "keras", "Layer"):
        if (backend := sys.modules["keras"].backend.backend()) not in ("jax", "tensorflow"):
            raise _refusal("", f"a Keras model on the {backend} back end", _FROM_KERAS)
    elif is_instance(source, "torch.nn", "Module") or is_instance(source, "torch.export", "ExportedProgram"):
        raise _refusal("", f"a PyTorch model ({type(source).__name__})", _FROM_TORCH)
    elif is_instance(source, "onnx", "ModelProto"):
        raise _refusal("", "an ONNX model", _FROM_ONNX)


def refuse_file(data: bytes | bytearray, path: str) -> None:
    """By its content or its suffix."""
    suffix = PurePath(path).suffix.lower()
    if suffix == ".onnx" or _ONNX.match(data):
        raise _refusal(f"{path}: ", "an ONNX model", _FROM_ONNX)
    if _TORCH_ARCHIVE.match(data) or suffix in (".pt", ".pt2", ".pth"):
        raise _refusal(f"{path}: ", "a PyTorch file", f"load it in PyTorch, {_FROM_TORCH}")
    if suffix == ".keras":
        raise _refusal(f"{path}: ", "a saved Keras model", _FROM_KERAS)


def _refusal(place: str, what: str, remedy: str) -> Error:
    return Error(f"{place}error: this is {what}, which aotxla does not read\n  {remedy}")
