"""Writes a module as HLO text, which reads back as the same module."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotxla.hlo import internal, types
from aotxla.hlo.graph import Computation, DimensionLabels, Module, Node, WindowDimension
from aotxla.hlo.literal import Literal
from aotxla.hlo.ops import REQUIRED
from aotxla.hlo.shapes import Shape, tuple_shape

_SHORT_CONSTANT = 10  # elements; XLA's own limit
# XLA's own parser wants these even when they are empty.
_NEVER_OMITTED = (
    "collapsed_slice_dims", "dimensions", "dynamic_slice_sizes", "inserted_window_dims", "offset_dims",
    "scatter_dims_to_operand_dims", "slice", "source_target_pairs", "start_index_map", "transpose_a",
    "update_window_dims",
)  # fmt: skip
_STRINGS = ("backend_config", "custom_call_target")


def to_text(module: Module, constants: bool = True) -> str:
    """Without `constants`, all but the shortest are elided as {...}, and the text is only for reading."""
    return "\n".join(_Printer(module, constants).lines())


class _Names:
    """Valid and distinct names in one scope. Those that already are keep their spelling."""

    def __init__(self, wanted: Iterable[tuple[object, str]]) -> None:
        stems = {thing: _identifier(name) for thing, name in wanted}
        reserved, last_suffix = set(stems.values()), dict[str, int]()
        self.names: dict[object, str] = {}
        for thing, stem in stems.items():
            name = stem
            while stem in last_suffix and name in reserved:
                last_suffix[stem] += 1
                name = f"{stem}.{last_suffix[stem]}"
            last_suffix.setdefault(stem, 0)
            reserved.add(name)
            self.names[thing] = name

    def __getitem__(self, thing: object) -> str:
        return f"%{self.names[thing]}"


class _Printer:
    def __init__(self, module: Module, constants: bool) -> None:
        self.module, self.constants = module, constants
        self.computations = module.computations()
        self.callees = _Names((computation, computation.name) for computation in reversed(self.computations))

    def lines(self) -> Iterator[str]:
        yield f"HloModule {_identifier(self.module.name)}{_aliases(self.module)}{_devices(self.module)}\n"
        for computation in self.computations:
            yield f"{'ENTRY ' if computation is self.module.entry else ''}{self.callees[computation]} {{"
            names = _Names((node, node.name or node.opcode) for node in computation.nodes)
            for node in computation.nodes:
                yield f"  {'ROOT ' if node is computation.root else ''}{self.instruction(node, names)}"
            yield "}\n"

    def instruction(self, node: Node, names: _Names) -> str:
        attributes = dict(node.attributes)
        if node.opcode == "parameter":
            operands = str(attributes.pop("number"))
        elif node.opcode == "constant":
            operands = self.literal(attributes.pop("value"))
        else:
            operands = ", ".join([names[x] for x in node.operands])
        if node.opcode == "conditional" and node.operands[0].type is types.PRED:
            attributes = dict(zip(("true_computation", "false_computation"), node["branch_computations"]))
        if node.opcode == "fusion":
            attributes["kind"] = "kLoop"  # it changes no value, but XLA's parser requires one
        # A dump is written before it is verified, so the op may be unknown.
        defaults = op.attributes if (op := internal.ALL_OPS.get(node.opcode)) else {}
        parts = [f"{names[node]} = {_shape(node.shape)} {node.opcode}({operands})"]
        for key, value in attributes.items():
            if value != defaults.get(key, REQUIRED) or key in _NEVER_OMITTED:
                text = self.record(value) if node.opcode in internal.OPS else self.attribute(key, value)
                parts.append(f"{key}={text}")
        return ", ".join(parts + _metadata(node))

    def attribute(self, key: str, value: Any) -> str:
        match key:
            case "window":
                return _window(value)
            case "dim_labels":
                return _dim_labels(value)
            case "slice":
                bounds = (
                    f"[{start}:{limit}{f':{step}' if step != 1 else ''}]" for start, limit, step in value
                )
                return f"{{{', '.join(bounds)}}}"
            case "padding":
                return "x".join("_".join(map(str, row if row[2] else row[:2])) for row in value)
            case "output_to_operand_aliasing":
                return _alias_list(value)
            case "backend_config" if re.fullmatch(r"\{[^{}'\"/\r]*\}", value):
                return str(value)  # XLA reads the attributes of a typed call only in this form
        return _quoted(value) if key in _STRINGS else self.value(value)

    def value(self, value: object) -> str:
        match value:
            case bool():
                return str(value).lower()
            case Computation():
                return self.callees[value]
            case Shape():
                return _shape(value, explicit_layout=True)
            case tuple():
                return f"{{{','.join(map(self.value, value))}}}"
        return str(value)

    def record(self, value: Any) -> str:
        """An internal op's attribute, as `parser.records` reads it."""
        if type(value) in internal.RECORDS.values():
            fields = (f"{name}={self.record(getattr(value, name))}" for name in value.__match_args__)
            return f"{type(value).__name__}({', '.join(fields)})"
        match value:
            case None:
                return "none"
            case str():
                return _quoted(value)
            case complex():
                return f"({float(value.real)}, {float(value.imag)})"
            case Shape():
                return str(value)
            case tuple():
                return f"{{{','.join(map(self.record, value))}}}"
        return self.value(value)

    def literal(self, literal: Literal | tuple[Any, ...]) -> str:
        if isinstance(literal, tuple):
            return f"({', '.join(map(self.literal, literal))})"
        value = literal.array
        if not self.constants and value.size > _SHORT_CONSTANT:
            return "{...}"
        words = _words(value.reshape(-1))
        for d in reversed(range(value.ndim)):
            size, rows = value.shape[d], math.prod(value.shape[:d])
            words = [f"{{{', '.join(words[row * size : (row + 1) * size])}}}" for row in range(rows)]
        return words[0]


def _identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.\-]", "_", name)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def _quoted(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        if match[0] in '"\\':
            return f"\\{match[0]}"
        return "".join(f"\\{byte:03o}" for byte in match[0].encode(errors="surrogateescape"))

    return '"' + re.sub(r'["\\\x00-\x1f\x7f\udc80-\udcff]', escape, text) + '"'


def _shape(shape: Shape, explicit_layout: bool = False) -> str:
    if shape.is_tuple:
        return f"({', '.join(_shape(element, explicit_layout) for element in shape.elements)})"
    layout = shape.layout or (tuple(reversed(range(len(shape.dims)))) if explicit_layout else ())
    return f"{shape}{_braces(layout)}" if layout else str(shape)


def _braces(values: Iterable[int]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def _metadata(node: Node) -> list[str]:
    fields = []
    if node.origin and node.origin.op_name:
        fields.append(f"op_name={_quoted(node.origin.op_name)}")
    if node.origin and node.origin.python_line:
        file, _, line = node.origin.python_line.rpartition(":")
        fields.append(f"source_file={_quoted(file)} source_line={line}")
    return [f"metadata={{{' '.join(fields)}}}"] if fields else []


def _window(window: tuple[WindowDimension, ...]) -> str:
    fields: dict[str, list[Any]] = {
        "size": [w.size for w in window],
        "pad": [f"{w.low}_{w.high}" for w in window],
    }
    for key in ("stride", "lhs_dilate", "rhs_dilate", "rhs_reversal"):
        if any(getattr(w, key) != getattr(WindowDimension(), key) for w in window):
            fields[key] = [int(getattr(w, key)) for w in window]
    return "{" + " ".join(f"{key}={'x'.join(map(str, values))}" for key, values in fields.items()) + "}"


def _dim_labels(labels: DimensionLabels) -> str:
    def spell(positions: tuple[int, ...], letters: str) -> str:
        return "".join(label for _, label in sorted(zip(positions, letters + "0123456789")))

    return f"{spell(labels.lhs, 'bf')}_{spell(labels.rhs, 'oi')}->{spell(labels.result, 'bf')}"


def _alias_list(aliases: Iterable[tuple[tuple[int, ...], int, tuple[int, ...]]]) -> str:
    entries = (f"{_braces(result)}: ({number}, {_braces(index)})" for result, number, index in aliases)
    return f"{{{', '.join(entries)}}}"


def _aliases(module: Module) -> str:
    if not module.aliases:
        return ""
    results = list(module.entry.root.shape.array_paths())
    arguments = list(tuple_shape(parameter.shape for parameter in module.entry.parameters).array_paths())
    aliases = ((results[r], arguments[a][0], arguments[a][1:]) for r, a in module.aliases)
    return f", input_output_alias={_alias_list(aliases)}"


def _devices(module: Module) -> str:
    counts = {"replica_count": module.ranks.replicas, "num_partitions": module.ranks.partitions}
    return "".join(f", {key}={count}" for key, count in counts.items() if count > 1)


def _words(values: NDArray[Any]) -> list[str]:
    """Each element of a vector, in text that gives back its bits."""
    type = types.from_dtype(values.dtype)
    if type.kind == "complex":
        return [f"({real}, {imaginary})" for real, imaginary in zip(_words(values.real), _words(values.imag))]
    if type.kind != "float":
        return [str(value).lower() for value in values.astype(type.compute.dtype).tolist()]
    with np.errstate(invalid="ignore"):
        wide, nans = values.astype(type.compute.dtype), np.flatnonzero(np.isnan(values))
        words: list[str] = wide.astype(str).tolist()
    for i in nans:
        words[i] = _nan(int(values[i : i + 1].view(f"u{type.bytes}")[0]), type)
    return words


def _nan(bits: int, type: types.ElementType) -> str:
    """The payload is written unless it is the usual one."""
    mask = (1 << int(type.limits.nmant)) - 1
    usual = int(np.array(np.nan).astype(type.dtype).view(f"u{type.bytes}"))
    sign = "-" if (bits ^ usual) >> type.bits - 1 else ""
    return f"{sign}nan" if bits & mask == usual & mask else f"{sign}nan({bits & mask:#x})"
