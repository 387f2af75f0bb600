"""The driver of all rewrites: applies rules until none fires, merging common code and dropping dead code.

A rule takes a node whose operands and callees are already rewritten, and returns a replacement of the same
shape or None. It changes nothing. The nodes that it builds are rewritten in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.patterns import monoid

Rule = Callable[[Node], Node | None]
ANY = "*"  # in place of an opcode: the rule sees every node, before the others do


class Rules:
    """A table of rules by opcode, filled by decorating them with the table."""

    def __init__(self, *tables: Rules) -> None:
        self.by_opcode: dict[str, list[Rule]] = {}
        for table in tables:
            for opcode, rules in table.by_opcode.items():
                self.by_opcode.setdefault(opcode, []).extend(rules)

    def __call__(self, *opcodes: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for opcode in opcodes:
                self.by_opcode.setdefault(opcode, []).append(rule)
            return rule

        return register

    def apply(self, node: Node) -> Node | None:
        for rule in self.by_opcode.get(ANY, []) + self.by_opcode.get(node.opcode, []):
            if (replacement := rule(node)) is not None:
                return replacement
        return None


def rewrite(computation: Computation, rules: Rules) -> Computation:
    """Rewrites a computation without effects, and all that it calls."""
    return _Rewriter(rules).computation(computation)


def map_bodies(computation: Computation, change: Callable[[Computation], Computation]) -> Computation:
    """Changes the bodies and branches that a computation's own instructions run."""
    new: dict[Node, Node] = {}
    for node in computation.nodes:
        callees: dict[str, Any] = {}
        if node.opcode in ("loop", "tiled"):
            callees["body"] = change(node["body"])
        elif node.opcode == "switch":
            callees["branch_computations"] = tuple(map(change, node["branch_computations"]))
        if callees or any(x in new for x in node.operands):
            new[node] = node.with_operands((new.get(x, x) for x in node.operands), **callees)
    return (
        Computation(computation.name, computation.parameters, new[computation.root]) if new else computation
    )


def substitute(nodes: Iterable[Node], replacements: dict[Node, Node]) -> None:
    """Extends `replacements` to each node of a postorder that depends on a replaced one."""
    for node in nodes:
        if node not in replacements and any(x in replacements for x in node.operands):
            replacements[node] = node.with_operands(replacements.get(x, x) for x in node.operands)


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
                new = self.rebuild(node, done)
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

    def rebuild(self, node: Node, done: Mapping[Node, Node]) -> Node:
        operands = tuple([done[x] for x in node.operands])
        callees: dict[str, Any] = {}
        for name, value in node.attributes.items():
            if isinstance(value, Computation):
                callees[name] = self.computation(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Computation):
                callees[name] = tuple(map(self.computation, value))
        return node.with_operands(operands, **callees) if callees or operands != node.operands else node


def _attribute_to(replaced: Node, replacement: Node, done: Mapping[Node, Node]) -> None:
    """Gives the nodes that a rule has just built the name and origin of the one that they replace."""
    stack = [replacement]
    while stack:
        node = stack.pop()
        if not node.name and node not in done:
            node.name, node.origin = replaced.name or replaced.opcode, replaced.origin
            stack.extend(node.operands)
