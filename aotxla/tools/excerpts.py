"""Modules that compute some of a computation's values, from arrays to a tuple of arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from aotxla.frontends.model import array_leaves
from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.shapes import Shape
from aotxla.passes.rewrite import WithEffects, map_nodes


def excerpt(computation: Computation, values: Sequence[Node]) -> Module:
    """Takes the array leaves of the computation's parameters, and returns those of the values."""
    shapes = array_leaves(computation.parameters)
    parameters = tuple(build.parameter(number, shape) for number, shape in enumerate(shapes))
    remaining = iter(parameters)
    arguments = tuple([_nest(parameter.shape, remaining) for parameter in computation.parameters])
    callee = Computation(computation.name, computation.parameters, build.tuple_of(_arrays(values)))
    call = Node("call", arguments, callee.root.shape, {"to_apply": callee})
    return Module("excerpt", Computation("excerpt", parameters, call))


def for_reference(module: Module) -> Computation:
    """The entry, less the checks and the logging, which change no value and which only aotxla can run.

    Fusions become calls, as XLA does not take back every one that it has made.
    """

    @cache
    def plain(computation: Computation) -> Computation:
        return map_nodes(computation, _plain, plain)

    return plain(module.entry)


def _plain(old: Node, new: dict[Node, Node]) -> WithEffects:
    node = new[old]
    if node.attributes.get("custom_call_target") == "aotxla.log":
        node = _nest(node.shape, iter(()))
    elif node.opcode == "fusion":
        node = Node("call", node.operands, node.shape, {"to_apply": node["calls"]}, node.name, node.origin)
    return WithEffects(node, ())


def _nest(shape: Shape, arrays: Iterator[Node]) -> Node:
    if shape.is_tuple:
        return build.tuple_of([_nest(element, arrays) for element in shape.elements])
    return next(arrays) if shape.is_array else Node("after-all", (), shape)


def _arrays(values: Iterable[Node]) -> Iterator[Node]:
    for value in values:
        if value.shape.is_tuple:
            yield from _arrays(build.elements(value))
        elif value.shape.is_array:
            yield value
