"""Packs large constants for products, each once.

The columns lie in strips of one cache line of sums. A register tile takes as many strips as suit its rows and
its processor, so all entry points and variants read the same bytes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Node
from aotxla.hlo.literal import Literal
from aotxla.hlo.types import S32, ElementType, unsigned
from aotxla.passes.schedule.weights import layer_of, recipe, source, values
from aotxla.targets import cost
from aotxla.targets.processors import Target


class Format(NamedTuple):
    """Of a packed array, [batch.., strips, depth.., strip]."""

    batch_rank: int
    strip: int
    type: ElementType  # of each number
    encoding: Encoding = Encoding()  # with a code, the numbers are in words
    offset: int = 0  # is added to each of those


def strip_for(columns: int, sum: ElementType, target: Target) -> int:
    """The last strip is padded, so a few columns had better be one strip."""
    line = target.strip_bytes // sum.bytes
    return line if -columns % line <= columns * cost.STRIP_PADDING else columns


class Shelf:
    def __init__(self) -> None:
        self._packed: dict[tuple[tuple[Literal, ...], Format], Node] = {}
        self._computed: dict[Hashable, tuple[Literal, ...]] = {}

    def packed(self, x: Node, format: Format, layers: list[Node]) -> Node:
        """x is [batch.., depth.., columns]. If it is one of several `layers`, they are all packed."""
        key = self._each_layer(x, layers), format
        if key not in self._packed:
            arrays = [_in_strips(matrix.array, format) for matrix in key[0]]
            literal = Literal(np.stack(arrays) if layers else arrays[0], key[0][0].is_weight, is_table=True)
            self._packed[key] = _named_after(x, literal)
        return _chosen(self._packed[key], layers)

    def column_sums(self, x: Node, batch_rank: int, layers: list[Node]) -> Node:
        """Of integers, [batch.., depth, columns]."""
        matrices = self._each_layer(x, layers)
        sums = [matrix.array.astype(S32.dtype).sum(batch_rank, dtype=S32.dtype) for matrix in matrices]
        literal = Literal(np.stack(sums) if layers else sums[0], matrices[0].is_weight)
        return _chosen(_named_after(x, literal), layers)

    def matrices(self) -> Iterator[tuple[Literal, Format, Node]]:
        """Each plain matrix as [depth, columns], and where it is."""
        for ((first, *others), format), packed in self._packed.items():
            if not others and not format.batch_rank:
                yield replace(first, array=first.array.reshape(-1, first.array.shape[-1])), format, packed

    def _each_layer(self, x: Node, layers: list[Node]) -> tuple[Literal, ...]:
        """Weights are equal only if they are one memory, so those that are computed are computed once."""
        key = recipe(x), layer_of(layers[0])[1] if layers else 1
        if key not in self._computed:
            self._computed[key] = tuple(values(x, layer) for layer in range(key[1]))
        return self._computed[key]


def _named_after(x: Node, literal: Literal) -> Node:
    constant = build.constant_of(literal)
    if original := source(x):
        constant.name, constant.origin = original.name, original.origin
    return constant


def _chosen(stack: Node, layers: list[Node]) -> Node:
    if not layers:
        return stack
    layer, dims = layer_of(layers[0])[0], stack.dims[1:]
    starts = [layer, *(build.constant(0, layer.type) for _ in dims)]
    return build.reshape(build.dynamic_slice(stack, starts, (1, *dims)), dims)


def _in_strips(array: np.ndarray, format: Format) -> np.ndarray:
    array = (
        _in_words(array, format.encoding, format.offset)
        if format.encoding.code
        else array.astype(format.type.dtype, copy=False)
    )
    array = _padded(array, -1, format.strip)
    strips = array.reshape(*array.shape[:-1], -1, format.strip)
    return np.ascontiguousarray(np.moveaxis(strips, -2, format.batch_rank))


def _in_words(array: np.ndarray, encoding: Encoding, offset: int) -> np.ndarray:
    code, shifts = encoding.code, encoding.shifts
    assert code is not None
    stored = array.astype(code.compute.dtype if code.is_integer else code.dtype, copy=False)
    bits = _padded(stored.view(unsigned(8 * code.bytes).dtype), -2, len(shifts))
    bits = bits + offset if offset else bits
    words = np.zeros_like(bits[..., :: len(shifts), :], np.uint32)
    for n, shift in enumerate(shifts):
        words |= (bits[..., n :: len(shifts), :] & (1 << code.bits) - 1).astype(np.uint32) << shift
    return words


def _padded(array: np.ndarray, axis: int, multiple: int) -> np.ndarray:
    dims = list(array.shape)
    dims[axis] = -dims[axis] % multiple
    return np.concatenate([array, np.zeros(dims, array.dtype)], axis) if math.prod(dims) else array
