"""Whatever users bring, turned into an HLO module. Only the sources that need JAX import it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aotxla.collector import without_collection
from aotxla.errors import Error, in_entry
from aotxla.frontends import files, foreign, script
from aotxla.frontends.constants import Constants, fix_constants, fix_shared_constants
from aotxla.frontends.model import Dims, Examples, Model
from aotxla.frontends.optional import is_instance, require
from aotxla.frontends.program import Program
from aotxla.frontends.tensorflow import from_tensorflow, is_tensorflow
from aotxla.frontends.text import export_text

__all__ = ["Constants", "Dims", "Examples", "export_text", "load_model", "load_models", "load_program"]

_SCRIPT_OBJECT = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_MODULE_TEXT = re.compile(r"[\n{]|^\s*(?:$|HloModule\s|ENTRY\s)")  # or else a string is a path


def load_program(
    model: str, constants: Constants | None = None, dims: Dims | None = None, is_sharded: bool = False
) -> Program:
    """A file of any kind, or `script.py:object`."""
    return load_model(Path(model), Examples(is_sharded=is_sharded), constants, dims).program()


def load_model(source: Any, examples: Examples, constants: Constants | None, dims: Dims | None) -> Model:
    model = _convert(source, examples, dims or {})
    return fix_constants(model, constants) if constants else model


def load_models(
    sources: Mapping[str, Any], constants: Constants | None, dims: Dims | None, is_sharded: bool = False
) -> dict[str, Model]:
    """Entry points by name. A dimension is named as in `step.batch`, since not every one need have it."""
    if not isinstance(sources, Mapping) or not sources:
        raise Error(
            'error: there is no entry point\n  give a source for each name, as in {"step": "step.hlo"}'
        )
    own_dims: dict[str, dict[str, Any]] = {entry: {} for entry in sources}
    for key, size in (dims or {}).items():
        entry, _, dimension = key.partition(".")
        if entry not in sources or not dimension:
            example = f"{list(sources)[-1]}.{dimension or entry}"
            raise Error(f"error: the dimension {key} names no entry point\n  write it as in {example}")
        own_dims[entry][dimension] = size
    models = {}
    for entry, source in sources.items():
        pair = script.with_examples(source, Examples(is_sharded=is_sharded), f"error: {entry}")
        with in_entry(entry):
            models[entry] = _convert(*pair, own_dims[entry])
    return fix_shared_constants(models, constants) if constants else models


def _convert(source: Any, examples: Examples, dims: Dims) -> Model:
    if isinstance(source, str) and (os.path.isfile(source) or not _MODULE_TEXT.search(source)):
        source = Path(source)
    if isinstance(source, os.PathLike) and (named := _SCRIPT_OBJECT.fullmatch(os.fspath(source))):
        with script.running(Path(named[1]), named[2], examples) as (source, examples):
            return _convert(source, examples, dims)
    foreign.refuse_object(source)
    if examples.is_sharded and (
        ranged := [name for name, size in dims.items() if not hasattr(size, "__index__")]
    ):
        raise Error(f"error: XLA partitions only fixed sizes\n  give {ranged[0]} one value, or leave out mpi")
    if is_instance(getattr(source, "lowered", None), "jax.stages", "Lowered"):
        raise Error(
            "equinox and nnx lower a function with arguments and results of their own. "
            "Pass the function itself and its examples: aotxla.compile(function, *args)."
        )

    if is_instance(source, "jax.export", "Exported"):
        from aotxla.frontends.exported import from_exported

        return from_exported(source, examples, dims)
    if isinstance(source, os.PathLike | str | bytes | bytearray):
        _refuse_examples(examples)
        return (
            files.from_path(Path(source), dims, examples.is_sharded)
            if isinstance(source, os.PathLike)
            else files.from_data(source, dims, is_sharded=examples.is_sharded)
        )
    if is_instance(source, "jax.stages", "Traced"):
        from aotxla.frontends.lowered import lower

        source = lower(source)
    if is_instance(source, "jax.stages", "Lowered"):
        from aotxla.frontends.lowered import device_count, from_lowered, refuse_symbolic

        _refuse_examples(examples)
        refuse_symbolic(source, dims)
        return from_lowered(source, devices=device_count(source) if examples.is_sharded else None)
    if not callable(source) or is_instance(source, "jax.stages", "Compiled"):
        raise Error(
            f"cannot compile a {type(source).__name__}. The source must be HLO or StableHLO, a path, "
            "a jax.stages.Lowered, a jax.export.Exported, or a function followed by example arguments."
        )
    if is_tensorflow(source):
        if dims:
            raise Error(f"dims gives a size for {', '.join(dims)}, but TensorFlow's examples give every size")
        return from_tensorflow(source, examples)
    require("jax", "compiling a Python function")
    from aotxla.frontends.tracing import from_function

    with without_collection():
        return from_function(source, examples, dims)


def _refuse_examples(examples: Examples) -> None:
    if examples.kwargs:
        raise Error(
            f"aotxla.compile has no option {min(examples.kwargs)}, and only a function takes examples"
        )
    if examples.args or examples.static or examples.donated:
        raise Error("the source fixes its own arguments: give examples only with a function")
