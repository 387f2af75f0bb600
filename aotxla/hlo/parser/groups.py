"""Reads `replica_groups`, in its three spellings.

groups = "{" "{" id, .. "}", .. "}"
       | "[" count "," size "]" "<=" iota
       | "mesh" "[" name "=" size, .. "]" ["," "device_ids=(" (iota | id, ..) ")"] "{" axis, .. "}"
iota   = "[" size, .. "]" ["T(" dimension, .. ")"]
axis   = name [":(" size before ")" size]
"""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, NoReturn

import numpy as np

from aotxla.hlo.limits import MAX_DEVICES, MAX_RANK
from aotxla.hlo.parser.lexer import Lexer, token
from aotxla.hlo.ranks import Lists

_MESH = token(r"mesh(?=\[)")
_DEVICE_IDS = token(r",\s*+device_ids=")
_TRANSPOSED = re.compile(r"T(?=\()")

Ids = np.ndarray[Any, Any]


def read(lexer: Lexer) -> Lists:
    start = lexer.skip_space()
    if lexer.match(_MESH):
        groups = _along_axes(lexer, start)
    elif lexer.peek() == "[":
        dims = lexer.list_of(lexer.integer, "[]")
        lexer.expect("<=")
        ids = _iota(lexer, start)
        if len(dims) != 2 or min(dims) < 1 or math.prod(dims) != ids.size:
            _fail(lexer, start, "Both sides must count the same devices.")
        groups = ids.reshape(dims)
    else:
        return lexer.list_of(lambda: lexer.list_of(lexer.integer))
    return tuple(map(tuple, groups.tolist()))


def _fail(lexer: Lexer, start: int, detail: str) -> NoReturn:
    lexer.fail(start, "these replica groups are not valid", detail)


def _count(lexer: Lexer, start: int, dims: tuple[int, ...]) -> int:
    if not 0 < len(dims) <= MAX_RANK // 2 or min(dims) < 1 or math.prod(dims) > MAX_DEVICES:
        _fail(lexer, start, f"They must count from 1 to {MAX_DEVICES} devices.")
    return math.prod(dims)


def _iota(lexer: Lexer, start: int) -> Ids:
    dims = lexer.list_of(lexer.integer, "[]")
    order = lexer.list_of(lexer.integer, "()") if lexer.match(_TRANSPOSED) else tuple(range(len(dims)))
    if sorted(order) != list(range(len(dims))):
        _fail(lexer, start, "T(..) must name each dimension once.")
    return np.arange(_count(lexer, start, dims)).reshape(dims).transpose(order).ravel()


def _along_axes(lexer: Lexer, start: int) -> Ids:
    """A group's devices differ only along the listed axes, of which the first is the major one."""
    sizes: dict[str, int] = {}
    for _ in lexer.items("[]"):
        name = lexer.string()
        lexer.expect("=")
        sizes[name] = lexer.integer()
    ids: Ids = np.arange(_count(lexer, start, tuple(sizes.values())))
    if lexer.match(_DEVICE_IDS):
        ids = _device_ids(lexer, start)
    # Each listed axis is a range of the digits of a position in the mesh, by their place values.
    after = dict(zip(sizes, itertools.accumulate(sizes.values(), lambda a, b: a * b)))
    spans = []
    for _ in lexer.items("{}"):
        if (name := lexer.string()) not in sizes:
            _fail(lexer, start, f"The mesh has no axis {name}.")
        first, size = after[name] // sizes[name], sizes[name]
        if lexer.accept(":"):
            first, size = first * math.prod(lexer.list_of(lexer.integer, "()")), lexer.integer()
        if size != 1:
            spans.append((first, first * size))
    cuts = sorted({1, math.prod(sizes.values()), *itertools.chain(*spans)})
    pieces = list(itertools.pairwise(cuts))
    is_divided = cuts[0] == 1 and cuts[-1] == ids.size and all(b % a == 0 for a, b in pieces)
    if not is_divided or len({*spans} & {*pieces}) < len(spans):
        _fail(
            lexer, start, "Their axes must be distinct parts of the mesh, which has one id for each device."
        )
    order = [pieces.index(piece) for piece in (*(p for p in pieces if p not in spans), *spans)]
    grid = ids.reshape([b // a for a, b in pieces]).transpose(order)
    return grid.reshape(-1, math.prod(b // a for a, b in spans))


def _device_ids(lexer: Lexer, start: int) -> Ids:
    opening = lexer.skip_space()
    lexer.expect("(")
    if lexer.peek() != "[":
        lexer.position = opening
        return np.array(lexer.list_of(lexer.integer, "()"))
    ids = _iota(lexer, start)
    lexer.expect(")")
    return ids
