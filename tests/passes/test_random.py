"""rng-bit-generator against XLA, bit for bit, and the distributions of rng."""

import jax
import numpy as np
import pytest
from jax import lax
from scipy import stats

import aotxla

OUTPUTS = [((), np.uint32), ((0,), np.uint32), ((3, 5), np.uint8), ((3, 4, 2), np.uint16), ((37,), np.uint64)]


@pytest.mark.parametrize("algorithm", ["RNG_DEFAULT", "RNG_THREE_FRY"])
def test_bits_and_state_match_xla(algorithm):
    def generate(state):
        return [lax.rng_bit_generator(state, *output, lax.RandomAlgorithm[algorithm]) for output in OUTPUTS]

    state = np.uint64([0x0123456789ABCDEF, 2**64 - 3])  # the counter carries
    with jax.enable_x64():
        results, expected = aotxla.compile(generate, state)(state), jax.jit(generate)(state)
    for got, want in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_philox_carries_into_a_third_word():
    f = aotxla.compile("""ENTRY e {
        s = u64[3] parameter(0)
        r = (u64[3], u32[8]) rng-bit-generator(s), algorithm=rng_philox }""")
    state, bits = f(np.uint64([1, 2**64 - 1, 7]))
    assert state.tolist() == [1, 1, 8]
    assert bits[4:].tolist() == f(np.uint64([1, 0, 8]))[1][:4].tolist()
    assert f(np.uint64([1, 2, 1]))[1][:4].tolist() == [0x7D34A749, 0xA9B8BBE8, 0x7BA423D7, 0x2FB324D9]


@pytest.mark.slow
def test_distributions():
    floats, again, narrow, integers, normal, wide = aotxla.compile("""ENTRY e {
        a = f32[4000] rng(f32[] constant(-1), f32[] constant(3)), distribution=rng_uniform
        b = f32[4000] rng(f32[] constant(-1), f32[] constant(3)), distribution=rng_uniform
        c = bf16[4000] rng(bf16[] constant(128), bf16[] constant(131)), distribution=rng_uniform
        d = s8[4000] rng(s8[] constant(-100), s8[] constant(100)), distribution=rng_uniform
        e = f32[4000] rng(f32[] constant(5), f32[] constant(2)), distribution=rng_normal
        f = f64[40,100] rng(f64[] constant(0), f64[] constant(1)), distribution=rng_normal
        all = tuple(a, b, c, d, e, f) }""")()
    assert floats.min() >= -1 and floats.max() < 3
    assert abs(np.corrcoef(floats, again)[0, 1]) < 0.1
    assert set(narrow.tolist()) == {128, 129, 130}
    assert (integers.min(), integers.max()) == (-100, 99)
    for sample, law in [
        (floats, stats.uniform(-1, 4)),
        (normal, stats.norm(5, 2)),
        (wide.ravel(), stats.norm()),
    ]:
        assert stats.kstest(sample, law.cdf).statistic < 0.05


def test_threefry_refuses_a_third_word():
    with pytest.raises(aotxla.Error, match=r"must be u64\[2\]"):
        aotxla.compile("""ENTRY e {
            s = u64[3] parameter(0)
            r = (u64[3], u32[8]) rng-bit-generator(s), algorithm=rng_three_fry }""")
