"""Reads what a library says of itself, without loading it."""

from __future__ import annotations

import json
import mmap
import os
from typing import Any

from aotxla.errors import Error
from aotxla.library.sources import DESCRIPTION_MARKER, DESCRIPTION_VERSION

_REMEDY = "name a shared library that holds one model, as `aotxla compile` writes it"


def read_description(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        descriptions = [json.loads(text) for text in _marked_texts(path)]
    except OSError as error:
        raise Error(f"{path}: error: cannot read the library: {error.strerror}\n  {_REMEDY}") from None
    except ValueError:
        raise Error(f"{path}: error: the library is empty or damaged\n  {_REMEDY}") from None
    if not descriptions:
        raise Error(f"{path}: error: this is not an aotxla library\n  {_REMEDY}")
    if len(descriptions) > 1:
        raise Error(f"{path}: error: the library holds {len(descriptions)} models\n  {_REMEDY}")
    description: dict[str, Any] = descriptions[0]
    if description.get("version") != DESCRIPTION_VERSION:
        raise Error(
            f"{path}: error: the library's description has version {description.get('version')}\n"
            f"  this aotxla reads version {DESCRIPTION_VERSION}; upgrade it, or compile the model again"
        )
    return description


def _marked_texts(path: str | os.PathLike[str]) -> set[bytes]:
    marker = DESCRIPTION_MARKER.encode()
    texts = set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        end = 0
        while (start := image.find(marker + b"{", end)) >= 0:
            end = image.find(b"\0", start)
            if end < 0:
                raise ValueError("the file ends in the description")
            texts.add(image[start + len(marker) : end])
    return texts
