"""`aotxla.compile` and `aotxla.load`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from aotxla.calls import fast_path
from aotxla.calls.library import open_cached, open_copy
from aotxla.errors import Error
from aotxla.executable import Executable
from aotxla.signature import Signature

MAX_THREADS = 1024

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
    dims: Mapping[str, int] | None = None,
    seed: int | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    kwargs: Mapping[str, Any] | None = None,
    **example_kwargs: Any,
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
        dims: a size for each symbolic dimension.
        seed: for HLO's `rng` instruction. JAX's random numbers come from their keys instead.
        static_argnums, static_argnames, donate_argnums, donate_argnames: as in `jax.jit`.
        kwargs: keyword examples whose names are among these options. Others can be given directly.
    """
    # `load` has no use for the compiler, which takes a while to import.
    from aotxla import compiler, frontends, toolchain
    from aotxla.emit.names import library_name
    from aotxla.options import Options
    from aotxla.toolchain.build import cached_library

    threads, seed = _run_settings(threads, seed)
    examples = frontends.Examples(
        example_args,
        {**example_kwargs, **(kwargs or {})},
        static=_keys(static_argnums) | _keys(static_argnames),
        donated=_keys(donate_argnums) | _keys(donate_argnames),
    )
    model = frontends.load_model(source, examples, constants, dims)
    options = Options(
        name=library_name(model.module.name) if name is None else name,
        target=toolchain.host_target(),
        custom_calls=_by_target(custom_calls or {}, model.callbacks),
    )
    sources = compiler.generate(model.program(), options)
    path = cached_library(
        sources, options.target, link=[link] if isinstance(link, str | os.PathLike) else link
    )
    fast_path.build(toolchain.Toolchain.find(options.target).compiler)
    return Executable(open_cached(path), model.signature, threads, seed)


def load(path: PathName, *, threads: int | None = None, seed: int | None = None) -> Executable:
    """Loads a shared library that aotxla built. It needs no compiler, no JAX and no other file."""
    threads, seed = _run_settings(threads, seed)
    library = open_copy(Path(path))
    return Executable(library, Signature.from_json(library.description["structure"]), threads, seed)


def _run_settings(threads: Any, seed: Any) -> tuple[int | None, int | None]:
    for option, value in (("threads", threads), ("seed", seed)):
        if value is not None and not hasattr(value, "__index__"):
            raise Error(f"{option} must be an integer or None, but is {value!r}")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise Error(f"threads must be from 1 to {MAX_THREADS}, or None for every core, but is {threads}")
    return threads and operator.index(threads), seed and operator.index(seed)


def _keys(keys: int | str | Iterable[int | str]) -> frozenset[int | str]:
    return frozenset([keys] if isinstance(keys, int | str) else keys)


def _by_target(
    bindings: Mapping[Any, str], callbacks: Sequence[tuple[Callable[..., Any], str]]
) -> dict[str, str]:
    """A callback that the program never calls is ignored, as an unused target is."""
    by_name = {key: symbol for key, symbol in bindings.items() if isinstance(key, str)}
    return by_name | {
        target: bindings[key] for key in bindings for known, target in callbacks if known == key
    }
