"""Every kind of access and of op becomes vector code, which gives the bits that the plain C99 form gives."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from plans import assert_agrees, lowered, normal, rng

import aotxla
from aotxla.loops import ir

X, INTEGERS = normal(203), rng.integers(-100, 100, 203).astype(np.int32)
BYTES = INTEGERS.astype(np.int8)
Z = (normal(203) + 1j * normal(203)).astype(np.complex64)

# A function, its arguments, and the statements that its vector form should and should not have.
CASES = {
    "reversed": (lambda x: x[::-1] * 2, [X], {"shuffle"}, {"gather"}),
    "short stride": (lambda x: x[::3] * 2, [X], {"shuffle"}, {"gather"}),
    "long stride": (lambda x: x[:, 7] * 2, [normal(70, 40)], {"gather"}, set()),
    "interleaved": (lambda x: jnp.stack([x, -x, x * x], -1), [X], {"shuffle"}, {"Scatter", "gather"}),
    "strided store": (lambda y, x: y.at[:, 3].set(x * 2), [normal(203, 9), X], {"Scatter"}, set()),
    "moving roll": (lambda x, n: jnp.roll(x, n) * 2, [X, np.int32(37)], {"load-clamped"}, {"gather"}),
    "counted roll": (
        lambda x, n: x[(jnp.arange(x.size) + n) % x.size] * 2,
        [X, np.int32(37)],
        {"gather-run"},
        set(),
    ),
    "counted shift": (lambda x, n: x[jnp.arange(x.size) - n], [BYTES, np.int32(-5)], {"gather-run"}, set()),
    "table": (lambda x, i: x[i.astype(np.uint8)] * 2, [normal(256), INTEGERS], {"gather"}, {"gather-run"}),
    "repeat": (lambda x: jnp.repeat(x, 3)[1:] * 2, [X], {"multiply"}, set()),
    "complex": (lambda z: z * z[::-1], [Z], {"shuffle", "multiply"}, {"Scatter", "gather"}),
    "division": (lambda a: a // (a[::-1] | 1) + a % 7, [INTEGERS], {"divide"}, set()),
    "clamped bytes": (lambda a: jnp.roll(a, 1) + jnp.roll(a, -1) * a, [BYTES], {"multiply"}, {"gather"}),
    "mixed masks": (lambda x, a: jnp.where((a > 0) & (x > 0), x, a), [X, BYTES], {"select"}, set()),
    "stored preds": (lambda x, p: (x > 0) ^ p, [X, INTEGERS > 0], {"xor"}, set()),
    "any": (lambda x: (x > 2).any(), [normal(500)], {"or"}, set()),
    "argmax": (jnp.argmax, [normal(500)], {"select"}, set()),
    "columns": (lambda x: lax.cumsum(x, 0), [normal(40, 23)], {"add"}, {"gather"}),
    "huge angles": (lambda x: jnp.sin(x * x * 1e6), [X], {"sine"}, set()),
}


def vector_statements(fn, args):
    forms = [x for x in ir.walk(lowered(fn, *args)) if isinstance(x, ir.Forms)]
    return [statement for form in forms for statement in ir.walk(form.vector)]


@pytest.mark.parametrize("name", CASES)
def test_what_the_vector_form_is_made_of(name):
    fn, args, present, absent = CASES[name]
    statements = vector_statements(fn, args)
    kinds = {x.op for x in statements if isinstance(x, ir.Value) and x.type.lanes > 1}
    kinds |= {type(x).__name__ for x in statements}
    assert present <= kinds
    assert not absent & kinds
    assert not any(isinstance(x, ir.For) and x.is_vector for x in statements)


def test_no_vector_outgrows_a_register():
    statements = vector_statements(lambda a: ((a ^ (a >> 1)) * a + (a << 2)).astype(np.float32), [BYTES])
    assert {x.type.name for x in statements if isinstance(x, ir.Value)} >= {"s8x64", "f32x16"}
    assert max(x.type.lanes * x.type.bytes for x in statements if isinstance(x, ir.Value)) == 64


def every_case(*arguments):
    return [fn(*args) for (fn, *_), args in zip(CASES.values(), arguments)]


ARGUMENTS = [args for _, args, *_ in CASES.values()]


def test_the_vector_form_agrees_with_xla():
    assert_agrees(every_case, *ARGUMENTS)


def test_both_forms_give_the_same_bits():
    forms = [aotxla.compile(every_case, *ARGUMENTS, cflags=flags) for flags in ([], ["-DAOTXLA_PLAIN_C"])]
    for name, with_vectors, plain in zip(CASES, *(f(*ARGUMENTS) for f in forms)):
        assert with_vectors.tobytes() == plain.tobytes(), name
