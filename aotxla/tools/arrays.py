"""A model's arguments and results, as lists of array leaves and as .npz files."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from aotxla.calls.leaves import Array, Leaf, to_numpy
from aotxla.errors import Error, pinning
from aotxla.frontends.array_files import read_npz
from aotxla.frontends.model import array_leaves
from aotxla.frontends.program import Program
from aotxla.hlo.shapes import Shape
from aotxla.hlo.sizes import symbols
from aotxla.passes.prepare.custom_calls import declared_sizes, size_call
from aotxla.toolchain import output

_RANDOM_INTEGERS = 4  # they are often indices or counts, so they are small


def argument_shapes(program: Program) -> dict[str, Shape]:
    return dict(zip(program.argument_names, array_leaves(program.module.entry.parameters)))


def result_shapes(program: Program) -> dict[str, Shape]:
    return dict(zip(program.result_names, array_leaves([program.module.entry.root])))


def refuse_open_sizes(programs: Mapping[str, Program], feature: str) -> None:
    names = [f"{entry}.{name}".lstrip(".") for entry, x in programs.items() for name in _open_sizes(x)]
    if names:
        left = f"{' and '.join(names)} {'are' if names[1:] else 'is'} open"
        raise Error(f"error: {feature} needs every size at compile time, but {left}\n  {pinning(names)}")


def _open_sizes(program: Program) -> list[str]:
    declaring = (x for x in program.module.entry.nodes if size_call(x) in ("argument", "value"))
    return [symbol.name for symbol in symbols(*(size for x in declaring for size in declared_sizes(x)))]


def chosen_arguments(
    programs: Mapping[str, Program], inputs: Path | None, seed: int | None, feature: str
) -> dict[str, tuple[list[Array], str]]:
    """The arrays to run each entry point on, and where they are from."""
    refuse_open_sizes(programs, feature)
    if inputs and seed is not None:
        raise Error("error: give --inputs or --random, not both")
    if inputs:
        return {entry: (stored, str(inputs)) for entry, stored in read_arguments(inputs, programs).items()}

    def made_up(program: Program) -> tuple[list[Array], str]:
        if seed is None and (examples := example_arguments(program)):
            return examples, "its example arguments"
        return random_arguments(program, seed or 0), "random arguments"

    return {entry: made_up(program) for entry, program in programs.items()}


def read_arguments(path: Path, programs: Mapping[str, Program]) -> dict[str, list[Array]]:
    """By entry point. Each is stored under its name, as `step.x`, or in order, as `np.savez` can."""
    try:
        stored = read_npz(path)
    except ValueError as error:
        raise Error(
            f"{path}: error: cannot read the arguments: {error}\n  name a file from numpy.savez"
        ) from None

    shapes = {
        (entry, f"{entry}.{name}" if entry else name): shape
        for entry, program in programs.items()
        for name, shape in argument_shapes(program).items()
    }
    takes = ", ".join(f"{name}: {shape}" for (_, name), shape in shapes.items())
    arguments: dict[str, list[Array]] = {entry: [] for entry in programs}
    for position, ((entry, name), shape) in enumerate(shapes.items()):
        key = name if name in stored else f"arr_{position}"
        if key not in stored:
            raise Error(f"{path}: error: it has no array called {name}\n  the model takes ({takes})")
        array, dtype = stored.pop(key), shape.type.dtype
        if getattr(array, "dtype", None) == f"V{dtype.itemsize}":  # how .npz keeps bfloat16 and its kin
            array = array.view(dtype)
        dims = np.shape(array) if programs[entry].has_open_sizes else shape.dims  # the call checks those
        leaf = Leaf(f"{path}: error: {key}", dtype, dims)
        arguments[entry].append(leaf.convert(array if shape.dims else array[()]))  # a scalar, as a number
    if stored:
        raise Error(f"{path}: error: {min(stored)} is not an argument\n  the model takes ({takes})")
    return arguments


def example_arguments(program: Program) -> list[Array] | None:
    """Those that the function was traced with, unless some were only shapes."""
    arguments = []
    for name, shape in argument_shapes(program).items():
        example = program.examples.get(name)
        if not hasattr(example, "__array__") and not isinstance(example, int | float | complex):
            return None
        arguments.append(to_numpy(example).astype(shape.type.dtype, order="C"))
    return arguments


def random_arguments(program: Program, seed: int) -> list[Array]:
    """Floats are standard normal, and integers are small and not negative."""
    generator = np.random.default_rng(seed)
    arguments = []
    for shape in argument_shapes(program).values():
        if shape.type.is_inexact:
            real, imaginary = generator.standard_normal((2, *shape.dims))
            values = real + 1j * imaginary if shape.type.kind == "complex" else real
        else:
            values = generator.integers(min(_RANDOM_INTEGERS, 2**shape.type.bits), size=shape.dims)
        arguments.append(np.asarray(values).astype(shape.type.dtype))
    return arguments


def write_results(path: Path, names: Sequence[str], results: Sequence[Array]) -> None:
    """As `np.savez` would, were some names not its own keywords."""
    with output.staged_file(path, "results.npz") as file, zipfile.ZipFile(file, "w") as archive:
        for name, result in zip(names, results):
            is_numpys_own = result.dtype.type.__module__ == "numpy"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, result if is_numpys_own else result.view(f"V{result.itemsize}"))
