"""The Python interface: functions that compile a model, write it to a folder and load it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aotxla.calls.executable import Executable
from aotxla.calls.library import Library, open_copy
from aotxla.calls.settings import run_settings
from aotxla.calls.signature import Signature
from aotxla.errors import Error

if TYPE_CHECKING:
    from aotxla.frontends.model import Model

PathName = str | os.PathLike[str]


def compile(
    source: Any,
    /,
    *example_args: Any,
    name: str | None = None,
    threads: int | None = None,
    constants: Mapping[Any, Any] | PathName | None = None,
    custom_calls: Mapping[Any, str] | None = None,
    link: PathName | Sequence[PathName] = (),
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    seed: int | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Executable:
    """Compiles a program to C, builds it and loads it.

    Args:
        source: HLO or StableHLO, a path, a `Lowered`, an `Exported`, or a JAX function.
        example_args: for a function, arguments of the shapes and types that calls will have.
        name: the prefix of the C symbols. The default is the module's own name.
        threads: the most threads that one call uses. The default is every core that the process may use.
        constants: values for arguments, by number or name, which then leave the signature; or the path of
            a .npz or .safetensors file of them.
        custom_calls: the C function for each custom call target or Python callback.
        link: the C sources, objects and libraries that define those functions.
        dims: for each symbolic dimension, a size, or the least and the greatest that calls may have.
        seed: for HLO's `rng` instruction. JAX's random numbers come from their keys instead.
        static_argnums, static_argnames, donate_argnums, donate_argnames: as in `jax.jit`.
        kwargs: keyword examples whose names are among these options.
        keywords: other keyword examples, and the compiler's options, which docs/options.md describes: target,
            fast_math, no_nans, no_infinities, finite_math, fast_min_max, flush_subnormals, optimize_size,
            cflags, separate_weights, mpi, profile, debug_info, log, dump and dump_constants.
    """
    # `load` has no use for the compiler, which takes a while to import.
    from aotxla import frontends, options

    threads, seed = run_settings(threads, seed)
    chosen = {key: keywords.pop(key) for key in options.NAMES if key in keywords}
    examples = frontends.Examples(
        example_args,
        {**keywords, **(kwargs or {})},
        static=_keys(static_argnums) | _keys(static_argnames),
        donated=_keys(donate_argnums) | _keys(donate_argnames),
        is_sharded=chosen.get("mpi") is True,
    )
    model = frontends.load_model(source, examples, constants, dims)
    return Executable(_build(model, name, custom_calls, link, chosen), model.signature, threads, seed)


def compile_entries(
    sources: Mapping[str, Any],
    /,
    *,
    name: str | None = None,
    threads: int | None = None,
    constants: Mapping[Any, Any] | PathName | None = None,
    custom_calls: Mapping[Any, str] | None = None,
    link: PathName | Sequence[PathName] = (),
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    seed: int | None = None,
    **options: Any,
) -> dict[str, Executable]:
    """Compiles several programs into one library, in which they share their weights.

    Each source is one that `compile` takes alone, or a pair of a function and its example arguments.
    A constant is fixed in each program that has an argument of its name. Dimensions are named "entry.batch".
    """
    from aotxla import frontends

    threads, seed = run_settings(threads, seed)
    models = frontends.load_models(sources, constants, dims, options.get("mpi") is True)
    library = _build(models, name, custom_calls, link, options)
    return {entry: Executable(library, m.signature, threads, seed, entry) for entry, m in models.items()}


def build(source: Any, /, *example_args: Any, output: PathName, **options: Any) -> Path:
    """Writes NAME.h, libNAME.a and libNAME.so to the folder `output`, as `aotxla compile` does.

    The source and its examples are those of `compile`, or a dict of entry points as for `compile_entries`.
    The options are those of `compile` that do not concern a run, and the command's own: portable,
    with_examples, casadi, depfile, self_test, inputs, random, against and tolerance. As on the command line,
    separate_weights is a switch. Returns the path of the shared library, for `load`, or of NAME.wasm.
    """
    name = _write(source, example_args, True, output=output, **options)
    return Path(output, f"{name}.wasm" if options.get("target") == "wasm" else f"lib{name}.so")


def generate(source: Any, /, *example_args: Any, output: PathName, **options: Any) -> Path:
    """Writes the C sources, as `aotxla generate` does, and returns the header's path. See `build`."""
    return Path(output, f"{_write(source, example_args, False, output=output, **options)}.h")


def load(
    path: PathName, *, threads: int | None = None, seed: int | None = None, weights: PathName | None = None
) -> Executable:
    """Loads a shared library that aotxla built. It needs no compiler and no JAX.

    `weights` names the file of a library that keeps them separate.
    """
    executables = load_entries(path, threads=threads, seed=seed, weights=weights)
    if "" not in executables:
        raise Error(
            f"{path}: error: the library has the entry points {', '.join(executables)}\n"
            "  load them with aotxla.load_entries"
        )
    return executables[""]


def load_entries(
    path: PathName, *, threads: int | None = None, seed: int | None = None, weights: PathName | None = None
) -> dict[str, Executable]:
    """As `load`, for a library with several entry points. That of any other library has the name ""."""
    threads, seed = run_settings(threads, seed)
    library = open_copy(Path(path))
    if weights is not None:
        library.read_weights(Path(weights))
    elif "weights" in library.description:
        raise Error(f"{path}: error: the library keeps its weights separate\n  name their file with weights=")
    return {
        entry: Executable(library, Signature.from_json(described["structure"]), threads, seed, entry)
        for entry, described in library.entries.items()
    }


def sparse_jacobian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """As `jax.jacobian`, but the new function computes only the nonzeros, and returns a `SparseMatrix`.

    Its rows are the elements of the result, and its columns those of the arguments `argnums`, leaf by leaf.
    """
    from aotxla.frontends.optional import require

    require("jax", "a sparse derivative")
    from aotxla.sparsity import derivatives

    return derivatives.sparse_jacobian(function, argnums)


def sparse_hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, triangle: str | None = None
) -> Callable[..., Any]:
    """As `sparse_jacobian`, of a scalar function's gradient. `triangle` may be "lower" or "upper"."""
    from aotxla.frontends.optional import require

    require("jax", "a sparse derivative")
    from aotxla.sparsity import derivatives

    return derivatives.sparse_hessian(function, argnums, triangle)


def _write(
    source: Any,
    example_args: tuple[Any, ...],
    builds: bool,
    /,
    *,
    name: str | None = None,
    constants: Mapping[Any, Any] | PathName | None = None,
    custom_calls: Mapping[Any, str] | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> str:
    """Returns the library's name."""
    from aotxla import delivery, frontends, options
    from aotxla.toolchain import depfile

    chosen = {key: keywords.pop(key) for key in options.NAMES if key in keywords}
    wanted = delivery.checked({key: keywords.pop(key) for key in delivery.NAMES if key in keywords})
    examples = frontends.Examples(
        example_args,
        {**keywords, **(kwargs or {})},
        static=_keys(static_argnums) | _keys(static_argnames),
        donated=_keys(donate_argnums) | _keys(donate_argnames),
        is_sharded=chosen.get("mpi") is True,
    )
    has_entries = isinstance(source, Mapping)
    if has_entries and examples != frontends.Examples(is_sharded=examples.is_sharded):
        problem = (
            f"there is no option {min(keywords)}" if keywords else "entry points bring their own examples"
        )
        raise Error(f'error: {problem}\n  write each entry point as in {{"step": (step, (state, x))}}')
    named = [*(source.values() if has_entries else [source]), constants, wanted.inputs]
    with depfile.recording(wanted.depfile is not None, named) as dependencies:
        if has_entries:
            models = frontends.load_models(source, constants, dims, examples.is_sharded)
        else:
            models = {"": frontends.load_model(source, examples, constants, dims)}
    callbacks = [callback for model in models.values() for callback in model.callbacks]
    bindings = by_target(custom_calls or {}, callbacks)
    resolved = options.resolve(next(iter(models.values())).module.name, name, bindings, chosen)
    programs = {entry: model.program() for entry, model in models.items()}
    delivery.deliver(programs if has_entries else programs[""], resolved, wanted, dependencies, builds)
    return resolved.name


def _build(
    models: Model | Mapping[str, Model],
    name: str | None,
    custom_calls: Mapping[Any, str] | None,
    link: PathName | Sequence[PathName],
    chosen: dict[str, Any],
) -> Library:
    from aotxla.calls.built import open_built
    from aotxla.options import path, resolve
    from aotxla.toolchain import output

    by_entry = models if isinstance(models, Mapping) else {"": models}
    callbacks = [callback for model in by_entry.values() for callback in model.callbacks]
    weights_file = path("separate_weights", chosen.pop("separate_weights", None))
    options = resolve(
        next(iter(by_entry.values())).module.name,
        name,
        by_target(custom_calls or {}, callbacks),
        chosen | {"separate_weights": weights_file is not None},
    )
    programs = (
        {e: m.program() for e, m in models.items()} if isinstance(models, Mapping) else models.program()
    )
    files = [link] if isinstance(link, str | os.PathLike) else link
    library, sources = open_built(programs, options, files)
    if sources.weights and weights_file:
        with output.staged_file(weights_file, "model.weights") as file:
            sources.weights.write(file)
            library.read_weights(file)
    return library


def _keys(keys: int | str | Iterable[int | str]) -> frozenset[int | str]:
    return frozenset([keys] if isinstance(keys, int | str) else keys)


def by_target(
    bindings: Mapping[Any, str], callbacks: Sequence[tuple[Callable[..., Any], str]]
) -> dict[str, str]:
    """A callback that the program never calls is ignored, as an unused target is."""
    by_name = {key: symbol for key, symbol in bindings.items() if isinstance(key, str)}
    by_function = {target: bindings[key] for key in bindings for known, target in callbacks if known == key}
    for known, target in callbacks:
        if target in by_function and by_function[target] != bindings.get(known):
            raise Error(f"two entry points call different Python functions named {target}. Rename one.")
    return by_name | by_function
