"""Inlines calls, takes tuples apart and puts effects in order, which gives the flat form.

Here a tuple is a Python tuple of nodes, so `tuple` and `get-tuple-element` leave nothing behind, and a select
on tuples is one for each element. The module's own tokens vanish too. Effects are chained by one token of
ours instead, the first value of every computation that has any, so that no later pass can drop, merge, hoist
or reorder them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from aotxla.errors import Error, pinning
from aotxla.hlo import build, internal, sizes
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.messages import Rank
from aotxla.hlo.origin import describe
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S32, TOKEN, U32, U64
from aotxla.passes.expand import random
from aotxla.passes.prepare import custom_calls

Nested = Node | tuple["Nested", ...] | None  # None is a token
_Branch = tuple[Computation, Nested]  # with its operand

_IDENTITIES = ("add-dependency", "copy", "domain")
_WIDEST_SWITCH = 8


def flatten(entry: Computation, bindings: custom_calls.Bindings) -> Computation:
    """The entry takes each array leaf of the arguments, and returns a token and each leaf of the result."""
    flattener = _Flattener(bindings)
    parameters = _parameters(p.shape for p in entry.parameters)
    supply = iter(parameters)
    result = flattener.inline(entry, [_nest(p.shape, supply) for p in entry.parameters])
    return Computation(entry.name, parameters, build.tuple_of([flattener.token, *_leaves(result)]))


def _whole_name(caller: str, own: str) -> str:
    is_whole = caller.partition("/")[0] in ("", own.partition("/")[0])
    return own if is_whole else f"{caller}/{own}".rstrip("/")


class _Flattener:
    def __init__(self, bindings: custom_calls.Bindings) -> None:
        self.bindings = bindings
        self.token = Node("after-all", (), Shape(TOKEN))
        self.flat: dict[Computation, Computation] = {}
        # Inside its own jitted functions JAX gives no line and only the end of a name. Callers give the rest.
        self.python_line = self.op_name = ""

    def inline(self, computation: Computation, arguments: Sequence[Nested]) -> Nested:
        values: dict[Node, Nested] = dict(zip(computation.parameters, arguments))
        callers_line, callers_name = self.python_line, self.op_name
        for node in computation.nodes:
            if node not in values:
                self.python_line = (node.origin and node.origin.python_line) or callers_line
                self.op_name = _whole_name(callers_name, node.origin.op_name if node.origin else "")
                values[node] = self.instruction(node, [values[x] for x in node.operands])
        self.python_line, self.op_name = callers_line, callers_name
        return values[computation.root]

    def instruction(self, node: Node, operands: list[Any]) -> Nested:
        match node.opcode:
            case "tuple":
                return tuple(operands)
            case "get-tuple-element":
                element: Nested = operands[0][node["index"]]
                return element
            case "select" if node.shape.is_tuple:
                pairs = zip(_leaves(operands[1]), _leaves(operands[2]))
                return _nest(node.shape, (build.select(operands[0], a, b) for a, b in pairs))
            case "constant" if not node.shape.is_array:
                return _literal(node.shape, node["value"])
            case "after-all":
                return None
            case "call" | "fusion":
                return self.inline(next(node.callees()), operands)
            case "while":
                return self.loop(node, operands[0])
            case "conditional":
                return self.switch(node, operands[0], operands[1:])
            case "opt-barrier" if held := [*_leaves(operands[0])]:
                return _nest(node.shape, iter(self.results(internal.barrier(held), node)))
            case "opt-barrier":
                return _nest(node.shape, iter(()))
            case "bitcast":
                return _bitcast(operands[0], node.operands[0].shape, node.shape)
            case "effect" if isinstance(node["action"], Rank):
                return None, self.results(node, node)[1]
            case "effect":
                return None, *self.effect(node, node["action"], operands[1:], [*node.shape.elements[1:]])
            case "rng":
                [state] = self.effect(node, internal.Draw(random.blocks_used(node)), [], [Shape(U64, (3,))])
                return random.expand_rng(node, operands, state)
            case "rng-get-and-update-state":
                [state] = self.effect(node, internal.Draw(node["delta"]), [], [Shape(U64, (3,))])
                return build.slice_along(state, 0, 1, 3)
            case opcode if opcode in _IDENTITIES or custom_calls.is_identity(node):
                same: Nested = operands[0]
                return same
            case "custom-call" if custom_calls.size_call(node) == "argument":
                return _open(operands[0], node)
            case "custom-call" if custom_calls.size_call(node) == "check":
                return self.check(operands[0], node)
            case "custom-call" if action := custom_calls.action(node, self.bindings):
                arrays, shapes = custom_calls.as_stored(node, _leaves(tuple(operands)))
                return _nest(
                    node.shape, custom_calls.as_logical(node, self.effect(node, action, arrays, shapes))
                )
            case "custom-call" if custom_calls.is_inert(node):
                return _nest(node.shape, (build.full(x.dims, 0, x.type) for x in _arrays([node.shape])))
        callees = {k: self.scalar_callee(v) for k, v in node.attributes.items() if isinstance(v, Computation)}
        # A call that a pass will expand says all by its target, as TopK does of its comparator.
        unread = {"called_computations": ()} if node.opcode == "custom-call" else {}
        shape = tuple_shape(_arrays([node.shape])) if node.shape.is_tuple else node.shape
        flat = node.with_operands(_leaves(tuple(operands)), shape, **callees, **unread)
        if flat.origin and (flat.origin.python_line, flat.origin.op_name) != (self.python_line, self.op_name):
            flat.origin = replace(flat.origin, python_line=self.python_line, op_name=self.op_name)
        return _nest(node.shape, iter(build.elements(flat))) if shape.is_tuple else flat

    def effect(
        self, node: Node, action: internal.Action, operands: list[Node], shapes: list[Shape]
    ) -> list[Node]:
        effect = internal.effect(action, self.token, operands, shapes)
        self.token, *results = self.results(effect, node)
        return results

    def check(self, holds: Node, node: Node) -> Nested:
        def fail(token: Node) -> Node:
            effect = internal.effect(custom_calls.failure(node), token, [build.constant(0, S32)], [])
            return build.tuple_of(self.results(effect, node))

        passes = build.function("passes", [Shape(TOKEN)], lambda token: build.tuple_of([token]))
        switch = internal.switch(holds, [self.token], [passes, build.function("fails", [Shape(TOKEN)], fail)])
        return self.control_results(switch, node, ordered=True)

    def results(self, flat: Node, original: Node) -> list[Node]:
        flat.name, flat.origin = original.name, original.origin
        return build.elements(flat)

    def scalar_callee(self, callee: Computation) -> Computation:
        """A combiner, a comparator or the like. It returns a tuple only if it has several results."""
        if callee not in self.flat:
            if callee.effects:
                problem = f"%{callee.name} has a side effect, but is applied to elements in no fixed order"
                raise Error(describe(callee.effects[0].origin, problem, "move it out of the computation"))
            flat = self.callee(callee, [p.shape for p in callee.parameters], ordered=False)
            root = flat.root if len(flat.results) > 1 else flat.results[0]
            self.flat[callee] = Computation(flat.name, flat.parameters, root)
        return self.flat[callee]

    def callee(self, callee: Computation, shapes: Sequence[Shape], ordered: bool) -> Computation:
        """Takes the leaves of all `shapes`."""
        parameters = _parameters(shapes, ordered)
        supply = iter(parameters[ordered:])
        return self.flat_callee(callee, parameters, [_nest(shape, supply) for shape in shapes], ordered)

    def flat_callee(
        self, callee: Computation, parameters: tuple[Node, ...], arguments: Sequence[Nested], ordered: bool
    ) -> Computation:
        with self.own_token(parameters, ordered):
            result = self.inline(callee, arguments)
            root = build.tuple_of([self.token] * ordered + [*_leaves(result)])
        return Computation(callee.name, parameters, root)

    @contextmanager
    def own_token(self, parameters: Sequence[Node], ordered: bool) -> Iterator[None]:
        outer = self.token
        self.token = parameters[0] if ordered else outer
        yield
        self.token = outer

    def loop(self, node: Node, state: Nested) -> Nested:
        condition, body = node["condition"], node["body"]
        ordered = bool(condition.effects or body.effects)
        if condition.effects:
            return self.loop_with_effects_in_condition(node, state)
        test = self.callee(condition, [node.shape], ordered)
        test = Computation(test.name, test.parameters, test.results[-1])
        carried = [self.token] * ordered + [*_leaves(state)]
        loop = internal.loop(carried, test, self.callee(body, [node.shape], ordered))
        return self.control_results(loop, node, ordered)

    def loop_with_effects_in_condition(self, node: Node, state: Nested) -> Nested:
        """Runs the condition before the loop and at the end of the body, and carries its answer."""

        def with_answer(*callees: Computation) -> Computation:
            values = [build.parameter(0, carried)]
            values.append(build.element(values[0], 0))
            for callee in callees:
                values.append(Node("call", (values[-1],), callee.root.shape, {"to_apply": callee}))
            return Computation(
                node["body"].name, (values[0],), build.tuple_of(values[-2:]), tuple(values[2:])
            )

        carried = tuple_shape([node.shape, node["condition"].root.shape])
        test = build.function("answer", [carried], lambda both: build.element(both, 1))
        rotated = node.with_operands(
            (), carried, condition=test, body=with_answer(node["body"], node["condition"])
        )
        result = self.loop(rotated, (state, self.inline(node["condition"], [state])))
        assert isinstance(result, tuple)
        return result[0]

    def switch(self, node: Node, selector: Node, operands: list[Nested]) -> Nested:
        branches = list(zip(node["branch_computations"], operands))
        ordered = any(branch.effects for branch, _ in branches)
        return self.control_results(self.flat_switch(selector, branches, ordered), node, ordered)

    def flat_switch(self, selector: Node, branches: Sequence[_Branch], ordered: bool) -> Node:
        """Each branch takes the operands of all, so many that have their own are a switch among switches."""
        passed = [*dict.fromkeys(x for _, operand in branches for x in _leaves(operand))]
        size = 1
        if len(branches) > _WIDEST_SWITCH and len(passed) > _WIDEST_SWITCH:
            size = math.ceil(len(branches) / _WIDEST_SWITCH)
            # Without its sign, a negative index is past the end, and takes the last branch too.
            index = build.convert(build.minimum(build.convert(selector, U32), len(branches) - 1), S32)
            selector = build.divide(index, size)
            passed.append(index)

        def flat_branch(first: int) -> Computation:
            parameters = _parameters((x.shape for x in passed), ordered)
            inside = dict(zip(passed, parameters[ordered:]))
            group = [
                (branch, _nest(branch.parameters[0].shape, (inside[x] for x in _leaves(operand))))
                for branch, operand in branches[first : first + size]
            ]
            callee, argument = group[0]
            if len(group) > 1:
                local = build.subtract(inside[index], first)
                with self.own_token(parameters, ordered):
                    inner = self.flat_switch(local, group, ordered)
                return Computation(callee.name, parameters, build.tuple_of(build.elements(inner)))
            return self.flat_callee(callee, parameters, [argument], ordered)

        flat = [flat_branch(first) for first in range(0, len(branches), size)]
        return internal.switch(selector, [self.token] * ordered + passed, flat)

    def control_results(self, flat: Node, original: Node, ordered: bool) -> Nested:
        results = iter(self.results(flat, original))
        if ordered:
            self.token = next(results)
        return _nest(original.shape, results)


def _open(parameter: Node, declaration: Node) -> Nested:
    """Says that an argument is dense at the sizes of each call. Nothing else has seen the parameter yet."""
    real = custom_calls.declared_sizes(declaration)
    names = [symbol.name for symbol in sizes.symbols(*real)]
    if parameter.opcode != "parameter" and names:
        raise Error(describe(declaration.origin, "a constant cannot have an open size", pinning(names)))
    if len(real) != parameter.rank or not all(map(sizes.is_at_most, real, parameter.dims)):
        problem = f"the sizes {', '.join(map(str, real))} of an argument are not greatest at the upper bounds"
        raise Error(describe(declaration.origin, problem, pinning(names)))
    parameter.shape = parameter.shape.within(real)
    return _nest(declaration.shape, iter(()))


def _arrays(shapes: Iterable[Shape]) -> Iterator[Shape]:
    return (leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array)


def _parameters(shapes: Iterable[Shape], ordered: bool = False) -> tuple[Node, ...]:
    leaves = [Shape(TOKEN)] * ordered + [*_arrays(shapes)]
    return tuple(build.parameter(number, shape, "parameter") for number, shape in enumerate(leaves))


def _leaves(value: Nested) -> Iterator[Node]:
    if isinstance(value, tuple):
        for element in value:
            yield from _leaves(element)
    elif value is not None:
        yield value


def _nest(shape: Shape, leaves: Iterator[Node]) -> Nested:
    if shape.is_tuple:
        return tuple([_nest(element, leaves) for element in shape.elements])
    return next(leaves) if shape.is_array else None


def _literal(shape: Shape, value: Any) -> Nested:
    if shape.is_tuple:
        return tuple(map(_literal, shape.elements, value))
    return build.constant_of(value, shape.type) if shape.is_array else None


def _bitcast(x: Node, source: Shape, result: Shape) -> Node:
    """Puts the elements in the order of their bytes, and reads them back under the result's layout."""
    stored = build.transpose(x, source.major_to_minor)
    if source.type is not result.type:
        joined, parts = result.type.bits // source.type.bits, source.type.bits // result.type.bits
        stored = build.reshape(stored, (result.size, joined) if joined > 1 else (source.size,))
        dims = (source.size, parts) if parts > 1 else (result.size,)
        stored = Node("bitcast-convert", (stored,), Shape(result.type, dims))
    order = result.major_to_minor
    return build.transpose(build.reshape(stored, [result.dims[d] for d in order]), build.inverse(order))
