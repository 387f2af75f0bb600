"""Reads the values of attributes. An attribute's name settles its syntax, whatever the opcode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from aotxla.hlo.graph import DimensionLabels, WindowDimension
from aotxla.hlo.parser import groups
from aotxla.hlo.parser.lexer import INTEGER, Lexer, token
from aotxla.hlo.parser.shapes import ShapeReader

Alias = tuple[tuple[int, ...], int, tuple[int, ...]]  # a path into the result, an operand, a path into that

_COMPACT_INTEGERS = token(r"\{((?:\d{1,18},)*+\d{1,18})\}")
_WORD = token(r"(\w++)")
_NUMBER = token(r"(-?\d++\.?+\d*+(?:[eE][+-]?\d++)?|-?inf)")
_GRID = token(rf"({INTEGER}(?:[x_]{INTEGER})*+)")
_KEY = token(r"(\w++)=")
_LABELS = token(r"([bf\d]++)_([io\d]++)->([bf\d]++)")
_BARE_VALUE = token(r"(?:[\w.%+\->?]++|\[[^\]]*+\])++")
_ORDERS = {
    **dict.fromkeys(("FLOAT", "SIGNED", "UNSIGNED", "PARTIAL")),
    **dict.fromkeys(("TOTALORDER", "TOTAL"), "TOTALORDER"),
    **dict.fromkeys(("WEAKORDER", "WEAK"), "WEAKORDER"),
}


def integers(lexer: Lexer) -> tuple[int, ...]:
    if compact := lexer.match(_COMPACT_INTEGERS):
        return tuple(map(int, compact[1].split(",")))
    return lexer.list_of(lexer.integer)


def skip_value(lexer: Lexer) -> None:
    """Passes over the value of an attribute that is not kept."""
    if lexer.peek() == "{":
        lexer.braced()
    elif lexer.peek() in ('"', "'"):
        lexer.string()
    elif ShapeReader(lexer).optional() is None:
        lexer.require(_BARE_VALUE, "the attribute's value")


def aliases(lexer: Lexer) -> tuple[Alias, ...]:
    """{ {result index}: (operand, {operand index}), .. }"""
    found = []
    for _ in lexer.items("{}"):
        result = integers(lexer)
        lexer.expect(":")
        lexer.expect("(")
        operand = lexer.integer()
        lexer.expect(",")
        found.append((result, operand, integers(lexer)))
        if lexer.accept(","):
            lexer.name("may-alias or must-alias")
        lexer.expect(")")
    return tuple(found)


def _choice(words: tuple[str, ...], lexer: Lexer) -> str:
    start, word = lexer.skip_space(), lexer.match(_WORD)
    for choice in words:
        if word and word[1].lower() == choice.lower():
            return choice
    lexer.position = start
    lexer.expected(f"one of {', '.join(words)}")


def _one_of(*words: str) -> Callable[[Lexer], str]:
    return partial(_choice, words)


def _boolean(lexer: Lexer) -> bool:
    return _choice(("true", "false"), lexer) == "true"


def _number(lexer: Lexer) -> float:
    return float(lexer.require(_NUMBER, "a number")[1])


def _comparison_type(lexer: Lexer) -> str | None:
    return _ORDERS[_choice(tuple(_ORDERS), lexer)]


def _backend_config(lexer: Lexer) -> str:
    """It may be binary, so bytes that are not UTF-8 are kept as surrogates."""
    return lexer.braced() if lexer.peek() == "{" else lexer.string(errors="surrogateescape")


def _grid(lexer: Lexer, widths: tuple[int, ...], example: str) -> list[list[int]]:
    """Integers joined by _ within a dimension and by x between dimensions."""
    start = lexer.skip_space()
    text = lexer.require(_GRID, f"a value such as {example}")[1]
    rows = [list(map(int, row.split("_"))) for row in text.split("x")]
    if any(len(row) not in widths for row in rows):
        lexer.position = start
        lexer.expected(f"a value such as {example}")
    return rows


def _padding(lexer: Lexer) -> tuple[tuple[int, ...], ...]:
    return tuple((*row, 0)[:3] for row in _grid(lexer, (2, 3), "1_2x0_0_1"))


def _slice(lexer: Lexer) -> tuple[tuple[int, int, int], ...]:
    bounds = []
    for _ in lexer.items("{}"):
        lexer.expect("[")
        start = lexer.integer()
        lexer.expect(":")
        bounds.append((start, lexer.integer(), lexer.integer() if lexer.accept(":") else 1))
        lexer.expect("]")
    return tuple(bounds)


def _window(lexer: Lexer) -> tuple[WindowDimension, ...]:
    start = lexer.skip_space()
    lexer.expect("{")
    fields: dict[str, list[Any]] = {}
    while not lexer.accept("}"):
        key = lexer.require(_KEY, "a field of the window, or '}'")
        if key[1] == "pad" and "low" not in fields:
            fields["low"], fields["high"] = map(list, zip(*_grid(lexer, (2,), "1_1x0_2")))
        elif (
            key[1] in ("size", "stride", "lhs_dilate", "rhs_dilate", "rhs_reversal") and key[1] not in fields
        ):
            kind = bool if key[1] == "rhs_reversal" else int
            fields[key[1]] = [kind(value) for (value,) in _grid(lexer, (1,), "3x3")]
        else:
            detail = (
                "A window has size, stride, pad, lhs_dilate, rhs_dilate and rhs_reversal, each at most once."
            )
            lexer.fail(key.start(1), f"unexpected field {key[1]}", detail)
    if len({len(values) for values in fields.values()}) > 1:
        lexer.fail(start, "the window's fields differ in length", "Each needs one entry for each dimension.")
    return tuple(WindowDimension(**dict(zip(fields, values))) for values in zip(*fields.values()))


def _dim_labels(lexer: Lexer) -> DimensionLabels:
    match = lexer.require(_LABELS, "labels such as b01f_01io->b01f")
    spatial = "0123456789"[: max(len(match[1]) - 2, 0)]
    positions = []
    for written, letters in zip(match.groups(), ("bf", "oi", "bf")):
        labels = letters + spatial
        if sorted(written) != sorted(labels):
            lexer.fail(
                match.start(1), f"the labels {written} are wrong", f"They must be {labels}, in any order."
            )
        positions.append(tuple(written.index(label) for label in labels))
    return DimensionLabels(*positions)


def _integer_lists(lexer: Lexer) -> tuple[tuple[int, ...], ...]:
    return lexer.list_of(partial(integers, lexer))


_INTEGER_LISTS = """
    collapsed_slice_dims dimensions dynamic_slice_sizes fft_length input_batching_dims inserted_window_dims
    lhs_batch_dims lhs_contracting_dims lhs_ragged_dims offset_dims operand_batching_dims rhs_batch_dims
    rhs_contracting_dims rhs_group_dims scatter_dims_to_operand_dims scatter_indices_batching_dims slice_sizes
    shifts start_index_map start_indices_batching_dims update_window_dims
"""
_INTEGERS = """
    batch_group_count channel_id delta exponent_bits feature_group_count feature_index index index_vector_dim
    iota_dimension k mantissa_bits num_carries
"""
_BOOLEANS = """
    custom_call_has_side_effect has_dynamic_root indices_are_sorted is_reverse is_stable largest left_side
    lower unique_indices unit_diagonal use_global_device_ids
"""

# Callees and shapes are not here: they are the parser's own business.
READERS: Mapping[str, Callable[[Lexer], Any]] = {
    **dict.fromkeys(_INTEGER_LISTS.split(), integers),
    **dict.fromkeys(_INTEGERS.split(), Lexer.integer),
    **dict.fromkeys(_BOOLEANS.split(), _boolean),
    "algorithm": _one_of("rng_default", "rng_philox", "rng_three_fry"),
    "api_version": lambda lexer: lexer.name("an API version"),
    "backend_config": _backend_config,
    "custom_call_target": Lexer.string,
    "dim_labels": _dim_labels,
    "direction": _one_of("EQ", "NE", "LT", "LE", "GT", "GE"),
    "distribution": _one_of("rng_uniform", "rng_normal"),
    "dot_algorithm": lambda lexer: lexer.name("an algorithm"),
    "epsilon": _number,
    "fft_type": _one_of("FFT", "IFFT", "RFFT", "IRFFT"),
    "mode": _one_of("rotate"),
    "order": _comparison_type,
    "output_to_operand_aliasing": aliases,
    "padding": _padding,
    "replica_groups": groups.read,
    "slice": _slice,
    "source_target_pairs": _integer_lists,
    "transpose_a": _one_of("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
    "type": _comparison_type,
    "window": _window,
}
