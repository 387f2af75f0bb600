"""Runs stored cases as C programs under ASan and UBSan, and those that fork under TSan too.

A case is NAME.hlo and NAME.npz, which holds arg0.., out0.. and a JSON record, meta, with the (rtol, atol)
of each result and the types of the arrays that are stored as bits.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

from aotxla import Error
from aotxla.hlo.parser import parse
from aotxla.targets.processors import host_target

from . import native

_BATCH = 20


def load(path):
    """The arguments, the results and their tolerances."""
    with np.load(path.with_suffix(".npz")) as stored:
        arrays = dict(stored)
    meta = json.loads(str(arrays.pop("meta")))
    arrays |= {key: arrays[key].view(getattr(ml_dtypes, type)) for key, type in meta["narrow"].items()}
    arguments, results = (
        [arrays[f"{prefix}{n}"] for n in range(sum(key.startswith(prefix) for key in arrays))]
        for prefix in ("arg", "out")
    )
    return arguments, results, meta["tolerances"]


def check(path, program, number, model):
    arguments, expected, tolerances = load(path)
    first, *others = native.run(program, number, model, arguments)
    for way, results in zip(native.WAYS[1:], others):
        if difference := native.difference(results, first):
            raise native.Fault(f"{way}, {difference}")
    shapes = native.arrays(model.module.entry.root.shape)
    for position, (shape, got, wanted, tolerance) in enumerate(zip(shapes, first, expected, tolerances)):
        if shape.type.is_inexact:
            wide = complex if shape.type.kind == "complex" else float
            with np.errstate(all="ignore"):
                is_right = np.allclose(got.astype(wide), wanted.astype(wide), *tolerance, equal_nan=True)
        else:
            is_right = np.array_equal(got, wanted)
        if not is_right:
            raise native.Fault(f"result {position} is not the stored one")


def failures(models, compiler):
    """Prints what is wrong with each model, and returns the paths of those."""
    failed = set()
    with tempfile.TemporaryDirectory(prefix="aotxla-sanitize-") as folder:
        program = native.build(list(models.values()), compiler, Path(folder))
        for number, (path, model) in enumerate(models.items()):
            try:
                check(path, program, number, model)
            except native.Fault as fault:
                print(f"{path}: {fault}", flush=True)
                failed.add(path)
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.sanitize", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take every so many cases")
    parser.add_argument("--cc", default="cc", help="gcc or clang")
    options = parser.parse_args()
    failed = set()
    for folder in options.folders:
        paths = [path.with_suffix(".hlo") for path in sorted(folder.rglob("*.npz"))][:: options.every]
        forking = stack_bytes = 0
        for first in range(0, len(paths), _BATCH):
            models = {}
            for number, path in enumerate(paths[first : first + _BATCH]):
                try:
                    module = parse(path.read_text("utf-8"), str(path))
                    models[path] = native.generate(module, f"m{number}", host_target(), red_zones=True)
                except Error as error:
                    print(error, flush=True)
                    failed.add(path)
            stack_bytes = max([stack_bytes, *(model.compute.stack_bytes for model in models.values())])
            failed |= failures(models, [options.cc, *native.ADDRESS_SANITIZER])
            if threaded := {path: model for path, model in models.items() if model.compute.forks}:
                failed |= failures(threaded, [options.cc, *native.THREAD_SANITIZER])
                forking += len(threaded)
        clean = f"{len(set(paths) - failed)} of {len(paths)} are clean"
        print(f"{folder}: {clean}; {forking} fork; the largest stack bound is {stack_bytes}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
