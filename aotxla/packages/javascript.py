"""What `aotxla compile --target wasm` writes: NAME.wasm, and the JavaScript module NAME.mjs that runs it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from aotxla.codegen.templates import environment
from aotxla.errors import Error
from aotxla.library.sources import Sources
from aotxla.options import Options
from aotxla.toolchain import wasm

_LACKING = {
    "flush_subnormals": "cannot flush subnormals",
    "profile": "has no cycle counter",
    "mpi": "has no MPI",
}


def _check(options: Options) -> None:
    for option, reason in _LACKING.items():
        if getattr(options, option):
            raise Error(f"error: WebAssembly {reason}\n  leave out --{option.replace('_', '-')}")
    if options.custom_calls:
        raise Error(
            "error: the JavaScript module cannot make custom calls\n"
            "  build the sources of `aotxla generate --target wasm` together with your C functions"
        )


def write(sources: Sources, options: Options, entries: Iterable[str], destination: Path) -> None:
    _check(options)
    name = sources.name
    templates = environment(name=name)
    functions = ["description", "status_message", "workspace_bytes"]
    functions += [f"{entry}_run_table" if entry else "run_table" for entry in entries]
    functions += ["check_weights"] if sources.weights else []
    exports = ["aotxla_options", *(f"{name}_{function}" for function in functions)]
    unit = {"aotxla.c": templates.get_template("packages/javascript/options.c.j2").render()}
    sources = replace(sources, runtime={**sources.runtime, **unit})
    wasm.write_module(sources, options.compiler_flags, exports, destination / f"{name}.wasm")
    module = templates.get_template("packages/javascript/module.mjs.j2").render()
    (destination / f"{name}.mjs").write_bytes(module.encode())
