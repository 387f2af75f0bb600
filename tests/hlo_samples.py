"""Small modules that between them use every computing opcode, for the tests of the HLO package."""

import numpy as np

CALLEES = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }
last { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }
ge { a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=GE }
by_key {
  a = s32[] parameter(0)  b = s32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
  e = pred[] compare(a, b), direction=LT
}
argmax {
  a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
  wins = pred[] compare(a, b), direction=GT
  t = tuple(select(wins, a, b), select(wins, i, j))
}
twice { v = f32[3] parameter(0)  w = add(v, v) }
square { v = f32[3] parameter(0)  w = multiply(v, v) }
small { s = (s32[], f32[3]) parameter(0)  c = compare(s#0, s32[] constant(5)), direction=LT }
step { s = (s32[], f32[3]) parameter(0)  t = tuple(add(s#0, s32[] constant(1)), sine(s#1)) }
through_arrays {
  a = f32[] parameter(0)  b = f32[] parameter(1)
  both = concatenate(f32[1] reshape(a), f32[1] reshape(b)), dimensions={0}
  r = dot(both, both), lhs_contracting_dims={0}, rhs_contracting_dims={0}
}
running { x = f32[2] parameter(0)  c = f32[2] parameter(1)  s = add(x, c)  t = tuple(s, s) }
"""
ZERO = "f32[] constant(0)"
SCATTER = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0,1}, index_vector_dim=1"
)

# Each is the shapes of the parameters a, b, c.., and instructions on them.
RUN_BY_XLA = {
    "broadcast": ("f32[2,3]", "r = f32[3,4,2] broadcast(a), dimensions={2,0}"),
    "iota": ("", "r = bf16[2,5] iota(), iota_dimension=1"),
    "reshape": ("f32[2,3]", "t = transpose(a), dimensions={1,0}  r = f32[6] reshape(t)"),
    "reverse": ("s8[2,3]", "r = reverse(a), dimensions={1}"),
    "slice": ("f32[5,4]", "r = slice(a), slice={[1:5:2], [0:3]}"),
    "pad": ("f32[4,3] f32[]", "r = pad(a, b), padding=-3_2_1x1_-2_2"),
    "concatenate": ("u8[2,0] u8[2,3]", "r = concatenate(b, a, b), dimensions={1}"),
    "dynamic-slice": ("f32[5,4] s32[] s32[]", "r = dynamic-slice(a, b, c), dynamic_slice_sizes={2,3}"),
    "dynamic-update-slice": ("f32[5] f32[2] u32[]", "r = dynamic-update-slice(a, b, c)"),
    "bitcast-convert": ("u32[3]", "n = u8[3,4] bitcast-convert(a)  r = tuple(n, s32[3] bitcast-convert(n))"),
    "reduce-precision": ("f32[40]", "r = reduce-precision(a), exponent_bits=2, mantissa_bits=2"),
    "gather": (
        "f32[3,6,5] s32[2,3,4]",
        "r = gather(a, b), offset_dims={1}, collapsed_slice_dims={1}, start_index_map={2,1},"
        " index_vector_dim=0,"
        " operand_batching_dims={0}, start_indices_batching_dims={1}, slice_sizes={1,1,2}",
    ),
    "scatter": ("f32[4,6] s32[40,2] f32[40,3]", f"r = scatter(a, b, c), {SCATTER}, to_apply=sum"),
    "scatter-batched": (
        "f32[3,5] s32[4,3] f32[4,3]",
        "r = scatter(a, b, c), update_window_dims={}, inserted_window_dims={1},"
        " scatter_dims_to_operand_dims={1},"
        " input_batching_dims={0}, scatter_indices_batching_dims={1}, index_vector_dim=2, to_apply=sum",
    ),
    "dot": (
        "f32[3,2,4] f32[4,5,2]",
        "r = dot(a, b), lhs_batch_dims={1}, rhs_batch_dims={2},"
        " lhs_contracting_dims={2}, rhs_contracting_dims={0}",
    ),
    "dot-widening": (
        "s8[9] s8[9]",
        "r = s32[] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    ),
    "convolution": (
        "f32[2,6,5,4] f32[3,2,2,6]",
        "r = convolution(a, b), dim_labels=b01f_01io->fb10, feature_group_count=2,"
        " window={size=3x2 stride=2x3 pad=2_1x-1_3 lhs_dilate=3x2 rhs_dilate=1x2 rhs_reversal=1x0}",
    ),
    "convolution-batch-groups": (
        "f32[4,3,7] f32[6,3,2]",
        "r = convolution(a, b), dim_labels=bf0_oi0->bf0, batch_group_count=2, window={size=2}",
    ),
    "reduce": ("f32[7,3,11]", f"r = reduce(a, {ZERO}), dimensions={{2,0}}, to_apply=sum"),
    "reduce-variadic": (
        "f32[2,77]",
        "i = s32[2,77] iota(), iota_dimension=1"
        "  r = reduce(a, i, f32[] constant(-inf), s32[] constant(0)), dimensions={1}, to_apply=argmax",
    ),
    "reduce-window": (
        "f32[5,6]",
        f"r = reduce-window(a, {ZERO}), to_apply=sum,"
        " window={size=2x3 stride=2x1 pad=1_1x0_2 lhs_dilate=2x1 rhs_dilate=1x2}",
    ),
    "select-and-scatter": (
        "f32[5,6] f32[5,3]",
        f"r = select-and-scatter(a, b, {ZERO}), window={{size=3x2 stride=1x2 pad=1_1x0_0}},"
        " select=ge, scatter=sum",
    ),
    "sort": ("s32[37,2] f32[37,2]", "r = sort(a, b), dimensions={0}, is_stable=true, to_apply=by_key"),
    "topk": ("f32[2,9]", "r = topk(a), k=4, largest=true"),
    "map": ("f32[2,2] f32[2,2]", "r = map(a, b), dimensions={0,1}, to_apply=sum"),
    "fft": ("c64[2,3,5]", "r = fft(a), fft_type=IFFT, fft_length={3,5}"),
    "real-fft": (
        "f32[2,6]",
        "s = fft(a), fft_type=RFFT, fft_length={6}  r = fft(s), fft_type=IRFFT, fft_length={7}",
    ),
    "cholesky": (
        "f32[4,9]",
        "p = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}  r = cholesky(p), lower=false",
    ),
    "triangular-solve": (
        "c64[2,3,3] c64[2,4,3]",
        "r = triangular-solve(a, b), lower=true, transpose_a=ADJOINT",
    ),
    "batch-norm-training": (
        "f32[4,3,2] f32[3]",
        "r = batch-norm-training(a, b, b), epsilon=0.01, feature_index=1",
    ),
    "batch-norm-inference": (
        "f32[4,3] f32[3]",
        "r = batch-norm-inference(a, b, b, b, abs(b)), epsilon=0.01, feature_index=1",
    ),
    "batch-norm-grad": (
        "f32[3,4] f32[3] f32[3,4]",
        "r = batch-norm-grad(a, b, b, abs(b), c), epsilon=0.01, feature_index=0",
    ),
    "philox": ("u64[2]", "r = (u64[2], u16[3,5]) rng-bit-generator(a), algorithm=rng_philox"),
    "philox-wide": ("u64[3]", "r = (u64[3], u64[5]) rng-bit-generator(a), algorithm=rng_default"),
    "threefry": ("u64[2]", "r = (u64[2], u32[3,5,3]) rng-bit-generator(a), algorithm=rng_three_fry"),
    "while": ("f32[3]", "r = while(tuple(s32[] constant(0), a)), condition=small, body=step"),
    "conditional": ("s32[] f32[3]", "r = conditional(a, b, b), branch_computations={twice, square}"),
    "if": ("pred[] f32[3]", "r = conditional(a, b, b), true_computation=twice, false_computation=square"),
    "call": ("f32[3]", "r = call(opt-barrier(a)), to_apply=twice"),
    "clamp": ("f32[] f32[9] f32[]", "r = clamp(a, b, c)"),
}

# These come with their meaning in NumPy.
NOT_RUN_BY_XLA = {
    "bitcast": ("s32[2,3]{0,1}", "r = s32[6] bitcast(a)", lambda a: a.T.reshape(6)),
    "bitcast-nibbles": (
        "u8[3]",
        "r = u8[3,2] convert(u4[3,2] bitcast-convert(a))",
        lambda a: np.stack([a & 15, a >> 4], 1),
    ),
    "fusion": ("f32[3]", "r = fusion(a), kind=kInput, calls=square", lambda a: a * a),
    "map-through-arrays": (
        "f32[2,2] f32[2,2]",
        "r = map(a, b), to_apply=through_arrays",
        lambda a, b: a * a + b * b,
    ),
    "last-update-wins": (
        "f32[1,2] f32[9,2]",
        f"i = s32[9,2] broadcast(s32[] constant(0))  r = scatter(a, i, b), {SCATTER}, to_apply=last",
        lambda a, b: b[-1:],
    ),
    "scan": (
        "f32[2,5] f32[2]",
        "r = scan(a, b), dimensions={1}, num_carries=1, is_reverse=true, to_apply=running",
        lambda a, b: (np.cumsum(a[:, ::-1], 1)[:, ::-1] + b[:, None], a.sum(1) + b),
    ),
    "shuffle": (
        "f32[5]",
        "r = shuffle(a), dimensions={0}, mode=rotate, shifts={7}",
        lambda a: np.roll(a, -2),
    ),
    "ragged-dot": (
        "f32[5,3] f32[2,3,4]",
        "r = ragged-dot(a, b, s32[2] constant({1, 3})), lhs_contracting_dims={1}, rhs_contracting_dims={1},"
        " lhs_ragged_dims={0}, rhs_group_dims={0}",
        lambda a, b: np.concatenate([a[:1] @ b[0], a[1:4] @ b[1], np.zeros((1, 4), np.float32)]),
    ),
    "ragged-contraction": (
        "f32[2,5] f32[5,3]",
        "r = ragged-dot(a, b, s32[2] constant({2, 3})), lhs_contracting_dims={1}, rhs_contracting_dims={0},"
        " lhs_ragged_dims={1}",
        lambda a, b: np.stack([a[:, :2] @ b[:2], a[:, 2:] @ b[2:]]),
    ),
    "scaled-dot": (
        "f32[2,4] f32[4,3] f32[2,2] f32[1,3]",
        "r = f32[2,3] scaled-dot(a, b, c, d), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        lambda a, b, c, d: (a * np.repeat(c, 2, 1)) @ (b * d),
    ),
    "bounded": (
        "f32[5]",
        "s = f32[<=5] set-dimension-size(a, s32[] constant(3)), dimensions={0}"
        f"  t = reduce(add(s, a), {ZERO}), dimensions={{0}}, to_apply=sum"
        "  n = get-dimension-size(s), dimensions={0}  r = tuple(t, n)",
        lambda a: (2 * a[:3].sum(), np.int32(3)),
    ),
    "collectives": (
        "f32[3]",
        "s = f32[3] all-reduce(a), replica_groups=[1,1]<=[1], to_apply=sum"
        "  z = collective-permute(a), source_target_pairs={}  r = tuple(s, z, replica-id())",
        lambda a: (a, np.zeros_like(a), np.uint32(0)),
    ),
    "asynchronous": (
        "f32[3]",
        "s = ((f32[3]), f32[3], s32[]) async-start(a), calls=twice  u = async-update(s)"
        "  c = (f32[3], f32[3], u32[]) copy-start(async-done(u))  r = f32[3] copy-done(opt-barrier(c))",
        lambda a: a + a,
    ),
    "custom-calls": (
        "f32[6]",
        's = f32[6] custom-call(a), custom_call_target="Sharding", sharding={replicated}'
        '  r = (f32[2], s32[2]) custom-call(s), custom_call_target="TopK"',
        lambda a: (np.sort(a)[:-3:-1], np.argsort(-a)[:2].astype(np.int32)),
    ),
}

SAMPLES = {name: sample[:2] for name, sample in (RUN_BY_XLA | NOT_RUN_BY_XLA).items()}


def module_text(parameters, instructions, callees=CALLEES):
    lines = [f"{'abcde'[i]} = {shape} parameter({i})" for i, shape in enumerate(parameters.split())]
    return "\n".join(["HloModule sample", callees, "ENTRY main {", *lines, instructions, "}"])


def random_arguments(computation, seed=0):
    """Integers are small, so that as indices they fall both inside and outside. A u64 is any bits."""
    rng = np.random.default_rng(seed)

    def draw(shape):
        if shape.type.is_inexact:
            values = rng.normal(size=shape.dims) + 1j * rng.normal(size=shape.dims)
            return values if shape.type.kind == "complex" else values.real
        return (
            rng.integers(0, 2**64, shape.dims, np.uint64)
            if shape.type.bits == 64
            else rng.integers(-1, 6, shape.dims)
        )

    return [np.asarray(draw(p.shape)).astype(p.type.dtype) for p in computation.parameters]
