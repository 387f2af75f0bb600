"""The only place where graphs are rebuilt.

`rewrite` applies rules until none fires, merging common code and dropping dead code. A rule takes a node
whose operands and callees are already rewritten, and returns a replacement of the same shape or None. It
changes nothing. The nodes that it builds are rewritten in turn.

`map_nodes` visits each node once, for passes that must see the whole graph or keep its side effects.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import monoid

Rule = Callable[[Node], Node | None]
Pass = Callable[[Computation], Computation]
ANY = "*"  # in place of an opcode: the rule sees every node, before the others do


class Turn(IntEnum):
    """When a rule is tried, among those that its table has for the opcode."""

    FIRST = 0
    ANYWHERE = 1  # no rule relies on the order of these, which is that of their names
    LAST = 2


class Rules:
    """A table of rules by opcode, filled by decorating them with the table.

    The tables that it is made from come first, in the order given. Where a rule is defined says nothing.
    """

    def __init__(self, *tables: Rules) -> None:
        self.by_opcode: dict[str, list[Rule]] = {}
        self._turns: dict[str, dict[Rule, Turn]] = {}
        for table in tables:
            for opcode, rules in table.by_opcode.items():
                self.by_opcode.setdefault(opcode, []).extend(rules)

    def __call__(self, *opcodes: str, turn: Turn = Turn.ANYWHERE) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for opcode in opcodes:
                own = self._turns.setdefault(opcode, {})
                included = [other for other in self.by_opcode.get(opcode, ()) if other not in own]
                own[rule] = turn
                self.by_opcode[opcode] = included + sorted(own, key=lambda x: (own[x], _name(x)))
            return rule

        return register

    def apply(self, node: Node) -> Node | None:
        for rule in self.by_opcode.get(ANY, []) + self.by_opcode.get(node.opcode, []):
            if (replacement := rule(node)) is not None:
                return replacement
        return None


def _name(rule: Rule) -> str:
    return str(getattr(rule, "func", rule).__name__)  # it may be a `partial`


def rewrite(computation: Computation, rules: Rules) -> Computation:
    """Rewrites a computation without effects, and all that it calls."""
    return _Rewriter(rules).computation(computation)


class WithEffects(NamedTuple):
    """A node's replacement, and what must run in its place whether or not the root needs it."""

    value: Node
    effects: tuple[Node, ...]


Change = Callable[[Node, dict[Node, Node]], Node | WithEffects]


def map_nodes(
    computation: Computation,
    change: Change,
    callees: Pass | None = None,
    order: Iterable[Node] | None = None,
) -> Computation:
    """Replaces each node, after its operands, by `change(node, new)`.

    `new` has the replacements so far, and the node itself on its new operands and `callees`. A change may
    correct those of nodes whose users are all still to come. `order` is another postorder to take.
    """
    new: dict[Node, Node] = {}
    effects: list[Node] = []
    old_effects = set(computation.effects)
    for node in order or computation.nodes:
        new[node] = rebuilt(node, new, callees)
        result = change(node, new)
        if isinstance(result, Node):
            has_effect = node in old_effects or any(callee.effects for callee in result.callees())
            result = WithEffects(result, (result,) * has_effect)
        if result.value is not new[node]:
            _attribute_to(node, result.value, new)
        new[node] = result.value
        effects += result.effects
    parts = tuple(new[x] for x in computation.parameters), new[computation.root], tuple(effects)
    is_same = parts == (computation.parameters, computation.root, computation.effects)
    return computation if is_same else Computation(computation.name, *parts)


def map_bodies(
    computation: Computation, change: Pass, opcodes: Container[str] = ("loop", "switch", "tiled")
) -> Computation:
    """Changes the bodies and branches that a computation's own instructions run."""

    def with_new_bodies(node: Node, new: dict[Node, Node]) -> Node:
        if node.opcode not in opcodes:
            return new[node]
        if node.opcode == "switch":
            return rebuilt(node, new, change)
        return new[node].with_operands(new[node].operands, body=change(node["body"]))

    return map_nodes(computation, with_new_bodies)


def rebuilt(node: Node, new: Mapping[Node, Node], callees: Pass | None = None) -> Node:
    """The instruction on what replaces its operands and callees, which is itself if nothing does."""
    operands = tuple([new.get(x, x) for x in node.operands])
    changed: dict[str, Any] = {}
    if callees:
        for name, value in node.attributes.items():
            if isinstance(value, Computation):
                changed[name] = callees(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Computation):
                changed[name] = tuple(map(callees, value))
    if operands == node.operands and (not changed or changed.items() <= node.attributes.items()):
        return node
    return node.with_operands(operands, **changed)


def substitute(nodes: Iterable[Node], replacements: dict[Node, Node]) -> None:
    """Extends `replacements` to each node of a postorder that depends on a replaced one."""
    for node in nodes:
        if node not in replacements and (new := rebuilt(node, replacements)) is not node:
            replacements[node] = new


def with_parameters(
    old: Computation, parameters: Iterable[Node], values: Mapping[Node, Node], root: Node
) -> Computation:
    """`old`, or another root in its graph, with `values` in place of some nodes."""
    substitute([*old.nodes, root], new := dict(values))
    return Computation(old.name, tuple(parameters), new.get(root, root))


def inline(computation: Computation, arguments: Iterable[Node]) -> list[Node]:
    """The results of a computation, as nodes of its caller."""
    copies = dict(zip(computation.parameters, arguments))
    substitute(computation.nodes, copies)
    return [copies.get(result, result) for result in computation.results]


class _Rewriter:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.rewritten: dict[Computation, Computation] = {}
        self.combiners: dict[Hashable, Computation] = {}

    def computation(self, old: Computation) -> Computation:
        if old not in self.rewritten:
            new = Computation(old.name, old.parameters, self.graph(old))
            if opcode := monoid(new):  # so that equal reductions are seen to be equal
                new = self.combiners.setdefault((opcode, new.root.shape), new)
            self.rewritten[old] = self.rewritten[new] = new
        return self.rewritten[old]

    def graph(self, computation: Computation) -> Node:
        done: dict[Node, Node] = {parameter: parameter for parameter in computation.parameters}
        distinct: dict[Hashable, Node] = {}
        awaited: dict[Node, tuple[Hashable, Node]] = {}  # replaced, but the replacement is not yet rewritten
        stack = [computation.root]
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
            elif node in awaited:
                key, replacement = awaited.pop(node)
                done[node] = distinct[key] = done[replacement]
            elif pending := [x for x in node.operands if x not in done]:
                stack.extend(reversed(pending))
            else:
                new = rebuilt(node, done, self.computation)
                key = (new.opcode, new.operands, new.shape, frozenset(new.attributes.items()))
                if key in distinct:
                    done[node] = distinct[key]
                elif (result := self.rules.apply(new)) is None:
                    done[node] = done[new] = distinct[key] = new
                else:
                    _attribute_to(node, result, done)
                    awaited[node] = key, result
                    stack.append(result)
        return done[computation.root]


def _attribute_to(replaced: Node, replacement: Node, done: Mapping[Node, Node]) -> None:
    """Gives the nodes that a rule has just built the name and origin of the one that they replace."""
    stack = [replacement]
    while stack:
        node = stack.pop()
        if not node.name and node not in done and node.opcode != "parameter":
            node.name, node.origin = replaced.name or replaced.opcode, replaced.origin
            stack.extend(node.operands)
