"""Writes the model's vocabulary to the named file, as rows for pairs.c."""

import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

# The file spells a printable byte as itself, and the others as the characters from U+0100 on.
printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
others = [byte for byte in range(256) if byte not in printable]
bytes_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}

source = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
vocabulary = json.loads(source.read_bytes())["model"]["vocab"]
pieces = sorted((bytes(map(bytes_of.get, piece)), number) for piece, number in vocabulary.items())
with open(sys.argv[1], "w") as output:
    for piece, number in pieces:
        escaped = "".join(f"\\{byte:03o}" for byte in piece)
        print(f'{{"{escaped}", {len(piece)}, {number}}},', file=output)
