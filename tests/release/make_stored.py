"""Makes the files in stored/ with the first release, 89038cc. They are never to be made with a later one.

    git worktree add ../release 89038cc
    PYTHONPATH=../release python tests/release/make_stored.py

Those in the repository came from gcc 12.2 and glibc 2.36 on x86-64, Python 3.12, JAX 0.12.2 and NumPy 2.5.
"""

import contextlib
import inspect
import io
import json
import pickle
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import models
import numpy as np

import aotxla
from aotxla import cli

HERE = Path(__file__).resolve().parent
STORED = HERE / "stored"
COMMANDS = ("", "compile", "generate", "weights", "export", "flags", "run", "check", "bench", "inspect")
KEPT = ("libstep.so", "step.h", "libpair.so", "pair.h", "pair.weights", "step.hlo")


def command(line):
    assert cli.main(line.split()) == 0


def build_libraries(*flags):
    """In the current folder."""
    shutil.copy(HERE / "models.py", "stored_models.py")
    np.savez("w.npz", w=models.W)
    common = " ".join(["-o . --target=sse2", *flags])
    command(f"compile stored_models.py:step_model --name=step {common}")
    entries = "--entry=project=stored_models.py:project_model --entry=rows=stored_models.py:rows_model"
    command(f"compile {entries} --name=pair --constants=w.npz --separate-weights {common}")


def python_parameters():
    """Of each public function: the names that may be given by position, in order, and by keyword."""
    functions = {name: getattr(aotxla, name) for name in aotxla.__all__ if name.islower()}
    described = {}
    for name, function in (functions | {"Executable.profile": aotxla.Executable.profile}).items():
        parameters = inspect.signature(function).parameters.values()
        described[name] = {
            "positions": [p.name for p in parameters if p.kind < p.KEYWORD_ONLY],
            "keywords": [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)],
        }
    return described


def command_flags(name):
    with contextlib.redirect_stdout(io.StringIO()) as help, contextlib.suppress(SystemExit):
        cli.main([*name.split(), "--help"])
    rows = re.findall(r"(?m)^  (-.*?)(?:  |$)", help.getvalue())
    return sorted({flag for row in rows for flag in re.findall(r"(?<!\S)--?[\w-]+", row)})


def exported_symbols(library):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return sorted(line.split()[-1] for line in listing.splitlines())


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        build_libraries("--cflags=-s")
        command("export stored_models.py:step_model -o step.hlo")
        for file in KEPT:
            shutil.copyfile(file, STORED / file)
        options = {"target": "sse2", "cflags": "-s", "threads": 1}
        pickled = {
            "step": aotxla.compile(models.step, models.STATE, models.X, donate_argnums=0, **options),
            "project": aotxla.load_entries("libpair.so", weights="pair.weights")["project"],
        }
        (STORED / "functions.pickle").write_bytes(pickle.dumps(pickled))
    public = {
        "names": aotxla.__all__,
        "parameters": python_parameters(),
        "flags": {name: command_flags(name) for name in COMMANDS},
    }
    (STORED / "public.json").write_text(json.dumps(public, indent=1) + "\n")


if __name__ == "__main__":
    main()
