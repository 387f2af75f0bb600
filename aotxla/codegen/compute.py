"""The compute function and its kernels as C: all that the library's interface is built round."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from aotxla.codegen.stack import CallGraph
from aotxla.hlo.internal import Action
from aotxla.hlo.shapes import Shape
from aotxla.plan.steps import Plan, Step

Arrays = Mapping[int, np.ndarray[Any, Any]]  # by offset, which is a multiple of 64
# The first and last moment, on a clock that counts statements in the order of the text.
Span = tuple[int, int]


@dataclass(frozen=True)
class ExternalFunction:
    """The user's `int symbol(const T *operand, .., T *result, ..)`, which returns 0 for success."""

    symbol: str
    operands: tuple[Shape, ...]
    results: tuple[Shape, ...]


@dataclass(frozen=True)
class KernelCall:
    """One call of a kernel by the compute function. Equal kernels are one C function."""

    name: str
    instructions: tuple[str, ...]  # the names of the HLO instructions whose values it gives
    python_line: str  # "file:line", or empty if the module does not say
    source: str  # its C, without the routines that it calls
    work: int  # the cost model's count of simple operations
    span: Span
    step: Step | None = None  # of the plan, with the instructions that it fuses


@dataclass(frozen=True)
class Temporary:
    """An array in the workspace. Those in the scratch are at this offset in each worker's own part."""

    name: str
    storage: Literal["workspace", "scratch"]
    offset: int
    bytes: int
    span: Span


@dataclass(frozen=True)
class Compute:
    """Defines `symbol`, an `aotxla_function` of the runtime. The units include only `NAME_runtime.h`."""

    symbol: str
    units: Mapping[str, str]  # file name -> C text
    shared_bytes: int = 0  # the workspace is this, then `worker_bytes` for each worker; multiples of 64
    worker_bytes: int = 0
    stack_bytes: int = 0  # a bound, for a whole run
    call_graph: CallGraph = field(default_factory=lambda: CallGraph({}, "", 0))
    forks: bool = False
    constants: Arrays = field(default_factory=dict)  # in `extern const unsigned char NAME_constants[]`
    weights: Arrays = field(default_factory=dict)  # in the file at `options->weights`
    failures: Mapping[int, str] = field(default_factory=dict)  # the message of AOTXLA_FIRST_CHECK + key
    externals: tuple[ExternalFunction, ...] = ()
    actions: tuple[Action, ...] = ()  # of its effects
    kernels: tuple[KernelCall, ...] = ()  # in the order of the profile counters
    temporaries: tuple[Temporary, ...] = ()
    shapes: tuple[Shape, ...] = ()  # of the arguments and then the results, with their extents
    plan: Plan | None = None  # that it was made from
