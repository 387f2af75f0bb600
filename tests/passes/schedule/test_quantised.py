"""Quantised weights, however they are spelt: the answers, and how they are stored."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import aotxla
from aotxla.stages import verifying
from aotxla.targets.processors import host_target
from tests.plans import built, compiled, constant_bytes, nodes, optimised

COLUMNS, BLOCKS, BLOCK = 150, 4, 32
DEPTH = BLOCKS * BLOCK
rng = np.random.default_rng(0)
NIBBLES = rng.integers(0, 16, (COLUMNS, BLOCKS, BLOCK), "u1")
W = {
    "s8": rng.integers(-128, 128, NIBBLES.shape, "i1"),
    "s4": (NIBBLES.astype("i1") - 8).astype(ml_dtypes.int4),
    "u4": NIBBLES.astype(ml_dtypes.uint4),
    "halves": NIBBLES[..., :16] | NIBBLES[..., 16:] << 4,
    "words": rng.integers(-(2**31), 2**31, (DEPTH // 8, COLUMNS), "i4"),
    "zero": rng.integers(0, 16, (COLUMNS, BLOCKS, 1)).astype(ml_dtypes.uint4),
    "scale": rng.random((COLUMNS, BLOCKS, 1)).astype("f2"),
    "bias": rng.random((COLUMNS, BLOCKS, 1)).astype("f2"),
    "channel": rng.random(COLUMNS, "f4"),
    "real": rng.standard_normal((COLUMNS, DEPTH), "f4"),
}
W |= {name: W["real"].astype(name) for name in ("bfloat16", "float16", "float8_e4m3fn")}


def flat(blocks):
    return blocks.reshape(COLUMNS, DEPTH)


def f32(x):
    return x.astype("f4")


def halves(w):
    return jnp.concatenate([w["halves"] & 15, w["halves"] >> 4], -1)


def gptq(w):
    codes = (w["words"][:, None] >> jnp.arange(0, 32, 4)[:, None] & 15).reshape(DEPTH, COLUMNS)
    return f32(codes) * jnp.repeat(f32(w["scale"][..., 0].T), BLOCK, 0)


def stacked(words):
    return jnp.stack([words >> 4 * n & 15 for n in range(8)], -1)


# The bytes that each weight may take, and the product.
SPELLINGS = {
    "int8 by channel, before": (1.1, lambda w, x: x @ (flat(w["s8"]) * w["channel"][:, None]).T),
    "int8 by channel, after": (1.1, lambda w, x: x @ flat(w["s8"]).T * w["channel"]),
    "int8 by block": (1.125, lambda w, x: x @ flat(f32(w["s8"]) * w["scale"]).T),
    "int4 by block": (0.65, lambda w, x: x @ flat(w["scale"] * f32(w["s4"])).T),
    "int4 on the left": (0.65, lambda w, x: (flat(f32(w["s4"]) * w["scale"]) @ x.T).T),
    "int4 by block, after": (
        0.65,
        lambda w, x: (
            jnp.einsum("tbk,nbk->tnb", x.reshape(-1, BLOCKS, BLOCK), f32(w["s4"])) * w["scale"][..., 0]
        ).sum(-1),
    ),
    "two dimensions of depth": (
        0.65,
        lambda w, x: jnp.einsum("tbk,nbk->tn", x.reshape(-1, BLOCKS, BLOCK), f32(w["s4"]) * w["scale"]),
    ),
    "nibbles less 8": (0.65, lambda w, x: x @ flat(f32(halves(w).astype("i1") - 8) * w["scale"]).T),
    "nibbles less 8.0": (0.65, lambda w, x: x @ flat((f32(halves(w)) - 8) * w["scale"]).T),
    "eight to a word": (0.65, lambda w, x: x @ gptq(w)),
    "eight shifts of a word": (
        0.65,
        lambda w, x: x @ ((flat(stacked(w["words"].T)) - 8) * w["channel"][:, None]).T,
    ),
    "eight shifts, less zero points": (
        0.7,
        lambda w, x: (
            x
            @ flat(f32(stacked(w["words"].T).reshape(NIBBLES.shape) - w["zero"].astype("i4")) * w["scale"]).T
        ),
    ),
    "int8 over a scale": (1.125, lambda w, x: x @ flat(f32(w["s8"]) / (w["scale"] + 1)).T),
    "int8 over 127, by channel": (1.1, lambda w, x: x @ (flat(w["s8"]) / 127 * w["channel"][:, None]).T),
    "zero points": (
        0.7,
        lambda w, x: x @ flat(f32(w["u4"].astype("i1") - w["zero"].astype("i1")) * w["scale"]).T,
    ),
    "scale and bias": (0.8, lambda w, x: x @ flat(f32(w["u4"]) * w["scale"] + w["bias"]).T),
    "bf16": (2, lambda w, x: x @ f32(w["bfloat16"]).T),
    "f16": (2, lambda w, x: x @ f32(w["float16"]).T),
    "f8 by channel": (1.1, lambda w, x: x @ (f32(w["float8_e4m3fn"]) * w["channel"][:, None]).T),
}
PADDED = 160 * DEPTH


def on_weights(product):
    return lambda *args: product(jax.tree.map(jnp.asarray, W), *args)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_weights_stay_packed_and_are_never_widened_in_memory(spelling):
    bytes_each, product = SPELLINGS[spelling]
    compute = built(on_weights(product), np.ones((1, DEPTH), "f4"))
    assert constant_bytes(compute) <= bytes_each * PADDED
    assert compute.shared_bytes + compute.worker_bytes < COLUMNS * DEPTH // 4


@pytest.mark.parametrize(
    ("target", "rows"),
    [
        ("native", 1),
        ("native", 67),
        *(
            pytest.param(*x, marks=pytest.mark.slow)
            for x in [("native", 7), ("sse2", 3), ("plain", 2), ("plain", 67)]
        ),
    ],
)
def test_every_spelling_gives_the_programs_answer(target, rows):
    if target == "sse2" and host_target().architecture != "x86_64":
        pytest.skip("this processor cannot run it")
    every = on_weights(lambda w, x: [product(w, x) for _, product in SPELLINGS.values()])
    x = rng.standard_normal((rows, DEPTH), "f4")
    with verifying():
        ours = aotxla.compile(every, x, target=target)(x)
    for got, want in zip(ours, jax.jit(every)(x), strict=True):
        assert_close(got, want)


def test_a_weight_that_the_program_rounds_is_rounded():
    scale, x = W["scale"].astype("bfloat16"), rng.standard_normal((3, DEPTH), "f4")
    fn = on_weights(lambda w, x: x @ f32(flat(w["s8"].astype("bfloat16") * scale)).T)
    assert_close(aotxla.compile(fn, x)(x), x @ f32(flat(W["s8"].astype("bfloat16") * scale)).T)
    assert constant_bytes(built(fn, x)) <= 1.1 * PADDED


def test_a_difference_that_wraps_is_not_a_zero_point():
    zero, x = W["s8"][..., :1].copy(), rng.standard_normal((2, DEPTH), "f4")
    fn = on_weights(lambda w, x: x @ f32(flat(w["s8"] - zero)).T)
    assert_close(aotxla.compile(fn, x)(x), x @ f32(flat(W["s8"] - zero)).T)


@pytest.mark.parametrize(("name", "bytes_each"), [("s4", 0.5), ("s8", 1), ("bfloat16", 2), ("real", 4)])
def test_a_tied_embedding_is_stored_once(name, bytes_each):
    def dequantised(w, rows):
        return f32(w[name][rows]) * (w["scale"][rows] if name[0] == "s" else 1)

    def tied(w, ids):
        return dequantised(w, ids).reshape(-1, DEPTH) @ flat(dequantised(w, slice(None))).T

    ids = np.int32([149, 0, 17, 144])
    assert_close(aotxla.compile(on_weights(tied), ids)(ids), on_weights(tied)(ids))
    compute = built(on_weights(tied), ids)
    others = constant_bytes(compute) - bytes_each * PADDED
    assert (
        0 <= others <= 64 + (name[0] == "s") * 160 * BLOCKS * (2 + 4)
    )  # so few scales are also folded to f32
    assert compute.shared_bytes < COLUMNS * DEPTH // 2


@pytest.mark.parametrize("ids", [np.int32([149, 0, 17]), np.int32(144)], ids=["gather", "slice"])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_a_tied_table_of_nibbles_is_stored_once(is_interleaved, ids):
    def dequantised(pairs):
        parts = [pairs & 15, pairs >> 4]
        codes = jnp.stack(parts, -1) if is_interleaved else jnp.concatenate(parts, -1)
        return (f32(codes) - 8 if is_interleaved else f32(codes.astype("i1") - 8)).reshape(-1, DEPTH)

    tied = on_weights(lambda w, ids: dequantised(w["halves"][ids]) @ dequantised(w["halves"]).T)
    assert constant_bytes(compiled(tied, ids)) <= PADDED // 2 + 64


def test_a_tied_table_of_words_is_stored_once():
    def tied(ids):
        words = jnp.asarray(W["words"].T)
        rows, table = (f32(stacked(x) - 8).reshape(-1, DEPTH) for x in (words[ids], words))
        return rows @ table.T

    assert constant_bytes(compiled(tied, np.int32([149, 0, 17]))) <= PADDED // 2 + 64


def test_a_scan_over_layers_reads_each_where_it_lies():
    codes = rng.integers(-8, 8, (3, DEPTH, BLOCKS, BLOCK)).astype(ml_dtypes.int4)
    scales, x = rng.random((3, DEPTH, BLOCKS, 1), "f4") / 16, rng.standard_normal((2, DEPTH), "f4")

    def network(x):
        def layer(x, w):
            return x @ (f32(w[0]) * w[1]).reshape(DEPTH, DEPTH).T, None

        return jax.lax.scan(layer, x, (codes, scales))[0]

    assert_close(aotxla.compile(network, x)(x), network(x))
    compute = built(network, x)
    assert constant_bytes(compute) == codes.size // 2 + scales.nbytes
    assert compute.shared_bytes < DEPTH * DEPTH // 2


def test_a_convolution_widens_its_weights_in_registers():
    codes, scales = rng.integers(-128, 128, (3, 3, 16, 40), "i1"), rng.random(40, "f4")
    x = rng.standard_normal((1, 7, 7, 16), "f4")

    def convolve(x):
        kernel = f32(jnp.asarray(codes)) * scales
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    assert_close(aotxla.compile(convolve, x)(x), convolve(x))
    assert [node["steps"] for node in nodes(optimised(convolve, x), "matmul")] == ["multiply"]


def test_all_entry_points_and_variants_share_one_packing(tmp_path):
    w, target = W["real"][:144], "x86-64" if host_target().architecture == "x86_64" else "native"
    inputs = {f"rows{n}": rng.standard_normal((n, DEPTH), "f4") for n in (1, 3, 40)}
    entries = {name: (lambda w, x: x @ w.T, (w, x)) for name, x in inputs.items()}
    model = aotxla.compile_entries(
        entries, constants={"w": w}, separate_weights=tmp_path / "w", target=target
    )
    for name, x in inputs.items():
        assert_close(model[name](x), x @ w.T)
    assert (tmp_path / "w").stat().st_size < w.nbytes + 256


def test_separate_nibbles_are_stored_once_for_all_their_products(tmp_path):
    def twice(w, x, y):
        return [z @ flat((f32(halves(w)) - 8) * w["scale"]).T for z in (x, y)]

    w, inputs = {name: W[name] for name in ("halves", "scale")}, [np.ones((n, DEPTH), "f4") for n in (1, 29)]
    aotxla.generate(twice, w, *inputs, constants={"w": w}, output=tmp_path, name="q", separate_weights=True)
    assert (tmp_path / "q.weights").stat().st_size <= 0.65 * PADDED


def test_an_entry_point_looks_up_what_a_later_one_multiplies(tmp_path):
    w, ids, x = W["real"][:144], np.int32([143, 0, 17]), rng.standard_normal((1, DEPTH), "f4")
    entries = {"embed": (lambda w, ids: w[ids], (w, ids)), "score": (lambda w, x: x @ w.T, (w, x))}
    model = aotxla.compile_entries(entries, constants={"w": w}, separate_weights=tmp_path / "w")
    np.testing.assert_array_equal(model["embed"](ids), w[ids])
    assert_close(model["score"](x), x @ w.T)
    assert (tmp_path / "w").stat().st_size < w.nbytes + 256


def test_a_table_of_bytes_is_read_back_from_its_unsigned_packing():
    def tied(w, ids):
        table = w["s8"].reshape(COLUMNS, DEPTH)
        return jnp.matmul(table[ids], table.T, preferred_element_type="i4")

    ids = np.int32([149, 0, 17])
    assert constant_bytes(compiled(on_weights(tied), ids)) <= PADDED + 64
