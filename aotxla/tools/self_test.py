"""A C program that runs the model on recorded arguments, on whatever machine it was built for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.codegen.templates import environment
from aotxla.frontends.program import Program
from aotxla.hlo.types import ElementType, from_dtype
from aotxla.library.sources import stamped
from aotxla.toolchain import signals
from aotxla.tools import compare, references
from aotxla.tools.excerpts import for_reference


@dataclass(frozen=True)
class Recorded:
    label: str
    type: ElementType  # of a C element: a complex array is one of its parts
    elements: Array
    tolerance: float = 0
    typical_size: float = 0


@dataclass(frozen=True)
class Run:
    entry: str  # empty if the library is one function
    reference: str
    arguments: list[Recorded]
    results: list[Recorded]


def record(
    entry: str,
    program: Program,
    arguments: Sequence[Array],
    origin: str,
    against: str | None,
    tolerance: float | None,
) -> Run:
    with signals.fatal():
        reference, expected = references.expected_results(for_reference(program.module), arguments, against)
    references.warn_of_nans(program, expected, origin)
    prefix = f"{entry}." if entry else ""
    return Run(
        entry,
        reference.title,
        [_record(prefix + label, array, None) for label, array in zip(program.argument_names, arguments)],
        [_record(prefix + label, array, tolerance) for label, array in zip(program.result_names, expected)],
    )


def source(name: str, runs: Sequence[Run], has_weights: bool) -> str:
    results = [result for run in runs for result in run.results]
    float_types = list(dict.fromkeys(x.type for x in results if x.type.is_inexact and x.elements.size))
    template = environment().get_template("tools/self_test.c.j2")
    text = template.render(
        name=name,
        runs=runs,
        has_weights=has_weights,
        float_types=float_types,
        byte_floats={type: _every_value(type) for type in float_types if type.bytes == 1},
    )
    return stamped(name, text)


def _record(label: str, array: Array, tolerance: float | None) -> Recorded:
    type = from_dtype(array.dtype).real
    elements = np.ascontiguousarray(array).reshape(-1).view(type.dtype)
    if not type.is_inexact:
        return Recorded(label, type, elements)
    return Recorded(
        label, type, elements, compare.relative_tolerance(type, tolerance), compare.typical_size(array)
    )


def _every_value(type: ElementType) -> Array:
    return compare.as_reals(np.arange(256, dtype=np.uint8).view(type.dtype))
