"""sort and topk against NumPy's stable sort, on both sides of each length where the algorithm changes."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from fuzz.cases import Case, compiler_command, faults

import aotxla
from aotxla.hlo.parser import parse
from aotxla.passes.expand import sort
from aotxla.passes.rewrite import rewrite


def awkward_floats(dims, dtype=np.float32):
    """Many ties, and every special value."""
    rng = np.random.default_rng(0)
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1.0], dims)
    return np.where(rng.random(dims) < 0.3, special, rng.normal(size=dims)).astype(dtype)


def assert_same_bits(got, want):
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{want.itemsize}"), strict=True)


def sort_module(shapes, comparator):
    """The comparator's parameters are a0 and b0 for the first operand, a1 and b1 for the second.."""
    types = [shape.partition("[")[0] for shape in shapes]
    parameters = (f"x{i} = {shape} parameter({i})" for i, shape in enumerate(shapes))
    operands = ", ".join(f"x{i}" for i in range(len(shapes)))
    pairs = (f"{'ab'[i % 2]}{i // 2} = {types[i // 2]}[] parameter({i})" for i in range(2 * len(shapes)))
    return f"""
        less {{ {" ".join(pairs)} {comparator} }}
        ENTRY main {{ {" ".join(parameters)} y = sort({operands}), dimensions={{0}}, to_apply=less }}"""


def test_floats_keep_their_order_and_their_bits_at_every_length():
    xs = [awkward_floats((3, n)) for n in (0, 1, 2, 4, 5, 32, 33, 128, 129, 2048, 8193)]
    results = aotxla.compile(lambda xs: [(jnp.sort(x), jnp.argsort(x)) for x in xs], xs)(xs)
    for x, (values, order) in zip(xs, results):
        expected = np.argsort(x, kind="stable")
        np.testing.assert_array_equal(order, expected)
        assert_same_bits(values, np.take_along_axis(x, expected, -1))


@pytest.mark.parametrize("compiler", ["vectors", "cc -O0 -DAOTXLA_PLAIN_C"])
def test_the_network_at_every_width(compiler):
    texts = [sort_module([f"s32[{n}]", f"f32[{n}]"], "r = compare(a0, b0), direction=LT") for n in (40, 700)]
    cases = [Case(text, target=target) for text in texts for target in ("sse2", "avx2", "avx512")]
    assert faults(cases, compiler_command(compiler)) == [None] * len(cases)


@pytest.mark.parametrize("n", [20, 300])
def test_every_kind_of_key(n):
    rng = np.random.default_rng(1)
    integers = rng.integers(-(2**63), 2**63, n)
    xs = [integers.astype(t) for t in (np.int8, np.uint16, np.int64, np.uint64)]
    xs += [integers > 0, integers % 7, np.full(n, 5, np.int32), (integers % 16 - 8).astype(ml_dtypes.int4)]
    xs += [rng.normal(size=n).astype(t) for t in (np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2)]
    xs += [(integers % 3 + 1j * rng.normal(size=n)).astype(np.complex64)]
    with jax.enable_x64():
        results = aotxla.compile(lambda xs: [jnp.sort(x) for x in xs], xs)(xs)
    for x, got in zip(xs, results):
        np.testing.assert_array_equal(got, np.array(sorted(x, key=lambda v: (v.real.item(), v.imag.item()))))


@pytest.mark.parametrize("n", [3, 40, 200])
def test_several_keys_along_an_inner_dimension(n):
    rng = np.random.default_rng(2)
    xs = [rng.integers(0, 4, (2, n, 3)).astype(t) for t in (np.int32, np.float32, np.uint8)]
    results = aotxla.compile(lambda *xs: jax.lax.sort(xs, dimension=1, num_keys=2), *xs)(*xs)
    order = np.lexsort((xs[1], xs[0]), axis=1)
    for x, got in zip(xs, results):
        np.testing.assert_array_equal(got, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize(
    ("comparator", "routine", "key"),
    [
        ("r = compare(a0, b0), direction=GT", "sort.by_network", np.negative),
        ("r = compare(abs(b0), abs(a0)), direction=GT", "sort.by_network", np.abs),
        ("r = compare(subtract(a0, b0), f32[] constant(0)), direction=LT", "sort.by_merging", np.positive),
        ("r = compare(abs(abs(a0)), abs(b0)), direction=LT", "sort.by_merging", np.abs),
    ],
)
def test_comparators(comparator, routine, key):
    text = sort_module(["f32[37]", "s32[37]"], comparator)
    expanded = rewrite(parse(text, "sort.hlo").entry, sort.RULES)
    assert [node["routine"].macro for node in expanded.nodes if node.opcode == "routine"] == [routine]

    x = np.random.default_rng(3).choice(np.float32([0.0, -0.0, 1, -1, 2, -3]), 37)
    values, order = aotxla.compile(text)(x, np.arange(37, dtype=np.int32))
    np.testing.assert_array_equal(order, np.argsort(key(x), kind="stable"))
    assert_same_bits(values, x[order])


def test_an_inconsistent_comparator_still_gives_a_permutation():
    odd = "r = compare(and(add(a0, b0), s32[] constant(1)), s32[] constant(0)), direction=NE"
    x = np.random.default_rng(4).permutation(100).astype(np.int32)
    assert sorted(aotxla.compile(sort_module(["s32[100]"], odd))(x)) == list(range(100))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_uses_the_total_order_and_prefers_low_indices(largest):
    counts = (0, 1, 5, 34, 35, 1100)
    tops = "\n".join(
        f"t{k} = (f32[3,{k}], s32[3,{k}]) topk(x), k={k}, largest={str(largest).lower()}" for k in counts
    )
    text = (
        f"ENTRY e {{ x = f32[3,1100] parameter(0) {tops} all = tuple({', '.join(f't{k}' for k in counts)}) }}"
    )
    x = awkward_floats((3, 1100))
    x[1], x[2] = np.arange(1100) // 3, np.random.default_rng(5).normal(size=1100)
    bits = x.view(np.int32).astype(np.int64)
    ranks = np.where(bits < 0, -(bits & 0x7FFFFFFF) - 1, bits)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")
    for k, (values, order) in zip(counts, aotxla.compile(text)(x)):
        np.testing.assert_array_equal(order, expected[:, :k])
        assert_same_bits(values, np.take_along_axis(x, order, -1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_topk_of_short_rows(dtype):
    """The best may all be in one column, or past the last whole vector, or tie."""
    sizes, place = [(32, 1), (45, 8), (64, 9), (121, 16), (512, 15)], np.arange(512)
    noise = np.random.default_rng(6).normal(size=(4, 512))
    x = np.stack([place // 5, -place // 5, 0 * place, place % 16 == 3, *(30 * noise), *(noise > 1.5)])
    x = x.astype(dtype)
    with jax.enable_x64():
        tops = aotxla.compile(lambda x: [jax.lax.top_k(x[:, :n], k) for n, k in sizes], x)(x)
    for (n, k), (_, order) in zip(sizes, tops, strict=True):
        np.testing.assert_array_equal(order, np.argsort(-x[:, :n].astype(float), kind="stable")[:, :k])


def test_topk_custom_call():
    text = (
        'ENTRY e { x = s32[4] parameter(0) y = (s32[K], s32[K]) custom-call(x), custom_call_target="TopK" }'
    )
    values, order = aotxla.compile(text.replace("K]", "2]"))(np.int32([3, 9, -1, 9]))
    assert (values.tolist(), order.tolist()) == ([9, 9], [1, 3])
    greater = "g { a = s32[] bitcast(s32[] parameter(0)) b = compare(a, s32[] parameter(1)), direction=GT }"
    with_comparator = greater + text.replace("K]", "2]").replace('"TopK"', '"TopK", called_computations={g}')
    assert aotxla.compile(with_comparator)(np.int32([3, 9, -1, 9]))[1].tolist() == [1, 3]
    with pytest.raises(aotxla.Error, match="k <= n"):
        aotxla.compile(text.replace("K]", "5]"))
