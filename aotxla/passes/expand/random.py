"""Random numbers as elementwise integer HLO. `rng-bit-generator` matches XLA bit for bit.

Both generators encrypt a counter, so every block of output is independent of the others and the
ordinary loops vectorise them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from aotxla.errors import Error
from aotxla.hlo import build, types
from aotxla.hlo.graph import Node
from aotxla.hlo.origin import describe
from aotxla.hlo.types import F32, F64, U32, U64, ElementType
from aotxla.passes.rewrite import Rules

RULES = Rules()

_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_THREEFRY_GROUPS = 5
_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@RULES("rng-bit-generator")
def expand_bit_generator(node: Node) -> Node:
    (state,) = node.operands
    result = node.shape.elements[1]
    is_threefry = node["algorithm"] == "rng_three_fry"
    if is_threefry and state.size != 2:
        raise Error(
            describe(node.origin, f"the state of rng_three_fry is {state.shape}", "it must be u64[2]")
        )
    if result.type.bits == 6:
        problem = f"rng-bit-generator cannot make {result.type}"
        raise Error(describe(node.origin, problem, "ask for an unsigned type, and convert it"))

    word = U64 if result.type.bits == 64 else U32
    new_state, bits = (_threefry if is_threefry else _philox)(_scalars(state), result.dims, word)
    bits = build.bitcast_convert(build.convert(bits, types.unsigned(result.type.bits)), result.type)
    return build.tuple_of([build.stack(new_state, 0), bits])


def blocks_used(node: Node) -> int:
    """How far an `rng` advances the Philox counter."""
    return _philox_blocks(*_draws(node))


def expand_rng(node: Node, operands: Sequence[Node], state: Node) -> Node:
    """The value of an `rng`, drawn from `state`: the key and the counter's low and high halves."""
    _, bits = _philox(_scalars(state), *_draws(node))
    a, b = operands
    if node["distribution"] == "rng_normal":
        return _normal(bits, a, b)
    return _uniform_floats(bits, a, b) if node.type.kind == "float" else _uniform_integers(bits, a, b)


# Distributions


def _draws(node: Node) -> tuple[tuple[int, ...], ElementType]:
    """The shape and type of the bits that an `rng` consumes."""
    # Integers are remainders, whose bias is negligible only if the draw is much wider than the range.
    word = U32 if node.type.compute is F32 else U64
    return ((2, *node.dims) if node["distribution"] == "rng_normal" else node.dims), word


def _unit_interval(bits: Node) -> Node:
    """Evenly spaced floats in [0, 1): random mantissas under the exponent of 1, less 1."""
    type = F32 if bits.type is U32 else F64
    mantissa = build.elementwise("shift-right-logical", bits, type.bits - np.finfo(type.dtype).nmant)
    one = build.bitcast_convert(build.constant(1, type), bits.type)
    return build.subtract(build.bitcast_convert(build.or_(mantissa, one), type), 1)


def _uniform_floats(bits: Node, low: Node, high: Node) -> Node:
    fraction = _unit_interval(bits)
    start, limit = build.convert(low, fraction.type), build.convert(high, fraction.type)
    # Weighing the two ends cannot overflow, as their difference could.
    mixed = build.add(build.multiply(build.subtract(1, fraction), start), build.multiply(fraction, limit))
    value = build.maximum(build.convert(mixed, low.type), low)
    return build.select(build.compare("LT", value, high), value, low)  # rounding can reach the open end


def _uniform_integers(bits: Node, low: Node, high: Node) -> Node:
    start = build.convert(low, U64)
    count = build.maximum(build.subtract(build.convert(high, U64), start), 1)
    return build.convert(build.add(build.elementwise("remainder", bits, count), start), low.type)


def _normal(bits: Node, mean: Node, deviation: Node) -> Node:
    """The Box-Muller transform of bits[0] and bits[1]."""
    u, v = (
        _unit_interval(build.reshape(build.slice_along(bits, 0, i, i + 1), bits.dims[1:])) for i in (0, 1)
    )
    radius = build.elementwise("sqrt", build.multiply(build.elementwise("log", build.subtract(1, u)), -2))
    standard = build.multiply(radius, build.elementwise("cosine", build.multiply(v, 2 * math.pi)))
    scaled = build.multiply(standard, build.convert(deviation, u.type))
    return build.convert(build.add(scaled, build.convert(mean, u.type)), mean.type)


# Generators. Each maps the scalars of a state to those of the next, and an array of u32 or u64.


def _philox_blocks(dims: Sequence[int], word: ElementType) -> int:
    return -(-math.prod(dims) * word.bits // 128)


def _philox(state: list[Node], dims: tuple[int, ...], word: ElementType) -> tuple[list[Node], Node]:
    key, low = state[:2]
    high = state[2] if len(state) == 3 else key
    blocks = _philox_blocks(dims, word)

    counter = _add_128(low, high, build.iota([blocks], 0, U64))
    x = [half for part in counter for half in _halves(part)]
    keys = _halves(key)
    for _ in range(_PHILOX_ROUNDS):
        p_low, p_high = _halves(build.multiply(build.convert(x[0], U64), _PHILOX_MULTIPLIERS[0]))
        q_low, q_high = _halves(build.multiply(build.convert(x[2], U64), _PHILOX_MULTIPLIERS[1]))
        x = [
            build.xor(build.xor(q_high, x[1]), keys[0]),
            q_low,
            build.xor(build.xor(p_high, x[3]), keys[1]),
            p_low,
        ]
        keys = [build.add(k, step) for k, step in zip(keys, _PHILOX_KEY_STEPS)]

    words = build.stack(x if word is U32 else [_join(x[0], x[1]), _join(x[2], x[3])], 1)
    bits = build.slice_along(build.reshape(words, [words.size]), 0, 0, math.prod(dims))
    advanced = [key, *_add_128(low, high, build.constant(blocks, U64))]
    return advanced[: len(state)], build.reshape(bits, dims)


def _threefry(state: list[Node], dims: tuple[int, ...], word: ElementType) -> tuple[list[Node], Node]:
    key, counter = state
    if word is U64:
        blocks = math.prod(dims)
        bits = _join(*_threefry_blocks(key, counter, dims))
    else:
        # A block's two words are neighbours along one dimension, which XLA chooses like this.
        whole = dims or (1,)
        along = next((d for d, n in enumerate(whole) if n % 2 == 0), whole.index(max(whole)))
        before, pairs, after = whole[:along], (whole[along] + 1) // 2, whole[along + 1 :]
        blocks = math.prod((*before, pairs, *after))
        words = build.stack(_threefry_blocks(key, counter, (*before, pairs, *after)), along + 1)
        bits = build.slice_along(build.reshape(words, (*before, 2 * pairs, *after)), along, 0, whole[along])
    return [key, build.add(counter, blocks)], build.reshape(bits, dims)


def _threefry_blocks(key: Node, counter: Node, dims: tuple[int, ...]) -> list[Node]:
    keys = _halves(key)
    keys.append(build.xor(build.xor(*keys), _THREEFRY_PARITY))
    a, b = _halves(build.add(build.reshape(build.iota([math.prod(dims)], 0, U64), dims), counter))
    a, b = build.add(a, keys[0]), build.add(b, keys[1])
    for group in range(_THREEFRY_GROUPS):
        for rotation in _THREEFRY_ROTATIONS[group % 2]:
            a = build.add(a, b)
            b = build.xor(_rotate_left(b, rotation), a)
        a = build.add(a, keys[(group + 1) % 3])
        b = build.add(b, build.add(keys[(group + 2) % 3], group + 1))
    return [a, b]


def _scalars(vector: Node) -> list[Node]:
    return [build.reshape(build.slice_along(vector, 0, i, i + 1), ()) for i in range(vector.size)]


def _add_128(low: Node, high: Node, addend: Node) -> list[Node]:
    total = build.add(addend, low)
    carry = build.convert(build.compare("LT", total, low), U64)
    return [total, build.add(carry, high)]


def _halves(x: Node) -> list[Node]:
    return [build.convert(x, U32), build.convert(build.elementwise("shift-right-logical", x, 32), U32)]


def _join(low: Node, high: Node) -> Node:
    return build.or_(build.convert(low, U64), build.elementwise("shift-left", build.convert(high, U64), 32))


def _rotate_left(x: Node, count: int) -> Node:
    wrapped = build.elementwise("shift-right-logical", x, 32 - count)
    return build.or_(build.elementwise("shift-left", x, count), wrapped)
