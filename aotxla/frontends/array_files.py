"""Files of named arrays. Each reader raises a ValueError that says why it cannot read one."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.hlo.types import TYPES

# Where safetensors names a type otherwise than HLO does, apart from capitals and underscores.
_SAFETENSORS_TYPES = {
    **{f"I{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "pred",
    "F8_E4M3": "f8e4m3fn",
    "F8_E8M0": "f8e8m0fnu",
}


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            return dict(stored)
    except Exception as error:  # the archive, each decompressor and the header's parser raise their own
        raise ValueError(getattr(error, "strerror", None) or error) from None


def read_safetensors(path: Path) -> dict[str, Array]:
    """The package checks the file, but makes arrays only of NumPy's own types."""
    try:
        import safetensors
    except ImportError:
        raise ValueError("that needs a package: pip install safetensors") from None
    arrays = {}
    try:
        with path.open("rb") as file, safetensors.safe_open(path, "numpy") as stored:
            file.seek(
                8 + int.from_bytes(file.read(8), "little")
            )  # the arrays follow the header, with no gaps
            for key in stored.offset_keys():
                name, dims = stored.get_slice(key).get_dtype(), stored.get_slice(key).get_shape()
                type = TYPES.get(_SAFETENSORS_TYPES.get(name, name.lower().replace("_", "")))
                if type is None or (type.kind == "float" and type.bits < 8):
                    raise ValueError(f"{key} has the packed or unknown type {name}. Save it in a wider one.")
                arrays[key] = np.fromfile(file, type.dtype, math.prod(dims)).reshape(dims)
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(getattr(error, "strerror", None) or error) from None
    return arrays
