"""What every front end returns, and the rewiring of an entry computation that several of them need."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from aotxla.calls.leaves import Array
from aotxla.calls.signature import Signature
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.frontends.traced import Traced
from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.ranks import WHOLE, Placement
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import S64, U32

Bounds = Mapping[str, tuple[int, int]]  # both are included
Dims = Mapping[str, int | tuple[int, int]]  # as the user gives them


@dataclass(frozen=True)
class Examples:
    """The arguments that a callable is traced with."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    static: frozenset[int | str] = frozenset()  # by number or name
    donated: frozenset[int | str] = frozenset()
    is_sharded: bool = False  # the source's shardings count, and the model is what one rank runs

    def positional_names(self, function: Callable[..., Any]) -> tuple[str, ...]:
        """Names for the positional examples, then the keyword examples that could have followed them."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # builtins have no signature
            parameters = []
        declared = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        count = len(self.args)
        names = declared[:count] + [f"arg{number}" for number in range(len(declared), count)]
        if twice := self.kwargs.keys() & names:
            raise Error(f"the example for {min(twice)} is given both by position and by keyword")
        return (*names, *itertools.takewhile(self.kwargs.__contains__, declared[count:]))

    def by_name(self, positional: Sequence[str]) -> dict[str, Any]:
        """In JAX's order: by position, then by sorted keyword."""
        return dict(zip(positional, self.args)) | dict(sorted(self.kwargs.items()))

    def apply(
        self, function: Callable[..., Any], positional: Sequence[str], values: Mapping[str, Any]
    ) -> Any:
        """Passes each value in the way that its example was passed."""
        args = [values[name] for name in positional[: len(self.args)]]
        return function(*args, **{name: values[name] for name in self.kwargs})


@dataclass(frozen=True)
class Model:
    """A program, with the Python objects that a library cannot store."""

    module: Module
    signature: Signature
    callbacks: tuple[tuple[Callable[..., Any], str], ...] = ()  # each with its custom call's target
    examples: Mapping[str, Any] = field(default_factory=dict)
    fixed: tuple[Array, ...] = ()  # the arrays of those constants that were arguments
    traced: Traced | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def program(self) -> Program:
        signature = self.signature
        names = signature.argument_names, signature.result_names
        return Program(
            self.module, *names, signature.to_json(), self.examples, self.fixed, self.traced, self.variables
        )


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def array_leaves(nodes: Sequence[Node]) -> list[Shape]:
    return [leaf for node in nodes for leaf in node.shape.leaves() if leaf.is_array]


def rewire(
    module: Module, parameters: Sequence[Shape], sources: Sequence[int | Array], names: Sequence[str] = ()
) -> Module:
    """The module with new parameters. Each old array leaf becomes the one of that number, or a constant.

    `names` are the user's for the old leaves. In a partitioned module, the new parameters and the constants
    are given whole, and each rank takes its own part.
    """
    old, placements = module.entry, module.ranks.placements
    if placements:
        taken = {source: n for n, source in enumerate(sources) if isinstance(source, int)}
        parts = array_leaves(old.parameters)
        parameters = [parts[taken[n]] if n in taken else shape for n, shape in enumerate(parameters)]
        own = (placements[taken[n]] if n in taken else WHOLE for n in range(len(parameters)))
        module = replace(module, ranks=replace(module.ranks, placements=(*own, *placements[len(sources) :])))
    if len(parameters) == len(sources) and all(type(s) is int and s == i for i, s in enumerate(sources)):
        return module
    new = tuple(build.parameter(number, shape, f"arg.{number}") for number, shape in enumerate(parameters))

    def argument(shape: Shape, remaining: Iterator[tuple[int, int | Array]], like: Node) -> Node:
        if shape.is_tuple:
            return build.tuple_of([argument(element, remaining, like) for element in shape.elements])
        if not shape.is_array:
            return Node("after-all", (), shape)
        leaf, source = next(remaining)
        if isinstance(source, int):
            return new[source]
        name = "_".join(re.findall("[A-Za-z0-9]+", names[leaf])) if names else ""
        placement = placements[leaf] if placements else WHOLE
        whole = replace(shape, dims=placement.whole_dims(shape.dims))
        value = Node("constant", (), whole, {"value": Literal(source)}, name or "constant", like.origin)
        return value if whole == shape else _own_part(value, shape.dims, placement)

    remaining = enumerate(sources)
    arguments = tuple([argument(parameter.shape, remaining, parameter) for parameter in old.parameters])
    call = Node("call", arguments, old.root.shape, {"to_apply": old}, "model")
    entry = Computation(f"{old.name}.entry", new, call, (call,) if old.effects else ())
    moved = ((result, sources[leaf]) for result, leaf in module.aliases)
    return replace(module, entry=entry, aliases=tuple((r, s) for r, s in moved if isinstance(s, int)))


def _own_part(whole: Node, dims: tuple[int, ...], placement: Placement) -> Node:
    rank = Node("partition-id", (), Shape(U32))
    corners = [placement.start(dims, n) for n in range(len(placement.parts))]
    starts = (build.dynamic_slice(build.constant(column, S64), [rank], (1,)) for column in zip(*corners))
    return build.dynamic_slice(whole, (build.reshape(start, ()) for start in starts), dims)
