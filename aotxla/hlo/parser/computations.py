"""Reads computations and their instructions, checking each as it is read.

computation = name ["(" name ":" shape, .. ")" "->" shape] "{" instruction+ "}" {"," attribute}
instruction = ["ROOT"] name "=" [shape] opcode "(" operand, .. ")" {"," attribute}
operand     = [shape] name {"#" index} | [shape] opcode "(" operand, .. ")"
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from aotxla.hlo import inference, internal
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.limits import MAX_CALL_DEPTH, MAX_INSTRUCTIONS, MAX_OPERAND_DEPTH
from aotxla.hlo.ops import IGNORED_EVERYWHERE, OPS, REQUIRED
from aotxla.hlo.origin import Origin
from aotxla.hlo.parser import asynchronous, records
from aotxla.hlo.parser.attributes import READERS, skip_value
from aotxla.hlo.parser.lexer import NAME, Lexer, token
from aotxla.hlo.parser.literals import LiteralReader
from aotxla.hlo.parser.metadata import Metadata, MetadataReader
from aotxla.hlo.parser.shapes import ARRAY_SHAPE, ShapeReader, check_limits
from aotxla.hlo.parser.spellings import EXTRA_ATTRIBUTES, NORMALISERS, OLD_ATTRIBUTES, OLD_OPCODES
from aotxla.hlo.ranks import Ranks
from aotxla.hlo.shapes import Shape

ATTRIBUTE = token(r",\s*+([\w\-]++)=")
_DEFINITION = token(rf"(ROOT(?:\s++|(?=%)))?%?({NAME})\s*+=\s*+({ARRAY_SHAPE})?")
_OPCODE = token(r"([\w\-]++)\s*+\(")
_PLAIN_OPERANDS = re.compile(r"([\w.%\-, ]++)\)")

_CALLEES = (
    "body",
    "calls",
    "condition",
    "false_computation",
    "less",
    "scatter",
    "select",
    "to_apply",
    "true_computation",
)
_NEWER = "If XLA printed this file, it is newer than this version of aotxla."
_CALLEE_LISTS = ("branch_computations", "called_computations")


@dataclass
class _Scope:
    """A computation that is being read."""

    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    parameters: dict[int, Node] = field(default_factory=dict)
    effects: list[Node] = field(default_factory=list)
    call_depth: int = 0
    instructions: int = 0  # with those of its callees


class ComputationParser:
    def __init__(self, lexer: Lexer, is_dump: bool) -> None:
        self.lexer = lexer
        self.ops = internal.ALL_OPS if is_dump else OPS
        self.shapes = ShapeReader(lexer)
        self.literals = LiteralReader(lexer)
        self.metadata = MetadataReader(lexer)
        self.ranks = Ranks()
        self.computations: dict[str, Computation] = {}
        self.extents: dict[Computation, tuple[int, int]] = {}  # the call depth and instructions of each
        self.scope = _Scope("")
        self.nesting = 0

    def computation(self) -> Computation:
        lexer = self.lexer
        start, name = lexer.skip_space(), lexer.name("a computation")
        if name in self.computations:
            lexer.fail(start, f"the computation %{name} is defined twice", "Rename one of them.")
        result = self.signature() if lexer.peek() == "(" else None
        computation = self.computations[name] = self.body(name)
        if result and result != computation.root.shape:
            detail = f"Its signature says {result}, but its root is {computation.root.shape}."
            lexer.fail(start, f"%{name} does not return the shape that it declares", detail)
        while lexer.match(ATTRIBUTE):
            skip_value(lexer)
        return computation

    def signature(self) -> Shape:
        """The result's shape. The parameter instructions say all about the parameters."""
        for _ in self.lexer.items("()"):
            self.lexer.name("a parameter's name")
            self.lexer.expect(":")
            self.shapes.read()
        self.lexer.expect("->")
        return self.shapes.read()

    def body(self, name: str) -> Computation:
        lexer, outer, scope = self.lexer, self.scope, _Scope(name)
        self.scope = scope
        lexer.expect("{")
        root = last = None
        while definition := lexer.match(_DEFINITION):
            last = self.instruction(definition)
            if definition[1]:
                if root:
                    lexer.fail(
                        definition.start(1), f"%{name} has a second ROOT", "Return several values as a tuple."
                    )
                root = last
        if last is None or not lexer.accept("}"):
            lexer.expected("an instruction or '}'" if last else "an instruction")
        computation = Computation(name, self.parameters(), root or last, tuple(scope.effects))
        self.extents[computation] = scope.call_depth, scope.instructions
        self.scope = outer
        return computation

    def parameters(self) -> tuple[Node, ...]:
        found = self.scope.parameters
        for number, node in found.items():
            if not 0 <= number < len(found):
                detail = f"The parameters of %{self.scope.name} must be numbered 0 to {len(found) - 1}."
                inference.refuse(node, f"%{node.name} is parameter {number}", detail)
        return tuple(found[number] for number in range(len(found)))

    def instruction(self, definition: re.Match[str]) -> Node:
        name, array = definition.group(2, 3)
        if name in self.scope.nodes:
            self.lexer.fail(definition.start(2), f"%{name} is defined twice", "Rename one of them.")
        shape = self.shapes.array(array, definition.start(3)) if array else self.shapes.optional()
        opcode = self.lexer.require(_OPCODE, "an opcode and its operands")
        node = self.scope.nodes[name] = self.operation(name, shape, opcode, nested=False)
        return node

    def operation(self, name: str, shape: Shape | None, written: re.Match[str], nested: bool) -> Node:
        """Reads from after the opcode's parenthesis."""
        lexer, opcode, offset, phase = self.lexer, written[1], written.start(1), ""
        attributes: dict[str, Any] = {}
        if opcode in OLD_OPCODES:
            opcode, implied = OLD_OPCODES[opcode]
            attributes.update(implied)
        elif opcode in internal.OPS and opcode not in self.ops:
            detail = "Only aotxla's own dumps have it. Of those, NAME.0.input.hlo can be compiled."
            lexer.fail(offset, f"unknown opcode {opcode}", detail)
        elif opcode not in self.ops:
            opcode, phase = asynchronous.split(opcode) or self.unknown("opcode", opcode, OPS, offset, _NEWER)
        if shape is None and (phase == "start" or (self.ops[opcode].needs_shape and not phase)):
            lexer.fail(offset, f"{written[1]} needs its result's shape", "Write it before the opcode.")

        operands: tuple[Node, ...] = ()
        if opcode == "parameter":
            attributes["number"] = lexer.integer()
            lexer.expect(")")
        elif opcode == "constant" and shape:
            attributes["value"] = self.literals.read(shape)
            lexer.expect(")")
        else:
            operands = self.operands()
        metadata = Metadata() if nested else self.attributes(opcode, phase, attributes)

        origin = Origin(lexer.source, offset, len(written[1]), *metadata)
        node = Node(opcode, operands, shape or inference.UNKNOWN, attributes, name, origin)
        if not phase:
            return self.complete(node, attributes)
        if phase == "start":
            return asynchronous.state(node, self.complete(asynchronous.work(node), attributes))
        if len(operands) != 1:
            lexer.fail(offset, f"{written[1]} takes one operand", "That is the value of its start.")
        value = asynchronous.done(node, opcode) if phase == "done" else operands[0]
        self.check_written_shape(value, shape, offset)
        return value

    def complete(self, node: Node, attributes: dict[str, Any]) -> Node:
        """Normalises and checks a new node, and enters it in its computation."""
        op, scope = self.ops[node.opcode], self.scope
        if attributes.get("has_dynamic_root") and self.ranks.count > 1:
            inference.refuse(node, f"{node.opcode} has a dynamic root", "Put the root first in its group.")
        if normalise := NORMALISERS.get(node.opcode):
            normalise(node, attributes)
        for key, default in op.attributes.items():
            if attributes.setdefault(key, default) is REQUIRED:
                inference.refuse(
                    node, f"{node.opcode} needs the attribute {key}", f"Add {key}= after the operands."
                )
        if self.ranks.count > 1 and attributes.get("replica_groups") == ():
            attributes["replica_groups"] = (tuple(range(self.ranks.id_count(attributes))),)

        if node.shape is inference.UNKNOWN:
            node.shape = inference.infer(node)
            check_limits(self.lexer, node.shape, node.origin.offset if node.origin else 0)
        else:
            inference.check(node)

        if (
            node.opcode == "parameter"
            and (twin := scope.parameters.setdefault(node["number"], node)) is not node
        ):
            detail = f"%{twin.name} has that number too, and each parameter needs its own."
            inference.refuse(node, f"parameter {node['number']} is defined twice", detail)
        has_effect = op.has_effect or attributes.get("custom_call_has_side_effect")
        scope.instructions += 1
        for callee in node.callees() if attributes else ():
            depth, instructions = self.extents.get(callee, (0, 0))
            scope.call_depth = max(scope.call_depth, depth + 1)
            scope.instructions += instructions
            has_effect = has_effect or callee.effects
        if has_effect:
            scope.effects.append(node)
        if scope.call_depth > MAX_CALL_DEPTH:
            inference.refuse(node, "calls are nested too deeply", f"The limit is {MAX_CALL_DEPTH} levels.")
        if scope.instructions > MAX_INSTRUCTIONS:
            detail = f"The limit is {MAX_INSTRUCTIONS:,} once calls are inlined. Repeat work with a loop."
            inference.refuse(node, f"%{scope.name} has too many instructions", detail)
        return node

    def operands(self) -> tuple[Node, ...]:
        lexer, nodes = self.lexer, self.scope.nodes
        # Nearly every list is just defined names, spaced as XLA prints them.
        if plain := _PLAIN_OPERANDS.match(lexer.text, lexer.position):
            names = plain[1].replace(", %", ", ").removeprefix("%").split(", ")
            found = [nodes[name] for name in names if name in nodes]
            if len(found) == len(names):
                lexer.position = plain.end()
                return tuple(found)
        lexer.position -= 1
        return lexer.list_of(self.operand, "()")

    def operand(self) -> Node:
        lexer = self.lexer
        shape, start = self.shapes.optional(), lexer.skip_space()
        if opcode := lexer.match(_OPCODE):
            with self.nested():
                return self.operation(opcode[1], shape, opcode, nested=True)
        name = lexer.name("an operand")
        if name not in self.scope.nodes:
            self.unknown(
                "operand", name, self.scope.nodes, start, "An instruction is defined before its uses."
            )
        node = self.scope.nodes[name]
        while lexer.accept("#"):
            attributes = {"index": lexer.integer()}
            origin = Origin(lexer.source, start, lexer.position - start)
            element = Node("get-tuple-element", (node,), inference.UNKNOWN, attributes, name, origin)
            node = self.complete(element, attributes)
        self.check_written_shape(node, shape, start)
        return node

    def check_written_shape(self, node: Node, shape: Shape | None, offset: int) -> None:
        if shape and shape is not node.shape and shape != node.shape:
            self.lexer.fail(
                offset, f"%{node.name} is {node.shape}", f"It is written here as {shape}; they must agree."
            )

    def attributes(self, opcode: str, phase: str, values: dict[str, Any]) -> Metadata:
        """Adds those that matter to `values`, and returns what the metadata says."""
        lexer, op = self.lexer, self.ops[opcode]
        metadata, seen = Metadata(), set()
        while match := lexer.match(ATTRIBUTE):
            key = OLD_ATTRIBUTES.get((opcode, match[1]), match[1])
            if key in seen or key in values:
                lexer.fail(match.start(1), f"the attribute {key} is given twice", "Remove one of them.")
            seen.add(key)
            if key == "metadata":
                metadata = self.metadata.read()
            elif key in op.attributes or (opcode, key) in EXTRA_ATTRIBUTES:
                values[key] = self.attribute_value(opcode, key)
            elif key == "literal" and key in op.ignored:
                self.literals.skip_typed()
            elif (
                key in IGNORED_EVERYWHERE
                or key in op.ignored
                or (phase and key in asynchronous.START_ATTRIBUTES)
            ):
                skip_value(lexer)
            else:
                takes = f"{opcode} takes {', '.join(op.attributes) or 'none of its own'}."
                self.unknown("attribute", key, [*op.attributes, *IGNORED_EVERYWHERE], match.start(1), takes)
        return metadata

    def attribute_value(self, opcode: str, key: str) -> Any:
        if key in _CALLEES:
            return self.callee()
        if key in _CALLEE_LISTS:
            return self.lexer.list_of(self.callee)
        if opcode in internal.OPS:
            return records.read(self.lexer)
        if key == "operand_layout_constraints":
            return self.lexer.list_of(self.shapes.read)
        return READERS[key](self.lexer)

    def callee(self) -> Computation:
        if self.lexer.peek() == "{":
            with self.nested():
                return self.body(f"{self.scope.name}.inline")
        start, name = self.lexer.skip_space(), self.lexer.name("the name of a computation")
        if name not in self.computations:
            rule = "A computation is defined before its callers, so none can call itself."
            self.unknown("computation", name, self.computations, start, rule)
        return self.computations[name]

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        if self.nesting > MAX_OPERAND_DEPTH:
            detail = f"The limit is {MAX_OPERAND_DEPTH} levels. Give the inner ones names of their own."
            self.lexer.fail(self.lexer.position, "instructions are nested too deeply", detail)
        yield
        self.nesting -= 1

    def unknown(self, what: str, word: str, known: Iterable[str], offset: int, rule: str = "") -> NoReturn:
        recent = [name for name in list(known)[-1000:] if len(name) < 100]  # the search is slow
        guesses = [
            f"Did you mean {guess}?" for guess in difflib.get_close_matches(word[:100], recent, 1, 0.8)
        ]
        self.lexer.fail(offset, f"unknown {what} {word}", " ".join([rule, *guesses]).strip())
