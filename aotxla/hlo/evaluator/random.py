"""XLA's counter-based generators, bit for bit. Every 32-bit word here is held in a uint64."""

from __future__ import annotations

import math

import numpy as np

from aotxla.hlo.evaluator.conversion import from_bits
from aotxla.hlo.evaluator.interpreter import rule
from aotxla.hlo.evaluator.values import Array, Value
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape

_WORD = 0xFFFFFFFF
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


@rule("rng-bit-generator")
def rng_bit_generator(node: Node, state: Array) -> Value:
    shape = node.shape.elements[1]
    generate = _threefry_bits if node["algorithm"] == "rng_three_fry" else _philox_bits
    key, low, high = int(state[0]), int(state[1]), int(state[-1 if state.size == 3 else 0])
    bits, blocks = generate(key, low, high, shape)
    carry, low = divmod(low + blocks, 1 << 64)
    if generate is _philox_bits:
        high = (high + carry) % (1 << 64)
    return np.array([key, low, high][: state.size], np.uint64), from_bits(bits, shape.type)


def _philox_bits(key: int, low: int, high: int, shape: Shape) -> tuple[Array, int]:
    is_wide = shape.type.bits == 64
    blocks = -(-shape.size * (1 + is_wide) // 4)
    lows = np.arange(blocks, dtype=np.uint64) + np.uint64(low)
    highs = (lows < np.uint64(low)).astype(np.uint64) + np.uint64(high)
    x, keys = [lows & _WORD, lows >> 32, highs & _WORD, highs >> 32], [key & _WORD, key >> 32]
    for _ in range(10):
        p, q = x[0] * _PHILOX_MULTIPLIERS[0], x[2] * _PHILOX_MULTIPLIERS[1]
        x = [(q >> 32) ^ x[1] ^ keys[0], q & _WORD, (p >> 32) ^ x[3] ^ keys[1], p & _WORD]
        keys = [(k + step) & _WORD for k, step in zip(keys, _PHILOX_KEY_STEPS)]
    words = np.stack(x, -1).reshape(-1)
    bits = words[0::2] | words[1::2] << 32 if is_wide else words
    return bits[: shape.size].reshape(shape.dims), blocks


def _threefry_bits(key: int, low: int, high: int, shape: Shape) -> tuple[Array, int]:
    if shape.type.bits == 64:
        a, b = _threefry(key, low, shape.size)
        return (a | b << 32).reshape(shape.dims), shape.size
    # The two words of a block are neighbours along the first even dimension, or else the first largest.
    dims = shape.dims or (1,)
    along = next((d for d, size in enumerate(dims) if size % 2 == 0), dims.index(max(dims)))
    before, half, after = dims[:along], -(-dims[along] // 2), dims[along + 1 :]
    blocks = math.prod((*before, half, *after))
    words = np.stack([word.reshape(*before, half, *after) for word in _threefry(key, low, blocks)], along + 1)
    bits = words.reshape(*before, 2 * half, *after).take(range(dims[along]), along)
    return bits.reshape(shape.dims), blocks


def _threefry(key: int, first: int, blocks: int) -> tuple[Array, Array]:
    counters = np.arange(blocks, dtype=np.uint64) + np.uint64(first)
    keys = [key & _WORD, key >> 32, (key & _WORD) ^ (key >> 32) ^ _THREEFRY_PARITY]
    a, b = (counters + keys[0]) & _WORD, ((counters >> 32) + keys[1]) & _WORD
    for group in range(5):
        for rotation in _THREEFRY_ROTATIONS[group % 2]:
            a = (a + b) & _WORD
            b = ((b << rotation | b >> 32 - rotation) & _WORD) ^ a
        a, b = (a + keys[(group + 1) % 3]) & _WORD, (b + keys[(group + 2) % 3] + group + 1) & _WORD
    return a, b
