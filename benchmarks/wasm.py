"""Times all-MiniLM-L6-v2 in node beside onnxruntime-web, each on one thread: python -m benchmarks.wasm FOLDER

FOLDER gets the builds, and onnxruntime-web from npm. With --again, what is there is only timed.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

import numpy as np

import aotxla
from benchmarks.onnx_runtime import minilm_encoder, minilm_onnx

LENGTHS = (16, 128)


def build(folder: Path) -> None:
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "onnxruntime-web"], check=True)
    for tokens in LENGTHS:
        example = np.zeros((1, tokens), np.int32)
        aotxla.build(
            minilm_encoder(tokens), example, name="minilm", target="wasm", output=folder / str(tokens)
        )


def measure(folder: Path, tokens: int) -> str:
    words = map(str, np.random.default_rng(0).integers(1000, 30000, tokens))
    command = ["node", Path(__file__).with_suffix(".mjs"), folder / str(tokens), minilm_onnx(), *words]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert found["difference"] < 1e-3, f"the results differ by {found['difference']}"
    ours, theirs = map(median, zip(*found["rounds"]))
    ratio = median(peer / own for own, peer in found["rounds"])
    return f"| {tokens} | {ours:.1f} | {theirs:.1f} ({found['version']}) | {ratio:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--again", action="store_true")
    arguments = parser.parse_args()
    if not arguments.again:
        build(arguments.folder)
    print("| Tokens | aotxla, ms | onnxruntime-web, ms | Ratio |\n| --: | --: | --: | --: |")
    for tokens in LENGTHS:
        print(measure(arguments.folder, tokens), flush=True)
