"""Each optimisation gives XLA's answer, and leaves its mark on the kernels or the workspace."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import aotxla
from aotxla import frontends
from aotxla.hlo.parser import parse
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.pipeline import compile_module
from aotxla.plan.planner import plan_entry
from aotxla.plan.verify import PlanError, verify
from aotxla.targets.processors import AVX512, host_target

OPTIONS = Options("model", AVX512)
rng = np.random.default_rng(0)


def normal(*dims, dtype=np.float32):
    return rng.standard_normal(dims).astype(dtype)


def built(fn, *args):
    return compile_module(frontends.load_model(fn, frontends.Examples(args, {}), None, None).module, OPTIONS)


def checked(fn, *args):
    for got, want in zip(
        *(jax.tree.leaves(f(*args)) for f in (aotxla.compile(fn, *args), jax.jit(fn))), strict=True
    ):
        share = 1e-5 if got.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=share * np.abs(want).max())
    return built(fn, *args)


def optimised(fn, *args):
    return optimise(frontends.load_model(fn, frontends.Examples(args, {}), None, None).module, OPTIONS)


def with_opcode(opcode, computation):
    return [node for node in computation.nodes if node.opcode == opcode]


def text(compute):
    return "".join(compute.units.values())


def constant_bytes(compute):
    return sum(array.nbytes for array in compute.constants.values())


def test_a_chain_of_elementwise_ops_and_views_is_one_kernel():
    compute = checked(
        lambda x, y: jnp.tanh(jnp.pad(x.T[1:], 1) * y[::-1]) + 1, normal(40, 50), normal(51, 42)
    )
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_small_arrays_are_locals():
    def fn(a, x):
        return lax.scan(lambda x, _: (jnp.linalg.solve(a, x), None), x, length=20)[0]

    compute = checked(fn, normal(3, 3) + 3 * np.eye(3, dtype="f4"), normal(3))
    assert (compute.kernels, compute.shared_bytes, compute.forks) == ((), 0, False)


def test_bias_activation_and_residual_are_the_epilogue_of_a_product():
    w, bias = normal(70, 70), normal(70)
    compute = checked(lambda x: x + jax.nn.relu(x @ w + bias), normal(45, 70))
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_batch_norm_is_the_epilogue_of_a_convolution_with_no_buffer_of_windows():
    kernel, mean, variance = normal(3, 3, 8, 24), normal(24), normal(24) ** 2 + 1

    def fn(x):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return jax.nn.relu((y - mean) * lax.rsqrt(variance))

    compute = checked(fn, normal(1, 19, 21, 8))
    assert (len(compute.kernels), compute.shared_bytes) == (1, 0)


def test_a_network_keeps_one_layout_between_convolutions():
    first, second = normal(16, 4, 3, 3), normal(16, 16, 3, 3)

    def fn(x):
        x = jax.nn.relu(lax.conv(x, first, (1, 1), "VALID"))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return lax.conv(x, second, (1, 1), "VALID").sum((2, 3))

    assert "transpose" not in text(checked(fn, normal(1, 4, 40, 40)))


@pytest.mark.parametrize("length", [192, 211])
def test_attention_keeps_its_scores_in_a_tile(length):
    def fn(q, k, v):
        return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) / 4) @ v

    compute = checked(fn, *normal(3, 4, length, 16))
    assert compute.shared_bytes + compute.worker_bytes < 4 * length**2


def test_a_sum_over_all_pairs_stores_no_pairs():
    compute = built(lambda x: jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).sum(), normal(4000, 3))
    assert compute.shared_bytes + 2 * compute.worker_bytes < 2 << 20


def test_sibling_reductions_share_a_pass():
    assert len(checked(lambda x: (x.sum(0), (x * x).sum(0)), normal(300, 70)).kernels) == 1


def test_stacked_outputs_and_a_cache_are_updated_in_place():
    def fn(xs):
        def step(cache, item):
            cache = cache.at[item[0]].set(item[1])
            return cache, cache.sum(0)

        return lax.scan(step, jnp.zeros((200, 40)), (jnp.arange(200), xs))

    assert checked(fn, normal(200, 40)).shared_bytes < 1024


def test_a_loop_that_cannot_update_in_place_copies_only_at_its_ends():
    compute = checked(lambda u: lax.fori_loop(0, 11, lambda _, u: (u.T + u) / 3, u), normal(50, 50))
    loop = text(compute).split("for (;;)")[1].split("\n  }\n")[0]
    assert "copy" not in loop


def test_invariant_work_leaves_the_loop():
    def fn(w, x):
        return lax.fori_loop(0, 30, lambda _, x: x / 2 + jnp.exp(w), x)

    checked(fn, *normal(2, 100))
    entry = optimised(fn, *normal(2, 100))
    [loop] = with_opcode("loop", entry)
    assert with_opcode("exponential", entry) and not with_opcode("exponential", loop["body"])


def test_equal_layers_share_their_kernels_and_their_workspace():
    weights = normal(6, 512, 512) / 20

    def fn(x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    compute = checked(fn, x := normal(24, 512))
    assert len({kernel.name for kernel in compute.kernels}) == 1
    assert compute.shared_bytes == 2 * x.nbytes
    assert constant_bytes(compute) == weights.nbytes


def test_a_tied_embedding_is_stored_once():
    table = normal(301, 130)
    compute = checked(lambda ids: jnp.asarray(table)[ids] @ jnp.asarray(table).T, np.int32([5, 300, 17]))
    assert constant_bytes(compute) == table.nbytes


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize(
    ("stored", "result"), [(ml_dtypes.bfloat16, "f4"), (np.float16, "f4"), (np.int8, "i4"), (np.uint8, "i4")]
)
def test_narrow_weights_stay_narrow(stored, result, rows):
    x, w = (rng.integers(-128, 128, dims).astype(stored) for dims in [(rows, 131), (131, 83)])
    compute = checked(lambda x: jnp.matmul(x, w, preferred_element_type=result), x)
    assert 0 < constant_bytes(compute) <= 2 * (w.size + 83)


@pytest.mark.parametrize("target", ["avx2", "sse2", "plain"])
def test_products_of_every_route_on_other_targets(target):
    if target != "plain" and host_target().name not in ("avx512", "avx2"):
        pytest.skip("this processor cannot run it")
    shapes = [(1, 200, 1), (5, 130, 40), (33, 17, 21), (40, 129, 3), (1, 64, 70)]
    pairs = [(normal(m, k), normal(k, n)) for m, k, n in shapes]
    pairs.append(tuple(rng.integers(-(2**15), 2**15, dims, np.int16) for dims in [(19, 9), (9, 23)]))

    def fn(pairs):
        return [jnp.matmul(a, b, preferred_element_type="i4" if a.dtype == "i2" else "f4") for a, b in pairs]

    for got, want in zip(aotxla.compile(fn, pairs, target=target)(pairs), fn(pairs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


def test_rewrites_keep_special_values():
    x = np.float32([-np.inf, -4, -0.0, 0, 0.3, 2, 7.5, 2**30, np.inf, np.nan] * 2)

    def fn(x):
        return [*(x**power for power in (0.5, 1.5, -0.5, -2.0, 3.0)), lax.rem(x, 2.0), x * 0, x / 3]

    with np.errstate(all="ignore"):
        want = [
            *(np.power(x, np.full_like(x, p)) for p in (0.5, 1.5, -0.5, -2, 3)),
            np.fmod(x, 2),
            x * 0,
            x / 3,
        ]
    for got, expected in zip(aotxla.compile(fn, x)(x), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=3e-7)
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_extremes_heed_nan_of_either_sign_and_the_sign_of_zero():
    x = np.full((4, 40), -0.0, np.float32)
    x[0, 7], x[1, 30], x[2, 39] = np.nan, -np.nan, 0
    largest, least = aotxla.compile(lambda x: (x.max(1), x.min(1)), x)(x)
    assert np.isnan([largest[:2], least[:2]]).all()
    assert np.signbit([largest[2:], least[2:]]).tolist() == [[False, True], [True, True]]


def test_a_huge_angle_in_a_vector_loop_is_right():
    x = normal(1000)
    x[613] = 1e30
    np.testing.assert_allclose(aotxla.compile(jnp.sin, x)(x), np.sin(x.astype(float)), atol=3e-7)


def test_the_verifier_rejects_a_home_that_is_still_in_use():
    module = parse("""ENTRY e { x = f32[40,40] parameter(0)
      a = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      b = dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      c = dot(b, a), lhs_contracting_dims={1}, rhs_contracting_dims={0} }""")
    plan = plan_entry(optimise(module, OPTIONS), ())
    verify(plan)
    [a], [b] = (step.outputs for step in plan.steps[1:3])
    plan.homes[b] = plan.homes[a]
    with pytest.raises(PlanError, match="overwrites"):
        verify(plan)


def test_a_huge_angle_that_leaves_the_vector_loop_is_right():
    def fn(x, i, y):
        return jnp.sin(x).at[jnp.full(64, i)].get(mode="promise_in_bounds") + y

    checked(fn, np.full(200, 1e20, "f4"), np.int32(3), np.zeros(64, "f4"))


def test_pooling_pads_a_float_that_has_no_infinity():
    def fn(x):
        return lax.reduce_window(x, np.array(-448, x.dtype), lax.max, (3,), (1,), "SAME").astype("f4")

    checked(fn, np.arange(40).astype(ml_dtypes.float8_e4m3fn))


def test_a_product_of_one_pair():
    a, b = rng.integers(-128, 128, (2, 40, 2), np.int8)
    checked(lambda a, b: jnp.dot(a, b.T, preferred_element_type="i4"), a, b)


def test_a_loop_that_may_not_end_stays_inside_one_that_makes_no_trips():
    def fn(n, x):
        def collatz():
            return lax.while_loop(lambda v: v != 1, lambda v: jnp.where(v % 2, 3 * v + 1, v // 2), x)

        return lax.fori_loop(0, n, lambda _, total: total + collatz(), 0)

    zero = np.int32(0)
    [outer] = with_opcode("loop", optimised(fn, zero, zero))
    assert with_opcode("loop", outer["body"])  # or the call below would hang
    assert aotxla.compile(fn, zero, zero)(zero, zero) == 0


@pytest.mark.parametrize(
    "view",
    [
        lambda x, k: x.reshape([(6, 35), (10, 21), (14, 15)][k % 3]).T.reshape(14, 15),
        lambda x, k: lax.pad(x, np.float32(k), [(1, -1, 0), (0, 0, 0)]),
    ],
)
def test_a_long_chain_of_index_ops_compiles(view):
    def fn(x):
        for k in range(60):
            x = view(x, k)
        return x.sum(1)

    x = normal(14, 15)  # XLA takes minutes over the first chain, so the reference runs op by op
    np.testing.assert_allclose(aotxla.compile(fn, x)(x), fn(x), atol=1e-4)


def test_every_f16_weight_is_widened_exactly():
    weights = np.zeros((2, 1 << 16), np.float16)
    weights[0] = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = np.float16([[1, 0]])
    got = aotxla.compile(lambda x: jnp.matmul(x, weights, preferred_element_type="f4"), x)(x)
    np.testing.assert_array_equal(got[0], weights[0].astype("f4"))


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, "SAME"), (1, 2, "VALID"), (5, 3, "VALID")])
def test_a_transposed_convolution_stores_no_holes(size, stride, padding):
    def fn(x, kernel):
        return lax.conv_transpose(x, kernel, (stride, stride), padding)

    compute = checked(fn, x := normal(1, 21, 20, 32), normal(size, size, 32, 4))
    assert max((temporary.bytes for temporary in compute.temporaries), default=0) < 2 * x.nbytes


def test_a_backward_cumulative_op_takes_linear_work():
    compute = checked(lambda x: lax.cumlogsumexp(x, reverse=True), normal(2000))
    assert sum(kernel.work for kernel in compute.kernels) < 2000**2


def test_products_are_written_into_their_concatenation():
    u, v = normal(50, 40), normal(50, 23)
    compute = checked(
        lambda x: jnp.concatenate([jnp.tanh(x @ u), x, x @ v, x.sum(1, keepdims=True)], 1), normal(31, 50)
    )
    assert compute.shared_bytes == 0


def test_a_convolution_is_written_into_the_padding_of_the_next():
    first, second, numbers = normal(1, 1, 8, 64), normal(3, 3, 64, 64), ("NHWC", "HWIO", "NHWC")

    def fn(x):
        for kernel in (first, second):
            x = jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers))
        return x

    assert checked(fn, normal(1, 10, 10, 8)).shared_bytes == 12 * 12 * 64 * 4
