"""Writes the model's vocabulary to the named file, as sorted rows for wordpiece.c."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

source = Path(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt"))
pieces = sorted((piece, number) for number, piece in enumerate(source.read_bytes().splitlines()))
with open(sys.argv[1], "w") as output:
    for piece, number in pieces:
        escaped = "".join(f"\\{byte:03o}" for byte in piece)
        print(f'{{"{escaped}", {number}}},', file=output)
