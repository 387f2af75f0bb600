"""The functions that `casadi.external` and acados look for: wrappers round a model and its derivatives.

CasADi has only matrices of doubles, stored by columns, and wants a Jacobian as one block for each pair of a
result and an argument. So a wrapper converts its inputs, runs one or two entry points, and picks each
output's nonzeros from their results by a table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aotxla.calls.sparse import Indices, Pattern
from aotxla.codegen import names
from aotxla.errors import Error
from aotxla.frontends.model import array_leaves
from aotxla.frontends.program import Program
from aotxla.hlo.types import F32, F64
from aotxla.library import patterns
from aotxla.library.entries import Entry, Leaf
from aotxla.loops.workspace import round_up
from aotxla.options import Options

Sparsity = tuple[int, ...]  # as CasADi stores it: the shape, the columns' starts and the rows


class Port(NamedTuple):
    """An input or an output."""

    name: str
    pattern: Pattern

    @property
    def sparsity(self) -> Sparsity:
        return (*self.pattern.shape, *self.pattern.starts, *self.pattern.rows)

    def unused(self, name: str) -> Port:
        height, width = self.pattern.shape
        return Port(name, Pattern((height, width), (0,) * (width + 1), ()))


class Staged(NamedTuple):
    """An array of an entry point, in the work array."""

    leaf: Leaf
    offset: int
    port: int | None  # the input that it comes from, or the output that it is, unless it is picked from
    shape: tuple[int, int]


class Pick(NamedTuple):
    port: int
    places: tuple[int, ...]  # of the output's nonzeros, among the values of a sparse result


class Step(NamedTuple):
    entry: Entry
    arrays: list[Staged]
    picks: Sequence[Pick]  # from the last array
    bytes: int  # of the arrays, after which the workspace starts

    @property
    def ports(self) -> list[int]:
        whole = (array.port for array in self.arrays if array.leaf.is_result and array.port is not None)
        return [*whole, *(pick.port for pick in self.picks)]


class Function(NamedTuple):
    name: str
    summary: str
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]

    @property
    def zeros(self) -> list[int]:
        """The outputs that no step gives, such as the gradient by an integer."""
        given = {port for step in self.steps for port in step.ports}
        return [
            number for number, port in enumerate(self.outputs) if port.pattern.rows and number not in given
        ]


def check(entry: str, program: Program, options: Options) -> None:
    """Comes before the derivatives, which take a while."""
    name, main = f"{options.name}_{entry}" if entry else options.name, program.module.entry
    shapes = array_leaves([*main.parameters, main.root])
    if options.separate_weights or options.mpi:
        what = "a file of weights" if options.separate_weights else "a communicator"
        raise Error(f"error: CasADi cannot pass {what} to a model\n  compile it to stand alone")
    if not names.can_name_function(name):
        raise Error(
            f"error: CasADi would call a C function named {name}, and C has a use for that name\n"
            "  choose another with --name"
        )
    for label, shape in zip((*program.argument_names, *program.result_names), shapes):
        type = shape.type
        if type not in (F32, F64) and type.kind != "pred" and not (type.is_integer and type.bits >= 8):
            raise Error(
                f"error: {label} is {shape}, which CasADi cannot pass\n"
                "  make it float64, float32, an integer or a boolean"
            )


def functions(entry: Entry) -> list[Function]:
    """Their names and the order of their ports are CasADi's conventions."""
    arguments, results = ([leaf for leaf in entry.leaves if leaf.is_result is side] for side in (False, True))
    inputs, outputs = ([Port(leaf.name, _dense(leaf)) for leaf in side] for side in (arguments, results))
    given = list(range(len(inputs)))
    own = [_step(entry, [*given, *range(len(outputs))])]
    found = [Function(entry.prefix, "The model", inputs, outputs, own)]
    if not entry.derivatives:
        return found

    jacobian, adjoint, hessian = (entry.derivatives[name] for name in ("jacobian", "adjoint", "hessian"))
    first, second = (patterns.matrices(derivative)[0].pattern for derivative in (jacobian, hessian))
    xs, ys = _Elements(arguments), _Elements(results)

    of_model = _Jacobian(found[0])
    picks = of_model.fill(first.pairs, ys, xs)
    found.append(of_model.function("Its Jacobian", [_step(jacobian, [*given, None], picks)]))

    seeds = [Port(f"adj_{port.name}", port.pattern) for port in outputs]
    gradients = [Port(f"adj_{port.name}", port.pattern) for port in inputs]
    first_seed = len(inputs) + len(outputs)
    weighted = [*given, *(first_seed + number for number in ys.floats)]
    reverse = Function(
        f"adj1_{entry.prefix}",
        "The gradient of a weighted sum of its results",
        [*of_model.inputs, *seeds],
        gradients,
        [_step(adjoint, [*weighted, *xs.floats])],
    )
    of_reverse = _Jacobian(reverse)
    steps = [
        _step(hessian, [*weighted, None], of_reverse.fill(second.pairs, xs, xs, is_mirrored=True)),
        _step(jacobian, [*given, None], of_reverse.fill(first.pairs[::-1], xs, ys, first_input=first_seed)),
    ]
    found += [reverse, of_reverse.function("That sum's Hessian, and the Jacobian's transpose", steps)]
    return [f._replace(inputs=_distinct(f.inputs), outputs=_distinct(f.outputs)) for f in found]


class _Elements:
    """Where CasADi has each element that the derivatives count: in which port, and at which offset."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.floats = [number for number, leaf in enumerate(leaves) if leaf.shape.type.is_inexact]
        shapes = [_matrix_shape(leaves[number]) for number in self.floats]
        self.ports = np.repeat(self.floats, [math.prod(shape) for shape in shapes])
        self.offsets = np.concatenate([np.arange(m * n).reshape(n, m).T.ravel() for m, n in shapes])


class _Jacobian:
    """A function's, whose blocks start empty."""

    def __init__(self, of: Function) -> None:
        self.of = of
        self.inputs = [*of.inputs, *(port.unused(f"out_{port.name}") for port in of.outputs)]
        self.blocks = []
        for y, x in itertools.product(of.outputs, of.inputs):
            height, width = math.prod(y.pattern.shape), math.prod(x.pattern.shape)
            self.blocks.append(
                Port(f"jac_{y.name}_{x.name}", Pattern((height, width), (0,) * (width + 1), ()))
            )

    def fill(
        self,
        pairs: tuple[Indices, Indices],
        ys: _Elements,
        xs: _Elements,
        first_input: int = 0,
        is_mirrored: bool = False,
    ) -> list[Pick]:
        """Shares out the nonzeros of one matrix."""
        (rows, columns), places = pairs, np.arange(len(pairs[0]))
        if is_mirrored:
            below = rows != columns
            rows, columns, places = (
                np.append(a, b[below]) for a, b in ((rows, columns), (columns, rows), (places, places))
            )
        blocks = ys.ports[rows] * len(self.of.inputs) + first_input + xs.ports[columns]
        rows, columns = ys.offsets[rows], xs.offsets[columns]
        order = np.lexsort((rows, columns, blocks))
        numbers, starts = np.unique(blocks[order], return_index=True)
        picks = []
        for number, own in zip(numbers.tolist(), np.split(order, starts[1:])):
            name, empty = self.blocks[number]
            self.blocks[number] = Port(name, Pattern.of(empty.shape, rows[own], columns[own]))
            picks.append(Pick(number, tuple(places[own].tolist())))
        return picks

    def function(self, summary: str, steps: Sequence[Step]) -> Function:
        return Function(
            f"jac_{self.of.name}", summary, self.inputs, self.blocks, [s for s in steps if s.picks]
        )


def _step(entry: Entry, ports: Sequence[int | None], picks: Sequence[Pick] = ()) -> Step:
    offsets = [0, *itertools.accumulate(round_up(x.shape.size * x.shape.type.bytes) for x in entry.leaves)]
    rows = zip(entry.leaves, offsets, ports)
    arrays = [Staged(leaf, offset, port, _matrix_shape(leaf)) for leaf, offset, port in rows]
    return Step(entry, arrays, picks, offsets[-1])


def _matrix_shape(leaf: Leaf) -> tuple[int, int]:
    """A vector is a column, and an array of matrices is those matrices one below another."""
    dims = leaf.shape.dims
    return (math.prod(dims[:-1]), dims[-1]) if len(dims) > 1 else (leaf.shape.size, 1)


def _dense(leaf: Leaf) -> Pattern:
    height, width = _matrix_shape(leaf)
    return Pattern((height, width), tuple(height * j for j in range(width + 1)), tuple(range(height)) * width)


def _distinct(ports: Sequence[Port]) -> list[Port]:
    taken: set[str] = set()
    return [port._replace(name=names.claim(port.name, taken)) for port in ports]


def tables(functions: Sequence[Function]) -> dict[Sparsity, int]:
    """A number for each distinct sparsity."""
    sparsities: Iterator[Sparsity] = (port.sparsity for f in functions for port in (*f.inputs, *f.outputs))
    return {sparsity: number for number, sparsity in enumerate(dict.fromkeys(sparsities))}
