"""Builds several modules into one program with driver.c, and runs each in a process of its own."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from aotxla.codegen.compute import Compute
from aotxla.frontends.program import Program
from aotxla.hlo.graph import Module
from aotxla.hlo.shapes import Shape
from aotxla.hlo.sizes import evaluate
from aotxla.hlo.types import S64
from aotxla.library.assemble import assemble
from aotxla.library.entries import Entry
from aotxla.library.sources import Sources
from aotxla.loops import workspace
from aotxla.options import Options
from aotxla.pipeline import compile_module
from aotxla.stages import verifying
from aotxla.toolchain import folders

WAYS = ("on one thread", "in pieces, last first, with donation", "on threads, with donation")
VECTORS = ("-O0", "-DXLA_SLOW_VECTORS", "-Wno-psabi")  # of every width, whatever this processor has
ADDRESS_SANITIZER = (
    *VECTORS,
    "-DSANITIZED",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)
THREAD_SANITIZER = ("-O0", "-fsanitize=thread")
_RED_ZONE_BYTES = 256
_PORTABLE_BYTES = 1 << 20
_DRIVER = Path(__file__).with_name("driver.c")
_PATIENCE = 300  # seconds


class Fault(Exception):
    """The C does not build, or does not run as it should."""


@dataclass
class Model:
    module: Module
    compute: Compute
    sources: Sources
    fenced: list  # the temporaries, if there are red zones between them


def arrays(*shapes):
    return [leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array]


def generate(module, name, target, red_zones=False, switches=(), needs_plain_c=True):
    """With `red_zones`, no two temporaries share bytes, and ASan reports any access between them."""
    options = Options(name, target, needs_plain_c=needs_plain_c, **dict.fromkeys(switches, True))
    temporaries = []

    def pack_apart(buffers):
        end = _RED_ZONE_BYTES
        for buffer in buffers:
            buffer.place = end
            end = workspace.round_up(end + buffer.bytes + _RED_ZONE_BYTES)
        temporaries.extend(buffers)
        return end

    packing = mock.patch.object(workspace, "_pack", pack_apart) if red_zones else contextlib.nullcontext()
    with packing, verifying():
        compute = compile_module(module, options)
    arguments = arrays(*(x.shape for x in module.entry.parameters))
    names = ("x",) * len(arguments), ("y",) * len(arrays(module.entry.root.shape))
    # A small C compiler may lack .incbin, and a large constant is slow to compile without it.
    is_portable = sum(array.nbytes for array in compute.constants.values()) < _PORTABLE_BYTES
    sources = assemble([Entry(name, "", Program(module, *names), (compute,))], options, is_portable)
    return Model(module, compute, sources, temporaries)


def build(models, compiler, folder):
    """The program's path. `compiler` is a command with its flags."""
    names = [model.sources.name for model in models]
    constants = [f"{model.sources.name}_constants" if model.compute.constants else "NULL" for model in models]
    table = "".join(f"aotxla_function {name}_compute;\n" for name in names)
    table += "".join(f"extern const unsigned char {name}_constants[];\n" for name in names)
    rows = "".join(f"  {{{name}_compute, {data}}},\n" for name, data in zip(names, constants))
    table += f"const model models[] = {{\n{rows}}};\n"
    (folder / "main.c").write_text(f'#include "{_DRIVER}"\n{table}')
    units = []
    for model in models:
        model.sources.write(folder)
        units += [file for file in model.sources.model if file.endswith(".c") and "_interface" not in file]
    flags = ["-DAOTXLA_RUNTIME(symbol)=aotxla_##symbol", "-I.", f"-I{folders.RUNTIME}"]
    command = [*compiler, *flags, "main.c", *units, "-o", "main", "-lm", "-pthread"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Fault(f"the C does not build: {done.stderr[:2000]}")
    return folder / "main"


def run(program, number, model, arguments, sizes=None):
    """The results of each of the WAYS. A model that never forks is spared the last."""
    sizes = sizes or {}
    real = [Shape(x.type, tuple(evaluate(n, sizes.get) for n in x.real_dims)) for x in model.compute.shapes]
    inputs, outputs = real[: len(arguments)], real[len(arguments) :]
    donors = {len(inputs) + result: argument for result, argument in model.module.aliases}
    job = [model.compute.shared_bytes, model.compute.worker_bytes, model.compute.stack_bytes]
    job += [len(inputs), len(outputs), len(sizes), len(model.fenced)]
    for position, leaf in enumerate(real + [Shape(S64)] * len(sizes)):
        job += [leaf.bytes, leaf.type.real.bytes, donors.get(position, -1)]
    for buffer in model.fenced:
        job += [buffer.storage == "scratch", buffer.place, buffer.bytes]
    data = np.array(job, np.int64).tobytes() + b"".join(x.tobytes() for x in arguments)
    data += np.array([*sizes.values()], np.int64).tobytes()
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}  # the driver frees nothing
    try:
        done = subprocess.run(
            [program, str(number)], input=data, capture_output=True, timeout=_PATIENCE, env=environment
        )
    except subprocess.TimeoutExpired:
        raise Fault("the run does not end") from None
    if done.returncode:
        raise Fault(f"the run ends with {done.returncode}: {done.stderr.decode(errors='replace')[:2000]}")
    runs, offset = [], 0
    while offset < len(done.stdout) or not runs:
        runs.append([])
        for leaf in outputs:
            runs[-1].append(np.frombuffer(done.stdout, leaf.type.dtype, leaf.size, offset).reshape(leaf.dims))
            offset += leaf.bytes
    return runs


def difference(results, expected):
    """The first, in words, or None. Zeros of either sign are equal, and so are NaNs."""
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        with np.errstate(invalid="ignore"):
            wrong = np.asarray((got != wanted) & ((got == got) | (wanted == wanted)))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return f"result {number}{list(at)} is {got[at]}, not {wanted[at]} ({wrong.sum()} of {wrong.size})"
    return None
